"""What outlives a process and what replicas share, in Redis or in SQLite."""
