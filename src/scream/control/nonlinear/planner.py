"""Nonlinear predictive control by a real-time iteration: a few Gauss-Newton steps from the last plan, moved on.

A Riccati recursion along the plan turns its quadratic model into |v|^2, for offsets v from a time-varying feedback.
That is the linear planner's problem, so its solver keeps the limits. The first iteration is one of multiple shooting,
about the old plan's own states: rolled out under a new forecast, an unstable plant's may be far astray. Each result is
a rollout of the model, under that feedback and within the actuator's limits, and is taken only if it is cheaper.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import call, kernel
from scream._linalg import EPSILON, add_product, add_rows, add_scaled, assign, clear, dot, flushed, in_range, product
from scream._sparse import Sparse, multiply, row_dot, sparse, sparse_form
from scream._state import ByPrecision, Constant, ConstantIndices, Scalars, Scratch, scalars
from scream.control.adaptive.plan import solver
from scream.control.adaptive.plan.planner import Watched, band, soft_readouts
from scream.control.adaptive.plan.solver import SOLVED, UNNEEDED, Solver
from scream.control.loop import Loop
from scream.control.sensing import nearest_turn
from scream.learning import cholesky
from scream.models.limits import Actuator, Band
from scream.models.model import Model
from scream.models.nonlinear import differentiate
from scream.models.tape import SLOPES, STEP

STATUSES = (*solver.STATUSES, "stalled", "shortened", "model failed")
STALLED, SHORTENED, FAILED = range(len(solver.STATUSES), len(STATUSES))
TRIALS, BACKTRACK = 5, 0.3  # of the line search
UNLIKE = 0.01  # the change of the gain at which a plan is as unlike the linearised plant's as like it
DAMPING = ByPrecision(1e-9, 1e-5)  # of the curvature at the operating point: an input may cost nothing and do nothing
CONVERGED = ByPrecision(1e-13, 1e-5)  # the share of the cost that is not worth another iteration


class Plan(NamedTuple):
    """A point is the state, the last action if moves cost, and the action; all less their operating points."""

    points: Array  # (stage, entry), with one more for the end
    gains: Array  # (stage, input, entry of the state): the feedback about the points
    now: Scalars


class Planner(NamedTuple):
    """What plans share. A stage's quantities are the bounded inputs, the slow inputs' changes, and what is watched."""

    solver: Solver
    watched: Watched
    bounded: ConstantIndices
    slow: ConstantIndices
    origin: Constant  # x_op, then u_op
    weights: Sparse  # of a point
    gain: Constant  # LQR's, and then its cost-to-go, at the operating point
    terminal: Constant
    tail: Constant  # from a lasting drift, and then a price, to half the slope of that cost-to-go
    damping: Constant
    turns: Constant  # of the states that are angles, whose errors are the shortest way round
    targets: Scratch  # (stage, state); the caller fills these in, and the next five
    shifts: Scratch  # what is costed, less the model's state
    pushes: Scratch  # added to the next state
    disturbances: Scratch
    prices: Scratch
    pulls: Scratch  # (stage, entry): a further price on each point, which no ledger charges
    slope: Scratch  # half that of the cost-to-go, at the last target
    slopes: Scratch  # (stage, entry of a point, entry of the next state)
    factors: Scratch  # (stage): Cholesky's, of the curvature in the action
    offsets: Scratch  # (stage, input): the best changes with no limit
    changes: Scratch  # of the points
    trial: Scratch
    kept: Scratch  # the best rollout so far
    gaps: Scratch
    curvature: Scratch  # of the cost-to-go
    gradient: Scratch
    hessian: Scratch
    carried: Scratch
    error: Scratch
    argument: Scratch  # of the model
    result: Scratch


def plan(work: Planner) -> Plan:
    gains = np.zeros((len(work.offsets), *work.gain.shape))
    return Plan(np.zeros_like(work.trial), gains, scalars(length=0, status=UNNEEDED, cost=0.0, forgone=0.0))


def planner(
    model: Model, limits: Actuator, soft: tuple[Band, Band], readouts: Model, steps: int, previewed: bool
) -> Planner:
    """`model` has the whole state measured, and `readouts` has the sensors."""
    (size, m), (n, c), (K, P) = model.B.shape, model.plant.E.shape, model.optimum
    watched, rows, prices = soft_readouts(readouts, soft, previewed)
    bounded = np.flatnonzero(np.isfinite(limits.lowest) | np.isfinite(limits.highest)).astype(np.int64)
    slow = np.flatnonzero(np.isfinite(limits.fastest)).astype(np.int64)
    weights = np.tile(np.append(np.full(len(bounded) + len(slow), np.inf), prices), (steps, 1))
    decay, width, wraps = (model.A - model.B @ K).T, size + m, readouts.plant.sensor_wrap
    return Planner(
        solver.solver(np.zeros((*weights.shape, steps * m)), weights, steps),
        Watched(sparse(watched), rows, prices),
        bounded,
        slow,
        np.append(model.plant.x_op, model.plant.u_op),
        sparse(model.joint),
        np.array(K, order="C"),
        np.array(P, order="C"),
        np.array(np.linalg.solve(np.eye(size) - decay, np.hstack([decay @ P[:, :n], -K.T / 2])), order="C"),
        np.diag(model.curvature).copy(),
        turns=np.zeros(0) if wraps is None or readouts.plant.C is not None else wraps.copy(),
        targets=np.zeros((steps + 1, n)),
        shifts=np.zeros((steps + 1, n)),
        pushes=np.zeros((steps + 1, n)),
        disturbances=np.zeros((steps + 1, c)),
        prices=np.zeros((steps + 1, m)),
        pulls=np.zeros((steps, width)),
        slope=np.zeros(size),
        slopes=np.zeros((steps, width, size)),
        factors=np.zeros((steps, m, m)),
        offsets=np.zeros((steps, m)),
        changes=np.zeros((steps + 1, width)),
        trial=np.zeros((steps + 1, width)),
        kept=np.zeros((steps + 1, width)),
        gaps=np.zeros((steps + 1, size)),
        curvature=np.zeros((size, size)),
        gradient=np.zeros(width),
        hessian=np.zeros((width, width)),
        carried=np.zeros((width, size)),
        error=np.zeros(width),
        argument=np.zeros(n + m + c),
        result=np.zeros((n + m, n)),
    )


@kernel
def improve(work: Planner, path: Plan, loop: Loop, model: Any, start: Array, before: Array, iterations: int) -> None:
    """Moves `path` on by a step, and plans from the state `start`, after the action `before`."""
    now, steps = path.now[0], len(work.offsets)
    _aim_past_the_end(work, model)
    _move_on(work, path, start, before)
    now["cost"], length = _roll(work, path, loop, model, before, 0.0, steps)
    assign(work.kept.ravel(), work.trial.ravel())
    now["length"] = steps
    for iteration in range(iterations):
        _linearise(work, path, model, iteration == 0)
        _recede(work, path)
        _keep_limits(work, path, loop, before)
        length, more = _search(work, path, loop, model, before, length)
        assign(path.points[: length + 1].ravel(), work.kept.ravel())
        now["length"] = length
        if length == 0 or not (more or iteration == 0):
            break
    if now["length"] < steps:
        now["status"] = SHORTENED if now["length"] > 0 else FAILED
    if not (in_range(path.gains.ravel()) and in_range(path.points.ravel())):
        now["cost"], now["length"], now["status"] = 0.0, 0, FAILED
        clear(path.gains.ravel())
        clear(path.points.ravel())


@kernel
def likeness(work: Planner, path: Plan) -> float:
    """From 1 to 0, how nearly the plan's first feedback is LQR's at the operating point."""
    gap = size = 0.0
    for k in range(len(work.gain) if path.now[0]["length"] > 0 else 0):
        for j in range(len(work.slope)):
            weight = work.damping[k] / work.terminal[j, j] if work.terminal[j, j] > 0.0 else 0.0
            gap, size = (
                gap + weight * (path.gains[0, k, j] - work.gain[k, j]) ** 2,
                size + weight * work.gain[k, j] ** 2,
            )
    return size / (size + gap / UNLIKE**2) if size > 0.0 else 1.0


@kernel
def _place(work: Planner, point: Array, stage: int) -> None:
    """Sets the model's argument."""
    n, m, size = work.targets.shape[1], len(work.damping), len(work.slope)
    for i in range(n):
        work.argument[i] = work.origin[i] + point[i]
    for k in range(m):
        work.argument[n + k] = work.origin[n + k] + point[size + k]
    assign(work.argument[n + m :], work.disturbances[stage])


