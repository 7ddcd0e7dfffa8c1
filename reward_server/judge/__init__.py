"""From a question to a verdict: prompts, the API client, the cache and the watchdog."""
