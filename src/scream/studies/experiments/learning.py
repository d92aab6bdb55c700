"""The experiments on learners."""

from typing import Any

import numpy as np

from scream._checks import Array
from scream.analysis import bounds
from scream.learning.domains import Ball
from scream.learning.losses import LinearLoss, SquaredLoss
from scream.studies.experiments.design import Bounded, Design
from scream.studies.learners import LEARNERS, USUAL

_JUMP = 4 / np.pi  # of the drift: the mean distance between two points of the unit circle
_PATH = 12.0
_MODELS, _DIM = 20, 10


def abrupt(rng: np.random.Generator, horizon: int, switching_weight: float) -> Any:
    """Regression in 10 dimensions, under 20 models in turn."""
    return _regression(rng, np.arange(horizon) * _MODELS // horizon, switching_weight)


def gradual(rng: np.random.Generator, horizon: int, switching_weight: float) -> Any:
    """Regression in 10 dimensions, under a model that turns steadily through 20 directions."""
    return _regression(rng, np.arange(horizon) * (_MODELS - 1) / horizon, switching_weight)


def _regression(rng: np.random.Generator, position: Any, weight: float) -> Any:
    T = len(position)
    X = _directions(rng, T, _DIM) * rng.uniform(size=(T, 1)) ** (1 / _DIM)
    models = np.transpose([np.interp(position, range(_MODELS), each) for each in _directions(rng, _MODELS, _DIM).T])
    y = (X * models).sum(axis=1) / np.linalg.norm(models, axis=1) + 0.1 * rng.uniform(size=T)
    return SquaredLoss(X, y, switching_cost=weight), Ball(_DIM, 1.0)


def by_horizon(rng: np.random.Generator, horizon: int) -> Any:
    """Dynamic policy regret on linear losses, against comparators that travel 12.

    "regret" is on pure noise, and "adversary regret" on the lower bound's stream; in both a move costs its length.
    "tracking regret" is on a noisy drift, with free moves.
    """
    return by_path(rng, horizon, _PATH)


def by_path(rng: np.random.Generator, horizon: int, path_length: float) -> Any:
    """Dynamic policy regret on linear losses, against comparators that travel further and further.

    "regret" is on pure noise, and "adversary regret" on the lower bound's stream; in both a move costs its length.
    "tracking regret" is on a noisy drift, with free moves.
    """
    noise = _directions(rng, horizon, 2)
    return {
        "": _segmented(noise, 1.0, path_length),
        "tracking": _drift(noise, 0.0, path_length),
        "adversary": _hard(rng, horizon, 1.0, path_length),
    }


def by_memory(rng: np.random.Generator, horizon: int, memory: int) -> Any:
    """Dynamic policy regret on linear losses where a move costs memory^2 times its length, as in the paper's reduction.

    "regret" is against the lower bound's adversary, and "tracking regret" is on a noisy drift.
    """
    return {
        "": _hard(rng, horizon, memory**2, _PATH),
        "tracking": _drift(_directions(rng, horizon, 2), memory**2, _PATH),
    }


def _hard(rng: np.random.Generator, T: int, weight: float, path: float) -> Bounded:
    given: Any = {"horizon": T, "gradient_bound": 1, "diameter": 2, "switching_weight": weight, "path_length": path}
    return Bounded(bounds.adversary(**given, seed=int(rng.integers(2**62))), lower=bounds.lower_bound(**given))


def _drift(noise: Array, weight: float, path: float) -> Any:
    """Standing still is best on noise, and here it is worst."""
    turns = 2 * np.arcsin(_JUMP / 2) * _segments(len(noise), path)
    return _segmented((2 * noise + np.column_stack([np.cos(turns), np.sin(turns)])) / 3, weight, path)


def _segmented(gradients: Array, weight: float, path: float) -> Any:
    """The comparator is the best point of the unit disc in each segment."""
    owner = _segments(len(gradients), path)
    sums = np.column_stack([np.bincount(owner, column) for column in gradients.T])
    best = -sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return LinearLoss(gradients, switching_cost=weight), Ball(2, 1.0), best[owner]


def _segments(T: int, path: float) -> Any:
    return np.arange(T) * min(1 + round(path / _JUMP), T) // T


def _directions(rng: np.random.Generator, count: int, dim: int) -> Array:
    points = rng.normal(size=(count, dim))
    return np.asarray(points / np.linalg.norm(points, axis=1, keepdims=True))


DESIGNS = {
    "regression": Design(abrupt, [20_000], [0.2, 2.0, 20.0], USUAL, True),
    "regression-gradual": Design(gradual, [20_000], [0.2, 2.0, 20.0], USUAL, True),
    "horizon": Design(by_horizon, [10**3, 10**4, 10**5, 10**6], (), [*LEARNERS], True),
    "path-length": Design(by_path, [100_000], [5, 20, 81, 326, 1304], [*LEARNERS], True),
    "memory": Design(by_memory, [10**6], [2, 4, 8, 16, 32], USUAL, True),
}
