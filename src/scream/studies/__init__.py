"""Comparisons, reports, sweeps and experiments."""
