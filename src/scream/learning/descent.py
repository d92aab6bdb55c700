"""Single descent learners on the unary loss."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream.learning.domains import Domain, check_domain
from scream.learning.mirror_pool import MirrorPool
from scream.learning.mirrors import Mirror


class MirrorDescent(MirrorPool):
    """Online mirror descent (19), with the "euclidean" or the "entropic" regulariser, or a `CustomMirror`.

    `horizon` and `gradient_bound`, if given, are only watched: a breach is reported once.

    >>> from scream import Simplex
    >>> learner = MirrorDescent(Simplex(2), step_size=math.log(3), mirror="entropic")
    >>> learner.update([1, 0])
    >>> learner.decision
    array([0.25, 0.75])
    """

    def __init__(
        self,
        domain: Domain,
        *,
        step_size: float,
        mirror: Mirror,
        start: ArrayLike | None = None,
        horizon: int | None = None,
        gradient_bound: float | None = None,
    ) -> None:
        self.step_size = _checks.number("step_size", step_size, most=_checks.LARGEST)
        self.mirror = mirror
        self._fill(domain, mirror, start, np.array([self.step_size]), horizon, gradient_bound)


class GradientDescent(MirrorDescent):
    """Online gradient descent (Theorem 1): w <- project(w - step_size * gradient).

    >>> from scream import Ball
    >>> learner = GradientDescent(Ball(2, 1.0), step_size=0.1)
    >>> learner.update([1, -2])
    >>> learner.decision
    array([-0.1,  0.2])
    """

    def __init__(
        self,
        domain: Domain,
        *,
        step_size: float,
        start: ArrayLike | None = None,
        horizon: int | None = None,
        gradient_bound: float | None = None,
    ) -> None:
        super().__init__(
            domain, step_size=step_size, mirror="euclidean", start=start, horizon=horizon, gradient_bound=gradient_bound
        )

    @classmethod
    def from_bounds(
        cls,
        domain: Domain,
        *,
        horizon: int,
        gradient_bound: float,
        switching_weight: float = 0.0,
        path_length: float = 0.0,
    ) -> Self:
        """The step size that minimises Theorem 1's bound against comparators of a known `path_length`."""
        check_domain(domain)
        T, G = _checks.count("horizon", horizon), _checks.number("gradient_bound", gradient_bound)
        weight = _checks.number("switching_weight", switching_weight, zero=True)
        D, P = domain.diameter, _checks.number("path_length", path_length, zero=True)
        step_size = math.sqrt(D * (D + 2 * P) / (G * (G + 2 * weight) * T))
        return cls(domain, step_size=step_size, horizon=T, gradient_bound=G)
