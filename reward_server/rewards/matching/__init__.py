"""Task 1: bullets matched one to one against a paper's focuses."""
