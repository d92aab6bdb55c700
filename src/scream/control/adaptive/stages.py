"""The kernel of the default controller. Between the loop's sensing and acting, it predicts, plans and protects.

All that it adds to the base's action is an offset, which the budget must pay for. The one exception is what it takes to
keep a soft limit, or to hold a plant that clipping could lose: when the budget has cut the plan, such a loop is planned
again from what is left.
"""

from typing import NamedTuple

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, assign, clear, dot, flushed, quadratic_form
from scream._sparse import multiply
from scream._state import Constant, Scalars, Scratch, scalars
from scream.control.adaptive.certified.stage import Certified, mix
from scream.control.adaptive.plan.planner import Planner, idealise, plan
from scream.control.adaptive.plan.solver import UNNEEDED
from scream.control.adaptive.predict import motion, true_cost, trust
from scream.control.adaptive.predict.motion import Motion
from scream.control.adaptive.predict.pool import MIXTURE, Pool, forget_taps, predict, trace
from scream.control.adaptive.predict.trust import OffsetTrust, PathTrust
from scream.control.adaptive.preparation import Preparation
from scream.control.adaptive.protect import budget, diagnosis, ledger, probe
from scream.control.adaptive.protect.budget import Budget
from scream.control.adaptive.protect.fallback import Fallback, reconsider
from scream.control.adaptive.protect.ledger import Ledger
from scream.control.adaptive.protect.residuals import ResidualTest, weigh
from scream.control.adaptive.review.record import Record, is_due, keep
from scream.control.adaptive.suppression import MoveSuppression, choose, suppress
from scream.control.base_law import BaseLaw, ask
from scream.control.loop import FINE, NEWS, Loop, law
from scream.control.preview import DISTURBANCE, PRICE, REFERENCE
from scream.control.sensing import in_doubt
from scream.control.tracker import Tracker, add_part, meet_disturbance
from scream.models.limits import limited

# Values of `frozen`: with NO_LEARNING the budget and the planner still work; AS_IT_STANDS is linear.
LEARNING, NO_LEARNING, AS_IT_STANDS = range(3)
BIAS_BANDWIDTH = 0.05  # of the estimate of a disturbance that E leaves out
RESIDUE_MEMORY = 0.99  # of the sums that tell how fast the residue fades
BINDING_MEMORY = 0.999  # `health` speaks of about the last 1,000 steps
NOTICEABLE = 1e-4  # of the recent cost: a limit at the far end of a plan changes the action by less, and does not count
PREVIEW_MISS, PREVIEW_MEMORY = 0.1, 0.9  # a preview comes true if it lately missed this part of the energy, or less
BUMP_MEMORY = 0.85  # it has faded within a handover's 20 steps
LOCKED = 2.0  # times the base's recent cost
AUDIT = 100  # steps between two looks at the margins
SPLICE_STEPS = 100  # after a break in the history the forecasters ring. Offsets wait so long, and fade in as long


class Stages(NamedTuple):
    pool: Pool
    certified: Certified
    motion: Motion
    tracker: Tracker
    offset_trust: OffsetTrust
    path_trust: PathTrust
    base: BaseLaw
    residuals: ResidualTest
    fallback: Fallback
    budget: Budget
    ledger: Ledger
    planner: Planner
    suppression: MoveSuppression
    record: Record
    prepared: Preparation
    per_reference: Constant  # LQR's feedforward
    bias: Array  # the part of the innovation that the channels leave out, smoothed
    residue: Array  # the part of the last offset that the paths did not explain
    bump: Array  # what a new model changed in the action, which fades
    told: Array  # the innovation that the preview foretold for this step
    feedforward: Scratch  # for references and prices
    previewed: Scratch  # the offset for the previewed disturbance
    ideal: Scratch  # the action that would be best with no limit and no doubt, less the operating point
    wanted: Scratch  # the action so far, likewise
    offset: Scratch
    now: Scalars
    forecasting: int  # whether a forecaster makes the preview from the readings
    lean: int
    audited: int  # whether the margins have a floor


def counters() -> Scalars:
    sums = dict.fromkeys(("binding", "counted", "residue_energy", "residue_overlap", "foretold"), 0.0)
    return scalars(frozen=LEARNING, authority=1.0, ceiling=1.0, splice=0, **sums)


