"""The exact Kalman filter, for steps at which readings are missing and until its covariance has settled again.

The steady gain would not do: reused after gaps, it can make the filter of a stable plant unstable.
"""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, assign, clear, dot, flushed
from scream._sparse import Sparse, multiply, row_dot, sparse
from scream._state import ByPrecision, Constant, ConstantIndices, Indices, Scalars, Scratch, scalars
from scream.models.model import Model
from scream.models.plant import sensors

ROUGHLY = 1e-4  # of the innovation's variance: what single precision can settle to
SETTLED = ByPrecision(1e-10, ROUGHLY)
VAGUEST = ByPrecision(1e10, 1e4)  # times the steady variance: past this, an unstable plant's would overflow
_ALREADY_KNOWN = 1e-5  # of a reading's variance: with less left, the other readings have told all that it could


class Kalman(NamedTuple):
    """The matrices are of the `uncertain` states alone: those that a disturbance reaches. A delay line has few."""

    uncertain: ConstantIndices
    A: Sparse
    C: Sparse
    process: Sparse
    sensor: Sparse
    steady: Sparse  # the covariance of the prediction, when all readings come
    variances: Constant  # of the innovations then
    covariance: Scratch  # of the last correction's result
    excess: Array  # the prediction's covariance, less the steady one
    cross: Scratch  # (reading, state)
    spread: Scratch  # (reading, reading)
    correction: Scratch  # the result, for the uncertain states
    weights: Scratch  # the result too: the inverse of the spread, times the innovation
    now: Scalars
    lean: int  # a lean controller waits for it to settle, so it must do so at one step in either precision


def kalman(model: Model, *, lean: bool = False) -> Kalman:
    plant, noise, kept = model.plant, model.filter, model.uncertain
    (r, p), both = (len(kept), len(plant.y_op)), np.ix_(kept, kept)
    return Kalman(
        uncertain=kept,
        A=sparse(plant.A[both]),
        C=sparse(sensors(plant)[:, kept]),
        process=sparse(noise.process[both]),
        sensor=sparse(noise.sensor),
        steady=sparse(noise.covariance[both]),
        variances=np.diag(model.spread).copy(),
        covariance=np.zeros((r, r)),
        excess=np.zeros((r, r)),
        cross=np.zeros((p, r)),
        spread=np.zeros((p, p)),
        correction=np.zeros(r),
        weights=np.zeros(p),
        now=scalars(unsettled=0),
        lean=int(lean),
    )


@kernel
def correct(state: Kalman, innovation: Array, gaps: Indices) -> None:
    """Sets `correction` and `weights` from the readings that have no gap, and moves the covariance on by a step."""
    P, cross, spread, weights = state.covariance, state.cross, state.spread, state.weights
    for i in range(len(P)):
        assign(P[i], state.excess[i])
        _add_row(P[i], state.steady, i)
    settled, vague, tolerance = True, False, ROUGHLY if state.lean else SETTLED
    for i in range(len(weights)):
        for j in range(len(P)):
            cross[i, j] = row_dot(state.C, i, P[j])
        multiply(spread[i], state.C, cross[i])
        _add_row(spread[i], state.sensor, i)
        settled &= gaps[i] == 0 and abs(spread[i, i] - state.variances[i]) <= tolerance * state.variances[i]
        vague |= gaps[i] != 0 and spread[i, i] > VAGUEST * state.variances[i] > 0.0
        weights[i] = 0.0 if gaps[i] else innovation[i]
    _eliminate(state, gaps)
    state.now[0]["unsettled"] = not settled
    if settled:
        clear(state.excess.ravel())
    elif not vague:
        _predict(state)


@kernel
def _eliminate(state: Kalman, gaps: Indices) -> None:
    """Takes the readings one by one, each less what the earlier ones have told."""
    P, cross, spread, weights = state.covariance, state.cross, state.spread, state.weights
    clear(state.correction)
    for i in range(len(weights)):
        if gaps[i] or not spread[i, i] > _ALREADY_KNOWN * state.variances[i]:
            weights[i] = 0.0
            clear(spread[i])
            continue
        for j in range(i + 1, len(weights)):
            part = spread[i, j] / spread[i, i]
            weights[j] -= part * weights[i]
            add_scaled(cross[j], -part, cross[i])
            add_scaled(spread[j], -part, spread[i])
        add_scaled(state.correction, weights[i] / spread[i, i], cross[i])
        for j in range(len(P)):
            add_scaled(P[j], -cross[i, j] / spread[i, i], cross[i])
    for i in range(len(weights) - 1, -1, -1):
        if spread[i, i] > 0.0:
            weights[i] = (weights[i] - dot(weights[i + 1 :], spread[i, i + 1 :])) / spread[i, i]


@kernel
def _predict(state: Kalman) -> None:
    P, excess = state.covariance, state.excess
    for i in range(len(P)):
        for j in range(len(P)):
            excess[j, i] = row_dot(state.A, j, P[i])
    for i in range(len(P)):
        multiply(P[i], state.A, excess[i])
        _add_row(P[i], state.process, i)
        _add_row(P[i], state.steady, i, -1.0)
    for i in range(len(P)):
        for j in range(len(P)):
            excess[i, j] = flushed(0.5 * (P[i, j] + P[j, i]))


@kernel
def _add_row(out: Array, matrix: Sparse, i: int, scale: float = 1.0) -> None:
    for at in range(matrix.starts[i], matrix.starts[i + 1]):
        out[matrix.columns[at]] += scale * matrix.values[at]
