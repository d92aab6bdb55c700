"""The lower bound for learning with a switching cost, and the stream that forces it. docs/theory.md has the proof."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scream import _checks
from scream._checks import Array
from scream.learning.domains import Ball
from scream.learning.losses import LinearLoss


class HardStream(NamedTuple):
    loss: LinearLoss
    domain: Ball
    comparator: Array


class _Plan(NamedTuple):
    epoch: int  # rounds with one gradient: too few for a move to pay once it has been seen
    segments: int  # of the comparator
    regret: float


def lower_bound(
    *, horizon: int, gradient_bound: float, diameter: float, switching_weight: float, path_length: float = 0.0
) -> float:
    """The expected dynamic policy regret on `adversary`'s stream that no learner, random or not, can get below.

    It is of order sqrt(G (G + lambda) T D (D + P)), while that exceeds lambda P. `lazy_scream` has the same order.

    >>> round(lower_bound(horizon=2, gradient_bound=1, diameter=2, switching_weight=0), 9)
    1.0
    """
    return _plan(horizon, gradient_bound, diameter, switching_weight, path_length).regret


def adversary(
    *,
    horizon: int,
    gradient_bound: float,
    diameter: float,
    switching_weight: float,
    path_length: float = 0.0,
    seed: int = 0,
) -> HardStream:
    """A `loss`, a `domain`, and a `comparator` that travels at most `path_length`, which force `lower_bound`.

    The gradient is +G or -G at random, and holds for 1 + lambda / G rounds. A move costs lambda times its length.
    """
    epoch, segments, _ = _plan(horizon, gradient_bound, diameter, switching_weight, path_length)
    epochs = _checks.count("horizon", horizon, most=_checks.MAX_ROWS) // epoch
    signs = np.random.default_rng(_checks.count("seed", seed, least=0)).choice([-1.0, 1.0], epochs)
    owner = np.arange(epochs) * segments // epochs
    firsts = signs[np.searchsorted(owner, np.arange(segments))]  # they settle ties, and favour neither end
    ends = -diameter / 2 * np.sign(np.bincount(owner, signs) + firsts / 2)
    rest = 0, horizon - epochs * epoch
    gradients = np.pad(gradient_bound * signs.repeat(epoch), rest)
    comparator = np.pad(ends[owner].repeat(epoch), rest, "edge")
    return HardStream(
        LinearLoss(gradients[:, None], switching_cost=switching_weight), Ball(1, diameter / 2), comparator[:, None]
    )


def _plan(horizon: int, gradient_bound: float, diameter: float, switching_weight: float, path_length: float) -> _Plan:
    T, G = _checks.count("horizon", horizon, most=2**53), _checks.number("gradient_bound", gradient_bound)
    D, weight = _checks.number("diameter", diameter), _checks.number("switching_weight", switching_weight, zero=True)
    epoch = int(min(weight / G + 1, T))
    most = int(min(_checks.number("path_length", path_length, zero=True) / D + 1, T // epoch))
    segments = np.unique(np.geomspace(1, most, 256).round().astype(np.int64))  # fewer may be better, as moves cost
    short, longer = np.divmod(T // epoch, segments)
    lead = (segments - longer) * _mean_lead(short) + longer * _mean_lead(short + 1)
    regrets = D / 2 * (G * epoch * lead - weight * (segments - 1))
    return _Plan(epoch, int(segments[regrets.argmax()]), float(regrets.max()))


def _mean_lead(tosses: NDArray[np.int64]) -> Array:
    """E |heads - tails|."""
    from scipy.stats import binom  # slow to load

    return np.asarray(tosses * binom.pmf((tosses - 1) // 2, tosses - 1, 0.5))