@kernel
def respond(loop: Loop, line: Stages) -> int:
    now, sensed, guard = line.now[0], loop.sensing.now[0], line.fallback
    broken = sensed["faulty"] > 0
    for k in range(len(loop.action)):
        broken |= guard.diagnosis.failed[k] != 0
    learning = sensed["measured"] != 0 and not broken and not now["frozen"] and not _is_short_of_time(line, loop)
    recording = len(line.record.probes) > 0 and not now["frozen"]
    if len(line.tracker.error) > 0:
        multiply(line.told, loop.sensing.C, line.tracker.error)
    if recording:
        keep(line.record, loop, line.told, guard.probe.applied)
    _predict(line, loop, learning)
    suppress(line.suppression, loop, learning, line.ideal)
    ask(line.base, loop)
    if now["frozen"] == AS_IT_STANDS:
        _blend(line, now["authority"])
    else:
        _keep_accounts(line, loop, broken)
        choose(line.suppression, loop, line.budget)
        _decide(line, loop, learning, _most_authority(line, loop))
    for k in range(len(loop.action)):
        loop.offset[k] = loop.actuator.rest[k] + line.wanted[k] - law(loop, k)
    due = recording and is_due(line.record, loop, guard.now[0]["alarmed"] != 0, guard.now[0]["hinted"] != 0)
    due |= is_audited(line, loop)
    return NEWS if guard.diagnosis.now[0]["news"] or due else FINE


@kernel
def is_audited(line: Stages, loop: Loop) -> bool:
    """Whether an audit of the margins follows this step."""
    return bool(line.audited and (loop.now[0]["steps"] + 1) % AUDIT == 0)


@kernel
def _is_short_of_time(line: Stages, loop: Loop) -> bool:
    """A lean controller makes up for a step of dear sensing by learning nothing from it."""
    return bool(line.lean and loop.sensing.now[0]["strained"])


@kernel
def _predict(line: Stages, loop: Loop, learning: bool) -> None:
    """Sets the ideal action."""
    pool, view, m, learnt = line.pool, loop.preview, len(loop.action), line.offset
    for k in range(m):
        line.feedforward[k] = dot(line.per_reference[k], loop.targets)
    add_part(line.tracker, view, REFERENCE, 0, line.feedforward)
    add_part(line.tracker, view, PRICE, 0, line.feedforward)
    if not line.lean:
        motion.lead(line.motion, loop, not line.now[0]["frozen"], line.feedforward)
    predict(pool, loop, line.feedforward, learning)
    for k in range(m):
        learnt[k] = pool.offsets[k, MIXTURE]
    if len(line.certified.features) > 0 and not loop.now[0]["priced"]:
        mix(line.certified, loop, learning, learnt)
    meet_disturbance(line.tracker, view, line.previewed)
    if view.known[DISTURBANCE] and len(line.tracker.d) > 0:
        label = pool.labels.ripe[: m if pool.now[0]["ripe"] else 0]
        trust.weigh(line.offset_trust, loop.now[0]["steps"], label, line.previewed, learnt)
    for k in range(m):
        line.ideal[k] = line.feedforward[k] - dot(line.planner.gain[k], loop.sensing.point) + learnt[k]


@kernel
def _blend(line: Stages, share: float) -> None:
    """Wants this share of the way from the base's action to the ideal one."""
    for k in range(len(line.wanted)):
        asked = line.base.asked[0, k]
        line.wanted[k] = asked + share * (line.ideal[k] - asked) if share > 0.0 else asked


@kernel
def _keep_accounts(line: Stages, loop: Loop, broken: bool) -> None:
    book, page = line.budget, line.ledger
    if loop.now[0]["steps"] > 0:
        budget.settle(book, loop, line.residuals.possible)
        ledger.enter(page, book, loop, not broken and loop.sensing.bridge.now[0]["gap"] < page.window)
        if loop.now[0]["priced"]:
            budget.credit(book, true_cost.saving(line.pool.true_cost, loop))
    budget.earn(book, loop, line.base, line.planner.watched)
    # The base is bound to go on losing by a smooth path, or by a preview that comes true. Offsets may borrow as much.
    losing, foreseen = max(page.now[0]["plain"], page.window * book.now[0]["plain"]), _came_true(line, loop)
    book.now[0]["loan"] = book.cautions[0] * losing if motion.is_smooth(line.motion, loop) or foreseen else 0.0
    ledger.note(page, book, loop, line.planner.watched)


