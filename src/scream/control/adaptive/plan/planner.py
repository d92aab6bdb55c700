"""Predictive control as a projection: of all offsets that keep the limits, those nearest to the ideal ones.

The distance is in the norm of S, and is exactly the cost that the limits add. Predictions are those of the closed
loop u = -K z + a, which keeps the problem well conditioned for unstable plants too.
"""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import assign, clear, dot
from scream._sparse import Sparse, multiply, row_dot, sparse
from scream._state import Constant, ConstantIndices, Indices, Scratch
from scream.control.adaptive.plan.solver import Solver, solve, solver
from scream.control.loop import Loop
from scream.control.outlook import PRICE, REFERENCE, X_MAX, X_MIN, Lookup, Outlook, anticipate, lookup, no_lookup
from scream.control.tracker import Tracker, add_part
from scream.models.anticipation import Anticipation
from scream.models.limits import Actuator, Band
from scream.models.model import Model

HORIZON = 24  # steps, unless previews are longer
SHORTEST_HORIZON = 6
MOST_VARIABLES = 144  # steps times inputs


class Watched(NamedTuple):
    """The states and outputs that have soft limits."""

    readouts: Sparse  # from z
    rows: ConstantIndices  # of each one's limits in the outlook, counted from the first limit
    prices: Constant


class Planner(NamedTuple):
    """A step's quantities are the bounded inputs, the changes of the slow inputs, and what is watched."""

    solver: Solver
    watched: Watched
    bounded: ConstantIndices
    slow: ConstantIndices
    gain: Constant  # K
    ideal: Lookup  # the offsets that the paths call for
    kick: Sparse  # from the channels to z
    whitening: Constant  # from v to an offset
    offsets: Scratch  # (step, input): the ideal ones, which the caller fills in, as it does the next two
    paths: Scratch  # (channel, step): the disturbances to come
    bias: Scratch  # a further constant disturbance to z
    correction: Scratch  # the result: what to add to the first offset
    point: Scratch
    following: Scratch
    d: Scratch
    delay: int


def soft_readouts(model: Model, soft: tuple[Band, Band], previewed: bool) -> tuple[Array, Indices, Array]:
    """The fields of `Watched`. With previews, a limit may come wherever there is a price."""
    plant = model.plant
    maps = np.eye(len(plant.A)), plant.C
    priced = [(C, *band) for C, band in zip(maps, soft, strict=True) if band.weights.any()]
    if not priced:
        return np.zeros((0, len(plant.A))), np.zeros(0, np.int64), np.zeros(0)
    readouts, lowest, highest, prices = map(np.concatenate, zip(*priced, strict=True))
    rows = np.flatnonzero((prices > 0) & (previewed | np.isfinite(lowest) | np.isfinite(highest)))
    return readouts[rows], rows.astype(np.int64), prices[rows]