@kernel
def advance(work: Planner, model: Any, point: Array, stage: int, following: Array) -> None:
    """Sets the state of `following`, which may be `point` itself."""
    n, size, moved = work.targets.shape[1], len(work.slope), work.result[0]
    _place(work, point, stage)
    call(model, STEP, work.argument, moved)
    for i in range(n):
        following[i] = flushed(moved[i] - work.origin[i] + work.pushes[stage, i])
    assign(following[n:size], point[size:])


@kernel
def _aim_past_the_end(work: Planner, model: Any) -> None:
    """LQR takes over there. The disturbance and the price hold, as does the target, or a path's pace."""
    last, n, rest, drift = len(work.offsets), work.targets.shape[1], work.error, work.gradient
    clear(rest)
    for i in range(n):
        rest[i] = work.targets[last, i] - work.shifts[last, i]
    advance(work, model, rest, last, drift)
    for i in range(n):
        pace = work.targets[last, i] - work.targets[last - 1, i]
        before = work.targets[last - 1, i] - work.targets[max(last - 2, 0), i]
        drift[i] -= rest[i] + (pace if pace * before > 0.0 and abs(pace) < 2.0 * abs(before) else 0.0)
    if not in_range(drift[:n]):
        clear(drift)
    assign(drift[n : work.tail.shape[1]], work.prices[last])
    product(work.slope, work.tail, drift)


