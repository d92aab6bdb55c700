"""What an effect goes on to cost: the action's rows of the form V(e), the sum over j >= 1 of |F^j e|^2."""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import bind, kernel
from scream._linalg import assign, clear
from scream._sparse import Sparse, multiply, sparse
from scream._state import ConstantIndices, Scratch
from scream.models.lyapunov import lyapunov

DENSE = 200  # entries of e, up to which the whole Lyapunov equation is quick
_DOUBLINGS = 36  # enough for a pole at 1 - 1e-9
_FADED, _DIVERGED = 1e-6, 1e20  # of an effect's first peak. What is left out of the sum goes with the former's square
_MOST_PULLS = 2**24  # numbers that the series may store
SETTLED, UNSTABLE, RINGING = range(3)


class _Series(NamedTuple):
    forward: Sparse
    backward: Sparse
    cost: Sparse  # the rows of the weights that are not zero
    costed: ConstantIndices  # their places
    pulls: Scratch  # (step, such row)
    following: Scratch


def coupling(dynamics: Array, weights: Array, action: slice) -> Array | None:
    """None if the effect does not die away."""
    if len(dynamics) > DENSE:
        rows, costed = dynamics[:, action].T.copy(), np.flatnonzero(weights.any(axis=1)).astype(np.int64)
        worthwhile = len(dynamics) ** 3 // (np.count_nonzero(dynamics) * len(rows) or 1)
        pulls = np.zeros((min(worthwhile, _MOST_PULLS // len(costed)), len(costed)))
        series = _Series(sparse(dynamics), sparse(dynamics.T), sparse(weights[costed]), costed, pulls, rows[0].copy())
        endings = set(map(bind(_sum_along, series, rows[0]), rows))
        if RINGING not in endings:
            return None if UNSTABLE in endings else rows
    total, converged = lyapunov(dynamics, weights, _DOUBLINGS)
    return dynamics[:, action].T @ total @ dynamics if converged else None


@kernel
def _sum_along(series: _Series, effect: Array) -> int:
    """Follows an action's first `effect` forward, then sums back into its row: linear in a delay line's length."""
    peak = 0.0
    for step in range(len(series.pulls)):
        size = 0.0
        for entry in effect:
            size = max(size, abs(entry))
        peak = max(peak, size) if step < len(effect) else peak
        if not size <= min(_DIVERGED * peak, 1e100):
            return UNSTABLE
        if size <= _FADED * peak:
            _sum_back(series, step, effect)
            return SETTLED
        multiply(series.pulls[step], series.cost, effect)
        multiply(series.following, series.forward, effect)
        assign(effect, series.following)
    return RINGING


@kernel
def _sum_back(series: _Series, steps: int, total: Array) -> None:
    clear(total)
    for step in range(steps - 1, -1, -1):
        for i in range(len(series.costed)):
            total[series.costed[i]] += series.pulls[step, i]
        multiply(series.following, series.backward, total)
        assign(total, series.following)
