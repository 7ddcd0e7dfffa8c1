"""Checks: rewards that need no judge."""