@kernel
def _move_on(work: Planner, path: Plan, start: Array, before: Array) -> None:
    """The last stage is repeated. Where there is no plan to carry on, LQR stands in for it."""
    n, size, length = len(start), len(work.slope), path.now[0]["length"]
    for stage in range(len(path.points)):
        gains = path.gains[min(stage, len(path.gains) - 1)].ravel()
        if stage < length or length == len(path.gains):
            assign(path.points[stage], path.points[min(stage + 1, length)])
            assign(gains, path.gains[min(stage + 1, length - 1)].ravel())
        else:
            clear(path.points[stage])
            assign(path.points[stage, :n], work.targets[stage])
            for i in range(len(work.turns)):
                path.points[stage, i] = nearest_turn(work.targets[stage, i], start[i], work.turns[i])
            assign(gains, work.gain.ravel())
    clear(work.changes.ravel())
    assign(work.trial[0, :n], start)
    assign(work.trial[0, n:size], before)


@kernel
def _errors(work: Planner, point: Array, stage: int) -> None:
    assign(work.error, point)
    for i in range(work.targets.shape[1]):
        work.error[i] += work.shifts[stage, i] - work.targets[stage, i]
    for i in range(len(work.turns)):
        work.error[i] = nearest_turn(work.error[i], 0.0, work.turns[i])


@kernel
def _watched(work: Planner, i: int, point: Array, stage: int) -> float:
    return row_dot(work.watched.readouts, i, point) + row_dot(work.watched.readouts, i, work.shifts[stage])


