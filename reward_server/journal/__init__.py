"""Every rollout with its verdict and result, kept in files."""
