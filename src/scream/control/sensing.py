"""The first stage of a step: from readings, and the action really applied, to the state and the last disturbance."""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, assign, clear, flushed
from scream._sparse import Sparse, multiply, row_dot, sparse
from scream._state import Constant, Indices, Scalars, Scratch, scalars
from scream.control import gaps, screening
from scream.control.gaps import Bridge
from scream.control.kalman import Kalman, correct, kalman
from scream.control.screening import SOUND, Screen
from scream.models.model import Model
from scream.models.plant import sensors

PRESENT, MISSING = range(2)
BREAK = 50  # times the usual time between readings: a longer gap breaks the history in two


class Sensing(NamedTuple):
    dynamics: Sparse  # [A B]
    C: Sparse
    G: Sparse
    to_channels: Sparse
    from_channels: Sparse
    spread: Sparse  # the innovation's steady covariance
    agreeing: Sparse  # the part of G that is not the filter's gain; it has no rows if the whole state is read
    y_op: Constant
    wraps: Constant  # each reading's full turn, or 0
    screen: Screen
    kalman: Kalman
    bridge: Bridge
    point: Array  # the state z, then the last action less its operating point
    unsure: Array  # the part of that which rests on a guess, or on a reading that is in doubt
    readings: Array  # the last that were used, less the operating point
    innovation: Array
    w: Array  # its effect on the state
    d: Array
    gaps: Indices  # for each reading: PRESENT or MISSING
    predicted: Scratch
    now: Scalars
    guesses: int  # whether the disturbance is taken to go on through a gap


def sensing(model: Model, *, vigilant: bool, guesses: bool, lean: bool = False) -> Sensing:
    plant, (size, m), (to_channels, from_channels) = model.plant, model.B.shape, model.channels
    p, gain = len(plant.y_op), np.pad(model.filter.L, ((0, size - len(plant.A)), (0, 0)))
    return Sensing(
        dynamics=sparse(np.hstack([model.A, model.B])),
        C=sparse(sensors(plant)),
        G=sparse(model.G),
        to_channels=sparse(to_channels),
        from_channels=sparse(from_channels),
        spread=sparse(model.spread),
        agreeing=sparse((model.G - gain)[: 0 if plant.C is None else size]),
        y_op=plant.y_op.copy(),
        wraps=np.zeros(p) if plant.sensor_wrap is None else plant.sensor_wrap.copy(),
        screen=screening.screen(plant, vigilant=vigilant),
        kalman=kalman(model, lean=lean),
        bridge=gaps.bridge(model),
        point=np.zeros(size + m),
        unsure=np.zeros(size + m),
        readings=np.zeros(p),
        innovation=np.zeros(p),
        w=np.zeros(size),
        d=np.zeros(len(to_channels)),
        gaps=np.full(p, MISSING, np.int64),
        predicted=np.zeros(size),
        now=scalars(measured=0, faulty=0, news=0, begun=0, guessing=0, doubting=0, retracted=0, spliced=0, strained=0),
        guesses=int(guesses),
    )


@kernel
def nearest_turn(angle: float, near: float, turn: float) -> float:
    return float(angle - turn * math.floor((angle - near) / turn + 0.5)) if turn > 0.0 else angle


@kernel
def sense(sensing: Sensing, step: int, measured: Array, absent: Indices) -> None:
    """Updates the state from `point`. `measured` is empty if the whole sample was lost.

    Afterwards `measured` in `now` tells whether the disturbance is evidence, to be learnt from, or a guess.
    """
    now, span = sensing.now[0], sensing.bridge.now[0]
    _predict(sensing, step, measured, absent)
    present = _read(sensing, step, measured, absent)
    clear(sensing.w)
    regular = present == len(sensing.gaps) and not sensing.kalman.now[0]["unsettled"]
    if regular:
        multiply(sensing.w, sensing.G, sensing.innovation)
        multiply(sensing.d, sensing.to_channels, sensing.innovation)
    else:
        now["strained"] = 1
        _correct(sensing, present)
    for i in range(len(sensing.w)):
        sensing.point[i] = flushed(sensing.predicted[i] + sensing.w[i])
    if now["doubting"]:
        add_scaled(sensing.unsure[: len(sensing.w)], 1.0, sensing.w)
    whole = gaps.count(sensing.bridge, present == 0)
    # The first reading holds all of the past: it sets the state, no more.
    now["measured"] = present > 0 and now["begun"] and whole and not now["doubting"]
    now["spliced"] = present > 0 and step > span["gap"] and (not now["begun"] or span["gap"] > BREAK * span["usual"])
    now["begun"] |= present > 0
    if not now["measured"]:
        span["gap"], now["strained"] = span["gap"] + (present == 0), 1
        _guess(sensing, present == 0 and not now["doubting"])
    elif sensing.guesses:
        gaps.note(sensing.bridge, sensing.d)
    if present > 0:
        span["gap"] = 0


