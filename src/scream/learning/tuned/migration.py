"""Takes over the state of earlier revisions of AutoScream."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from scream._checks import Array
from scream.learning.tuned.gauge import mean_square
from scream.learning.tuned.pool import DESCENT_HALVINGS, SelfTuned

_OLD_HALVINGS = np.arange(20, -1, -1)


def from_revision_1(pool: SelfTuned, stored: Mapping[str, Any]) -> None:
    """Release 1 held one descent member for each halving of the step.

    They merge into the nearest step, and the other families start at the decision, which stays as it was.
    """
    dim, kept, meta = len(pool.decision), len(DESCENT_HALVINGS), pool.hedge.meta

    def part(name: str, *shape: int) -> Array:
        if stored[name].shape != shape or not np.isfinite(stored[name]).all():
            raise ValueError(f"{name} does not fit the stored options")
        return np.asarray(stored[name], float)

    weights = part("meta/weights", len(_OLD_HALVINGS))
    energy, count = part("now/gradient_energy", 1).item(), part("now/gradient_count", 1).item()
    if weights.min() <= 0 or min(energy, count) < 0:
        raise ValueError("meta/weights or the gradients' size is not positive")
    size = math.sqrt(energy / count) if energy and count else 1.0  # of a gradient, which this pool divides out
    heirs = abs(_OLD_HALVINGS[:, None] - DESCENT_HALVINGS).argmin(axis=1)
    shares = np.eye(kept)[heirs].T * weights
    means = shares / shares.sum(axis=1, keepdims=True)

    pool.points[...] = pool.decision[...] = part("decision", dim)
    pool.points[:kept] = means @ part("points", len(weights), dim)
    pool.descent.momenta[...] = means @ part("traces", len(weights), dim) / size
    pool.moves[:kept] = means @ part("moves", len(weights))
    meta.weights[:kept] = meta.prior[:kept].sum() * shares.sum(axis=1)
    meta.scores[...] = np.log(meta.weights / meta.prior)
    meta.now["variance"] = part("meta/now/variance", 1) / size**2
    pool.meter.now["energy"], pool.meter.now["count"] = energy, count
    pool.now["rounds"] = part("now/rounds", 1)
    pool.watch.now["latest"] = mean_square(pool.meter)
