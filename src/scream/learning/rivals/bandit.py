"""Learning from the loss's value alone, at one point a round or at two."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array, frozen
from scream._compile import bind, kernel
from scream._linalg import in_range
from scream._state import Scratch
from scream.learning import descents, tuning
from scream.learning.descents import Descents
from scream.learning.domains import Domain, Simplex, check_domain, geometry, shrunk
from scream.learning.learner import CompiledLearner, Round
from scream.learning.pool import FINE, REFUSED, Members
from scream.learning.projections import region
from scream.learning.sampling import Generator, draw_direction, generator
from scream.learning.stream import Stream, value_at


class Explorer(NamedTuple):
    pool: Descents  # on the domain, shrunk so that every query stays inside
    source: Generator
    direction: Array
    queries: Array
    values: Scratch
    estimate: Scratch  # of the gradient
    exploration: float
    level: bool  # whether the queries must keep the sum of their entries


class BanditDescent(CompiledLearner):
    """PBGD, from Zhao, Wang, Zhang and Zhou, *Bandit Convex Optimization in Non-stationary Environments* (2021).

    It draws a unit vector u, asks for the loss at w + `exploration` u, and hands Ader the estimated gradient
    dim * loss * u / exploration. With `points=2` it asks at w - exploration u too, and uses half the difference.
    The expected dynamic regret is of order T^(3/4) sqrt(1 + P) with one point, and sqrt(T (1 + P)) with two. With
    a single step size these are the methods of Flaxman, Kalai and McMahan, and of Agarwal, Dekel and Xiao.

    `update` takes the loss at each row of `queries`, the first of which is `decision`. The domain must be built in.

    >>> from scream import Ball
    >>> learner = BanditDescent.from_bounds(Ball(2, 1.0), horizon=3000, gradient_bound=3.0, points=2)
    >>> for _ in range(3000):
    ...     learner.update([np.sum((w - 0.5) ** 2) for w in learner.queries])
    >>> learner.decision.round(1)
    array([0.5, 0.5])
    """

    feedback = "values"

    def __init__(
        self,
        domain: Domain,
        *,
        step_sizes: ArrayLike,
        meta_rate: float,
        exploration: float,
        points: int = 1,
        seed: int = 0,
        start: ArrayLike | None = None,
    ) -> None:
        first, room = self._begin_at(domain, start), _room(domain)
        self.step_sizes = frozen(tuning.checked_step_sizes(step_sizes))
        self.meta_rate = tuning.checked_meta_rate(meta_rate)
        self.exploration = _checks.number("exploration", exploration)
        if self.exploration >= room:
            raise ValueError(
                f"exploration = {exploration:g} leaves no room in the domain; expected less than {room:.4g}, the "
                "radius of the largest ball inside it"
            )
        self.points, self.seed = _checks.count("points", points, most=2), _checks.count("seed", seed, least=0)
        inner, dim = shrunk(domain, self.exploration / room), domain.dim
        pool = descents.descents(
            region(geometry(inner)), inner.project(first), self.step_sizes, meta_rate=self.meta_rate
        )
        state = Explorer(
            pool=pool,
            source=generator(self.seed),
            direction=np.zeros(dim),
            queries=np.zeros((self.points, dim)),
            values=np.zeros(self.points),
            estimate=np.zeros(dim),
            exploration=self.exploration,
            level=isinstance(domain, Simplex),
        )
        bind(_explore, state)()
        self._start(domain, state)

    @classmethod
    def from_bounds(
        cls,
        domain: Domain,
        *,
        horizon: int,
        gradient_bound: float,
        loss_bound: float | None = None,
        points: int = 1,
        seed: int = 0,
    ) -> Self:
        """Ader's constants for the estimated gradients, and the exploration that balances their noise and bias.

        Args:
            loss_bound: on the size of the loss, which one point needs and two do not.
        """
        room, T, G = _room(domain), _checks.count("horizon", horizon), _checks.number("gradient_bound", gradient_bound)
        D, dim = domain.diameter, domain.dim
        if _checks.count("points", points, most=2) == 2:
            exploration = room / max(2.0, math.sqrt(T))
            estimate = dim * G
        elif loss_bound is None:
            raise ValueError("loss_bound is missing; give a bound on the size of the loss, or pass points=2")
        else:
            spread = dim * _checks.number("loss_bound", loss_bound)
            bias = G * (3 + geometry(domain).outer_radius / room)  # the regret a round, for each unit of exploration
            exploration = min(room / 2, math.sqrt(D * spread / bias) * T**-0.25)
            estimate = spread / exploration
        steps, rate = tuning.step_size_pool(D, estimate, 0.0, T), tuning.meta_rate(D, estimate, 0.0, T)
        return cls(domain, step_sizes=steps, meta_rate=rate, exploration=exploration, points=points, seed=seed)

    @property
    def queries(self) -> Array:
        """Where this round's loss is wanted, of shape (points, dim)."""
        return np.array(self._state.queries)

    def _view(self) -> Members:
        return descents.members(self._state.pool)._replace(decision=self._state.queries[0])

    def _whole(self) -> Round:
        return bind(_learn, self._state, self._state.values)

    def _update_on(self, feedback: Any) -> None:
        if self._kernel(_checks.vector("values", feedback, self.points)) == REFUSED:
            raise ValueError("values are too large: the gradient that they give overflows. Rescale the loss")

    def _stream_round(self, stream: Stream) -> Callable[[int], int]:
        return bind(_learn_from_stream, self._state, stream, 0)


def _room(domain: Domain) -> float:
    check_domain(domain)
    if room := geometry(domain).inner_radius:
        return room
    raise ValueError(
        "a bandit learner explores in a ball around its decision, and this domain is not known to hold one; use a "
        "built-in domain with no side of zero width"
    )


@kernel
def _learn(state: Explorer, values: Array) -> int:
    signal = values[0] if len(values) == 1 else (values[0] - values[1]) / 2.0
    dim = len(state.direction) - 1 if state.level else len(state.direction)
    for j in range(len(state.direction)):
        state.estimate[j] = dim / state.exploration * signal * state.direction[j]
    if not in_range(values) or descents.learn(state.pool, state.estimate) == REFUSED:
        return REFUSED
    _explore(state)
    return FINE


@kernel
def _explore(state: Explorer) -> None:
    draw_direction(state.source, state.direction, state.level)
    for k in range(len(state.queries)):
        reach = state.exploration if k == 0 else -state.exploration
        for j in range(len(state.direction)):
            state.queries[k, j] = state.pool.decision[j] + reach * state.direction[j]


@kernel
def _learn_from_stream(state: Explorer, stream: Stream, t: int) -> int:
    for k in range(len(state.queries)):
        state.values[k] = value_at(stream, t, state.queries[k])
    return _learn(state, state.values)
