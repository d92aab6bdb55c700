"""The kernel of a control step, around any policy: sense, let the policy add its offset, act."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import orth

from scream._checks import Array
from scream._compile import call, kernel
from scream._linalg import assign, dot, in_range
from scream._sparse import Sparse, add_multiplied, multiply, row_dot, sparse
from scream._state import Constant, Indices, Scalars, Scratch, scalars
from scream.control import preview
from scream.control.override import override, watch
from scream.control.preview import REFERENCE, PreviewBuffer
from scream.control.queries import Queries, add_moves, price
from scream.control.sensing import Sensing, nearest_turn, sense
from scream.control.shaping import Shaping, arrive, command, shaping
from scream.models.actuators import Actuators, mechanics
from scream.models.limits import Actuator, limited
from scream.models.model import Model

FINE, REFUSED, NEWS = range(3)
REVISION = 3  # of this state; `migrations.py` upgrades the earlier ones
HANDOVER_STEPS = 20  # of a bumpless transfer: no move is over a twentieth of the bump, and it is soon gone
LOADED, AFTER_A_PAUSE = 1, 2  # values of `resumed`: the plant may have moved on, or has
STALE = 4.0  # times the largest recent surprise: a checkpoint that is so far from what it meets is an old one
PATH_STEPS = 5  # for which a reference must move at the speeds that it holds, before it is called a path


class Given(NamedTuple):
    """What the caller has for the next step, besides the readings and the preview. A step clears it."""

    applied: Scratch  # the last action
    forecast: Scratch
    absent: Indices  # 1 for each reading that did not come
    has: Scalars  # whether `applied` and `forecast` were set, and whether the queries were `priced` with another cost


class Loop(NamedTuple):
    B: Constant
    K: Constant
    to_state: Sparse  # from a reference for what is measured, as is the next
    per_reference: Constant
    coasting: Sparse  # from [r; last r] to the motion that no input causes: as it was, then as r's speeds foretold
    actuator: Actuator
    sensing: Sensing
    preview: PreviewBuffer
    queries: Queries
    shaping: Shaping
    given: Given
    override: Scalars
    targets: Array  # this step's reference, then the last step's, less the operating point
    reference: Array  # this step's, for the state
    feedforward: Array
    forecast: Array
    offset: Array  # the policy's part of the action
    action: Array  # as commanded; and within a step, what was applied, or where that took a declared actuator
    shortfall: Array  # the last command, less what was applied
    bump: Array
    waiting: Array  # while a step's later half is `pending`, the action before it
    no_weights: Constant
    now: Scalars
    queue: int  # where the actions on their way start, in z
    reprices: int  # whether the policy wants its queries priced under the nominal cost too


def loop(
    model: Model,
    limits: Actuator,
    parts: tuple[Sensing, PreviewBuffer, Queries],
    forecasts: int,
    *,
    reprices: bool,
    lags: bool,
    actuators: Actuators = None,
) -> Loop:
    """If the policy `lags` a reference that is a path, the loop looks out for one."""
    (n, m), p = model.plant.B.shape, len(model.plant.y_op)
    return Loop(
        np.array(model.B, order="C"),
        np.array(model.K, order="C"),
        sparse(model.targets),
        np.array(model.steady_offsets(model.K)[0] @ model.targets, order="C"),
        sparse(_coasting(model) if lags and model.plant.C is None else np.zeros((0, 0))),
        limits,
        *parts,
        shaping(mechanics(model.plant, limits, actuators), limits),
        Given(np.zeros(m), np.zeros(forecasts), np.zeros(p, np.int64), scalars(applied=0, forecast=0, priced=0)),
        override(),
        targets=np.zeros(2 * p),
        reference=np.zeros(n),
        feedforward=np.zeros(m),
        forecast=np.zeros(forecasts),
        offset=np.zeros(m),
        action=np.clip(limits.rest, limits.lowest, limits.highest),
        shortfall=np.zeros(m),
        bump=np.zeros(m),
        waiting=np.zeros(m),
        no_weights=np.zeros((0, 0)),
        now=scalars(
            steps=0,
            handover=0,
            handover_left=0,
            resumed=0,
            pending=0,
            priced=0,
            aimed=0,
            moving=0,
            on_path=0,
            told_of_path=0,
        ),
        queue=model.queue,
        reprices=int(reprices),
    )


def _coasting(model: Model) -> Array:
    plant, scales = model.plant, model.scales
    steered = orth(scales[:, None] * plant.B)
    free = (np.eye(len(scales)) - steered @ steered.T) * scales
    free[abs(free) < 1e-12 * scales] = 0.0
    return np.block([[free, -free], [0 * free, free @ plant.A - free]])


@kernel
def step(loop: Loop, respond: Any, measured: Array) -> int:
    """One step. `measured` is empty if the sample was lost.

    `respond` is the policy's kernel: it learns from the last round, sets `loop.offset` and the queries, and
    returns FINE or NEWS.
    """
    catch_up(loop, respond)
    status = begin(loop, measured)
    if status == REFUSED:
        return REFUSED
    news = call(respond)
    finish(loop)
    return max(status, news)


@kernel
def act(loop: Loop, respond: Any, react: Any, measured: Array) -> int:
    """As `step`, but if the policy can `react` with an action in `waiting`, the rest is left for `prepare`."""
    catch_up(loop, respond)
    status = begin(loop, measured)
    if status == REFUSED:
        return REFUSED
    if status == FINE and len(loop.shaping.stems) == 0 and call(react):
        _swap_actions(loop)
        loop.now[0]["pending"] = 1
        return FINE
    news = call(respond)
    finish(loop)
    return max(status, news)


@kernel
def prepare(loop: Loop, respond: Any, get_ready: Any) -> int:
    news = catch_up(loop, respond)
    call(get_ready)
    return news


@kernel
def catch_up(loop: Loop, respond: Any) -> int:
    """Takes the rest of a step whose action has gone out. That action stands, whatever the policy would now prefer."""
    if not loop.now[0]["pending"]:
        return FINE
    _swap_actions(loop)
    news: int = call(respond)
    assign(loop.action, loop.waiting)
    loop.now[0]["pending"], loop.now[0]["steps"] = 0, loop.now[0]["steps"] + 1
    return news


@kernel
def _swap_actions(loop: Loop) -> None:
    for k in range(len(loop.action)):
        loop.action[k], loop.waiting[k] = loop.waiting[k], loop.action[k]


@kernel
def begin(loop: Loop, measured: Array) -> int:
    """Takes what was given, and senses. A refusal changes nothing, but for dropping what was given."""
    given, has, now, status = loop.given, loop.given.has[0], loop.now[0], REFUSED
    if acceptable(loop, measured):
        applied = given.applied[: len(given.applied) if has["applied"] else 0]
        loop.sensing.now[0]["strained"] = 0
        stale = now["resumed"] != 0 and _is_stale(loop, measured, applied)
        take_action(loop, applied)
        if stale:
            loop.sensing.now[0]["strained"] = 1
            _start_anew(loop, measured)
        if len(measured) > 0 or stale:
            now["resumed"] = 0
        if has["forecast"]:
            assign(loop.forecast, given.forecast)
        preview.move_on(loop.preview)
        sense(loop.sensing, now["steps"], measured, given.absent)
        status = aim(loop)
        if now["steps"] == 0 and len(loop.queries.moves) > 0:  # the first move is from where the actuator stands
            _start_moves(loop)
        now["priced"] = has["priced"]
        if loop.reprices:
            if not has["priced"]:
                price(loop.queries, loop.no_weights)
            add_moves(loop.queries)
        status = NEWS if loop.sensing.now[0]["news"] else status
    drop_given(loop)
    return status


@kernel
def acceptable(loop: Loop, measured: Array) -> bool:
    given, has = loop.given, loop.given.has[0]
    fine = in_range(measured) and preview.acceptable(loop.preview) and (not has["applied"] or in_range(given.applied))
    return bool(fine and (not has["forecast"] or in_range(given.forecast)))


@kernel
def drop_given(loop: Loop) -> None:
    has = loop.given.has[0]
    has["applied"] = has["forecast"] = has["priced"] = 0
    for i in range(len(loop.given.absent)):
        loop.given.absent[i] = 0
    for part in range(preview.PARTS):
        loop.preview.columns[part] = 0


@kernel
def take_action(loop: Loop, applied: Array) -> None:
    """`applied` is empty if the last command was."""
    point, rest, begun = loop.sensing.point[len(loop.B) :], loop.actuator.rest, loop.now[0]["steps"] > 0
    if begun:
        watch(loop.override, loop.actuator, point, loop.action, applied)
    for k in range(len(point)):
        action = applied[k] if len(applied) > 0 else loop.action[k]
        if len(loop.shaping.stems) > 0:
            loop.action[k] = loop.shaping.wanted[0, k]
            action = arrive(loop.shaping, loop.actuator, 0, k, action, not begun)
        loop.shortfall[k], loop.action[k] = loop.action[k] - action if begun else 0.0, action
        point[k] = action - rest[k] if begun else 0.0


@kernel
def _is_stale(loop: Loop, measured: Array, applied: Array) -> bool:
    """Whether the actuator or the plant has moved on since the checkpoint that was just loaded."""
    sensing, stale = loop.sensing, was_interrupted(loop, applied)
    multiply(sensing.predicted, sensing.dynamics, sensing.point)
    for i in range(len(measured) if sensing.screen.vigilant else 0):
        stale |= has_strayed(loop, i, measured[i], sensing.y_op[i] + row_dot(sensing.C, i, sensing.predicted))
    return bool(stale and loop.now[0]["steps"] > 0)


@kernel
def was_interrupted(loop: Loop, applied: Array) -> bool:
    """Whether a pause was declared, or the actuator is far from where the last step sent it."""
    sensing, stale = loop.sensing, loop.now[0]["resumed"] == AFTER_A_PAUSE
    for k in range(len(applied)):
        usual = abs(loop.shortfall[k]) + abs(loop.action[k] - loop.actuator.rest[k] - sensing.point[len(loop.B) + k])
        stale |= abs(applied[k] - loop.action[k]) > STALE * usual
    return bool(stale)


@kernel
def has_strayed(loop: Loop, i: int, reading: float, expected: float) -> bool:
    """Whether reading i came, and is further from the model's than one step could explain."""
    sensing, surprise = loop.sensing, loop.sensing.screen.sensors[i]["surprise"]
    moved = abs(expected - sensing.y_op[i] - sensing.readings[i])
    miss = abs(nearest_turn(reading, expected, sensing.wraps[i]) - expected)
    return bool(loop.given.absent[i] == 0 and surprise > 0.0 and miss > STALE * (surprise + moved))


