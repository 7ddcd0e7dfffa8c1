def replay():
    pass
