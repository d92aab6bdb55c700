"""The kernel of a control step, around any policy: sense, let the policy add its offset, actuate."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import assign, dot, flushed, in_range, product
from scream._reference import call
from scream._state import Scalars, scalars
from scream.models.model import Model, target_states

FINE, REFUSED, NEWS = range(3)


class Actuator(NamedTuple):
    """Limits, in the user's units."""

    rest: Array
    lowest: Array
    highest: Array
    fastest: Array


class Probes(NamedTuple):
    """The points (x - reference, u) at which a policy wants this round's cost, once it is revealed."""

    points: Array
    values: Array
    gradients: Array  # at the first few points only


class Loop(NamedTuple):
    A: Array
    B: Array
    K: Array
    G: Array  # empty when the whole state is measured, as are the next two
    C: Array
    to_state: Array
    to_channels: Array
    per_reference: Array
    y_op: Array
    actuator: Actuator
    probes: Probes
    state: Array
    predicted: Array
    innovation: Array
    expected: Array  # the policy's guess at the next innovation, used if the sample is missing
    w: Array  # the innovation's effect on the state
    d: Array
    reference: Array  # for the state, less the operating point
    forecast: Array
    feedforward: Array
    offset: Array  # the policy's part of the action
    action: Array  # as commanded, until the caller says what was applied
    bump: Array
    now: Scalars


def actuator(rest: Array, u_min: ArrayLike | None, u_max: ArrayLike | None, du_max: ArrayLike | None) -> Actuator:
    given = (("u_min", u_min, -math.inf), ("u_max", u_max, math.inf), ("du_max", du_max, math.inf))
    lowest, highest, fastest = (
        _checks.vector(name, default if value is None else value, len(rest), fill=True, infinite=True)
        for name, value, default in given
    )
    if not ((lowest <= highest) & (lowest < math.inf) & (highest > -math.inf)).all():
        raise ValueError(f"u_min = {lowest} and u_max = {highest} leave no action; u_min must be the lower")
    if not (fastest > 0).all():
        raise ValueError(f"du_max = {fastest} must be above 0: it is the largest change of u in one step")
    return Actuator(rest.copy(), lowest, highest, fastest)


def loop(model: Model, limits: Actuator, probes: tuple[int, int], forecasts: int) -> Loop:
    plant, size = model.plant, model.size
    (n, m), p, to_channels = plant.B.shape, len(plant.y_op), model.channels[0]
    sensors = [np.zeros((0, 0))] * 3 if plant.C is None else [model.G, plant.C, target_states(plant, plant.C)]
    matrices = [model.A, model.B, model.K, *sensors, to_channels, model.steady_offsets(model.K)[0], plant.y_op]
    A, B, K, G, C, to_state, to_channels, per_reference, y_op = (np.array(M, order="C") for M in matrices)
    return Loop(
        A=A,
        B=B,
        K=K,
        G=G,
        C=C,
        to_state=to_state,
        to_channels=to_channels,
        per_reference=per_reference,
        y_op=y_op,
        actuator=limits,
        probes=Probes(np.zeros((probes[0], n + m)), np.zeros(probes[0]), np.zeros((probes[1], n + m))),
        state=np.zeros(size),
        predicted=np.zeros(size),
        innovation=np.zeros(p),
        expected=np.zeros(p),
        w=np.zeros(size),
        d=np.zeros(len(to_channels)),
        reference=np.zeros(n),
        forecast=np.zeros(forecasts),
        feedforward=np.zeros(m),
        offset=np.zeros(m),
        action=np.clip(limits.rest, limits.lowest, limits.highest),
        bump=np.zeros(m),
        now=scalars(steps=0, blind=1, measured=0, handover=0, handover_left=0),
    )


