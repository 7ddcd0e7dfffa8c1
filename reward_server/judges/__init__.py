"""From a question to a verdict. `judge.py` shows the way, and nothing here knows a kind of reward."""
