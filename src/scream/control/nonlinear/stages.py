"""The kernel of a step on a nonlinear plant: sense, predict with the pool, plan, and keep a ledger against the base."""

from typing import Any, NamedTuple

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_rows, add_scaled, assign, clear, dot, flushed, in_range, product
from scream._sparse import row_dot
from scream._state import Constant, Scalars, Scratch, scalars
from scream.control import base_law, preview
from scream.control import loop as frame
from scream.control.adaptive.plan.solver import SOLVED, UNNEEDED
from scream.control.adaptive.predict import trust
from scream.control.adaptive.predict.pool import MIXTURE, Pool, predict, trace
from scream.control.adaptive.predict.trust import PathTrust
from scream.control.adaptive.protect.ledger import LASTING
from scream.control.adaptive.stages import BINDING_MEMORY, NOTICEABLE, note_residue, residue_kept
from scream.control.base_law import BaseLaw
from scream.control.loop import FINE, NEWS, REFUSED, Loop, law
from scream.control.nonlinear.estimator import Estimator, estimate, foresee, misfit
from scream.control.nonlinear.planner import FAILED, Plan, Planner, advance, charge, improve, likeness, within
from scream.control.preview import DISTURBANCE, PRICE, REFERENCE, Lookup, anticipate
from scream.control.screening import REPEAT_AFTER
from scream.control.sensing import in_doubt
from scream.control.tracker import Tracker, carry_error
from scream.models.nonlinear import Aiming, aim_at

RECENT = 0.995  # the memory of the costs that the budget compares: about 200 steps
FORGIVEN = 0.02  # of our excess, in each step that it holds us back: an unlucky transient must not do so for long
WARY, RECOVERY = 0.3, 60  # the authority when a doubted, unstable plant nears a limit; and the steps to regain the rest
LOST = 1e4  # times all our recent cost: a shadow that pays this in one step has lost its plant, and starts again


class Shadow(NamedTuple):
    """A loop on the model that meets the disturbances which the real one met."""

    point: Array
    plan: Plan
    now: Scalars


class Stages(NamedTuple):
    estimator: Estimator
    pool: Pool
    tracker: Tracker
    path_trust: PathTrust
    aiming: Aiming
    planner: Planner
    plan: Plan
    law: BaseLaw
    base: Shadow
    ours: Shadow  # the real loop; or while another drives, the one that our commands would have made
    ideal: Lookup  # the offsets that paths call for, at the operating point
    curvature: Constant  # of the cost in an offset, there
    pull: Constant  # (input, entry of a point): the prices that move the best offset from LQR there by 1
    held: Array  # a rival's low-pass estimate of the disturbance
    goal: Array  # this step's reference for the state
    paths: Scratch  # (channel, step): the disturbances to come
    residue: Array  # the part of the pool's offset that they do not explain
    before: Scratch
    effect: Scratch
    now: Scalars
    budget: float  # 0 for none
    iterations: int
    fragile: int  # whether the plant is unstable, and its actuator limited
    bandwidth: float  # of that estimate; below 0, the pool forecasts


def books() -> Scalars:
    return scalars(total=0.0, recent=0.0, size=0.0)


def counters() -> Scalars:
    sums = dict.fromkeys(("slack", "binding", "counted", "residue_energy", "residue_overlap"), 0.0)
    return scalars(authority=1.0, earned=1.0, wary=1.0, status=UNNEEDED, news=0, quiet_until=0, **sums)


@kernel
def step(loop: Loop, line: Stages, model: Any, measured: Array) -> int:
    """As the linear loop's step."""
    sensed, now = loop.sensing.now[0], line.now[0]
    if not frame.acceptable(loop, measured):
        frame.drop_given(loop)
        return REFUSED
    _sense(loop, line, model, measured)
    now["authority"] = 0.0 if in_doubt(loop.sensing) else now["earned"]
    _predict(loop, line)
    _aim(loop, line, model)
    _shadow_base(loop, line, model)
    _expect(loop, line, now["authority"] if line.law.signals.shape[1] == 0 else 1.0)
    _decide(loop, line, model)
    frame.finish(loop)
    _enter(loop, line, model)
    return NEWS if sensed["news"] or now["news"] else FINE


