"""The kernel of the default controller. Between the loop's sensing and acting, it predicts, protects and plans.

The budget scales only what was learnt, and the plan is made for what is left of it. So the budget never stops the
planner from keeping a limit.
"""

from typing import NamedTuple

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, assign, clear, dot, flushed, quadratic_form
from scream._sparse import row_dot
from scream._state import Constant, Scalars, Scratch, scalars
from scream.control.adaptive.certified.stage import Certified, mix
from scream.control.adaptive.plan.planner import Planner, idealise, plan
from scream.control.adaptive.predict import forecasts, motion, true_cost, trust
from scream.control.adaptive.predict.motion import Motion
from scream.control.adaptive.predict.pool import MIXTURE, TIERS, Pool, predict, restrict
from scream.control.adaptive.predict.trust import OffsetTrust, PathTrust
from scream.control.adaptive.protect import budget, ledger, trials
from scream.control.adaptive.protect.actuators import Actuators, inspect
from scream.control.adaptive.protect.budget import Budget
from scream.control.adaptive.protect.growth import Growth
from scream.control.adaptive.protect.ledger import Ledger
from scream.control.adaptive.protect.retreat import reconsider
from scream.control.adaptive.protect.trials import Trials
from scream.control.adaptive.protect.witnesses import Witnesses, testify
from scream.control.base_law import BaseLaw, ask
from scream.control.loop import FINE, NEWS, Loop, law
from scream.control.outlook import DISTURBANCE, PRICE, REFERENCE
from scream.control.tracker import Tracker, add_part, meet_disturbance

# Values of `frozen`: with NO_LEARNING the budget and the planner still work; AS_IT_STANDS is linear.
LEARNING, NO_LEARNING, AS_IT_STANDS = range(3)
BIAS_BANDWIDTH = 0.05  # of the estimate of a disturbance that E leaves out
RESIDUE_MEMORY = 0.99  # of the sums that tell how fast the residue fades
BINDING_MEMORY = 0.999  # `health` speaks of about the last 1,000 steps
NOTICEABLE = 1e-4  # of the recent cost: a limit at the far end of a plan changes the action by less, and does not count


class Stages(NamedTuple):
    pool: Pool
    certified: Certified
    motion: Motion
    tracker: Tracker
    offset_trust: OffsetTrust
    path_trust: PathTrust
    base: BaseLaw
    witnesses: Witnesses
    actuators: Actuators
    trials: Trials
    growth: Growth
    retreat: Scalars
    budget: Budget
    ledger: Ledger
    planner: Planner
    per_reference: Constant  # LQR's feedforward
    bias: Array  # the part of the innovation that the channels leave out, smoothed
    residue: Array  # the part of the last offset that the paths did not explain
    feedforward: Scratch  # for references and prices
    previewed: Scratch  # the offset for the previewed disturbance
    learnt: Scratch  # the part of the action that the budget may scale
    asked: Scratch  # the part that it may not, less the operating point
    now: Scalars
    preview_is_feedback: int  # whether a forecaster makes it from the readings


def counters() -> Scalars:
    return scalars(frozen=LEARNING, authority=1.0, binding=0.0, counted=0.0, residue_energy=0.0, residue_overlap=0.0)


@kernel
def respond(loop: Loop, line: Stages) -> int:
    now, news, broken = line.now[0], False, loop.sensing.now[0]["faulty"] > 0
    if now["frozen"] != AS_IT_STANDS:
        testify(line.witnesses, loop)
        if loop.sensing.screen.vigilant:
            inspect(line.actuators, line.witnesses, loop)
            trials.observe(line.trials, line.actuators, loop, line.budget, line.ledger)
    for k in range(len(loop.action)):
        broken |= line.actuators.failed[k] != 0
    learning = loop.sensing.now[0]["measured"] != 0 and not broken and not now["frozen"]
    _predict(line, loop, learning)
    if now["frozen"] != AS_IT_STANDS:
        _protect(line, loop, broken)
    else:
        add_scaled(line.learnt, now["authority"] - 1.0, line.learnt)
    for k in range(len(loop.action)):
        loop.offset[k] = loop.actuator.rest[k] + line.asked[k] + line.learnt[k] - law(loop, k)
        news |= line.actuators.news[k] != 0
    if len(line.planner.offsets) > 0 and now["frozen"] != AS_IT_STANDS:
        _plan(line, loop, learning)
        # A trial is short, and needs its action as it is; only soft limits come first.
        if not broken and (not line.trials.now[0]["running"] or len(line.planner.watched.rows) > 0):
            add_scaled(loop.offset, 1.0, line.planner.correction)
    return NEWS if news else FINE


