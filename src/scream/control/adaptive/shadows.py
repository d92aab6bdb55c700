"""Each member's own closed loop, driven by the recovered disturbance: the price of its memory, exactly."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import assign, dot, flushed, product, quadratic_form
from scream.control.loop import Actuator, Loop, law, limited

LONGEST_LAG = 2.0  # steps by which a rate limit may hold an action back


class Shadows(NamedTuple):
    P: Array
    costate: Array  # the cost-to-go of z, for the reference r, is z'Pz + 2 z' costate r
    slope: Array  # costate r
    states: Array
    actions: Array  # in the user's units
    potentials: Array  # each state's cost-to-go
    gains: Array  # how much that rose in the last step
    saturated: NDArray[np.bool_]
    throttles: Array  # the part of its offset that each member may use
    moved: Array  # scratch


def shadows(count: int, P: Array, costate: Array, inputs: int) -> Shadows:
    size = len(P)
    return Shadows(
        P=np.ascontiguousarray(P),
        costate=np.ascontiguousarray(costate),
        slope=np.zeros(size),
        states=np.zeros((count, size)),
        actions=np.zeros((count, inputs)),
        potentials=np.zeros(count),
        gains=np.zeros(count),
        saturated=np.zeros(count, bool),
        throttles=np.ones(count),
        moved=np.zeros(size),
    )


@kernel
def advance(loops: Shadows, loop: Loop, w: Array, reach: float) -> None:
    """One step of every loop. A loop that saturation has let run past `reach` restarts from the real state."""
    starting, moved = loop.now[0]["steps"] == 0, loops.moved
    product(loops.slope, loops.costate, loop.reference)
    for i in range(len(loops.states)):
        state = loops.states[i]
        product(moved, loop.A, state)
        for k in range(len(loop.action)):
            push = loops.actions[i, k] - loop.actuator.rest[k]
            for j in range(len(state)):
                moved[j] += loop.B[j, k] * push
        for j in range(len(state)):
            state[j] = flushed(moved[j] + w[j])
        energy = quadratic_form(loops.P, state)
        loops.gains[i] = energy + 2.0 * dot(loops.slope, state) - loops.potentials[i]
        if starting or (loops.saturated[i] and not energy <= reach):
            assign(state, loop.state)
            assign(loops.actions[i], loop.action)
            energy = quadratic_form(loops.P, state)
        loops.potentials[i] = energy + 2.0 * dot(loops.slope, state)


@kernel
def act(loops: Shadows, loop: Loop, offsets: Array) -> None:
    """Each loop's action under its offset, within the actuator's limits; these are the points to price.

    An actuator held at its rate limit lags, and the lag can lock the loop into an oscillation that plain K
    would not have started and cannot end. So a member that outruns the actuator is throttled.
    """
    n, limits = len(loop.reference), loop.actuator
    for i in range(len(loops.states)):
        state, point, saturated, lagging = loops.states[i], loop.probes.points[i], False, False
        for j in range(n):
            point[j] = state[j] - loop.reference[j]
        for k in range(len(loop.action)):
            wanted = law(loop, k, state, offsets[i, k])
            lagging |= outruns(limits, k, wanted, loops.actions[i, k])
            action = loops.actions[i, k] = limited(limits, k, wanted, loops.actions[i, k])
            saturated |= action != wanted
            point[n + k] = action - limits.rest[k]
        loops.saturated[i], throttle = saturated, loops.throttles[i]
        loops.throttles[i] = flushed(0.8 * throttle) if lagging else throttle + 0.01 * (1.0 - throttle)


@kernel
def outruns(limits: Actuator, k: int, wanted: float, previous: float) -> bool:
    """Whether the rate limit would leave input k too far behind what is wanted."""
    in_range = min(max(wanted, limits.lowest[k]), limits.highest[k])
    return bool(abs(in_range - previous) > (1.0 + LONGEST_LAG) * limits.fastest[k])
