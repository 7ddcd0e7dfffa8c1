def replay(): pass
