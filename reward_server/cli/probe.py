def probe(): pass
