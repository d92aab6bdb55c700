"""Predictive control as a projection: of all offsets that keep the limits, those nearest to the ideal ones.

The distance is in the norm of S, and is exactly the cost that the limits add. Predictions are those of the closed
loop u = -K z + a, which keeps the problem well conditioned for unstable plants too. A plant that is
slow beside the horizon gets coarse stages after it, in each of which the offset is held.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_product, assign, clear, dot, product
from scream._sparse import Sparse, multiply, row_dot, sparse
from scream._state import Constant, ConstantIndices, Indices, Scratch
from scream.control.adaptive.efforts import EFFORTS, FULL, Effort
from scream.control.adaptive.plan.ascent import Ascent, ascend, ascent
from scream.control.adaptive.plan.solver import Solver, solve, solver
from scream.control.adaptive.plan.splitting import Splitting, split, splitting
from scream.control.loop import Loop
from scream.control.preview import PRICE, REFERENCE, X_MAX, X_MIN, Lookup, PreviewBuffer, anticipate, lookup, no_lookup
from scream.control.tracker import Tracker, add_part
from scream.models.anticipation import Anticipation
from scream.models.limits import Actuator, Band
from scream.models.model import Model
from scream.models.riccati import spectral_radius

HORIZON = 24  # steps, unless previews are longer: forecasts tell little beyond, and coarse stages see slow modes out
SHORTEST_HORIZON = 6  # steps, for any number of inputs: a shorter plan cannot brake for a rate limit
MOST_VARIABLES = 144  # steps times inputs, since a solve grows with their cube
COARSE_STAGES, LONGEST_STAGE = 8, 32  # a third more variables then see ten times as far
SETTLED, SLOWED = 1e-3, 2  # the plan lasts until the loop has this much of a response left, if limits slow it so
MOST_LEAPING = 64  # states: a leap is a dense product
# In standard deviations of an action to come, and as a part of its range. With none, more unstable plants are lost.
MARGIN, WIDEST_MARGIN = 1.0, 0.25


class Watched(NamedTuple):
    """The states and outputs that have soft limits."""

    readouts: Sparse  # from z
    rows: ConstantIndices  # of each one's limits in the preview, counted from the first limit
    prices: Constant


class Planner(NamedTuple):
    """A step's quantities are the bounded inputs, the changes of the slow inputs, and what is watched."""

    solver: Solver
    ascent: Ascent  # on a board, this or the next takes its place
    splitting: Splitting
    watched: Watched
    bounded: ConstantIndices
    slow: ConstantIndices
    gain: Constant  # K
    ideal: Lookup  # the offsets that the paths call for
    kick: Sparse  # from the channels to z
    whitening: Constant  # from v to an offset
    leaps: Constant  # from z, and from a steady push, to z at the end of a coarse stage
    scatter: Constant  # (step, bounded input, channel): its variance, from errors of the forecasts; empty if stable
    variances: Scratch  # of those errors, if the caller wants a margin for them
    offsets: Scratch  # (step, input): the ideal ones, which the caller fills in, as it does the next two
    paths: Scratch  # (channel, step): the disturbances to come
    bias: Scratch  # a further constant disturbance to z
    correction: Scratch  # the result: what to add to the first offset
    point: Scratch
    following: Scratch
    push: Scratch
    held: Scratch
    d: Scratch
    delay: int
    stride: int  # the steps of a coarse stage, or 0
    guarding: int  # whether the base, clipped, could pass a limit or lose the plant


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


