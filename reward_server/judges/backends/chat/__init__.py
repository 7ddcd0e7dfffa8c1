"""The backend for OpenAI-compatible chat APIs."""
