"""Regret, comparators in hindsight, bounds and certificates."""