@kernel
def _sense(loop: Loop, line: Stages, model: Any, measured: Array) -> None:
    given, sensed = loop.given, loop.sensing.now[0]
    applied = given.applied[: len(given.applied) if given.has[0]["applied"] else 0]
    stale = loop.now[0]["resumed"] != 0 and _is_stale(loop, line, model, measured, applied)
    frame.take_action(loop, applied)
    if stale:
        sensed["begun"] = 0
        for i in range(len(given.absent)):
            loop.sensing.screen.sensors[i]["heard"] = 0
        frame.take_over(loop, frame.HANDOVER_STEPS)
    if len(measured) > 0 or stale:
        loop.now[0]["resumed"] = 0
    begun = sensed["begun"] and not sensed["doubting"]
    if given.has[0]["forecast"]:
        assign(loop.forecast, given.forecast)
    preview.move_on(loop.preview)
    estimate(line.estimator, loop, model, measured)
    loop.now[0]["aimed"] = 0  # an angle may since have come nearer to another turn of its set point
    frame.aim(loop)
    frame.drop_given(loop)
    work = line.planner
    assign(work.disturbances[0], line.estimator.d)
    assign(work.pushes[0], line.estimator.leftover)
    fresh = not begun or line.estimator.now[0]["failed"] != 0
    if fresh:
        line.plan.now[0]["length"] = 0
    _carry(loop, line, model, line.base, fresh)
    _carry(loop, line, model, line.ours, fresh or not loop.override[0]["active"])


@kernel
def _is_stale(loop: Loop, line: Stages, model: Any, measured: Array, applied: Array) -> bool:
    """As the linear loop's."""
    stale, expected = frame.was_interrupted(loop, applied), line.estimator.miss
    foresee(line.estimator, loop, model, expected)
    for i in range(len(measured)):
        stale |= frame.has_strayed(loop, i, measured[i], expected[i])
    return bool(stale and loop.now[0]["steps"] > 0)


@kernel
def _carry(loop: Loop, line: Stages, model: Any, shadow: Shadow, real: bool) -> None:
    """Moves a shadow past the last step, or puts it where the `real` loop is."""
    n, size = len(line.goal), len(line.planner.slope)
    if not real:
        advance(line.planner, model, shadow.point, 0, shadow.point)
    if real or not in_range(shadow.point):
        _join(loop, line, shadow)
    assign(shadow.point[n:size], shadow.point[size:])


@kernel
def _join(loop: Loop, line: Stages, shadow: Shadow) -> None:
    assign(shadow.point[: len(line.goal)], line.estimator.state)
    for k in range(len(loop.action)):
        shadow.point[len(line.planner.slope) + k] = loop.action[k] - loop.actuator.rest[k]
    shadow.plan.now[0]["length"] = 0


@kernel
def _predict(loop: Loop, line: Stages) -> None:
    """Sets the paths and the residue."""
    view, pool, sensed = loop.preview, line.pool, loop.sensing.now[0]
    learning = sensed["measured"] != 0 and not sensed["faulty"]
    assign(line.before, line.residue)
    clear(line.residue)
    if line.bandwidth < 0.0:
        predict(pool, loop, line.residue, learning)
        trace(pool, line.paths)
    for c in range(len(line.held)):
        line.held[c] = flushed(line.held[c] + line.bandwidth * learning * (loop.sensing.d[c] - line.held[c]))
        line.paths[c] = loop.sensing.bridge.expected[c] = line.held[c]
    if view.known[DISTURBANCE] and len(line.tracker.d) > 0:
        carry_error(line.tracker, view, 0, line.tracker.error)
        heard = loop.sensing.d[: len(pool.d) if learning else 0]
        trust.merge(line.path_trust, line.tracker, view, loop.now[0]["steps"], heard, line.paths)
    elif line.bandwidth < 0.0:
        anticipate(line.ideal, line.paths, 0, len(line.paths), 0, line.residue)
        for k in range(len(line.residue)):
            line.residue[k] = pool.offsets[k, MIXTURE] - line.residue[k]
    note_residue(line.now, line.curvature, line.residue, line.before)