@kernel
def _start_anew(loop: Loop, measured: Array) -> None:
    """Takes the plant to rest where it is read, under the action in force, and fades from that action."""
    sensing, size, m = loop.sensing, len(loop.B), len(loop.action)
    for i in range(size - 1, loop.queue - 1, -1):
        sensing.point[i] = sensing.point[i + m]
    multiply(sensing.predicted, sensing.dynamics, sensing.point)
    for i in range(len(sensing.innovation)):
        expected, sensing.innovation[i] = sensing.y_op[i] + row_dot(sensing.C, i, sensing.predicted), 0.0
        if len(measured) > 0 and loop.given.absent[i] == 0:
            sensing.innovation[i] = nearest_turn(measured[i], expected, sensing.wraps[i]) - expected
        sensing.screen.sensors[i]["heard"] = 0
    add_multiplied(sensing.point[: len(loop.reference)], loop.to_state, sensing.innovation)
    sensing.now[0]["begun"] = 0
    take_over(loop, HANDOVER_STEPS)


@kernel
def take_over(loop: Loop, steps: int) -> None:
    loop.now[0]["handover"] = loop.now[0]["handover_left"] = steps


@kernel
def _start_moves(loop: Loop) -> None:
    last = len(loop.B) - len(loop.action)
    for k in range(len(loop.action)):
        loop.sensing.point[last + k] = loop.action[k] - loop.actuator.rest[k]


