"""The kernels of AutoScream. docs/learning.md describes the algorithm."""
