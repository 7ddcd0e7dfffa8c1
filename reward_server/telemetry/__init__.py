"""Metrics, alerts and the journal."""
