"""The backends: each sends one question to one kind of judge, and answers a probe."""
