"""Move suppression: spares the actuators, by giving up as little as possible of the ideal action.

The ideal run is the one that the ideal offsets would make, and by the identity any other costs |v + K e|^2_S more at
each step, where v is its action less the ideal run's and e the effect of that. Following the ideal run with a further
weight on moves is an LQ problem, whose disturbance is the ideal run's own moves. It is solved here for a ladder of
weights. Each rung runs in a shadow, which shows its cost, travel and reversals, and the best rung acts.

A relay cannot be smoothed. It gets the hysteresis that centres its ripple on the ideal run.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import assign, dot, flushed, quadratic_form
from scream._sparse import Sparse, multiply, sparse
from scream._state import Constant, Scalars, Scratch, scalars
from scream.control.adaptive.predict.lattices import Design, Lattices, fit, fold, lattices, take
from scream.control.adaptive.protect.budget import Budget
from scream.control.loop import Loop
from scream.control.shaping import Shaping, allowances, is_worth_a_move
from scream.models.actuators import Mechanics
from scream.models.limits import Actuator
from scream.models.model import Model
from scream.models.riccati import RiccatiError, solve_riccati

WEIGHTS = (2.0, 8.0, 32.0, 128.0, 512.0)  # on moves, in units of S
HEAVIER = (2048.0, 8192.0, 32768.0, 131072.0)  # for a declared price or cap
FREE_TRAVEL = 1.7  # times the base's. That leaves room below 2 for what the shadows do not know, such as stiction
DEARNESS = 0.25  # of the base's cost: what each further multiple of the base's travel must save
MOST_GIVEN_UP = 0.3  # of the same, for any amount of travel
CAP_USED = 0.9  # of a cap's rate, on average, so that its burst is there for an upset
WIGGLE = 8.0  # steps of a rung's mean travel
CLIMB, DESCENT = 0.1, 0.01  # rungs in a step: while a cap holds the valve back, and after
FEWEST_STEPS = 200.0  # before the base's travel is known well enough to be a measure
MEMORY = 0.999
FORECAST, HORIZON = Design(32, 1000, 1.0, 2), 128
LONGEST_DWELL = 2000  # steps that are planned for


class MoveSuppression(NamedTuple):
    """Rung 0 has no further weight. With nothing to suppress there are no rungs."""

    dynamics: Sparse  # from [e; v] to the next e
    gains: Constant  # (rung, input, entry of [e; the last action, less the ideal run's present one])
    curvature: Constant
    forecasts: Lattices  # of the ideal run's moves. Its "inputs" are the rungs from 1
    smoothed: Constant  # (input): 1 if the rungs weigh its moves
    ripples: Constant  # (input, 3): how far a relay's least time off, and on, moves the ideal action; and a band
    paces: Constant  # (input): at which `duties` follow
    effects: Array  # (rung, entry of [e; v]), with the real loop's last
    ideal: Array  # the ideal run's last action, less the operating point
    duties: Array  # the same, smoothed
    usage: Scalars  # (rung, input): lately, with the base's last
    losses: Array  # (rung): lately
    following: Scratch
    misses: Scratch  # (rung, input): v + K e
    now: Scalars
    judges_base: int


def move_suppression(model: Model, limits: Actuator, parts: Mechanics, *, has_base: bool) -> MoveSuppression:
    (size, m), declared = model.B.shape, len(parts.play)
    relays, wears = np.zeros((2, m), bool)
    relays[:declared] = parts.dwells[:, 0] > 0
    wears[:declared] = parts.prices.any(axis=1) | np.isfinite(parts.caps).any(axis=1)
    smoothed = ((wears | has_base) & ~relays).astype(float)
    weights = (*WEIGHTS, *HEAVIER) if (wears & ~relays).any() else WEIGHTS if smoothed.any() else ()
    rungs = _rungs(model, smoothed, weights)
    count = len(rungs) + 1 if rungs or relays.any() else 0
    gains = np.array([np.pad(model.optimum[0], ((0, 0), (0, m))), *(gain for gain, _ in rungs)])[:count]
    response = np.stack([each for _, each in rungs], axis=2) if rungs else np.zeros((0, 1, 0))
    ripples, paces = np.zeros((m, 3)), np.ones(m)
    for k in np.flatnonzero(relays).tolist():
        ripples[k], paces[k] = _ripples(model, limits, parts, k)
    return MoveSuppression(
        sparse(np.hstack([model.A, model.B])[: size * bool(count)]),
        np.ascontiguousarray(gains),
        model.curvature.copy(),
        lattices([FORECAST], response),
        smoothed,
        ripples,
        paces,
        np.zeros((count + bool(count), size + m)),
        np.zeros(m),
        np.zeros(m),
        scalars(last=0.0, direction=0.0, travel=0.0, reversals=0.0).repeat((count + 1) * m).reshape(-1, m),
        np.zeros(count),
        np.zeros(size),
        np.zeros((count, m)),
        scalars(lower=0, upper=0, floor=0.0, steps=0.0, base_cost=0.0),
        int(has_base),
    )


def _rungs(model: Model, smoothed: Array, weights: tuple[float, ...]) -> list[tuple[Array, Array]]:
    """Each weight's gain, and its response, as (input, step ahead), to the same input's coming moves."""
    (size, m), S, rungs = model.B.shape, model.curvature, []
    A, B = np.pad(model.A, (0, m)), np.vstack([model.B, np.eye(m)])
    miss = np.hstack([model.optimum[0], np.zeros((m, m)), np.eye(m)])
    moves = np.hstack([np.zeros((m, size)), -np.eye(m), np.eye(m)])
    for weight in weights:
        joint = miss.T @ S @ miss + moves.T @ np.diag(weight * np.diag(S) * smoothed) @ moves
        try:
            gain, P = solve_riccati(A, B, joint)
        except RiccatiError:  # so slow a loop cannot be told from an unstable one
            break
        lever, closed, ahead, response = (
            np.linalg.solve(joint[-m:, -m:] + B.T @ P @ B, B.T),
            A - B @ gain,
            P[:, -m:],
            [],
        )
        for _ in range(HORIZON):
            response.append(np.diag(lever @ ahead))
            ahead = closed.T @ ahead
        rungs.append((gain, np.transpose(response)))
    return rungs


def _ripples(model: Model, limits: Actuator, parts: Mechanics, k: int) -> tuple[list[float], float]:
    """A price or a cap gets the hysteresis of the cheapest square wave that keeps to the cap."""
    K, effect, drifts = model.optimum[0][k], np.zeros(model.size), list[float]()
    while len(drifts) < LONGEST_DWELL and abs(effect).max() < 1e12:
        drifts.append(max(K @ effect, 0.0))
        effect = model.A @ effect + model.B[:, k]
    half, span = 1, limits.highest[k] - limits.lowest[k]
    if parts.prices[k, 1] > 0:
        halves = np.unique(np.geomspace(1, len(drifts), 40).round().astype(int)).tolist()
        weight, price = model.curvature[k, k] * span**2, parts.prices[k, 1]
        half = min(
            halves, key=lambda steps: weight * np.mean((0.5 + _square_wave(model, k, steps)) ** 2) + price / steps
        )
    if rate := allowances(parts)[1][k, 1]:
        half = min(max(half, math.ceil(1 / rate)), len(drifts))
    wave = _square_wave(model, k, half)
    band = max(0.5 * (wave[-1] - wave[0]), 0.0) * (half > 1)  # between what it waits at, and what it switches at
    off, on = (drifts[min(dwell, len(drifts)) - 1] for dwell in parts.dwells[k])
    return [off, on, band], 0.5 / np.maximum(parts.dwells[k], half).sum()


def _square_wave(model: Model, k: int, half: int) -> Array:
    """K e while v is 1/2, if v is 1/2 and -1/2 for `half` steps each."""
    size, push, found = model.size, model.B[:, k] / 2, []
    held = np.linalg.matrix_power(np.block([[model.A, push[:, None]], [np.zeros(size), 1]]), half)
    effect = -np.linalg.lstsq(np.eye(size) + held[:size, :size], held[:size, size])[0]
    for _ in range(half):
        found.append(model.optimum[0][k] @ effect)
        effect = model.A @ effect + push
    return np.array(found)


@kernel
def suppress(plan: MoveSuppression, loop: Loop, learning: bool, ideal: Array) -> None:
    """Changes `ideal`, the best action from here less the operating point, to the best that spares the actuators."""
    rungs, size, rest = len(plan.gains), len(plan.following), loop.actuator.rest
    if rungs == 0:
        return
    real, begun = plan.effects[rungs], plan.now[0]["steps"] > 0.0
    for k in range(len(ideal)):
        real[size + k] = loop.action[k] - rest[k] - plan.ideal[k] if begun else 0.0
    for effect in plan.effects:
        multiply(plan.following, plan.dynamics, effect)
        for i in range(size):
            effect[i] = flushed(plan.following[i])
    for k in range(len(ideal)):
        run = ideal[k] + dot(plan.gains[0, k, :size], real)
        moved, plan.ideal[k] = run - plan.ideal[k] if begun else 0.0, run
        for effect in plan.effects:
            effect[size + k] -= moved
        if rungs > 1:
            take(plan.forecasts, 0, k, moved)
            if learning:
                fit(plan.forecasts, 0, k, 1.0)
                fold(plan.forecasts, 0, k)
    for rung in range(1, rungs):
        _run_shadow(plan, loop, rung)
    for k in range(len(ideal)):
        _count(plan, loop, 0, k, plan.ideal[k], begun)
        lower, upper = plan.now[0]["lower"], plan.now[0]["upper"]
        # While another drives, the saving is reckoned on the loop as we would have run it, which is the shadow.
        if loop.override[0]["active"] and loop.now[0]["handover_left"] == 0:
            ideal[k] += 0.5 * ((plan.misses[lower, k] if lower else 0.0) + (plan.misses[upper, k] if upper else 0.0))
        else:
            both = _departure(plan, lower, k, real) + _departure(plan, upper, k, real)
            ideal[k] = plan.ideal[k] + 0.5 * both + _hysteresis(plan, loop, k)


@kernel
def _departure(plan: MoveSuppression, rung: int, k: int, effect: Array) -> float:
    ahead = dot(plan.forecasts.gains[k, rung - 1], plan.forecasts.backward[k]) if rung > 0 else 0.0
    return ahead - dot(plan.gains[rung, k], effect)


@kernel
def _run_shadow(plan: MoveSuppression, loop: Loop, rung: int) -> None:
    effect, miss, size = plan.effects[rung], plan.misses[rung], len(plan.following)
    for k in range(len(plan.ideal)):
        wanted, last = _departure(plan, rung, k, effect), effect[size + k]
        declared, direction = len(loop.shaping.stems) > 0, plan.usage[rung, k]["direction"]
        stays = declared and not is_worth_a_move(
            loop.shaping.parts, k, wanted - last, direction, _reluctance(plan, loop.shaping, rung, k)
        )
        miss[k] = last if stays else wanted
    assign(effect[size:], miss)
    for k in range(len(plan.ideal)):
        _count(plan, loop, rung, k, plan.ideal[k] + effect[size + k], plan.now[0]["steps"] > 0.0)
        miss[k] += dot(plan.gains[0, k, :size], effect)
    plan.losses[rung] = flushed(MEMORY * plan.losses[rung] + abs(quadratic_form(plan.curvature, miss)))


@kernel
def _reluctance(plan: MoveSuppression, shaper: Shaping, rung: int, k: int) -> float:
    """Where reversals count, a wiggle is not worth two of them. A heavy rung asks for little of a gap at a time."""
    counted = shaper.parts.prices[k, 1] > 0.0 or shaper.rates[k, 1] > 0.0
    share = 1.0 + plan.gains[rung, k, len(plan.following) + k] if counted and rung else 0.0
    return float(WIGGLE * share * plan.usage[rung, k]["travel"] / (plan.now[0]["steps"] + 1.0))


@kernel
def _count(plan: MoveSuppression, loop: Loop, row: int, k: int, action: float, begun: bool) -> None:
    limits = loop.actuator
    use, position = plan.usage[row, k], min(max(limits.rest[k] + action, limits.lowest[k]), limits.highest[k])
    moved, use["last"] = position - use["last"] if begun else 0.0, position
    use["travel"] = flushed(MEMORY * use["travel"] + abs(moved))
    use["reversals"] = flushed(MEMORY * use["reversals"])
    if abs(moved) > 1e-6 * abs(position):  # a shadow that rests still shows round-off
        if moved * use["direction"] < 0.0:
            use["reversals"] += 1.0
            if len(loop.shaping.stems) > 0 and row < len(plan.gains):  # our command crosses the dead band at once
                use["travel"] += 2.0 * loop.shaping.parts.play[k]
        use["direction"] = moved


@kernel
def _hysteresis(plan: MoveSuppression, loop: Loop, k: int) -> float:
    """A switch commits the relay for a while. So it waits until half of what that will do is called for."""
    limits = loop.actuator
    if len(loop.shaping.stems) == 0 or loop.shaping.parts.dwells[k, 0] == 0:
        return 0.0
    plan.duties[k] += plan.paces[k] * (plan.ideal[k] - plan.duties[k])
    span = limits.highest[k] - limits.lowest[k]
    duty = min(max((limits.rest[k] + plan.duties[k] - limits.lowest[k]) / span, 0.0), 1.0)
    band = 4.0 * duty * (1.0 - duty) * plan.ripples[k, 2]  # which keeps the period, whatever the duty
    if 2.0 * loop.action[k] > limits.lowest[k] + limits.highest[k]:
        return float(span * max(0.5 * plan.ripples[k, 0] * duty, band))
    return float(-span * max(0.5 * plan.ripples[k, 1] * (1.0 - duty), band))


@kernel
def choose(plan: MoveSuppression, loop: Loop, book: Budget) -> None:
    """Takes what the base would have done at this step, and picks a rung, or the mean of two, for the next."""
    now, rungs, least, least_excess = plan.now[0], len(plan.gains), math.inf, math.inf
    if rungs == 0:
        return
    for k in range(len(plan.ideal)):
        position = book.shaping.stems[0, k]["position"] if len(book.shaping.stems) > 0 else book.plain_actions[0, k]
        _count(plan, loop, rungs, k, position - loop.actuator.rest[k], now["steps"] > 0.0)
    now["steps"] = MEMORY * now["steps"] + 1.0
    now["base_cost"] = flushed(MEMORY * now["base_cost"] + book.now[0]["plain"])
    if len(loop.shaping.cuts) > 0:  # shadows know no caps. A high gain that one holds back would ring for ever
        climbed = (
            max(now["floor"], 1.0 * now["lower"]) + CLIMB if loop.shaping.cuts[0] > 0.0 else now["floor"] - DESCENT
        )
        now["floor"], loop.shaping.cuts[0] = min(max(climbed, 0.0), rungs - 1.0), 0.0
    for twice in range(int(2.0 * now["floor"]), 2 * rungs - 1):
        price, excess = _judge(plan, loop.shaping, twice // 2, (twice + 1) // 2)
        if excess < least_excess or (excess == least_excess and price < least):
            now["lower"], now["upper"], least, least_excess = twice // 2, (twice + 1) // 2, price, excess
    for k in range(len(loop.shaping.reluctance)):
        loop.shaping.reluctance[k] = _reluctance(plan, loop.shaping, now["upper"], k)


@kernel
def _judge(plan: MoveSuppression, shaper: Shaping, lower: int, upper: int) -> tuple[float, float]:
    """What the mean of two rungs has lately cost beyond the ideal run, and how far it has passed a cap."""
    now, excess = plan.now[0], 0.0
    price = 0.25 * (math.sqrt(plan.losses[lower]) + math.sqrt(plan.losses[upper])) ** 2
    for k in range(len(plan.ideal)):
        one, other, usual = plan.usage[lower, k], plan.usage[upper, k], plan.usage[len(plan.gains), k]["travel"]
        travel, reversals = 0.5 * (one["travel"] + other["travel"]), 0.5 * (one["reversals"] + other["reversals"])
        if plan.smoothed[k] > 0.0 and plan.judges_base and usual > 0.0 and now["steps"] > FEWEST_STEPS:
            price += now["base_cost"] * min(DEARNESS * max(travel / usual - FREE_TRAVEL, 0.0), MOST_GIVEN_UP)
        if plan.smoothed[k] > 0.0 and len(shaper.stems) > 0:
            for kind in range(2):
                used = reversals if kind else travel
                price += shaper.parts.prices[k, kind] * used
                if shaper.rates[k, kind] > 0.0:
                    excess = max(excess, used / (now["steps"] * shaper.rates[k, kind]) - CAP_USED)
    return price, excess