@kernel
def step(
    loop: Loop, respond: Any, measured: Array, applied: Array, target: Array, forecast: Array, weights: Array
) -> int:
    """One step. An empty argument was not given; empty `weights` mean that the caller has priced the probes.

    `respond` is the policy's kernel: it learns from the last round, sets `loop.offset` and the probes,
    and returns FINE or NEWS.
    """
    if not (in_range(measured) and in_range(applied) and in_range(target) and in_range(forecast)):
        return REFUSED
    if len(applied):
        assign(loop.action, applied)
    if len(forecast):
        assign(loop.forecast, forecast)
    if len(target):
        _aim(loop, target)
    _sense(loop, measured)
    if len(weights):
        _price(loop.probes, weights)
    status = call(respond)
    _actuate(loop)
    loop.now[0]["steps"] += 1
    return status


@kernel
def _aim(loop: Loop, target: Array) -> None:
    error = loop.innovation  # free until `_sense`
    for i in range(len(target)):
        error[i] = target[i] - loop.y_op[i]
    if len(loop.C):
        product(loop.reference, loop.to_state, error)
    else:
        assign(loop.reference, error)
    product(loop.feedforward, loop.per_reference, loop.reference)


@kernel
def _sense(loop: Loop, measured: Array) -> None:
    """Updates the state, and recovers the disturbance from the action that was really applied."""
    now, predicted, innovation = loop.now[0], loop.predicted, loop.innovation
    if now["steps"] > 0:
        product(predicted, loop.A, loop.state)
        for k in range(len(loop.action)):
            push = loop.action[k] - loop.actuator.rest[k]
            for i in range(len(predicted)):
                predicted[i] += loop.B[i, k] * push
    for i in range(len(measured)):
        reading = dot(loop.C[i], predicted) if len(loop.C) else predicted[i]
        innovation[i] = measured[i] - loop.y_op[i] - reading
    if len(measured) == 0:
        assign(innovation, loop.expected)
    _spread(loop)
    for i in range(len(predicted)):
        loop.state[i] = flushed(predicted[i] + loop.w[i])
    # After a gap, as at the start, the innovation holds many steps' worth: it corrects the state, no more.
    now["measured"] = len(measured) > 0 and now["blind"] == 0
    now["blind"] = len(measured) == 0
    if not now["measured"]:
        assign(innovation, loop.expected)
        _spread(loop)
    product(loop.d, loop.to_channels, innovation)


@kernel
def _spread(loop: Loop) -> None:
    if len(loop.C):
        product(loop.w, loop.G, loop.innovation)
    else:
        assign(loop.w[: len(loop.innovation)], loop.innovation)


@kernel
def _price(probes: Probes, weights: Array) -> None:
    for i in range(len(probes.points)):
        point, value = probes.points[i], 0.0
        for j in range(len(point)):
            half = dot(weights[j], point)
            value += half * point[j]
            if i < len(probes.gradients):
                probes.gradients[i, j] = 2.0 * half
        probes.values[i] = value


@kernel
def _actuate(loop: Loop) -> None:
    now = loop.now[0]
    for k in range(len(loop.action)):
        wanted = law(loop, k, loop.state, loop.offset[k])
        if now["handover_left"] > 0:
            if now["handover_left"] == now["handover"]:
                loop.bump[k] = loop.action[k] - wanted
            wanted += loop.bump[k] * (now["handover_left"] / now["handover"])
        loop.action[k] = limited(loop.actuator, k, wanted, loop.action[k])
    now["handover_left"] = max(now["handover_left"] - 1, 0)


@kernel
def law(loop: Loop, k: int, state: Array, offset: float) -> float:
    """Input k of u = -K x + offset, in the user's units and before the limits."""
    return float(loop.actuator.rest[k] + loop.feedforward[k] + offset - dot(loop.K[k], state))


@kernel
def limited(limits: Actuator, k: int, wanted: float, previous: float) -> float:
    """What input k can do. If the previous action was out of range, the magnitude limit wins."""
    within_rate = min(max(wanted, previous - limits.fastest[k]), previous + limits.fastest[k])
    return float(min(max(within_rate, limits.lowest[k]), limits.highest[k]))