@kernel
def _predict(line: Stages, loop: Loop, learning: bool) -> None:
    """Splits the action that would be ideal into what the base asks for, and what was learnt on top of it."""
    pool, view, m = line.pool, loop.outlook, len(loop.action)
    clear(line.asked)
    add_part(line.tracker, view, REFERENCE, 0, line.asked)
    add_part(line.tracker, view, PRICE, 0, line.asked)
    motion.lead(line.motion, loop, not line.now[0]["frozen"], line.asked)
    for k in range(m):
        line.feedforward[k] = dot(line.per_reference[k], loop.targets) + line.asked[k]
    predict(pool, loop, line.feedforward, learning)
    for k in range(m):
        line.learnt[k] = pool.offsets[k, MIXTURE]
    if len(line.certified.features) > 0 and not loop.now[0]["priced"]:
        mix(line.certified, loop, learning, line.learnt)
    pooled, previewed = 1.0, 0.0
    meet_disturbance(line.tracker, view, line.previewed)
    if view.known[DISTURBANCE] and len(line.tracker.d) > 0:
        label = pool.labels.ripe[: m if pool.now[0]["ripe"] else 0]
        trust.weigh(line.offset_trust, loop.now[0]["steps"], label, line.learnt, line.previewed)
        pooled, previewed = line.offset_trust.now[0]["pool"], line.offset_trust.now[0]["preview"]
    ask(line.base, loop)
    for k in range(m):
        ideal = line.feedforward[k] - dot(line.planner.gain[k], loop.sensing.point) + previewed * line.previewed[k]
        # What does not depend on the readings cannot upset a loop, so K gets it too. The user's own base runs as it is.
        known = line.asked[k] + (0.0 if line.preview_is_feedback else previewed * line.previewed[k])
        known = 0.0 if len(line.base.signals) > 0 else known
        line.asked[k] = line.base.asked[k] + known
        line.learnt[k] = pooled * line.learnt[k] + (ideal - line.asked[k])


@kernel
def _protect(line: Stages, loop: Loop, broken: bool) -> None:
    """Scales `learnt` to what may be applied."""
    book, page = line.budget, line.ledger
    if loop.now[0]["steps"] > 0:
        budget.settle(book, loop)
        ledger.enter(page, book, loop, not broken)
        if loop.now[0]["priced"]:
            budget.credit(book, true_cost.saving(line.pool.true_cost, loop))
    budget.earn(book, loop, line.asked, line.witnesses.possible)
    ledger.note(page, book, line.planner.watched, loop)
    if broken:
        clear(loop.sensing.expected)
    else:
        held_back = line.now[0]["authority"] < 1.0
        restrict(line.pool, reconsider(line.retreat, line.growth, line.pool, page, book, held_back))
    # LQR itself may not hold a plant that the base does. Under the regret theorem, a retreat touches only the pool.
    base_alone = broken or (line.retreat[0]["depth"] == TIERS and loop.sensing.screen.vigilant != 0)
    if base_alone:
        clear(line.learnt)
    share = budget.ration(book, loop, line.asked, line.learnt)
    if line.trials.now[0]["running"] and loop.sensing.now[0]["faulty"] == 0:
        trials.intervene(line.trials, line.actuators, loop, line.asked, line.learnt)
        budget.ration(book, loop, line.asked, line.learnt)
        trials.commit(line.trials, loop, line.asked, line.learnt)
    line.now[0]["authority"] = 0.0 if base_alone or line.trials.now[0]["running"] else share


@kernel
def _plan(line: Stages, loop: Loop, learning: bool) -> None:
    now, planner, pool, view, share = line.now[0], line.planner, line.pool, loop.outlook, line.now[0]["authority"]
    forecasts.trace(pool.forecasts, planner.paths)
    if view.known[DISTURBANCE] and len(line.tracker.d) > 0:
        heard = loop.sensing.d[: len(pool.d) if learning else 0]
        trust.merge(line.path_trust, line.tracker, view, loop.now[0]["steps"], heard, share, planner.paths)
    elif share < 1.0:
        add_scaled(planner.paths.ravel(), share - 1.0, planner.paths.ravel())
    if learning:
        for i in range(len(line.bias)):
            left = loop.sensing.innovation[i] - dot(pool.from_channels[i], loop.sensing.d)
            line.bias[i] = flushed(line.bias[i] + BIAS_BANDWIDTH * (left - line.bias[i]))
    for i in range(len(planner.bias)):
        planner.bias[i] = share * row_dot(loop.sensing.G, i, line.bias)
    idealise(planner, line.tracker, view)
    _anchor(line, loop)
    plan(planner, loop)
    now["counted"] = BINDING_MEMORY * now["counted"] + 1.0
    price = quadratic_form(line.offset_trust.curvature, planner.correction) * line.ledger.window
    now["binding"] = flushed(BINDING_MEMORY * now["binding"] + (price > NOTICEABLE * line.ledger.now[0]["recent"]))


@kernel
def _anchor(line: Stages, loop: Loop) -> None:
    """Makes the plan start from this step's action. What the paths leave of it fades as it has been seen to."""
    now, offsets, residue = line.now[0], line.planner.offsets, line.previewed
    for k in range(len(residue)):
        action = line.asked[k] + line.learnt[k]
        steady = dot(line.per_reference[k], loop.targets)
        if motion.is_moving(loop):
            steady = line.feedforward[k]
        residue[k] = action + dot(line.planner.gain[k], loop.sensing.point) - offsets[0, k] - steady
        pace = motion.slope(line.motion, loop, k)
        for step in range(len(offsets)):
            offsets[step, k] += steady + step * pace
    energy = overlap = 0.0
    for k in range(len(residue)):
        weighed = dot(line.offset_trust.curvature[k], residue)
        energy, overlap = energy + weighed * residue[k], overlap + weighed * line.residue[k]
    now["residue_energy"] = flushed(RESIDUE_MEMORY * now["residue_energy"] + energy)
    now["residue_overlap"] = flushed(RESIDUE_MEMORY * now["residue_overlap"] + overlap)
    assign(line.residue, residue)
    kept, part = (
        min(max(now["residue_overlap"] / now["residue_energy"], 0.0), 1.0) if now["residue_energy"] > 0.0 else 0.0,
        1.0,
    )
    for step in range(len(offsets)):
        add_scaled(offsets[step], part, residue)
        part = flushed(part * kept)
