"""From ideal offsets to the nearest ones that keep the limits."""