@kernel
def _violation(work: Planner, loop: Loop, point: Array, stage: int) -> float:
    total = 0.0
    for i in range(len(work.watched.rows)):
        lowest, highest = band(work.watched, loop, i, stage)
        value = _watched(work, i, point, stage)
        total += work.watched.prices[i] * (value - min(max(value, lowest), highest)) ** 2
    return total


@kernel
def charge(work: Planner, loop: Loop, point: Array, stage: int) -> float:
    """A stage's cost. Its bill leaves out that of the operating point."""
    _errors(work, point, stage)
    bill = dot(work.prices[stage], point[len(work.slope) :])
    return sparse_form(work.weights, work.error) + bill + _violation(work, loop, point, stage)


@kernel
def within(limits: Actuator, k: int, wanted: float, before: float) -> float:
    """`limited`, for actions less the operating point."""
    wanted = min(max(wanted, before - limits.fastest[k]), before + limits.fastest[k])
    return float(min(max(wanted, limits.lowest[k] - limits.rest[k]), limits.highest[k] - limits.rest[k]))


@kernel
def _roll(
    work: Planner, path: Plan, loop: Loop, model: Any, before: Array, share: float, most: int
) -> tuple[float, int]:
    """Sets `trial` from its first state, with this share of the changes. Returns its cost, and for how many stages the
    model stayed finite."""
    size, trial, total, length = len(work.slope), work.trial, 0.0, 0
    for stage in range(min(most, len(work.offsets))):
        point, last = trial[stage], trial[stage - 1, size:] if stage > 0 else before
        for i in range(len(point)):
            work.gradient[i] = path.points[stage, i] + share * work.changes[stage, i] - (point[i] if i < size else 0.0)
        for k in range(len(last)):
            wanted = work.gradient[size + k] + dot(path.gains[stage, k], work.gradient)
            point[size + k] = within(loop.actuator, k, wanted, last[k])
        advance(work, model, point, stage, trial[stage + 1])
        if not (in_range(point) and in_range(trial[stage + 1, :size])):
            break
        total, length = total + charge(work, loop, point, stage) + dot(work.pulls[stage], point), stage + 1
    assign(trial[length, size:], trial[max(length - 1, 0), size:])
    _errors(work, trial[length], length)
    for i in range(size):
        total += work.error[i] * (dot(work.terminal[i], work.error) + 2.0 * work.slope[i])
    return total + _violation(work, loop, trial[length], length), length


@kernel
def _linearise(work: Planner, path: Plan, model: Any, shooting: bool) -> None:
    """Sets the slopes; and if `shooting`, the gaps between the points and where the model would go."""
    n, size = work.targets.shape[1], len(work.slope)
    clear(work.gaps.ravel())
    for stage in range(len(work.gaps) if shooting else 0):
        if stage > 0:
            advance(work, model, path.points[stage - 1], stage - 1, work.gaps[stage])
        else:
            assign(work.gaps[0], work.trial[0])
        add_scaled(work.gaps[stage], -1.0, path.points[stage])
        if not in_range(work.gaps[stage]):
            clear(work.gaps[stage])
    for stage in range(min(path.now[0]["length"], len(work.offsets))):
        slopes = work.slopes[stage]
        _place(work, path.points[stage], stage)
        differentiate(model, SLOPES, work.argument, work.result.ravel())
        clear(slopes.ravel()[: slopes.size if size > n else 0])
        for j in range(len(work.result)):
            assign(slopes[j if j < n else j + size - n, :n], work.result[j])
        for k in range(size - n):
            slopes[size + k, n + k] = 1.0


