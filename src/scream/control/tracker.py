"""The textbook tracker: what to add to the steady feedforward if a preview is true."""

from typing import NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import clear, flushed
from scream._sparse import Sparse, add_multiplied, multiply, row_dot, sparse
from scream._state import Constant, Scratch
from scream.control.preview import DISTURBANCE, REFERENCE, Lookup, PreviewBuffer, anticipate, lookup, no_lookup
from scream.models.anticipation import Anticipation
from scream.models.model import Model


class Tracker(NamedTuple):
    """The Kalman filter does not know the preview, so the error that a previewed disturbance causes it is followed."""

    table: Lookup
    steady: Constant  # (input, signal): fits a constant signal's offset to the gain in use
    drift: Sparse  # from the filter's error to its next, without the disturbance
    kick: Sparse
    feedback: Sparse  # from that error to the offset
    error: Array
    following: Scratch
    d: Scratch


def tracker(model: Model, lookahead: int, K: Array) -> Tracker:
    plant, size, nothing = model.plant, model.size, sparse(np.zeros((0, 0)))
    if not lookahead:
        return Tracker(no_lookup(), np.zeros((0, 0)), nothing, nothing, nothing, np.zeros(0), np.zeros(0), np.zeros(0))
    (n, m), c, p = plant.B.shape, plant.E.shape[1], len(plant.y_op)
    _checks.affordable("the preview's tables", 2 * lookahead * m * (c + p + m), "Lower lookahead")
    kick = np.pad(plant.E, ((0, size - n), (0, p + m)))
    slope = np.hstack([np.zeros((size + m, c)), -model.joint[:, :n] @ model.targets, np.eye(size + m, m, -size) / 2])
    table, steady = lookup(Anticipation(model, kick, slope), lookahead), model.steady(K, kick, slope)
    steady[:, c : c + p] = 0.0  # the loop has that part already
    steady -= table.tails[:, :, 0]
    # What a reading leaves of an error.
    left = np.zeros((n, n)) if plant.C is None else np.eye(n) - model.filtered @ model.G @ plant.C
    maps = sparse(plant.A @ left), sparse(plant.E), sparse(-K[:, :n] @ left)
    return Tracker(table, steady, *maps, np.zeros(n), np.zeros(n), np.zeros(c))


@kernel
def add_part(track: Tracker, view: PreviewBuffer, part: int, step: int, offset: Array) -> None:
    """Adds what one part of the preview calls for, `step` steps from now."""
    if len(track.steady) == 0 or (view.changing[part] if part == REFERENCE else view.known[part]) == 0:
        return
    anticipate(track.table, view.ahead, view.firsts[part], view.firsts[part + 1], step, offset)
    for k in range(len(offset)):
        for row in range(view.firsts[part], view.firsts[part + 1]):
            offset[k] += track.steady[k, row] * view.ahead[row, 0]


@kernel
def meet_disturbance(track: Tracker, view: PreviewBuffer, offset: Array) -> None:
    """Sets the offset for the previewed disturbance. Call it once a step."""
    clear(offset)
    if view.known[DISTURBANCE] == 0 or len(track.d) == 0:
        return
    add_part(track, view, DISTURBANCE, 0, offset)
    for k in range(len(offset)):
        offset[k] += row_dot(track.feedback, k, track.error)
    carry_error(track, view, 0, track.error)


@kernel
def carry_error(track: Tracker, view: PreviewBuffer, step: int, error: Array) -> None:
    """Moves an error of the filter's prediction past the previewed disturbance of `step`."""
    for c in range(len(track.d)):
        track.d[c] = view.ahead[c, min(step, view.ahead.shape[1] - 1)]
    multiply(track.following, track.drift, error)
    add_multiplied(track.following, track.kick, track.d)
    for i in range(len(error)):
        error[i] = flushed(track.following[i])