@kernel
def _came_true(line: Stages, loop: Loop) -> bool:
    """Whether the previewed disturbance has lately been the real one. A forecaster's only reads the past."""
    now, innovation, energy, miss = line.now[0], loop.sensing.innovation, 0.0, 0.0
    if line.forecasting or len(line.tracker.error) == 0:
        return False
    for i in range(len(innovation)):
        energy += line.fallback.runaway.loudness[i] * innovation[i] ** 2
        miss += line.fallback.runaway.loudness[i] * (innovation[i] - line.told[i]) ** 2
    now["foretold"] = flushed(PREVIEW_MEMORY * now["foretold"] + PREVIEW_MISS * energy - miss)
    return bool(now["foretold"] > 0.0)


@kernel
def _most_authority(line: Stages, loop: Loop) -> float:
    """What the evidence allows, before the budget has its say."""
    now, guard, sensed = line.now[0], line.fallback, loop.sensing.now[0]
    now["splice"] = 2 * SPLICE_STEPS if sensed["spliced"] else max(now["splice"] - 1, 0)
    alone = in_doubt(loop.sensing)
    if loop.sensing.screen.vigilant:
        weigh(line.residuals, loop, line.told, guard.diagnosis.now[0]["probed"] > 0, _is_short_of_time(line, loop))
        alone |= reconsider(guard, line.residuals, line.ledger, loop, now["splice"] > 0)
        if guard.runaway.now[0]["stopped"] == 1:
            forget_taps(line.pool)
    return 0.0 if alone else float(now["ceiling"]) * max(1.0 - now["splice"] / SPLICE_STEPS, 0.0)


@kernel
def _decide(line: Stages, loop: Loop, learning: bool, most: float) -> None:
    """Sets the action that is wanted, and the authority."""
    now, planner, planning = line.now[0], line.planner, len(line.planner.offsets) > 0
    _blend(line, most)
    for k in range(len(line.wanted)):
        line.wanted[k] += line.fallback.probe.wanted[k] + most * line.bump[k]
        line.bump[k] = flushed(BUMP_MEMORY * line.bump[k])
    guarding, share = planning and (planner.guarding != 0 or len(planner.slow) > 0), 1.0
    planned = planning and not (guarding and line.lean)  # a lean step has time for one plan
    if planning:
        _foresee(line, loop, learning)
    if planned:
        _plan(line, loop, most, most > 0.0)
    if not (planned and guarding and most == 1.0 and _needs_rescue(line, loop)):
        share = _ration(line, loop, planned, guarding)
    now["authority"] = most * share
    diagnosis.count(line.fallback.diagnosis, line.residuals, probe.apply(line.fallback.probe, loop, share))
    if guarding and (now["authority"] < 1.0 or not planned):
        sensed, unstable = loop.sensing.now[0], len(planner.scatter) > 0
        trusted = not sensed["faulty"] and not sensed["doubting"] and not line.fallback.diagnosis.now[0]["down"]
        allowed = trusted and (unstable or budget.solvent(line.budget, line.residuals.possible))
        _plan(line, loop, share if planned else now["authority"], allowed)
    if planning:
        _note_plan(line)
    if loop.override[0]["active"]:
        _imagine(line, loop, planning and not line.lean and (now["authority"] == 1.0 or not guarding))


@kernel
def _needs_rescue(line: Stages, loop: Loop) -> bool:
    """A limit can lock the base into a swing that it would not have started. Only the plan can end that."""
    book, page, clipped = line.budget, line.ledger.now[0], False
    for k in range(len(loop.action)):
        clipped |= book.reference_action[k] != loop.actuator.rest[k] + line.base.asked[0, k]
    return bool(
        clipped and page["recent"] > LOCKED * page["plain"] and not budget.solvent(book, line.residuals.possible)
    )


@kernel
def _ration(line: Stages, loop: Loop, planned: bool, guarding: bool) -> float:
    """Cuts what is wanted to what can be paid for, and returns that share. The way to a `planned` action is open."""
    book, limits, offset = line.budget, loop.actuator, line.offset
    for k in range(len(offset)):
        whole = limited(limits, k, limits.rest[k] + line.wanted[k], loop.action[k])
        book.change[k] = whole - book.reference_action[k]
        offset[k] = book.change[k] if planned else line.wanted[k] - line.base.asked[0, k]
    investing = guarding and line.planner.solver.now[0]["status"] != UNNEEDED
    share = budget.affordable(book, loop, line.residuals.possible, offset, investing)
    for k in range(len(offset) if share < 1.0 else 0):
        start = book.reference_action[k] - limits.rest[k] if planned else line.base.asked[0, k]
        line.wanted[k] = start + share * offset[k] if share > 0.0 else start
    return share


