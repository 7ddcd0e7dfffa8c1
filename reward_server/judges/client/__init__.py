"""Asking an OpenAI-compatible API, and reading what it says."""