def planner(model: Model, limits: Actuator, soft: tuple[Band, Band], lookahead: int) -> Planner:
    (size, m), delay, K = model.B.shape, model.plant.delay, model.optimum[0]
    readouts, rows, prices = soft_readouts(model, soft, lookahead > 0)
    bounded = np.flatnonzero(np.isfinite(limits.lowest) | np.isfinite(limits.highest)).astype(np.int64)
    slow = np.flatnonzero(np.isfinite(limits.fastest)).astype(np.int64)
    steps = max(min(max(HORIZON, lookahead), MOST_VARIABLES // m), SHORTEST_HORIZON)
    if not len(bounded) + len(slow) + len(rows):
        steps = delay = 0
    whitening = np.linalg.inv(np.linalg.cholesky(model.curvature)).T
    actions, states = [whitening], [model.B @ whitening]
    for _ in range(steps + delay):
        actions.append(-K @ states[-1])
        states.append(model.A @ states[-1] + model.B @ actions[-1])
    pushes, moved = np.array(actions), np.array(states)[delay:, : readouts.shape[1]]
    parts = pushes[:, bounded], np.diff(pushes, axis=0, prepend=0)[:, slow], readouts @ moved
    responses = np.concatenate([part[:steps] for part in parts], axis=1).transpose(1, 0, 2)
    kick = model.G @ model.channels[1]
    return Planner(
        solver=solver(responses, np.append(np.full(len(bounded) + len(slow), np.inf), prices), m),
        watched=Watched(sparse(readouts), rows, prices),
        bounded=bounded,
        slow=slow,
        gain=np.array(K, order="C"),
        ideal=lookup(Anticipation(model, kick), steps + delay) if steps else no_lookup(),
        kick=sparse(kick),
        whitening=np.ascontiguousarray(whitening),
        offsets=np.zeros((steps, m)),
        paths=np.zeros((kick.shape[1], steps + delay)),
        bias=np.zeros(size),
        correction=np.zeros(m),
        point=np.zeros(size + m),
        following=np.zeros(size),
        d=np.zeros(kick.shape[1]),
        delay=delay,
    )


@kernel
def idealise(planner: Planner, tracker: Tracker, view: Outlook) -> None:
    """Sets the offsets that the paths, and the references and prices in view, call for."""
    for step in range(len(planner.offsets)):
        offset = planner.offsets[step]
        clear(offset)
        anticipate(planner.ideal, planner.paths, 0, len(planner.paths), step, offset)
        add_part(tracker, view, REFERENCE, step, offset)
        add_part(tracker, view, PRICE, step, offset)


@kernel
def plan(planner: Planner, loop: Loop) -> None:
    _measure_room(planner, loop)
    solve(planner.solver)
    for k in range(len(planner.correction)):
        planner.correction[k] = dot(planner.whitening[k], planner.solver.v)


@kernel
def _measure_room(planner: Planner, loop: Loop) -> None:
    """Follows the ideal offsets, and gives the solver the distance from each quantity to its limits."""
    qp, limits, point, size = planner.solver, loop.actuator, planner.point, len(planner.following)
    steps, quantities, before, action = len(planner.offsets), len(qp.responses), planner.correction, point[size:]
    assign(point[:size], loop.sensing.point)
    for k in range(len(action)):
        action[k] = loop.action[k] - limits.rest[k]
    for step in range(steps + planner.delay):
        for k in range(len(action)):
            before[k], action[k] = action[k], planner.offsets[min(step, steps - 1), k] - dot(planner.gain[k], point)
        row = step * quantities
        if step < steps:
            for k in planner.bounded:
                held = limits.rest[k] + action[k]
                qp.lowest[row], qp.highest[row] = limits.lowest[k] - held, limits.highest[k] - held
                row += 1
            for k in planner.slow:
                change = action[k] - before[k]
                qp.lowest[row], qp.highest[row] = -limits.fastest[k] - change, limits.fastest[k] - change
                row += 1
        for c in range(len(planner.d)):
            planner.d[c] = planner.paths[c, step]
        multiply(planner.following, loop.sensing.dynamics, point)
        for i in range(size):
            point[i] = planner.following[i] + row_dot(planner.kick, i, planner.d) + planner.bias[i]
        if step >= planner.delay:
            row = (step - planner.delay + 1) * quantities - len(planner.watched.rows)
            for i in range(len(planner.watched.rows)):
                lowest, highest = band(planner.watched, loop, i, step + 1)
                value = row_dot(planner.watched.readouts, i, point)
                qp.lowest[row + i], qp.highest[row + i] = lowest - value, highest - value


@kernel
def band(watched: Watched, loop: Loop, i: int, step: int) -> tuple[float, float]:
    """The limits of watched quantity i, `step` steps from now."""
    view = loop.outlook
    row, column = watched.rows[i], min(step, view.ahead.shape[1] - 1)
    return view.ahead[view.firsts[X_MIN] + row, column], view.ahead[view.firsts[X_MAX] + row, column]