@kernel
def in_doubt(sensing: Sensing) -> bool:
    """Whether a sensor has failed, or may have. The base then drives alone."""
    doubt = sensing.now[0]["faulty"] > 0 or sensing.now[0]["doubting"] != 0
    for i in range(len(sensing.gaps)):
        doubt |= sensing.screen.sensors[i]["suspect"] > 0
    return bool(doubt)


@kernel
def _predict(sensing: Sensing, step: int, measured: Array, absent: Indices) -> None:
    """Sets `predicted`, without what was guessed, and without a doubted reading that now proves wild."""
    now, predicted, unsure = sensing.now[0], sensing.predicted, sensing.unsure[: len(sensing.predicted)]
    multiply(predicted, sensing.dynamics, sensing.point)
    now["retracted"] = 0
    sensing.screen.news[:] = SOUND
    if not now["guessing"] and not now["doubting"]:
        return
    now["strained"] = 1
    multiply(sensing.w, sensing.dynamics, sensing.unsure)
    assign(unsure, sensing.w)
    for i in range(len(measured) if now["doubting"] else 0):
        if absent[i] == 0:
            miss = _reading(sensing, i, measured[i]) - row_dot(sensing.C, i, predicted)
            otherwise = miss + row_dot(sensing.C, i, unsure)
            now["retracted"] |= screening.proves_wild(sensing.screen, i, step, measured[i], miss, otherwise)
    if now["guessing"] or now["retracted"]:
        add_scaled(predicted, -1.0, unsure)
    for i in range(len(sensing.readings) if now["retracted"] else 0):
        sensing.readings[i] = row_dot(sensing.C, i, predicted)


@kernel
def _reading(sensing: Sensing, i: int, value: float) -> float:
    if sensing.wraps[i] == 0.0:
        return float(value - sensing.y_op[i])
    near = row_dot(sensing.C, i, sensing.predicted) if sensing.gaps[i] == MISSING else sensing.readings[i]
    return nearest_turn(value - sensing.y_op[i], near, sensing.wraps[i])


@kernel
def _read(sensing: Sensing, step: int, measured: Array, absent: Indices) -> int:
    """Sets the innovations of the readings that are used, and counts them."""
    now, screen, present, doubting = sensing.now[0], sensing.screen, 0, False
    now["faulty"] = now["news"] = 0
    for i in range(len(sensing.gaps)):
        came = len(measured) > 0 and absent[i] == 0
        reading, sensing.gaps[i] = _reading(sensing, i, measured[i]) if came else 0.0, MISSING
        if came:
            sensing.innovation[i] = reading - row_dot(sensing.C, i, sensing.predicted)
            if screening.usable(screen, i, step, measured[i], reading, sensing.innovation[i]):
                sensing.gaps[i], sensing.readings[i] = PRESENT, reading
                present += 1
        doubting |= screen.sensors[i]["doubted"] > 0
        now["faulty"] += screen.faults[i] != SOUND
        now["news"] += screen.news[i] != SOUND
    if now["retracted"] or (now["doubting"] and not doubting) or (now["guessing"] and present > 0):
        clear(sensing.unsure)
        now["guessing"] = 0
    now["doubting"] = doubting
    return present


@kernel
def _correct(sensing: Sensing, present: int) -> None:
    """Sets `w` by the exact filter, and the disturbance to what that stands for."""
    exact, w = sensing.kalman, sensing.w
    correct(exact, sensing.innovation, sensing.gaps)
    if len(sensing.agreeing.starts) > 1:
        multiply(sensing.innovation, sensing.spread, exact.weights)
        multiply(w, sensing.agreeing, sensing.innovation)
    for i in range(len(exact.uncertain)):
        w[exact.uncertain[i]] += exact.correction[i]
    if len(sensing.agreeing.starts) == 1:  # a state that is read is known, even where E says that nothing moves it
        for i in range(len(sensing.gaps)):
            w[i] = w[i] if sensing.gaps[i] else sensing.innovation[i]
        if present == len(sensing.gaps):
            clear(exact.excess.ravel())
            exact.now[0]["unsettled"] = 0
    gaps.gathered(sensing.bridge, exact.correction, sensing.d)
    multiply(sensing.innovation, sensing.from_channels, sensing.d)


@kernel
def _guess(sensing: Sensing, coasting: bool) -> None:
    """Puts a guess in the disturbance's place, and lets it move the state if that is `coasting`."""
    gaps.guess(sensing.bridge, sensing.d)
    multiply(sensing.innovation, sensing.from_channels, sensing.d)
    multiply(sensing.w, sensing.G, sensing.innovation)
    if coasting and sensing.guesses:
        sensing.now[0]["guessing"] = 1
        for i in range(len(sensing.w)):
            sensing.unsure[i] = flushed(sensing.unsure[i] + sensing.w[i])
            sensing.point[i] += sensing.unsure[i]
