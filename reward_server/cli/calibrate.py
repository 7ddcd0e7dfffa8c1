def calibrate():
    pass
