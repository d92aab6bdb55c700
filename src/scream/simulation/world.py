"""The kernel of a simulation: the true plant, its sensors, and the loop that closes around a controller."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_product, assign, dot, flushed, in_range, product
from scream._reference import call
from scream.control.loop import FINE, REFUSED


class World(NamedTuple):
    """A signal that was not given has no columns."""

    A: Array
    B: Array
    E: Array
    C: Array  # empty when the first states are measured as they are
    x_op: Array
    u_op: Array
    y_op: Array
    disturbance: Array
    noise: Array
    missing: NDArray[np.bool_]
    reference: Array
    forecast: Array
    weights: Array  # the distinct quadratic costs, and which of them each step has
    weights_at: NDArray[np.int64]
    x: Array  # less the operating point
    moved: Array
    queue: Array  # a ring of the last delay + 1 actions
    reading: Array
    states: Array
    actions: Array


@kernel
def measure(world: World, t: int) -> bool:
    """Records the state of step t and reads the sensors. False if the state has blown up."""
    for i in range(len(world.x)):
        world.states[t, i] = world.x[i] + world.x_op[i]
    for i in range(len(world.reading)):
        world.reading[i] = (dot(world.C[i], world.x) if len(world.C) else world.x[i]) + world.y_op[i]
    for i in range(world.noise.shape[1]):
        world.reading[i] += world.noise[t, i]
    return in_range(world.x) and in_range(world.reading)


@kernel
def advance(world: World, t: int) -> None:
    """Moves the plant under `world.actions[t]`."""
    for k in range(len(world.u_op)):
        world.queue[t % len(world.queue), k] = world.actions[t, k] - world.u_op[k]
    product(world.moved, world.A, world.x)
    add_product(world.moved, 1.0, world.B, world.queue[(t + 1) % len(world.queue)])
    add_product(world.moved, 1.0, world.E, world.disturbance[t])
    for i in range(len(world.x)):
        world.x[i] = flushed(world.moved[i])


@kernel
def run(world: World, step: Any, action: Array, start: int, stop: int) -> tuple[int, int]:
    """Runs until `stop`, or until there is something to tell. Returns the next step, and the status."""
    for t in range(start, stop):
        if not measure(world, t):
            return t, REFUSED
        reading = world.reading[: 0 if world.missing[t] else len(world.reading)]
        weights = world.weights[world.weights_at[t]]
        status = call(step, reading, reading[:0], world.reference[t], world.forecast[t], weights)
        assign(world.actions[t], action)
        advance(world, t)
        if status != FINE:
            return t + 1, status
    return stop, FINE
