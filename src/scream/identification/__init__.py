"""A model from logs, and how far to trust it."""
