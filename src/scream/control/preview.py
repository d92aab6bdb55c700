"""What a controller has been told of the future, and the offsets that this calls for."""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import LARGEST, Array
from scream._compile import kernel
from scream._linalg import dot
from scream._state import Constant, ConstantIndices, Indices, Scratch
from scream.models.anticipation import Anticipation
from scream.models.limits import Band
from scream.models.plant import Plant

DISTURBANCE, REFERENCE, PRICE, X_MIN, Y_MIN, X_MAX, Y_MAX, PARTS = range(8)  # in the order of a Preview's parts


class PreviewBuffer(NamedTuple):
    """Each signal is a row, less its operating point, and column 0 is this step. Part i starts at row `firsts[i]`."""

    firsts: ConstantIndices
    origins: Constant
    ahead: Array
    changing: Indices  # for each part, the columns that may differ from the last
    known: Indices  # whether it has ever been given
    incoming: Scratch  # the caller's new columns, in the user's units
    columns: Indices  # how many of them each part has; 0 between steps


class Lookup(NamedTuple):
    """An `Anticipation` of signals that are known for some steps, and then hold: (input, signal, step)."""

    response: Constant
    tails: Constant


def preview_buffer(plant: Plant, lookahead: int, soft: tuple[Band, Band] | None) -> PreviewBuffer:
    """A part that the controller cannot use has no rows."""
    previewed, nothing = lookahead > 0, np.zeros(0)
    starts = [np.zeros(plant.E.shape[1] * previewed), plant.y_op, np.zeros(len(plant.u_op) * previewed)]
    origins = list(starts)
    for side in range(2):
        for band, origin in zip(soft or (None, None), (plant.x_op, plant.y_op), strict=True):
            used = band is not None and band.weights.any()
            starts.append(band[side] if band is not None and used else nothing)
            origins.append(origin if used else nothing)
    origin = np.concatenate(origins)
    ahead = np.repeat((np.concatenate(starts) - origin)[:, None], max(lookahead, 1), axis=1)
    firsts = np.cumsum([0, *map(len, origins)], dtype=np.int64)
    changing, known, columns = (np.zeros(PARTS, np.int64) for _ in range(3))
    return PreviewBuffer(firsts, origin, ahead, changing, known, np.zeros_like(ahead), columns)


def lookup(anticipation: Anticipation, steps: int) -> Lookup:
    response = anticipation.response(steps)
    return Lookup(*(np.ascontiguousarray(part.transpose(2, 0, 1)) for part in (response, anticipation.tails(response))))


def no_lookup() -> Lookup:
    return Lookup(np.zeros((0, 0, 0)), np.zeros((0, 0, 0)))


@kernel
def upcoming(view: PreviewBuffer, part: int, row: int, step: int) -> float:
    """What a row will hold at `step` once the incoming columns are taken."""
    if view.columns[part] > 0:
        return float(view.incoming[row, min(step, view.columns[part] - 1)] - view.origins[row])
    return float(view.ahead[row, min(step + 1, view.ahead.shape[1] - 1)])


@kernel
def acceptable(view: PreviewBuffer) -> bool:
    """Whether the incoming columns are finite, and leave no limits crossed."""
    for part in range(X_MIN):
        for row in range(view.firsts[part], view.firsts[part + 1]):
            for step in range(view.columns[part]):
                if not abs(view.incoming[row, step]) <= LARGEST:
                    return False
    for part in range(X_MIN, X_MAX):
        if view.columns[part] + view.columns[part + 2] > 0:
            for row in range(view.firsts[part], view.firsts[part + 1]):
                for step in range(view.ahead.shape[1]):
                    low = upcoming(view, part, row, step)
                    high = upcoming(view, part + 2, row + view.firsts[X_MAX] - view.firsts[X_MIN], step)
                    if not (low <= high and low < math.inf and high > -math.inf):
                        return False
    return True


@kernel
def move_on(view: PreviewBuffer) -> None:
    """Takes the incoming columns; a part that has none moves on by a step."""
    for part in range(PARTS):
        if view.columns[part] + view.changing[part] > 0:
            for row in range(view.firsts[part], view.firsts[part + 1]):
                for step in range(view.ahead.shape[1]):
                    view.ahead[row, step] = upcoming(view, part, row, step)
            view.changing[part] = (view.columns[part] if view.columns[part] > 0 else view.changing[part]) - 1
            view.known[part], view.columns[part] = 1, 0


@kernel
def anticipate(table: Lookup, signals: Array, first: int, stop: int, step: int, offset: Array) -> None:
    """Adds to `offset` what rows `first` to `stop` of `signals` call for, `step` steps from now."""
    last = table.response.shape[2] - 1
    start = min(step, last)
    for k in range(len(offset)):
        for row in range(first, stop):
            held = table.tails[k, row, last - start] * signals[row, last]
            offset[k] += dot(signals[row, start:last], table.response[k, row]) + held
