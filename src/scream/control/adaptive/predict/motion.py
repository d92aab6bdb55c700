"""A reference that moves with no preview. Its own motion, A r_t - r_{t+1}, is one more disturbance to forecast."""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import dot
from scream._sparse import Sparse, multiply, sparse
from scream._state import Constant, Scratch
from scream.control.adaptive.predict.forecasts import Forecasts, forecasts, hear
from scream.control.adaptive.predict.lattices import Design
from scream.control.loop import Loop
from scream.control.outlook import REFERENCE
from scream.models.anticipation import Anticipation
from scream.models.model import Model

# Paths are smooth, so short autoregressions do.
DESIGNS = (Design(2, 30, 0.0, 16), Design(4, 100, 0.0, 16), Design(16, 300, 0.0, 8))


class Motion(NamedTuple):
    forecasts: Forecasts
    to_push: Sparse  # from [r; last r] to the channels
    at_rest: Constant  # (input, reading): the offset for the push of a set point, which the feedforward has already
    gain: Constant  # (input, reading): K, for a reference
    push: Scratch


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
        np.zeros(len(steady)),
    )


@kernel
def is_moving(loop: Loop) -> bool:
    """One change is a new set point; changes in a row are a path."""
    return bool(loop.now[0]["moving"] > 1 and loop.outlook.changing[REFERENCE] == 0)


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
