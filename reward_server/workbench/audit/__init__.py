"""`audit`: signals of reward hacking, tracked against a run's own early steps."""
