"""Runs the user's own controller inside a step."""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import dot, flushed
from scream._sparse import Sparse, row_dot, sparse
from scream._state import Constant, Scratch
from scream.control.loop import Loop, law
from scream.models.laws import Base, realised
from scream.models.plant import Plant


class BaseLaw(NamedTuple):
    """`signals` holds its state, the readings and the references. It is empty if the base is K."""

    dynamics: Sparse
    output: Sparse
    tracking: Constant
    signals: Array
    asked: Array  # its last action less the operating point, before the limits
    following: Scratch
    excess: Scratch


def base_law(base: Base | None, plant: Plant) -> BaseLaw:
    m = len(plant.inputs)
    dynamics, output, tracking = (np.zeros((0, 0)),) * 3 if base is None else realised(base, plant)
    sizes = (output.shape[1], m, len(dynamics), m)
    return BaseLaw(sparse(dynamics), sparse(output), np.array(tracking, order="C"), *map(np.zeros, sizes))


@kernel
def ask(base: BaseLaw, loop: Loop) -> None:
    """Moves the base on by a step, and sets `asked`."""
    rest, signals, states = loop.actuator.rest, base.signals, len(base.following)
    if len(signals) == 0:
        for k in range(len(rest)):
            base.asked[k] = law(loop, k) - rest[k]
        return
    if loop.now[0]["steps"] > 0:
        for k in range(len(rest)):
            base.excess[k] = loop.action[k] - rest[k] - base.asked[k]
        for i in range(states):
            base.following[i] = row_dot(base.dynamics, i, signals) + dot(base.tracking[i], base.excess)
        for i in range(states):
            signals[i] = flushed(base.following[i])
    p = len(loop.sensing.y_op)
    for i in range(p):
        signals[states + i], signals[states + p + i] = row_dot(loop.sensing.C, i, loop.sensing.point), loop.targets[i]
    for k in range(len(rest)):
        base.asked[k] = row_dot(base.output, k, signals)