@kernel
def _recede(work: Planner, path: Plan) -> None:
    """The Riccati recursion, in halves of gradients and Hessians. It sets the gains, the offsets and the factors."""
    size, length, P, H, h = len(work.slope), path.now[0]["length"], work.curvature, work.hessian, work.gradient
    p = work.changes[0, :size]
    assign(P.ravel(), work.terminal.ravel())
    assign(p, work.slope)
    _errors(work, path.points[length], length)
    add_product(p, 1.0, P, work.error[:size])
    for stage in range(min(length, len(work.offsets)) - 1, -1, -1):
        F, K, factor, offset = work.slopes[stage], path.gains[stage], work.factors[stage], work.offsets[stage]
        _errors(work, path.points[stage], stage)
        multiply(h, work.weights, work.error)
        add_rows(p, 1.0, work.gaps[stage + 1], P)
        add_product(h, 1.0, F, p)
        add_scaled(h, 0.5, work.pulls[stage])
        for j in range(len(F)):
            clear(work.carried[j])
            add_rows(work.carried[j], 1.0, F[j], P)
            for i in range(j + 1):
                H[j, i] = dot(F[i], work.carried[j])
            for at in range(work.weights.starts[j], work.weights.starts[j + 1]):
                H[j, work.weights.columns[at]] += work.weights.values[at] if work.weights.columns[at] <= j else 0.0
        for k in range(len(K)):
            assign(factor[k, : k + 1], H[size + k, size:])
            factor[k, k] += DAMPING * work.damping[k]
            offset[k] = -h[size + k] - 0.5 * work.prices[stage, k]
        cholesky.factorise(factor, factor, 0.0)
        column = work.error[: len(K)]
        for j in range(size):
            for k in range(len(K)):
                column[k] = H[size + k, j]
            cholesky.solve(factor, column)
            p[j] = h[j] + dot(column, offset)
            for k in range(len(K)):
                K[k, j] = column[k]
            for i in range(j + 1):
                entry = H[j, i]
                for k in range(len(K)):
                    entry -= column[k] * H[size + k, i]
                P[j, i] = P[i, j] = entry
        cholesky.solve(factor, offset)


@kernel
def _respond(work: Planner, path: Plan, stage: int) -> None:
    """Adds the feedback to a stage's change of action, and sets the next stage's change of state."""
    size, change, following = len(work.slope), work.changes[stage], work.changes[stage + 1]
    add_product(change[size:], -1.0, path.gains[stage], change[:size])
    clear(following)
    add_rows(following[:size], 1.0, change, work.slopes[stage])


@kernel
def _follow(work: Planner, path: Plan) -> None:
    """Sets the changes that the offsets make."""
    size = len(work.slope)
    assign(work.changes[0, :size], work.gaps[0])
    for stage in range(min(path.now[0]["length"], len(work.offsets))):
        assign(work.changes[stage, size:], work.offsets[stage])
        _respond(work, path, stage)
        add_scaled(work.changes[stage + 1, :size], 1.0, work.gaps[stage + 1])


@kernel
def _quantity(work: Planner, i: int, points: Array, stage: int, first: int) -> float:
    """Quantity i of a stage, in points that start at stage `first`."""
    size, hard = len(work.slope), len(work.bounded) + len(work.slow)
    if i < len(work.bounded):
        return float(points[stage, size + work.bounded[i]])
    if i < hard:
        at = size + work.slow[i - len(work.bounded)]
        return float(points[stage, at] - (points[stage - 1, at] if stage > first else 0.0))
    return row_dot(work.watched.readouts, i - hard, points[stage + 1])


@kernel
def _room(work: Planner, loop: Loop, before: Array, i: int, stage: int) -> tuple[float, float]:
    """The limits of quantity i."""
    limits, hard = loop.actuator, len(work.bounded) + len(work.slow)
    if i < len(work.bounded):
        k = work.bounded[i]
        return limits.lowest[k] - limits.rest[k], limits.highest[k] - limits.rest[k]
    if i < hard:
        k = work.slow[i - len(work.bounded)]
        last = before[k] if stage == 0 else 0.0
        return last - limits.fastest[k], last + limits.fastest[k]
    lowest, highest = band(work.watched, loop, i - hard, stage + 1)
    shift = row_dot(work.watched.readouts, i - hard, work.shifts[stage + 1])
    return lowest - shift, highest - shift


