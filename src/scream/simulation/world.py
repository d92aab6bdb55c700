"""The kernels of a simulation: the true plant, its sensors, and the loop that closes around a compiled controller."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scream._checks import Array
from scream._compile import call, kernel
from scream._linalg import add_product, add_scaled, assign, dot, flushed, in_range
from scream._sparse import Sparse, multiply
from scream._state import Indices, Scalars
from scream.control.loop import FINE, REFUSED, Loop
from scream.control.preview import DISTURBANCE, PARTS
from scream.control.queries import price
from scream.control.sensing import nearest_turn
from scream.models.actuators import Mechanics, move, reached
from scream.models.limits import Actuator
from scream.models.tape import READING, STEP


class Stages(NamedTuple):
    """The distinct plants of a run, and which of them each step has."""

    A: Sparse  # one below another
    B: Array
    E: Array
    C: Array  # empty when the first states are measured as they are
    delays: Indices
    at: Indices


class World(NamedTuple):
    """A signal that was not given has no columns."""

    plants: Stages
    x_op: Array
    u_op: Array
    y_op: Array
    wraps: Array  # (reading, 2): its full turn or 0, and the middle of its range
    disturbance: Array
    noise: Array
    x: Array  # less the operating point
    moved: Array
    earlier: Array  # the actions before step 0, oldest first, less the operating point
    acting: Array  # the action that arrives now, less the same
    reading: Array
    states: Array
    actions: Array  # the commands; or the positions, of declared actuators
    mechanics: Mechanics
    limits: Actuator
    stems: Scalars
    argument: Array  # of a nonlinear plant's model; empty if the plant is linear
    curved: int  # whether its readings are nonlinear too


class Briefing(NamedTuple):
    """What a compiled controller is told at each step."""

    missing: NDArray[np.bool_]  # (step, reading)
    forecast: Array
    signals: Array  # (row of the preview, step)
    firsts: Indices  # where each part starts in `signals`
    columns: Indices  # how many steps of each part are shown
    issued: Array  # (step, channel, step ahead): forecasts of the disturbance that change as their time nears
    weights: Array  # the distinct quadratic costs, and which of them the last step had; -1 for the controller's own
    weights_at: Indices


@kernel
def measure(world: World, model: Any, t: int) -> bool:
    """Records the state of step t and reads the sensors. False if the state has blown up."""
    for i in range(len(world.x)):
        world.states[t, i] = world.x[i] + world.x_op[i]
    C = world.plants.C[world.plants.at[t]]
    for i in range(len(world.reading)):
        world.reading[i] = (dot(C[i], world.x) if len(C) else world.x[i]) + world.y_op[i]
    if world.curved:
        call(model, READING, world.states[t], world.reading)
    for i in range(world.noise.shape[1]):
        world.reading[i] += world.noise[t, i]
    for i in range(len(world.wraps)):
        world.reading[i] = nearest_turn(world.reading[i], world.wraps[i, 1], world.wraps[i, 0])
    return in_range(world.x) and in_range(world.reading)


@kernel
def advance(world: World, model: Any, t: int) -> None:
    """Moves the plant under `world.actions[t]`."""
    plants, now = world.plants, world.plants.at[t]
    for k in range(len(world.stems)):
        world.actions[t, k] = reached(world.mechanics, world.limits, world.stems, k, world.actions[t, k])
        move(world.stems, k, world.actions[t, k])
    sent = t - plants.delays[now]
    for k in range(len(world.u_op)):
        if sent >= 0:
            world.acting[k] = world.actions[sent, k] - world.u_op[k]
        else:
            world.acting[k] = world.earlier[len(world.earlier) + sent, k] if len(world.earlier) >= -sent else 0.0
    if len(world.argument) > 0:
        n, m = len(world.x), len(world.u_op)
        assign(world.argument[:n], world.x)
        add_scaled(world.argument[:n], 1.0, world.x_op)
        assign(world.argument[n : n + m], world.actions[t])
        assign(world.argument[n + m :], world.disturbance[t])
        call(model, STEP, world.argument, world.moved)
        add_scaled(world.moved, -1.0, world.x_op)
    else:
        multiply(world.moved, plants.A, world.x, now * len(world.x))
        add_product(world.moved, 1.0, plants.B[now], world.acting)
        add_product(world.moved, 1.0, plants.E[now], world.disturbance[t])
    for i in range(len(world.x)):
        world.x[i] = flushed(world.moved[i])


@kernel
def run(world: World, model: Any, briefing: Briefing, loop: Loop, step: Any, start: int, stop: int) -> tuple[int, int]:
    """Runs until `stop`, or until there is something to tell. Returns the next step, and the status."""
    for t in range(start, stop):
        if not measure(world, model, t):
            return t, REFUSED
        _brief(briefing, loop, t)
        status = call(step, world.reading)
        if status == REFUSED:
            return t, REFUSED
        assign(world.actions[t], loop.action)
        advance(world, model, t)
        if status != FINE:
            return t + 1, status
    return stop, FINE


@kernel
def _brief(briefing: Briefing, loop: Loop, t: int) -> None:
    given, view, last = loop.given, loop.preview, briefing.signals.shape[1] - 1
    for i in range(briefing.missing.shape[1]):
        given.absent[i] = briefing.missing[t, i]
    if briefing.forecast.shape[1] > 0:
        assign(given.forecast, briefing.forecast[t])
        given.has[0]["forecast"] = 1
    if briefing.weights_at[t] >= 0:
        price(loop.queries, briefing.weights[briefing.weights_at[t]])
        given.has[0]["priced"] = 1
    for part in range(PARTS):
        view.columns[part] = briefing.columns[part]
        for i in range(briefing.firsts[part + 1] - briefing.firsts[part]):
            for ahead in range(briefing.columns[part]):
                view.incoming[view.firsts[part] + i, ahead] = briefing.signals[
                    briefing.firsts[part] + i, min(t + ahead, last)
                ]
    for c in range(briefing.issued.shape[1]):
        view.columns[DISTURBANCE] = briefing.issued.shape[2]
        assign(view.incoming[c, : briefing.issued.shape[2]], briefing.issued[t, c])
