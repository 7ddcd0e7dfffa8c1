"""The console: runs, steps and rollouts as web pages, from a journal or from the live server's memory."""
