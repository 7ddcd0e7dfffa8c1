"""The vocabulary, and rows and text read into it. It is pure: no I/O, clock or environment."""
