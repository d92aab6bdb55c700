"""The self-tuning controller. docs/self-tuning.md describes the algorithm."""
