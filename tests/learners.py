"""The learners that have no checkpoint of version 1, for the tests that run over all of them."""

import scream
from scream import BanditDescent, OnlineNewtonStep, StronglyAdaptive, Sword, SwordPlusPlus

POOL = {"step_sizes": [0.01, 0.1], "meta_rate": 0.5}
ON_ANY_DOMAIN = {
    "AutoScream": scream.AutoScream,
    "Scream, doubling": lambda domain: scream.Scream(domain, **POOL, switching_weight=1, doubling=True),
    "Sword": lambda domain: Sword(domain, **POOL),
    "Sword, small loss": lambda domain: Sword(domain, **POOL, small_loss=True),
    "SwordPlusPlus": lambda domain: SwordPlusPlus(domain, **POOL, correction=2),
    "StronglyAdaptive": lambda domain: StronglyAdaptive(domain, gradient_bound=500),
}
NEWER = {name: lambda make=make: make(scream.Box([-1, 0, 1], 2)) for name, make in ON_ANY_DOMAIN.items()} | {
    "OnlineNewtonStep": lambda: OnlineNewtonStep(scream.Simplex(3), curvature=0.5, ridge=1),
    "BanditDescent, one point": lambda: BanditDescent(scream.Simplex(3, 0.1), **POOL, exploration=0.1, seed=4),
    "BanditDescent, two points": lambda: BanditDescent(
        scream.PolicySet([1, 2], 2, 2), **POOL, exploration=0.1, points=2
    ),
}
