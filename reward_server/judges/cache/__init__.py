"""Not asking twice: stored verdicts, shared calls and pooled calls."""