@kernel
def _aim(loop: Loop, line: Stages, model: Any) -> None:
    """Sets the targets and the prices in view."""
    work, view = line.planner, loop.preview
    reading, last = line.estimator.miss, view.ahead.shape[1] - 1
    for stage in range(len(work.targets)):
        for i in range(len(reading)):
            reading[i] = view.ahead[view.firsts[REFERENCE] + i, min(stage, last)]
        assign(work.targets[stage], work.targets[stage - 1] if stage > 0 else line.goal)
        if stage <= view.changing[REFERENCE] and len(line.aiming.point) > 0:
            aim_at(line.aiming, model, reading, work.targets[stage])
        for i in range(len(line.goal) if len(line.aiming.point) == 0 else 0):
            work.targets[stage, i] = row_dot(loop.to_state, i, reading)
        clear(work.prices[stage])
        for k in range(view.firsts[PRICE + 1] - view.firsts[PRICE]):
            work.prices[stage, k] = view.ahead[view.firsts[PRICE] + k, min(stage, last)]
    assign(line.goal, work.targets[0])


@kernel
def _expect(loop: Loop, line: Stages, share: float) -> None:
    """Tells the planner this share of what is foreseen. The residue fades over the plan as it has been seen to."""
    work, ekf, d = line.planner, line.estimator, line.pool.d
    clear(work.disturbances.ravel())
    clear(work.pushes.ravel())
    assign(work.shifts[0], ekf.shift)
    for stage in range(len(work.targets)):
        for c in range(len(d)):
            d[c] = share * line.paths[c, stage]
        if len(ekf.spread) == 0:
            assign(work.disturbances[stage], d)
            add_scaled(work.pushes[stage], share, ekf.bias)
            add_scaled(work.pushes[stage], share, ekf.spill)
        else:
            product(work.pushes[stage], ekf.kick, d)
        if stage + 1 < len(work.targets):
            product(work.shifts[stage + 1], ekf.lean, d[: ekf.lean.shape[1]])
    clear(work.pulls.ravel())
    # It was priced on the linearised plant. On an unlike one it is worth only its caution, where the model is wrong.
    add_rows(work.pulls[0], share * max(likeness(work, line.plan), misfit(ekf)), line.residue, line.pull)
    kept = residue_kept(line.now)
    for stage in range(1, len(work.pulls) if share * kept > 0.0 else 0):
        add_scaled(work.pulls[stage], kept, work.pulls[stage - 1])


@kernel
def _drive(loop: Loop, line: Stages, model: Any, shadow: Shadow, iterations: int) -> None:
    """Sets a shadow's action by a plan of its own. If that fails, the action holds."""
    action = shadow.point[len(line.planner.slope) :]
    assign(line.before, action)
    improve(line.planner, shadow.plan, loop, model, shadow.point[: len(line.goal)], line.before, iterations)
    if shadow.plan.now[0]["length"] > 0:
        assign(action, shadow.plan.points[0, len(line.planner.slope) :])


@kernel
def _shadow_base(loop: Loop, line: Stages, model: Any) -> None:
    shadow, action = line.base, line.base.point[len(line.planner.slope) :]
    if line.law.signals.shape[1] == 0:
        _expect(loop, line, 0.0)
        _drive(loop, line, model, shadow, 1)
        return
    base_law.ask(line.law, loop)
    for i in range(len(line.effect)):
        line.effect[i] = line.estimator.state[i] - shadow.point[i]
    for k in range(len(action)):
        line.before[k] = loop.actuator.rest[k] + action[k]
    base_law.shadow(line.law, loop, 1, line.before, line.effect)
    if not in_range(line.law.signals[1]):
        assign(line.law.signals[1], line.law.signals[0])
        assign(line.law.asked[1], line.law.asked[0])
    for k in range(len(action)):
        action[k] = within(loop.actuator, k, line.law.asked[1, k], action[k])


