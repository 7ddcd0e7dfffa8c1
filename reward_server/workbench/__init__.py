"""The offline commands. They score through the same pipeline as the server."""
