"""Single descent learners on the unary loss."""

import math
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream.learning import tuning
from scream.learning.domains import Domain
from scream.learning.ensemble import ensemble
from scream.learning.learner import Learner, check_domain, is_entropic, starting_point


class MirrorDescent(Learner):
    """Online mirror descent (19), with the Euclidean or the entropic regulariser.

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
        mirror: Literal["euclidean", "entropic"],
        start: ArrayLike | None = None,
        horizon: int | None = None,
        gradient_bound: float | None = None,
    ) -> None:
        entropic = is_entropic(domain, mirror)
        self.step_size = _checks.number("step_size", step_size, most=_checks.LARGEST)
        self.mirror = mirror
        self._first = starting_point(domain, start, entropic=entropic)
        self._promises = tuning.checked_promises(horizon, gradient_bound)
        steps = np.array([self.step_size])
        self._start(domain, ensemble(domain._region(), self._first, steps, entropic=entropic, **self._promises))

    def _options(self) -> dict[str, Any]:
        options = {"domain": self.domain, "step_size": self.step_size, "mirror": self.mirror}
        return options | {"start": self._first} | self._promises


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

    def _options(self) -> dict[str, Any]:
        return {name: value for name, value in super()._options().items() if name != "mirror"}
