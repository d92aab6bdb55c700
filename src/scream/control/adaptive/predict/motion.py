"""A reference that moves with no preview. Its own motion, A r_t - r_{t+1}, is one more disturbance to forecast."""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import dot
from scream._sparse import Sparse, multiply, sparse
from scream._state import Constant, Scalars, Scratch, scalars
from scream.control.adaptive.predict.forecasts import Forecasts, forecasts, hear
from scream.control.adaptive.predict.lattices import Design
from scream.control.loop import Loop
from scream.control.preview import REFERENCE
from scream.models.anticipation import Anticipation
from scream.models.model import Model

# Paths are smooth, so short autoregressions do.
DESIGNS = (Design(2, 30, 0.0, 16), Design(4, 100, 0.0, 16), Design(16, 300, 0.0, 8))
# A path is smooth once its pace has changed by less than this part, so many times. Noise and steps fail that.
SMOOTH, SMOOTH_STEPS = 0.5, 8


class Motion(NamedTuple):
    forecasts: Forecasts
    to_push: Sparse  # from [r; last r] to the channels
    at_rest: Constant  # (input, reading): the offset for the push of a set point, which the feedforward has already
    gain: Constant  # (input, reading): K, for a reference
    weights: Constant  # of each reference, squared, free of its units
    paces: Array  # the reference's last change
    push: Scratch
    now: Scalars


def motion(model: Model) -> Motion:
    T, (n, p) = model.targets, model.targets.shape
    A, eye = model.plant.A, np.eye(p)
    if model.plant.C is None:
        kick, to_push = eye, np.hstack([-eye, A])
    else:  # the last reference, and its change
        kick, to_push = np.hstack([A @ T - T, -T]), np.block([[0 * eye, eye], [eye, -eye]])
    ideal = Anticipation(model, np.pad(kick, ((0, model.size - n), (0, 0))))
    response = ideal.whole()
    steady = ideal.tails(response)[:, 0]
    at_rest = steady.T @ (to_push[:, :p] + to_push[:, p:])
    return Motion(
        forecasts(DESIGNS, response, steady),
        sparse(to_push),
        at_rest,
        model.optimum[0][:, :n] @ T,
        model.scales**2 @ T**2,
        np.zeros(p),
        np.zeros(len(steady)),
        scalars(smooth=0),
    )


@kernel
def is_moving(loop: Loop) -> bool:
    """One change is a new set point; changes in a row are a path."""
    return bool(loop.now[0]["moving"] > 1 and loop.preview.changing[REFERENCE] == 0)


@kernel
def is_smooth(path: Motion, loop: Loop) -> bool:
    """Whether the reference has moved smoothly, or is previewed to. Call it once a step."""
    now, p, view, pace, bend = path.now[0], len(path.paces), loop.preview, 0.0, 0.0
    for i in range(p):
        move, weight = loop.targets[i] - loop.targets[p + i], path.weights[i]
        pace, bend = pace + weight * move * move, bend + weight * (move - path.paces[i]) ** 2
        path.paces[i] = move
    now["smooth"] = min(now["smooth"] + 1, 2 * SMOOTH_STEPS) if bend < SMOOTH**2 * pace else max(now["smooth"] - 2, 0)
    pace = bend = 0.0
    for i in range(p if min(view.changing[REFERENCE], view.ahead.shape[1]) > SMOOTH_STEPS else 0):
        ahead = view.ahead[view.firsts[REFERENCE] + i]
        for t in range(SMOOTH_STEPS):
            pace += path.weights[i] * (ahead[t + 1] - ahead[t]) ** 2
            bend += path.weights[i] * (ahead[t + 2] - 2.0 * ahead[t + 1] + ahead[t]) ** 2
    return bool(now["smooth"] >= SMOOTH_STEPS or bend < SMOOTH**2 * pace)


@kernel
def lead(path: Motion, loop: Loop, learning: bool, offset: Array) -> None:
    """Adds to `offset` what the motion calls for, beyond a set point's feedforward."""
    if is_moving(loop):
        multiply(path.push, path.to_push, loop.targets)
        hear(path.forecasts, path.push, learning)
        for k in range(len(offset)):
            offset[k] += path.forecasts.blend[k] - dot(path.at_rest[k], loop.targets)


@kernel
def slope(path: Motion, loop: Loop, k: int) -> float:
    """How much input k's offset grows in a step, if the reference keeps its pace."""
    before = loop.targets[len(loop.targets) // 2 :]
    return dot(path.gain[k], loop.targets) - dot(path.gain[k], before) if is_moving(loop) else 0.0
