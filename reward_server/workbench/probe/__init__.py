"""`probe`: known hacks, tried on a reward before a policy finds them."""
