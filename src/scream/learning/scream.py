"""Algorithm 1, with its anytime, doubling and lazy forms, and Ader."""

import math
from typing import Self

from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import frozen
from scream.learning import tuning
from scream.learning.descents import ANYTIME, CONSTANT, DOUBLING
from scream.learning.domains import Domain
from scream.learning.mirror_pool import MirrorPool
from scream.learning.mirrors import Mirror, diameter_in, norm_of, reach

_ANYTIME_POOL_HORIZON = 10**9


class Scream(MirrorPool):
    """Algorithm 1: descent learners with different `step_sizes`, mixed by Hedge at `meta_rate`.

    Hedge charges member i the loss (7): gradient . w_i + switching_weight * |w_i's last move|.

    Args:
        mirror: the members' regulariser: "euclidean", "entropic" on a Simplex, where moves are measured in the
            1-norm, or a `CustomMirror`.
        anytime: divide the step sizes and the meta rate by sqrt(t) in update t.
        doubling: divide them by sqrt(2^k) in epoch k, which has 2^k updates and starts afresh from the last decision.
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
        mirror: Mirror = "euclidean",
        anytime: bool = False,
        doubling: bool = False,
        episode: int = 1,
        start: ArrayLike | None = None,
        horizon: int | None = None,
        gradient_bound: float | None = None,
    ) -> None:
        if anytime and doubling:
            raise ValueError("anytime and doubling are two ways to do without a horizon; choose one")
        self.step_sizes = frozen(tuning.checked_step_sizes(step_sizes))
        self.meta_rate = tuning.checked_meta_rate(meta_rate)
        self.switching_weight = _checks.number("switching_weight", switching_weight, zero=True)
        self.mirror, self.anytime, self.doubling = mirror, bool(anytime), bool(doubling)
        self.episode = _checks.count("episode", episode, most=2**62)
        self._fill(
            domain,
            mirror,
            start,
            self.step_sizes,
            horizon,
            gradient_bound,
            meta_rate=self.meta_rate,
            switching_weight=self.switching_weight,
            schedule=ANYTIME if anytime else DOUBLING if doubling else CONSTANT,
            episode=self.episode,
        )

    @classmethod
    def from_bounds(
        cls,
        domain: Domain,
        *,
        horizon: int | None = None,
        gradient_bound: float,
        switching_weight: float,
        mirror: Mirror = "euclidean",
        anytime: bool = False,
        doubling: bool = False,
        lazy: bool = False,
        start: ArrayLike | None = None,
    ) -> Self:
        """Scream with the pool (8) and the meta rate of Theorem 2.

        Args:
            horizon: the number of rounds. With `anytime` or `doubling` it only sizes the pool, and may be left out.
            gradient_bound: on the Euclidean norm, or on the dual of another mirror's norm.
            anytime: use the current round t wherever the theorem has the horizon.
            doubling: the doubling trick: restart with twice the horizon whenever the horizon is reached.
            lazy: the journal version's form. It updates once in ceil(switching_weight / gradient_bound) rounds, and the
                regret grows with the root of the switching weight, and not in proportion to it.
        """
        norm, endless = norm_of(mirror, domain), anytime or doubling
        if horizon is None and not endless:
            raise ValueError("horizon is missing; give the number of rounds, or pass anytime=True")
        rounds = _ANYTIME_POOL_HORIZON if horizon is None else _checks.count("horizon", horizon)
        G = _checks.number("gradient_bound", gradient_bound)
        weight = _checks.number("switching_weight", switching_weight, zero=True)
        episode = tuning.episode_length(G, weight, rounds) if lazy else 1
        updates = math.ceil(rounds / episode)
        radius, diameter = reach(mirror, domain), diameter_in(norm, domain)
        scale = math.sqrt(updates) if endless else 1.0
        return cls(
            domain,
            step_sizes=scale * tuning.step_size_pool(radius, episode * G, weight, updates),
            meta_rate=scale * tuning.meta_rate(diameter, episode * G, weight, updates),
            switching_weight=weight,
            mirror=mirror,
            anytime=anytime,
            doubling=doubling,
            episode=episode,
            start=start,
            horizon=None if endless else rounds,
            gradient_bound=G,
        )


class Ader(MirrorPool):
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
        self.step_sizes = frozen(tuning.checked_step_sizes(step_sizes))
        self.meta_rate = tuning.checked_meta_rate(meta_rate)
        self._fill(domain, "euclidean", start, self.step_sizes, horizon, gradient_bound, meta_rate=self.meta_rate)

    @classmethod
    def from_bounds(cls, domain: Domain, *, horizon: int, gradient_bound: float) -> Self:
        """Ader with the pool and the meta rate of Theorem 2."""
        twin = Scream.from_bounds(domain, horizon=horizon, gradient_bound=gradient_bound, switching_weight=0.0)
        return cls(
            domain, step_sizes=twin.step_sizes, meta_rate=twin.meta_rate, horizon=horizon, gradient_bound=gradient_bound
        )
