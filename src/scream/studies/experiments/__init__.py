"""Seeded experiments: the paper's claims, or a problem of the user's."""
