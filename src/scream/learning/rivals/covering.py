"""The strongly adaptive learner: one member for each of the geometric intervals that cover this round."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind, kernel
from scream._linalg import add_scaled, assign, dot, flushed, in_range
from scream._state import Constant, Scalars
from scream.learning.domains import Domain, geometry
from scream.learning.learner import CompiledLearner, Round
from scream.learning.pool import REFUSED, Members, Promises, check_promises, clock, mix, promises, report_promises
from scream.learning.projections import Region, project, region

LEVELS = 40  # the longest interval has 2^39 rounds, which take days even in compiled code


class Cover(NamedTuple):
    """Level k runs on the intervals of 2^k rounds, from round 2^k on."""

    domain: Region
    promised: Promises
    start: Constant
    rates: Constant
    points: Array
    energies: Array  # the squared gradients of each level's interval, over the bound's square
    stakes: Array  # the weights before they are normalised
    weights: Array
    decision: Array
    now: Scalars
    diameter: float


class StronglyAdaptive(CompiledLearner):
    """SAOL, from Daniely, Gonen and Shalev-Shwartz, *Strongly Adaptive Online Learning* (2015).

    Its static regret on every interval I is of order sqrt(|I|) log T. Each member is gradient descent with the step
    D / sqrt(G^2 + its squared gradients), and starts afresh from `start` on each of its intervals. The members are
    weighed by Prod on the linearised loss, so one gradient serves them all.

    >>> from scream import Ball
    >>> learner = StronglyAdaptive(Ball(1, 1.0), gradient_bound=1.0)
    >>> for _ in range(6):
    ...     learner.update([1.0])
    >>> int((learner.weights > 0).sum())
    3
    """

    def __init__(self, domain: Domain, *, gradient_bound: float, start: ArrayLike | None = None) -> None:
        first = self._begin_at(domain, start).copy()
        self.gradient_bound = _checks.number("gradient_bound", gradient_bound, most=_checks.LARGEST)
        _checks.affordable("the pool", LEVELS * domain.dim, "Use a smaller decision")
        rates, only_first = np.minimum(0.5, 2 ** (-np.arange(LEVELS) / 2)), np.eye(1, LEVELS).ravel()
        state = Cover(
            domain=region(geometry(domain)),
            promised=promises(gradient_bound=self.gradient_bound),
            start=first,
            rates=rates,
            points=np.tile(first, (LEVELS, 1)),
            energies=np.zeros(LEVELS),
            stakes=rates * only_first,
            weights=only_first,
            decision=first.copy(),
            now=clock(),
            diameter=domain.diameter,
        )
        self._start(domain, state)

    def _view(self) -> Members:
        return Members(self._state.decision, self._state.weights, self._state.points, self._state.now)

    def _whole(self) -> Round:
        return bind(_learn, self._state, self._state.decision)

    def _in_stages(self) -> Round:
        cover = self._state
        step, renew = bind(_step, cover, cover.decision), bind(_renew, cover, cover.decision)

        def staged(gradient: Array) -> int:
            self._project(cover.points[: step(gradient)])
            return int(renew(gradient))

        return staged

    def _report(self) -> None:
        report_promises(self._state.promised, self._state.now)


@kernel
def _learn(cover: Cover, gradient: Array) -> int:
    if not in_range(gradient):
        return REFUSED
    awake = _step(cover, gradient)
    project(cover.domain, cover.points[:awake])
    return _renew(cover, gradient)


@kernel
def _levels(t: int) -> int:
    """How many levels have begun by round t, counted from 1."""
    for level in range(LEVELS):
        if t == 0:
            return level
        t //= 2
    return LEVELS


@kernel
def _step(cover: Cover, gradient: Array) -> int:
    """Pays out the stakes, and takes the members' steps short of the projection. Returns how many are awake."""
    bound, awake = cover.promised.gradient_bound, _levels(cover.now[0]["rounds"] + 1)
    ours, energy = dot(gradient, cover.decision), (math.sqrt(dot(gradient, gradient)) / bound) ** 2
    for k in range(awake):
        gain = (ours - dot(gradient, cover.points[k])) / (bound * cover.diameter)
        cover.stakes[k] = flushed(cover.stakes[k] * (1.0 + cover.rates[k] * min(max(gain, -1.0), 1.0)))
        cover.energies[k] += energy
        add_scaled(cover.points[k], -cover.diameter / (bound * math.sqrt(1.0 + cover.energies[k])), gradient)
    return awake


@kernel
def _renew(cover: Cover, gradient: Array) -> int:
    """Restarts the levels whose interval begins with the next round, and mixes the members."""
    cover.now[0]["rounds"] += 1
    t = cover.now[0]["rounds"] + 1
    awake, total = _levels(t), 0.0
    for k in range(awake):
        assign(cover.points[k], cover.start)
        cover.energies[k], cover.stakes[k] = 0.0, cover.rates[k]
        if t % 2 == 1:
            break
        t //= 2
    for k in range(awake):
        total += cover.stakes[k]
    for k in range(awake):
        cover.weights[k] = cover.stakes[k] / total
    mix(cover.decision, cover.weights[:awake], cover.points)
    return check_promises(cover.promised, cover.now, gradient)
