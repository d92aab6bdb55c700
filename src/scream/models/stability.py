"""Strong stability (Definition 3)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from scream._checks import Array
from scream.models.costs import QuadraticCost
from scream.models.lyapunov import lyapunov_root
from scream.models.model import Model
from scream.models.plant import Plant, check_plant
from scream.models.riccati import spectral_radius


@dataclass(frozen=True)
class StrongStability:
    """A - BK = H L H^-1, with |L| <= 1 - gamma, and |K|, |H| and |H^-1| at most kappa."""

    kappa: float
    gamma: float
    H: Array
    L: Array

    def least_memory(self, tolerance: float = 1.0) -> int:
        """The least memory with kappa^2 (1 - gamma)^(memory + 1) < `tolerance`; (40) needs it below 1."""
        return max(1, math.floor((math.log(tolerance) - 2 * math.log(self.kappa)) / math.log1p(-self.gamma)))


def strong_stability(plant: Plant, K: ArrayLike) -> StrongStability:
    """A certificate that the gain K is (kappa, gamma)-strongly stable. The loop need not be diagonalisable.

    >>> deadbeat = strong_stability(Plant([[0, 1], [0, 0]], [0, 1]), [0, 0])
    >>> bool(np.linalg.norm(deadbeat.L, 2) <= 1 - deadbeat.gamma < 1)
    True
    """
    check_plant(plant)
    n, m = plant.B.shape
    model = Model(Plant(plant.A, plant.B), QuadraticCost(np.eye(n), np.eye(m)), K)
    return certify_loop(model.closed_loop, model.K)


def certify_loop(closed_loop: Array, K: Array) -> StrongStability:
    """Tries several decay rates, since a faster one costs a larger kappa, and keeps the least kappa^2 / gamma."""
    radius = spectral_radius(closed_loop)
    found = [_at_rate(closed_loop, K, radius + part * (1 - radius)) for part in (0.02, 0.1, 0.25, 0.5, 0.75, 0.9)]
    certificates = [certificate for certificate in found if certificate is not None]
    if not certificates:
        raise ValueError(
            f"A - BK, of spectral radius {radius:.12g}, is too ill-conditioned for a certificate of strong "
            "stability; rescale the states, or choose a K with more damping"
        )
    return min(certificates, key=lambda certificate: certificate.kappa**2 / certificate.gamma)


def _at_rate(closed_loop: Array, K: Array, rate: float) -> StrongStability | None:
    """With X = I + (C / rate)' X (C / rate), the loop contracts at `rate` in the norm that X defines."""
    root, converged = lyapunov_root(closed_loop / rate, np.eye(len(closed_loop)), 64)
    if not converged:
        return None
    inverse = np.linalg.inv(root)
    L = root @ closed_loop @ inverse
    gamma = 1 - max(float(np.linalg.norm(L, 2)), 0.01) - 1e-15  # the proofs divide by 1 - gamma
    ours, theirs = float(np.linalg.norm(inverse, 2)), float(np.linalg.norm(root, 2))
    kappa = max(1.0, math.sqrt(ours * theirs), float(np.linalg.norm(K, 2)))
    return StrongStability(kappa, gamma, inverse * math.sqrt(theirs / ours), L) if gamma > 0 else None