def planner(
    model: Model, limits: Actuator, soft: tuple[Band, Band], lookahead: int, effort: Effort = EFFORTS[FULL]
) -> Planner:
    (size, m), delay, K = model.B.shape, model.plant.delay, model.optimum[0]
    readouts, rows, prices = soft_readouts(model, soft, lookahead > 0)
    bounded = np.flatnonzero(np.isfinite(limits.lowest) | np.isfinite(limits.highest)).astype(np.int64)
    slow = np.flatnonzero(np.isfinite(limits.fastest)).astype(np.int64)
    steps = max(min(max(HORIZON, lookahead), MOST_VARIABLES // m), SHORTEST_HORIZON)
    steps = min(steps, effort.horizon or steps)
    if not len(bounded) + len(slow) + len(rows):
        steps = delay = 0
    kick, F = model.G @ model.channels[1], model.A - model.B @ K
    ideal, whitening = Anticipation(model, kick), np.linalg.inv(np.linalg.cholesky(model.curvature)).T
    stride = _stride(model, steps + delay) if steps and not effort.lean else 0
    lengths = [1] * steps + ([stride + delay] + [stride] * (COARSE_STAGES - 1)) * (stride > 0)
    M = _effects(model, whitening, lengths, steps, stride, (bounded, slow, readouts))
    weights = np.append(np.full(len(bounded) + len(slow), np.inf), prices)
    radius = spectral_radius(model.plant.A) if steps else 0.0
    powers = list(itertools.accumulate([F] * (stride - 1), np.matmul, initial=np.eye(size * (stride > 0))))
    felt = itertools.accumulate(range(steps - 1), lambda state, _: F @ state, initial=kick)
    scatter = [(K[bounded] @ state) ** 2 for state in felt] if radius > 1 + 1e-6 else np.zeros((0, 0, 0))
    qp = solver(M, np.array(lengths, float)[:, None] * weights, steps)
    return Planner(
        solver=qp,
        ascent=ascent(qp, 0 if qp.quantities == len(slow) else effort.iterations),
        splitting=splitting(qp, effort.iterations if qp.quantities == len(slow) else 0),
        watched=Watched(sparse(readouts), rows, prices),
        bounded=bounded,
        slow=slow,
        gain=np.array(K, order="C"),
        ideal=lookup(ideal, steps + delay) if steps else no_lookup(),
        kick=sparse(kick),
        whitening=np.ascontiguousarray(whitening),
        leaps=np.array([powers[-1], sum(powers) - powers[-1]]),
        scatter=np.cumsum(scatter, axis=0) - scatter,
        variances=np.zeros(kick.shape[1]),
        offsets=np.zeros((steps, m)),
        paths=np.zeros((kick.shape[1], steps + delay)),
        bias=np.zeros(size),
        correction=np.zeros(m),
        point=np.zeros(size + m),
        following=np.zeros(size),
        push=np.zeros(size * (stride > 0)),
        held=np.zeros(m),
        d=np.zeros(kick.shape[1]),
        delay=delay,
        stride=stride,
        guarding=int(len(rows) > 0 or radius > 1 - 1e-6),
    )


def is_fragile(plans: Planner) -> bool:
    """Whether the plant is unstable, and has a limit to plan for. A short or rough plan can then lose it."""
    return len(plans.scatter) > 0


def _stride(model: Model, covered: int) -> int:
    """How long the coarse stages must be to see the slowest mode of the loop out."""
    if model.size > MOST_LEAPING:
        return 0
    modes = np.linalg.eigvals(model.A - model.B @ model.optimum[0])
    lasting = SLOWED * math.log(SETTLED) / (2 * np.log(np.clip(abs(modes), SETTLED, 1 - 1e-12)))
    needed = (lasting - covered) / COARSE_STAGES
    stride = math.ceil(np.where(needed * abs(np.angle(modes)) <= 1, needed, 0).max())  # longer stages would alias it
    return min(stride, LONGEST_STAGE) if stride > 1 else 0


def _effects(
    model: Model, whitening: Array, lengths: list[int], fine: int, stride: int, limited: tuple[Indices, Indices, Array]
) -> Array:
    """The solver's M. A coarse stage is judged at its last step, and by how far the action has moved in it."""
    (bounded, slow, readouts), K, delay, ends = limited, model.optimum[0], model.plant.delay, np.cumsum([0, *lengths])
    actions, states = [0 * whitening, whitening], [0 * model.B, 0 * model.B]
    for _ in range(ends[-1] + delay if lengths else 0):
        states.append(model.A @ states[-1] + model.B @ actions[-1])
        actions.append(-K @ states[-1])

    def felt(responses: Array, at: Indices) -> Array:
        """At these steps, of an offset that is held through each stage: (step, quantity, entry of v)."""
        sums = np.cumsum(responses, axis=0)[np.maximum(at[:, None] + 1 - ends, 0)]
        held = -np.diff(sums, axis=1) / np.sqrt(lengths)[:, None, None]
        return np.asarray(held).transpose(0, 2, 1, 3).reshape(len(at), responses.shape[1], len(lengths) * len(K))

    last, single, pushes = ends[1:] - 1, np.arange(len(lengths)) < fine, np.array(actions)
    moves = felt(pushes[:, slow], last) - felt(pushes[:, slow], last - np.where(single, 1, stride))
    watched = felt(readouts @ np.array(states)[:, : readouts.shape[1]], last + single * (1 + delay))
    return np.concatenate([felt(pushes[:, bounded], last), moves, watched], axis=1)


@kernel
def idealise(planner: Planner, tracker: Tracker, view: PreviewBuffer) -> None:
    """Sets the offsets that the paths, and the references and prices in view, call for."""
    for step in range(len(planner.offsets)):
        offset = planner.offsets[step]
        clear(offset)
        anticipate(planner.ideal, planner.paths, 0, len(planner.paths), step, offset)
        add_part(tracker, view, REFERENCE, step, offset)
        add_part(tracker, view, PRICE, step, offset)


@kernel
def plan(planner: Planner, loop: Loop, drift: Array, last_action: Array) -> None:
    """Plans from the loop's state, plus `drift` unless that is empty."""
    size = len(planner.following)
    for i in range(size):
        planner.point[i] = loop.sensing.point[i] + (drift[i] if len(drift) > 0 else 0.0)
    for k in range(len(last_action)):
        planner.point[size + k] = last_action[k] - loop.actuator.rest[k]
    _follow_steps(planner, loop)
    if planner.stride > 0:
        _follow_stages(planner, loop)
    if planner.ascent.sweeps > 0:
        ascend(planner.ascent, planner.solver)
    elif planner.splitting.iterations > 0:
        split(planner.splitting, planner.solver)
    else:
        solve(planner.solver)
    for k in range(len(planner.correction)):
        planner.correction[k] = dot(planner.whitening[k], planner.solver.v)


@kernel
def _follow_steps(planner: Planner, loop: Loop) -> None:
    """Follows the ideal offsets, and gives the solver the distance from each quantity to its limits."""
    point, size, steps = planner.point, len(planner.following), len(planner.offsets)
    for step in range(steps + planner.delay):
        _act(planner, planner.offsets[min(step, steps - 1)])
        if step < steps:
            _limit_actions(planner, loop, step, 1)
        for c in range(len(planner.d)):
            planner.d[c] = planner.paths[c, step]
        multiply(planner.following, loop.sensing.dynamics, point)
        for i in range(size):
            point[i] = planner.following[i] + row_dot(planner.kick, i, planner.d) + planner.bias[i]
        if step >= planner.delay:
            _limit_states(planner, loop, step - planner.delay, step + 1)


@kernel
def _follow_stages(planner: Planner, loop: Loop) -> None:
    """So far ahead, the disturbance is taken to stay at the mean of its paths."""
    point, size, steps, paths = planner.point, len(planner.following), len(planner.offsets), planner.paths
    assign(planner.held, planner.offsets[steps - 1])
    for c in range(len(planner.d)):
        planner.d[c] = 0.0
        for value in paths[c]:
            planner.d[c] += value / paths.shape[1]
        for k in range(len(planner.held)):
            planner.held[k] += planner.ideal.tails[k, c, 0] * (planner.d[c] - paths[c, paths.shape[1] - 1])
    for i in range(size):
        planner.push[i] = dot(loop.B[i], planner.held) + row_dot(planner.kick, i, planner.d) + planner.bias[i]
    for stage in range(steps, steps + COARSE_STAGES):
        product(planner.following, planner.leaps[0], point[:size])
        add_product(planner.following, 1.0, planner.leaps[1], planner.push)
        assign(point[:size], planner.following)
        _act(planner, planner.held)
        _limit_actions(planner, loop, stage, planner.stride)
        _limit_states(planner, loop, stage, loop.preview.ahead.shape[1])
        multiply(planner.following, loop.sensing.dynamics, point)
        for i in range(size):
            point[i] = planner.following[i] + row_dot(planner.kick, i, planner.d) + planner.bias[i]


@kernel
def _act(planner: Planner, offset: Array) -> None:
    """Sets the point's action, and keeps the one before in `correction`."""
    action = planner.point[len(planner.following) :]
    for k in range(len(action)):
        planner.correction[k], action[k] = action[k], offset[k] - dot(planner.gain[k], planner.point)


@kernel
def _limit_actions(planner: Planner, loop: Loop, stage: int, steps: int) -> None:
    """An unstable plant is lost if its actuator runs out, so its plan leaves room for what was not foreseen."""
    qp, limits, action = planner.solver, loop.actuator, planner.point[len(planner.following) :]
    row, margin = stage * qp.quantities, 0.0
    for i, k in enumerate(planner.bounded):
        low, high = limits.lowest[k] - limits.rest[k], limits.highest[k] - limits.rest[k]
        if len(planner.scatter) > 0:
            margin = MARGIN * math.sqrt(
                dot(planner.scatter[min(stage, len(planner.scatter) - 1), i], planner.variances)
            )
            margin = min(margin, WIDEST_MARGIN * max(min(-low, high), 0.0))
        qp.lowest[row], qp.highest[row] = low + margin - action[k], high - margin - action[k]
        row += 1
    for k in planner.slow:
        change = action[k] - planner.correction[k]
        qp.lowest[row], qp.highest[row] = -steps * limits.fastest[k] - change, steps * limits.fastest[k] - change
        row += 1


@kernel
def _limit_states(planner: Planner, loop: Loop, stage: int, step: int) -> None:
    qp, row = planner.solver, (stage + 1) * planner.solver.quantities - len(planner.watched.rows)
    for i in range(len(planner.watched.rows)):
        lowest, highest = band(planner.watched, loop, i, step)
        value = row_dot(planner.watched.readouts, i, planner.point)
        qp.lowest[row + i], qp.highest[row + i] = lowest - value, highest - value


@kernel
def violation(watched: Watched, loop: Loop, error: Array, effect: Array) -> float:
    """What the soft limits cost at this step, where the state is `error` from its reference, less `effect` if given."""
    total = 0.0
    for i in range(len(watched.rows)):
        lowest, highest = band(watched, loop, i, 0)
        value = row_dot(watched.readouts, i, error) + row_dot(watched.readouts, i, loop.reference)
        value -= row_dot(watched.readouts, i, effect) if len(effect) > 0 else 0.0
        total += watched.prices[i] * (value - min(max(value, lowest), highest)) ** 2
    return total


@kernel
def band(watched: Watched, loop: Loop, i: int, step: int) -> tuple[float, float]:
    """The limits of watched quantity i, `step` steps from now."""
    view = loop.preview
    row, column = watched.rows[i], min(step, view.ahead.shape[1] - 1)
    return view.ahead[view.firsts[X_MIN] + row, column], view.ahead[view.firsts[X_MAX] + row, column]
