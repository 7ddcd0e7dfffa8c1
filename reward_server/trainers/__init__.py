"""An adapter per trainer. Only `skyrl` imports its trainer."""