@kernel
def _decide(loop: Loop, line: Stages, model: Any) -> None:
    """Sets the loop's offset. With no plan the user's base acts, or else LQR for the operating point."""
    now, work, own = line.now[0], line.planner, line.law.signals.shape[1] > 0
    for k in range(len(loop.action)):
        line.before[k] = loop.action[k] - loop.actuator.rest[k]
    improve(work, line.plan, loop, model, line.estimator.state, line.before, line.iterations)
    planned = line.plan.now[0]["length"] > 0
    for k in range(len(loop.action)):
        plain = law(loop, k) - loop.actuator.rest[k]
        wanted = line.plan.points[0, len(work.slope) + k] if planned else plain
        if own:
            asked = within(loop.actuator, k, line.law.asked[0, k], line.before[k])
            wanted = asked + (now["authority"] * (wanted - asked) if planned else 0.0)
        loop.offset[k] = wanted - plain
    now["status"] = FAILED if line.estimator.now[0]["failed"] else line.plan.now[0]["status"]
    now["news"] = now["status"] == FAILED and loop.now[0]["steps"] >= now["quiet_until"]
    if now["status"] == FAILED:
        now["quiet_until"] = loop.now[0]["steps"] + REPEAT_AFTER
    now["counted"] = BINDING_MEMORY * now["counted"] + 1.0
    binding = line.plan.now[0]["forgone"] > NOTICEABLE * (1.0 - RECENT) * line.ours.now[0]["size"]
    now["binding"] = flushed(BINDING_MEMORY * now["binding"] + binding)


@kernel
def _enter(loop: Loop, line: Stages, model: Any) -> None:
    """Charges both loops for this step, and sets the authority that is earned for the next.

    That falls to 0 as our recent cost nears 1 + budget times the base's. The cost that the plan foresees is lent to
    us, since a good plan may pay before the base does.

    The ledger cannot see that a wrong model puts our own actions into the disturbance. An unstable plant is lost once
    that has used up its actuator, so on such evidence the forecast is also scaled down at the start and near a limit.
    """
    now, ours, base = line.now[0], line.ours.now[0], line.base.now[0]
    if loop.override[0]["active"]:
        _drive(loop, line, model, line.ours, line.iterations)
    else:
        _join(loop, line, line.ours)
    _charge(loop, line, line.ours)
    if _cost(loop, line, line.base) > LOST * ours["size"] > 0.0:
        _join(loop, line, line.base)
    _charge(loop, line, line.base)
    allowed = line.budget * base["size"]
    if ours["recent"] > base["recent"] + 0.5 * allowed:
        ours["recent"] -= FORGIVEN * (1.0 - now["authority"]) * (ours["recent"] - base["recent"])
    now["slack"] = base["recent"] + allowed + max(line.plan.now[0]["cost"], 0.0) - ours["recent"]
    now["earned"] = min(max(2.0 * now["slack"] / allowed, 0.0), 1.0) if allowed > 0.0 else 1.0
    now["wary"] = 1.0 if now["status"] == SOLVED else max(now["wary"] - 1.0 / RECOVERY, 0.0)
    if line.fragile and line.law.signals.shape[1] == 0:
        now["earned"] *= 1.0 - (1.0 - WARY) * now["wary"] * misfit(line.estimator)


@kernel
def _cost(loop: Loop, line: Stages, shadow: Shadow) -> float:
    return charge(line.planner, loop, shadow.point, 0) + dot(line.planner.prices[0], loop.actuator.rest)


@kernel
def _charge(loop: Loop, line: Stages, shadow: Shadow) -> None:
    page, cost = shadow.now[0], _cost(loop, line, shadow)
    if loop.sensing.now[0]["doubting"] or loop.sensing.now[0]["faulty"]:
        return
    page["total"] = LASTING * page["total"] + cost
    page["recent"], page["size"] = flushed(RECENT * page["recent"] + cost), flushed(RECENT * page["size"] + abs(cost))