@kernel
def _keep_limits(work: Planner, path: Plan, loop: Loop, before: Array) -> None:
    """Sets the changes: the best with no limit, or if those pass one, the nearest that the solver finds."""
    qp, length, m, passed = work.solver, path.now[0]["length"], len(work.damping), False
    _follow(work, path)
    for stage in range(len(work.offsets)):
        for i in range(qp.quantities):
            lowest, highest, row = -math.inf, math.inf, stage * qp.quantities + i
            if stage < length:
                lowest, highest = _room(work, loop, before, i, stage)
                value = _quantity(work, i, path.points, stage, 0) + _quantity(work, i, work.changes, stage, 0)
                lowest, highest = lowest - value, highest - value
            qp.lowest[row], qp.highest[row] = lowest, highest
            passed |= lowest > 0.0 or highest < 0.0
    path.now[0]["status"], path.now[0]["forgone"] = UNNEEDED, 0.0
    if not passed:
        return
    _condense(work, path)
    qp.now[0]["size"] = 0  # its own start would be another plan's solution
    solver.solve(qp)
    path.now[0]["status"] = max(qp.now[0]["status"], SOLVED)
    path.now[0]["forgone"] = dot(qp.v[:m], qp.v)  # what the limits add to the cost through the first action
    for stage in range(min(length, len(work.offsets))):
        _whiten(work.factors[stage], qp.v[stage * m : (stage + 1) * m])
        add_scaled(work.offsets[stage], 1.0, qp.v[stage * m :])
    _follow(work, path)


@kernel
def _whiten(factor: Array, v: Array) -> None:
    """Turns v into an offset that costs |v|^2."""
    for i in range(len(factor) - 1, -1, -1):
        v[i] /= factor[i, i]
        add_scaled(v[:i], -v[i], factor[i])


@kernel
def _condense(work: Planner, path: Plan) -> None:
    """Gives the solver the effect of each entry of v on each quantity."""
    qp, size, m = work.solver, len(work.slope), len(work.damping)
    length, hard = min(path.now[0]["length"], len(work.offsets)), len(work.bounded) + len(work.slow)
    for first in range(length):
        for k in range(m):
            clear(work.changes[first])
            work.changes[first, size + k] = 1.0
            _whiten(work.factors[first], work.changes[first, size:])
            for stage in range(first, length):
                _respond(work, path, stage)
                for i in range(qp.quantities):
                    effect = _quantity(work, i, work.changes, stage, first)
                    qp.rows[stage * qp.quantities + i, first * m + k] = effect if math.isfinite(effect) else 0.0
    for stage in range(len(work.offsets)):
        for i in range(qp.quantities):
            row = stage * qp.quantities + i
            square = dot(qp.rows[row, : (stage + 1) * m], qp.rows[row]) if stage < length else 0.0
            price = work.watched.prices[i - hard] if i >= hard else math.inf
            qp.scales[row] = 1.0 / math.sqrt(square) if square * price > EPSILON else 0.0
            qp.softness[row] = qp.scales[row] ** 2 / price


@kernel
def _search(work: Planner, path: Plan, loop: Loop, model: Any, before: Array, kept: int) -> tuple[int, bool]:
    """Keeps the largest share of the changes that beats the rollout in `kept`, which has so many stages.

    Returns its number of stages, and whether more may be gained.
    """
    now, share = path.now[0], 1.0
    for _ in range(TRIALS):
        cost, length = _roll(work, path, loop, model, before, share, now["length"])
        gain, negligible = now["cost"] - cost, CONVERGED * abs(now["cost"])
        if length > kept or (length == kept and gain >= -negligible):
            assign(work.kept.ravel(), work.trial.ravel())
            now["cost"] = cost
            return length, bool(abs(gain) > negligible)
        share *= BACKTRACK
    now["status"] = now["status"] if now["status"] > SOLVED else STALLED
    return kept, False
