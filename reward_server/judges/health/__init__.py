"""Whether a judge works, and how much it can take."""
