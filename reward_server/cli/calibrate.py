def calibrate(): pass