@kernel
def _imagine(line: Stages, loop: Loop, planning: bool) -> None:
    """While another drives: the action that we would take if all our commands had been applied."""
    page, planner, limits = line.ledger, line.planner, loop.actuator
    clear(line.offset)
    if planning:
        plan(planner, loop, page.drift, page.intended)
        assign(line.offset, planner.correction)
    for k in range(len(line.offset)):
        wanted = line.ideal[k] - dot(planner.gain[k], page.drift) + line.offset[k]
        page.intended[k] = limited(limits, k, limits.rest[k] + wanted, page.intended[k])


@kernel
def _foresee(line: Stages, loop: Loop, learning: bool) -> None:
    """Sets the disturbances that the plan expects."""
    planner, pool, view = line.planner, line.pool, loop.preview
    trace(pool, planner.paths)
    if view.known[DISTURBANCE] and len(line.tracker.d) > 0:
        heard = loop.sensing.d[: len(pool.d) if learning else 0]
        trust.merge(line.path_trust, line.tracker, view, loop.now[0]["steps"], heard, planner.paths)
        clear(planner.variances)
    else:
        assign(planner.variances, pool.forecasts.variances)
    for i in range(len(line.bias) if learning else 0):
        left = loop.sensing.innovation[i] - dot(pool.from_channels[i], loop.sensing.d)
        line.bias[i] = flushed(line.bias[i] + BIAS_BANDWIDTH * (left - line.bias[i]))
    multiply(planner.bias, loop.sensing.G, line.bias)


@kernel
def _plan(line: Stages, loop: Loop, share: float, applied: bool) -> None:
    """Plans from the action that is wanted, with a `share` of all that is foreseen."""
    planner = line.planner
    idealise(planner, line.tracker, loop.preview)
    if share < 1.0:
        add_scaled(planner.offsets.ravel(), share - 1.0, planner.offsets.ravel())
        add_scaled(planner.bias, share - 1.0, planner.bias)
        # Limits are kept against all of a preview, unless it has been seen to miss.
        if line.forecasting or not loop.preview.known[DISTURBANCE] or line.now[0]["foretold"] < 0.0:
            add_scaled(planner.paths.ravel(), share - 1.0, planner.paths.ravel())
    _anchor(line, loop, share)
    plan(planner, loop, line.offset[:0], loop.action)
    if applied:
        add_scaled(line.wanted, 1.0, planner.correction)


@kernel
def _anchor(line: Stages, loop: Loop, share: float) -> None:
    """Makes the plan start from this step's action. What the paths leave of it fades as it has been seen to."""
    offsets, residue = line.planner.offsets, line.previewed
    for k in range(len(residue)):
        steady = dot(line.per_reference[k], loop.targets)
        if motion.is_moving(loop):
            steady += share * (line.feedforward[k] - steady)
        residue[k] = line.wanted[k] + dot(line.planner.gain[k], loop.sensing.point) - offsets[0, k] - steady
        pace = share * motion.slope(line.motion, loop, k)
        for step in range(len(offsets)):
            offsets[step, k] += steady + step * pace
    kept, part = residue_kept(line.now), 1.0
    for step in range(len(offsets)):
        add_scaled(offsets[step], part, residue)
        part = flushed(part * kept)


@kernel
def _note_plan(line: Stages) -> None:
    """Learns how fast the residue fades, and how often a limit binds."""
    now, residue, curvature = line.now[0], line.previewed, line.offset_trust.curvature
    note_residue(line.now, curvature, residue, line.residue)
    assign(line.residue, residue)
    now["counted"] = BINDING_MEMORY * now["counted"] + 1.0
    price = quadratic_form(curvature, line.planner.correction) * line.ledger.window
    now["binding"] = flushed(BINDING_MEMORY * now["binding"] + (price > NOTICEABLE * line.ledger.now[0]["recent"]))


@kernel
def note_residue(sums: Scalars, curvature: Array, residue: Array, before: Array) -> None:
    now, energy, overlap = sums[0], 0.0, 0.0
    for k in range(len(residue)):
        weighed = dot(curvature[k], residue)
        energy, overlap = energy + weighed * residue[k], overlap + weighed * before[k]
    now["residue_energy"] = flushed(RESIDUE_MEMORY * now["residue_energy"] + energy)
    now["residue_overlap"] = flushed(RESIDUE_MEMORY * now["residue_overlap"] + overlap)


@kernel
def residue_kept(sums: Scalars) -> float:
    """The share of the residue that has been seen to last a step."""
    energy = sums[0]["residue_energy"]
    return float(min(max(sums[0]["residue_overlap"] / energy, 0.0), 1.0)) if energy > 0.0 else 0.0
