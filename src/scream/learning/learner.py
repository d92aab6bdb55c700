"""The contract of every learner: read `decision`, then call `update` with a gradient."""

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind
from scream._state import leaves
from scream._stateful import Stateful
from scream.learning import ensemble
from scream.learning.domains import CustomDomain, Domain, Simplex
from scream.learning.ensemble import Ensemble


class Learner(Stateful):
    """An online learner on `domain`."""

    domain: Domain
    _state: Ensemble

    def _start(self, domain: Domain, state: Ensemble) -> None:
        self.domain, self._state, self._shape = domain, state, (domain.dim,)
        self._bind()

    def _bind(self) -> None:
        if isinstance(self.domain, CustomDomain):
            self._kernel = _CustomRound(self.domain, self._state)
        else:
            self._kernel = bind(ensemble.learn, self._state, self._state.decision)

    @property
    def decision(self) -> Array:
        """The decision for this round, of shape (dim,)."""
        return self._state.decision.copy()

    @property
    def rounds(self) -> int:
        """How many updates there have been."""
        return int(self._state.now["rounds"][0])

    @property
    def weights(self) -> Array:
        """Hedge's weight on each member of the pool."""
        return self._state.meta.weights.copy()

    def update(self, gradient: ArrayLike) -> None:
        """Ends the round, given the gradient of its unary loss at `decision`. A refusal changes nothing."""
        status = self._kernel(_checks.signal("gradient", gradient, self._shape))
        if status == ensemble.REFUSED:
            _checks.vector("gradient", gradient)
        elif status:
            ensemble.report_assumptions(self._state)


class _CustomRound:
    """`ensemble.learn`, with the projection done by the user's function."""

    def __init__(self, domain: Domain, pool: Ensemble) -> None:
        self.domain, self.pool = domain, pool
        self.propose = bind(ensemble.propose, pool, pool.decision)
        self.adopt = bind(ensemble.adopt, pool)
        self.check_assumptions = bind(ensemble.check_assumptions, pool, pool.decision)

    def __call__(self, gradient: Array) -> int:
        pool = self.pool
        if not (abs(gradient) <= _checks.LARGEST).all():
            return ensemble.REFUSED
        before = [(part, part.copy()) for _, part in leaves(pool)]
        if self.propose(gradient):
            try:
                pool.proposals[...] = [self.domain.project(point) for point in pool.proposals]
            except BaseException:
                for part, saved in before:
                    part[...] = saved
                raise
            self.adopt()
        return int(self.check_assumptions(gradient))


def check_domain(domain: Domain) -> None:
    _checks.instance("domain", domain, Domain, "scream.Ball(dim, radius)")


def is_entropic(domain: Domain, mirror: str) -> bool:
    check_domain(domain)
    if mirror not in ("euclidean", "entropic"):
        raise ValueError(f'mirror must be "euclidean" or "entropic"; got {mirror!r}')
    if mirror == "entropic" and not isinstance(domain, Simplex):
        raise ValueError(f'mirror="entropic" needs a Simplex, not a {type(domain).__name__}; use "euclidean"')
    return mirror == "entropic"


def starting_point(domain: Domain, start: ArrayLike | None, *, entropic: bool = False) -> Array:
    """`start`, which must lie in the domain, or else the projection of the origin."""
    check_domain(domain)
    if start is None:
        return domain.project(np.zeros(domain.dim))
    point = _checks.vector("start", start, domain.dim)
    if np.linalg.norm(domain.project(point) - point) > 1e-6 * domain.diameter:
        raise ValueError("start lies outside the domain; pass domain.project(start)")
    if entropic and not (point > 0).all():
        raise ValueError("start must be above 0 in every entry: entropic descent never leaves a zero")
    return domain.project(point)