@kernel
def aim(loop: Loop) -> int:
    """Takes the reference. It is news, once, if it is a path for a policy that takes it for a set point."""
    now, view, p, moved = loop.now[0], loop.preview, len(loop.targets) // 2, False
    if view.known[REFERENCE] == 0 and now["aimed"]:
        return FINE
    for i in range(p):
        ahead, near = view.ahead[view.firsts[REFERENCE] + i], loop.sensing.readings[i]
        for t in range(len(ahead) if loop.sensing.wraps[i] > 0.0 else 0):
            near = ahead[t] = nearest_turn(ahead[t], near, loop.sensing.wraps[i])
        loop.targets[p + i], loop.targets[i] = loop.targets[i], view.ahead[view.firsts[REFERENCE] + i, 0]
        moved |= loop.targets[i] != loop.targets[p + i]
    now["moving"] = min(now["moving"] + 1, PATH_STEPS) if moved else 0
    if not moved and now["aimed"]:
        return FINE
    now["aimed"] = 1
    multiply(loop.reference, loop.to_state, loop.targets)
    for k in range(len(loop.action)):
        loop.feedforward[k] = dot(loop.per_reference[k], loop.targets)
    if len(loop.coasting.values) == 0 or now["told_of_path"] or view.changing[REFERENCE] > 0:
        return FINE
    motion = unexplained = 0.0
    for i in range(p):
        step = row_dot(loop.coasting, i, loop.targets)
        motion += step * step
        unexplained += (step - row_dot(loop.coasting, p + i, loop.targets)) ** 2
    now["on_path"] = now["on_path"] + 1 if 4.0 * unexplained < motion else 0
    if now["on_path"] < PATH_STEPS:
        return FINE
    now["told_of_path"] = now["steps"] + 1
    return NEWS


@kernel
def finish(loop: Loop) -> None:
    """Acts on `loop.offset`."""
    now = loop.now[0]
    for k in range(len(loop.action)):
        wanted = law(loop, k) + loop.offset[k]
        if now["handover_left"] > 0:
            if now["handover_left"] == now["handover"]:
                loop.bump[k] = loop.action[k] - wanted
            wanted += loop.bump[k] * (now["handover_left"] / now["handover"])
        loop.action[k] = limited(loop.actuator, k, wanted if abs(wanted) < math.inf else loop.action[k], loop.action[k])
        if len(loop.shaping.stems) > 0:
            loop.action[k] = command(loop.shaping, loop.actuator, 0, k, loop.action[k])
    now["handover_left"] = max(now["handover_left"] - 1, 0)
    now["steps"] += 1


@kernel
def law(loop: Loop, k: int) -> float:
    """Input k of plain K, in the user's units and before the limits."""
    return float(loop.actuator.rest[k] + loop.feedforward[k] - dot(loop.K[k], loop.sensing.point))
