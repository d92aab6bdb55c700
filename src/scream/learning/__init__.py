"""Online convex optimisation with memory. Nothing here knows of plants."""
