"""The paper's claims as seeded experiments. Each gives one row for every seed, setting and method."""
