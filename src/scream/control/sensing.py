"""The first stage of a step: from readings, and the action really applied, to the state and the last disturbance."""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, assign, flushed
from scream._sparse import Sparse, multiply, row_dot, sparse
from scream._state import Constant, Indices, Scalars, Scratch, scalars
from scream.control.screening import SOUND, Screen, believe, screen
from scream.models.model import Model
from scream.models.plant import sensors

PRESENT, MISSING, RETURNING = range(3)
_ALREADY_KNOWN = 1e-5  # of a reading's variance: with less left, the other readings have told all that it could


class Sensing(NamedTuple):
    dynamics: Sparse  # [A B]
    C: Sparse
    G: Sparse
    to_channels: Sparse
    spread: Constant  # the innovation's covariance
    y_op: Constant
    screen: Screen
    point: Array  # the state z, then the last action less its operating point
    innovation: Array
    expected: Array  # the policy's guess at the next innovation, which stands in for a missing reading
    w: Array  # the innovation's effect on the state
    d: Array
    gaps: Indices  # for each reading: PRESENT, MISSING or RETURNING
    predicted: Scratch
    guess: Scratch
    doubt: Scratch
    now: Scalars


def sensing(model: Model, *, vigilant: bool) -> Sensing:
    plant, (size, m), to_channels = model.plant, model.B.shape, model.channels[0]
    p = len(plant.y_op)
    return Sensing(
        dynamics=sparse(np.hstack([model.A, model.B])),
        C=sparse(sensors(plant)),
        G=sparse(model.G),
        to_channels=sparse(to_channels),
        spread=np.array(model.spread, order="C"),
        y_op=plant.y_op.copy(),
        screen=screen(plant, vigilant=vigilant),
        point=np.zeros(size + m),
        innovation=np.zeros(p),
        expected=np.zeros(p),
        w=np.zeros(size),
        d=np.zeros(len(to_channels)),
        gaps=np.full(p, MISSING, np.int64),
        predicted=np.zeros(size),
        guess=np.zeros(p),
        doubt=np.zeros((p, p)),
        now=scalars(measured=0, faulty=0, news=0),
    )


@kernel
def sense(sensing: Sensing, step: int, measured: Array, absent: Indices) -> None:
    """Updates the state from `point`. `measured` is empty if the whole sample was lost."""
    now, predicted, innovation = sensing.now[0], sensing.predicted, sensing.innovation
    multiply(predicted, sensing.dynamics, sensing.point)
    missing = returning = now["faulty"] = now["news"] = 0
    for i in range(len(innovation)):
        sensing.screen.news[i], believed = SOUND, False
        if len(measured) > 0 and absent[i] == 0:
            innovation[i] = measured[i] - sensing.y_op[i] - row_dot(sensing.C, i, predicted)
            believed = believe(sensing.screen, i, step, measured[i], sensing.y_op[i], innovation[i])
        sensing.gaps[i] = MISSING if not believed else RETURNING if sensing.gaps[i] == MISSING else PRESENT
        missing += sensing.gaps[i] == MISSING
        returning += sensing.gaps[i] == RETURNING
        now["faulty"] += sensing.screen.faults[i] != SOUND
        now["news"] += sensing.screen.news[i] != SOUND
    if missing > 0:
        _fill_in(sensing, RETURNING)
    multiply(sensing.w, sensing.G, innovation)
    for i in range(len(predicted)):
        sensing.point[i] = flushed(predicted[i] + sensing.w[i])
    # After a gap, as at the start, an innovation holds many steps' worth: it corrects the state, no more.
    if returning > 0:
        _fill_in(sensing, PRESENT)
        multiply(sensing.w, sensing.G, innovation)
    now["measured"] = missing + returning < len(innovation)
    multiply(sensing.d, sensing.to_channels, innovation)


@kernel
def _fill_in(sensing: Sensing, also_usable: int) -> None:
    """Replaces the unusable innovations by their mean given the others. The filter's update is then that of those."""
    guess, doubt = sensing.guess, sensing.doubt
    assign(guess, sensing.expected)
    for i in range(len(guess)):
        assign(doubt[i], sensing.spread[i])
    for i in range(len(guess)):
        usable = sensing.gaps[i] == PRESENT or sensing.gaps[i] == also_usable
        if usable and doubt[i, i] > _ALREADY_KNOWN * sensing.spread[i, i]:
            add_scaled(guess, (sensing.innovation[i] - guess[i]) / doubt[i, i], doubt[i])
            for j in range(i + 1, len(guess)):
                add_scaled(doubt[j], -doubt[j, i] / doubt[i, i], doubt[i])
    for i in range(len(guess)):
        if sensing.gaps[i] != PRESENT and sensing.gaps[i] != also_usable:
            sensing.innovation[i] = guess[i]
