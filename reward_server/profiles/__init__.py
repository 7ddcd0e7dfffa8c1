"""The built-in profiles as data, and their loader."""
