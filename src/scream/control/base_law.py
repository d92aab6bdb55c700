"""Runs the user's own controller inside a step: on the real readings, and as a shadow on each possible plant."""

from typing import Any, NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_product, assign, dot, flushed
from scream._sparse import Sparse, row_dot, sparse
from scream._state import Constant, Scratch
from scream.control.loop import Loop, law
from scream.control.sensing import PRESENT
from scream.models.laws import Base, Realised, realised
from scream.models.plant import Plant


class BaseLaw(NamedTuple):
    """Copy 0 runs on the real readings. `signals` has no columns if the base is K."""

    dynamics: Sparse
    output: Sparse
    tracking: Constant
    settling: Constant  # tracks all at once
    signals: Array  # (copy): its state, the readings that it holds, and the references
    asked: Array  # (copy): its last action less the operating point, before the limits
    following: Scratch
    excess: Scratch


def base_law(base: Base | Realised | None, plant: Plant, shadows: int = 0) -> BaseLaw:
    m, nothing = len(plant.inputs), np.zeros((0, 0))
    dynamics, output, tracking = (nothing,) * 3 if base is None else realised(base, plant)
    sizes: list[Any] = [(1 + shadows, output.shape[1]), (1 + shadows, m), len(dynamics), m]
    settling = tracking @ np.linalg.pinv(output[:, : len(dynamics)] @ tracking)
    gains = np.array(tracking, order="C"), np.array(settling, order="C")
    return BaseLaw(sparse(dynamics), sparse(output), *gains, *map(np.zeros, sizes))


@kernel
def ask(base: BaseLaw, loop: Loop) -> None:
    """Moves the base on by a step, and sets `asked[0]`.

    Its state follows our command, so that it can take over from that. It follows what was applied only while another
    drives: following a relay would drag its integral up and down.
    """
    sensing = loop.sensing
    if base.signals.shape[1] == 0:
        for k in range(len(loop.action)):  # K acts on the filter's own estimate, which holds no guess
            guessed = dot(loop.K[k], sensing.unsure) if sensing.now[0]["guessing"] else 0.0
            base.asked[0, k] = law(loop, k) + guessed - loop.actuator.rest[k]
        return
    for k in range(len(loop.action)):
        base.excess[k] = loop.action[k] + (0.0 if loop.override[0]["active"] else loop.shortfall[k])
    _advance(base, loop, 0, base.excess)
    assign(base.signals[0, len(base.following) :][: len(sensing.readings)], sensing.readings)
    _respond(base, loop, 0)
    if loop.now[0]["handover_left"] == loop.now[0]["handover"] > 0:  # as a PID does from manual to auto
        for k in range(len(loop.action)):
            base.excess[k] = loop.action[k] - loop.actuator.rest[k] - base.asked[0, k]
        add_product(base.signals[0, : len(base.following)], 1.0, base.settling, base.excess)
        _respond(base, loop, 0)


@kernel
def shadow(base: BaseLaw, loop: Loop, copy: int, last_action: Array, effect: Array) -> None:
    """The same for a copy that reads the plant without `effect`, and whose actions have no offset."""
    sensing, held = loop.sensing, base.signals[copy, len(base.following) :]
    _advance(base, loop, copy, last_action)
    for i in range(len(sensing.readings)):
        if sensing.gaps[i] == PRESENT or sensing.now[0]["retracted"]:
            held[i] = sensing.readings[i] - row_dot(sensing.C, i, effect)
    _respond(base, loop, copy)


@kernel
def _advance(base: BaseLaw, loop: Loop, copy: int, last_action: Array) -> None:
    if loop.now[0]["steps"] > 0:
        signals = base.signals[copy]
        for k in range(len(base.excess)):
            base.excess[k] = last_action[k] - loop.actuator.rest[k] - base.asked[copy, k]
        for i in range(len(base.following)):
            base.following[i] = row_dot(base.dynamics, i, signals) + dot(base.tracking[i], base.excess)
        for i in range(len(base.following)):
            signals[i] = flushed(base.following[i])


@kernel
def _respond(base: BaseLaw, loop: Loop, copy: int) -> None:
    signals = base.signals[copy]
    assign(signals[len(signals) - len(loop.sensing.readings) :], loop.targets)
    for k in range(len(base.excess)):
        base.asked[copy, k] = row_dot(base.output, k, signals)
