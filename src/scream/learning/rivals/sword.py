"""Sword and Sword++, whose dynamic regret on smooth losses shrinks when the stream is easy."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array, frozen
from scream._compile import bind
from scream.learning import tuning
from scream.learning.domains import Domain, check_domain, geometry
from scream.learning.learner import CompiledLearner, Round, checked_oracle
from scream.learning.pool import FINE
from scream.learning.projections import region
from scream.learning.rivals import optimistic
from scream.learning.stream import Stream


class _OptimisticPool(CompiledLearner):
    def _fill(
        self, domain: Domain, step_sizes: ArrayLike, rate: float, start: ArrayLike | None, price: float, hinted: bool
    ) -> None:
        self.step_sizes = frozen(tuning.checked_step_sizes(step_sizes))
        self.meta_rate, first = tuning.checked_meta_rate(rate), self._begin_at(domain, start)
        shape = region(geometry(domain))
        state = optimistic.optimistic(shape, first, self.step_sizes, self.meta_rate, price, hinted=hinted)
        self._start(domain, state)

    def _descend(self, out: Array, origins: Array, gradients: ArrayLike) -> None:
        out[...] = origins - self.step_sizes[:, None] * np.asarray(gradients)
        self._project(out)

    def _conclude(self) -> Callable[..., Any]:
        return bind(optimistic.conclude, self._state, self._first, self._first)


class Sword(_OptimisticPool):
    """Sword, from Zhao, Zhang, Zhang and Zhou, *Dynamic Regret of Convex and Smooth Functions* (2020).

    Its members take extra-gradient steps under optimistic Hedge, for a dynamic regret of order
    sqrt((1 + P + V)(1 + P)), where V sums the squared changes of the gradient from round to round. With `small_loss`
    they take plain steps under plain Hedge, and the comparator's own total loss stands in place of V.

    Each member asks for gradients at its own points, so `update` takes a function from a point to the gradient.
    Hedge's rate is sqrt(ln N / its squared errors so far), and at most `meta_rate`.

    >>> from scream import Ball
    >>> learner = Sword.from_bounds(Ball(1, 1.0), horizon=100, gradient_bound=2.0, smoothness=1.0)
    >>> for _ in range(100):
    ...     learner.update(lambda w: w - 0.5)
    >>> learner.decision.round(3)
    array([0.496])
    """

    feedback = "oracle"

    def __init__(
        self,
        domain: Domain,
        *,
        step_sizes: ArrayLike,
        meta_rate: float,
        small_loss: bool = False,
        start: ArrayLike | None = None,
    ) -> None:
        self.small_loss = bool(small_loss)
        self._fill(domain, step_sizes, meta_rate, start, 0.0, not self.small_loss)

    @classmethod
    def from_bounds(
        cls, domain: Domain, *, horizon: int, gradient_bound: float, smoothness: float, small_loss: bool = False
    ) -> Self:
        """Step sizes that double up to 1 / (4 `smoothness`), where that bounds the Hessian of every loss."""
        D, T, G, L = _checked(domain, horizon, gradient_bound, smoothness)
        least = math.sqrt(D / (16 * L * G * T)) if small_loss else D / (G * math.sqrt(8 * T))
        steps = _doubling(least, 1 / (4 * L))
        return cls(domain, step_sizes=steps, meta_rate=1 / (8 * D * D * L), small_loss=small_loss)

    def _round(self) -> Round:
        return self._conclude()

    def _update_on(self, feedback: Any) -> None:
        pool, gradient = self._state, checked_oracle(feedback, self.domain.dim)
        at_decision = hint = gradient(pool.decision)
        self._descend(pool.next_anchors, pool.anchors, [gradient(point) for point in pool.points])
        if self.small_loss:
            pool.proposals[...] = pool.next_anchors
        else:
            self._descend(pool.proposals, pool.next_anchors, [gradient(point) for point in pool.next_anchors])
            hint = gradient(pool.meta.weights @ pool.proposals)
        self._kernel(at_decision, hint)

    def _stream_round(self, stream: Stream) -> Callable[[int], int]:
        return bind(optimistic.learn_from_stream, self._state, stream, 0)


class SwordPlusPlus(_OptimisticPool):
    """Sword++, from Zhao, Zhang, Zhang and Zhou, *Adaptivity and Non-stationarity* (JMLR 2024).

    It has both of Sword's bounds at once, from one gradient a round. The last gradient is the hint, and Hedge
    charges a member `correction` times its squared move.

    >>> from scream import Ball
    >>> learner = SwordPlusPlus(Ball(1, 1.0), step_sizes=[0.1], meta_rate=1.0, correction=2.0)
    >>> learner.update([1.0])
    >>> learner.decision
    array([-0.2])
    """

    def __init__(
        self,
        domain: Domain,
        *,
        step_sizes: ArrayLike,
        meta_rate: float,
        correction: float,
        start: ArrayLike | None = None,
    ) -> None:
        self.correction = _checks.number("correction", correction, zero=True, most=_checks.LARGEST)
        self._fill(domain, step_sizes, meta_rate, start, self.correction, True)

    @classmethod
    def from_bounds(cls, domain: Domain, *, horizon: int, gradient_bound: float, smoothness: float) -> Self:
        """Step sizes that double up to 1 / (8 `smoothness`), where that bounds the Hessian of every loss."""
        D, T, G, L = _checked(domain, horizon, gradient_bound, smoothness)
        steps = _doubling(D / (G * math.sqrt(8 * T)), 1 / (8 * L))
        return cls(domain, step_sizes=steps, meta_rate=1 / (8 * D * D * L), correction=2 * L)

    def _whole(self) -> Round:
        return bind(optimistic.learn, self._state, self._first)

    def _in_stages(self) -> Round:
        pool, conclude = self._state, self._conclude()

        def staged(gradient: Array) -> int:
            self._descend(pool.next_anchors, pool.anchors, gradient)
            self._descend(pool.proposals, pool.next_anchors, gradient)
            conclude(gradient, gradient)
            return FINE

        return staged


def _checked(domain: Domain, horizon: int, bound: float, smoothness: float) -> tuple[float, int, float, float]:
    check_domain(domain)
    T, G = _checks.count("horizon", horizon), _checks.number("gradient_bound", bound)
    return domain.diameter, T, G, _checks.number("smoothness", smoothness)


def _doubling(least: float, most: float) -> Array:
    return np.append(least * 2.0 ** np.arange(max(0, math.ceil(math.log2(most / least)))), most)
