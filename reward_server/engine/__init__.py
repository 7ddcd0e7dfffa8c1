"""The one path from rollouts to results."""
