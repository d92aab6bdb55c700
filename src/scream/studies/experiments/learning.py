"""The experiments on learners."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scream._checks import Array
from scream.analysis import bounds
from scream.analysis.regret import path_length
from scream.learning.domains import Ball
from scream.learning.losses import LinearLoss, SquaredLoss
from scream.learning.play import play
from scream.studies.learners import LEARNERS, USUAL, facts, make_learner

Row = dict[str, Any]

_TURN = 2 * np.arcsin(2 / np.pi)  # of the drift at each jump, so that its path is as long as that of random points
_BOUNDS: dict[str, Callable[..., float]] = {
    "gd": lambda learner, **given: bounds.theorem_1(step_size=learner.step_size, **given),
    "scream": lambda _, **given: bounds.theorem_2(**given),
    "lazy": lambda _, **given: bounds.lazy_scream(**given),
    "anytime": lambda learner, **given: bounds.anytime_scream(members=len(learner.weights), **given),
    "doubling": lambda _, **given: bounds.doubling_scream(**given),
}


def drifting_regression(rng: np.random.Generator, shrink: int, names: Sequence[str]) -> Iterator[Row]:
    """Regression in 10 dimensions, with a new model every 1,000 of 20,000 rounds."""
    T, dim = 20_000 // shrink, 10
    X = _directions(rng, T, dim) * rng.uniform(size=(T, 1)) ** (1 / dim)
    y = (X * _directions(rng, 20, dim)[np.arange(T) * 20 // T]).sum(axis=1) + 0.1 * rng.uniform(size=T)
    loss, domain = SquaredLoss(X, y), Ball(dim, 1.0)
    for weight in (0.2, 2.0, 20.0):
        known = facts(loss, domain, weight)
        for name in names or USUAL:
            run = play(make_learner(name, domain, known), loss)
            switching = weight * run.movement.sum()
            yield {
                "switching weight": weight,
                "method": name,
                "loss": run.total_loss,
                "switching": switching,
                "total": run.total_loss + switching,
            }


def regret_by_horizon(rng: np.random.Generator, shrink: int, names: Sequence[str]) -> Iterator[Row]:
    """Dynamic policy regret on random linear losses, with the path length held at about 12.

    "regret" is on pure noise, where a move costs its length. "tracking regret" is on a noisy drift, with free moves.
    """
    for T in (10**3, 10**4, 10**5, 10**6):
        yield from ({"horizon": T // shrink} | row for row in _both_streams(rng, T // shrink, 10, names))


def regret_by_path(rng: np.random.Generator, shrink: int, names: Sequence[str]) -> Iterator[Row]:
    """Dynamic policy regret on 100,000 random linear losses, against comparators that jump 4 to 1,024 times.

    "regret" is on pure noise, where a move costs its length. "tracking regret" is on a noisy drift, with free moves.
    """
    for jumps in (4, 16, 64, 256, 1024):
        rows = _both_streams(rng, 100_000 // shrink, jumps + 1, names)
        yield from ({"path length": round(jumps * 4 / np.pi)} | row for row in rows)


def _both_streams(rng: np.random.Generator, T: int, segments: int, names: Sequence[str]) -> Iterator[Row]:
    """The noise is the lower bound's stream, on which standing still is best. On the drift, that is the worst."""
    noise, owner, domain = _directions(rng, T, 2), np.arange(T) * segments // T, Ball(2, 1.0)
    turns = _TURN * np.arange(segments)
    drift = np.column_stack([np.cos(turns), np.sin(turns)])[owner]
    hard, easy = LinearLoss(noise, switching_cost=1.0), LinearLoss((2 * noise + drift) / 3)
    (best, known), (tracked, told) = (
        (_best(each, owner), facts(each, domain, each.switching_cost)) for each in (hard, easy)
    )
    given = {name: known[name] for name in ("horizon", "gradient_bound", "switching_weight")}
    given |= {"diameter": domain.diameter, "path_length": path_length(best)[-1]}
    least = hard.values(best).sum(), easy.values(tracked).sum()
    for name in names or LEARNERS:
        learner = make_learner(name, domain, known)
        yield {
            "method": name,
            "regret": play(learner, hard).total_loss - least[0],
            "tracking regret": play(make_learner(name, domain, told), easy).total_loss - least[1],
            "bound": _BOUNDS[name](learner, **given) if name in _BOUNDS else np.nan,
        }


def _best(loss: LinearLoss, owner: NDArray[np.int64]) -> Array:
    """In each segment, the best point of the unit ball."""
    sums = np.column_stack([np.bincount(owner, column) for column in loss.features.T])
    return np.asarray(-(sums / np.linalg.norm(sums, axis=1, keepdims=True))[owner])


def _directions(rng: np.random.Generator, count: int, dim: int) -> Array:
    points = rng.normal(size=(count, dim))
    return np.asarray(points / np.linalg.norm(points, axis=1, keepdims=True))
