"""Algorithm 1, with its anytime and lazy forms, and Ader."""

import math
from typing import Any, Literal, Self

from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import frozen
from scream.learning import tuning
from scream.learning.domains import Domain
from scream.learning.ensemble import ANYTIME, CONSTANT, ensemble
from scream.learning.learner import Learner, is_entropic, starting_point

_ANYTIME_POOL_HORIZON = 10**9


class Scream(Learner):
    """Algorithm 1: descent learners with different `step_sizes`, mixed by Hedge at `meta_rate`.

    Hedge charges member i the loss (7): gradient . w_i + switching_weight * |w_i's last move|.

    Args:
        mirror: the members' regulariser. With "entropic", on a Simplex, moves are measured in the 1-norm.
        anytime: divide the step sizes and the meta rate by sqrt(t) in update t.
        episode: hold the decision for this many rounds, then update on their summed gradients.
        start: every member's first point; by default the projection of the origin.
        horizon, gradient_bound: only watched. A breach is reported once, with a ScreamWarning.

    >>> from scream import Ball
    >>> learner = Scream.from_bounds(Ball(2, 1.0), horizon=1000, gradient_bound=1.0, switching_weight=1.0)
    >>> learner.update([0.6, -0.8])
    >>> learner.decision.round(3)
    array([-0.082,  0.11 ])
    """

    def __init__(
        self,
        domain: Domain,
        *,
        step_sizes: ArrayLike,
        meta_rate: float,
        switching_weight: float,
        mirror: Literal["euclidean", "entropic"] = "euclidean",
        anytime: bool = False,
        episode: int = 1,
        start: ArrayLike | None = None,
        horizon: int | None = None,
        gradient_bound: float | None = None,
    ) -> None:
        entropic = is_entropic(domain, mirror)
        self.step_sizes = frozen(tuning.checked_step_sizes(step_sizes))
        self.meta_rate = _checks.number("meta_rate", meta_rate, zero=True, most=_checks.LARGEST)
        self.switching_weight = _checks.number("switching_weight", switching_weight, zero=True)
        self.mirror, self.anytime, self.episode = mirror, bool(anytime), _checks.count("episode", episode, most=2**62)
        self._first = starting_point(domain, start, entropic=entropic)
        self._promises = tuning.checked_promises(horizon, gradient_bound)
        state = ensemble(
            domain._region(),
            self._first,
            self.step_sizes,
            meta_rate=self.meta_rate,
            switching_weight=self.switching_weight,
            schedule=ANYTIME if anytime else CONSTANT,
            entropic=entropic,
            episode=self.episode,
            **self._promises,
        )
        self._start(domain, state)

    @classmethod
    def from_bounds(
        cls,
        domain: Domain,
        *,
        horizon: int | None = None,
        gradient_bound: float,
        switching_weight: float,
        mirror: Literal["euclidean", "entropic"] = "euclidean",
        anytime: bool = False,
        lazy: bool = False,
        start: ArrayLike | None = None,
    ) -> Self:
        """Scream with the pool (8) and the meta rate of Theorem 2.

        Args:
            horizon: the number of rounds. With `anytime` it only sizes the pool, and may be left out.
            gradient_bound: on the Euclidean norm, or on the largest entry with the entropic mirror.
            anytime: use the current round t wherever the theorem has the horizon.
            lazy: update once in ceil(switching_weight / gradient_bound) rounds. The regret then grows
                with the root of the switching weight, and not in proportion to it.
        """
        entropic = is_entropic(domain, mirror)
        if horizon is None and not anytime:
            raise ValueError("horizon is missing; give the number of rounds, or pass anytime=True")
        rounds = _ANYTIME_POOL_HORIZON if horizon is None else _checks.count("horizon", horizon)
        G = _checks.number("gradient_bound", gradient_bound)
        weight = _checks.number("switching_weight", switching_weight, zero=True)
        episode = tuning.episode_length(G, weight, rounds) if lazy else 1
        updates = math.ceil(rounds / episode)
        radius, diameter = (math.sqrt(math.log(domain.dim)), 2.0) if entropic else (domain.diameter,) * 2
        scale = math.sqrt(updates) if anytime else 1.0
        return cls(
            domain,
            step_sizes=scale * tuning.step_size_pool(radius, episode * G, weight, updates),
            meta_rate=scale * tuning.meta_rate(diameter, episode * G, weight, updates),
            switching_weight=weight,
            mirror=mirror,
            anytime=anytime,
            episode=episode,
            start=start,
            horizon=None if anytime else rounds,
            gradient_bound=G,
        )

    def _options(self) -> dict[str, Any]:
        names = ("domain", "step_sizes", "meta_rate", "switching_weight", "mirror", "anytime", "episode")
        return {name: getattr(self, name) for name in names} | {"start": self._first} | self._promises


class Ader(Learner):
    """The ensemble that ignores switching: Algorithm 1 with a switching weight of zero.

    This is the design of Zhang, Lu and Zhou (2018), with this paper's constants, so that a comparison
    with Scream shows the effect of the switching term alone.

    >>> from scream import Ball
    >>> Ader.from_bounds(Ball(2, 1.0), horizon=15, gradient_bound=1.0).weights.round(3)
    array([0.667, 0.222, 0.111])
    """

    def __init__(
        self,
        domain: Domain,
        *,
        step_sizes: ArrayLike,
        meta_rate: float,
        start: ArrayLike | None = None,
        horizon: int | None = None,
        gradient_bound: float | None = None,
    ) -> None:
        twin = Scream(
            domain,
            step_sizes=step_sizes,
            meta_rate=meta_rate,
            switching_weight=0.0,
            start=start,
            horizon=horizon,
            gradient_bound=gradient_bound,
        )
        self.step_sizes, self.meta_rate = twin.step_sizes, twin.meta_rate
        self._others = {"start": twin._first} | twin._promises
        self._start(domain, twin._state)

    @classmethod
    def from_bounds(cls, domain: Domain, *, horizon: int, gradient_bound: float) -> Self:
        """Ader with the pool and the meta rate of Theorem 2."""
        twin = Scream.from_bounds(domain, horizon=horizon, gradient_bound=gradient_bound, switching_weight=0.0)
        return cls(domain, step_sizes=twin.step_sizes, meta_rate=twin.meta_rate, **twin._promises)

    def _options(self) -> dict[str, Any]:
        return {"domain": self.domain, "step_sizes": self.step_sizes, "meta_rate": self.meta_rate} | self._others
