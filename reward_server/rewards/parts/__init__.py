"""Parts: a weighted sum of other rewards, some of which may be gates."""
