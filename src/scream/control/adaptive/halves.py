"""The default controller's step in two halves. The first is a filter and a check; the whole step follows the action.

`get_ready` runs after a step in which the learnt offset was applied whole, and no limit bound. `react` then takes the
next action from that offset's linear law, if the reading is a usual one and the action is within the limits and the
budget. Slack never falls in a step with no offset, so what the slack before the step can pay for is affordable.
"""

from scream._compile import kernel
from scream._linalg import add_scaled, assign, dot, quadratic_form
from scream._sparse import row_dot
from scream.control.adaptive.plan.solver import UNNEEDED
from scream.control.adaptive.predict import affine
from scream.control.adaptive.protect import budget
from scream.control.adaptive.stages import Stages, is_audited
from scream.control.base_law import ask
from scream.control.loop import Loop
from scream.control.preview import DISTURBANCE, PARTS, PRICE
from scream.models.limits import limited

FIRST_WINDOWS = 4.0  # at the start each reading changes the pool much, so what it knew a step ago will not do


@kernel
def get_ready(loop: Loop, line: Stages) -> None:
    prepared, book, size = line.prepared, line.budget, len(loop.B)
    calm = line.now[0]["authority"] == 1.0 and line.planner.solver.now[0]["status"] == UNNEEDED
    calm &= line.fallback.probe.wanted[0] == 0.0 and loop.sensing.now[0]["measured"] != 0 and not book.now[0]["doubted"]
    calm &= line.suppression.now[0]["upper"] == 0 and len(loop.shaping.stems) == 0
    calm &= loop.now[0]["steps"] >= FIRST_WINDOWS * line.ledger.window
    calm &= not is_audited(line, loop)
    if not (calm and prepared.possible) or len(line.certified.features) > 0:
        return
    for k in range(len(loop.action)):
        line.feedforward[k] = dot(line.per_reference[k], loop.targets)
        book.change[k] = loop.action[k] - book.reference_action[k]
    affine.prepare(prepared.pool, line.pool, loop, line.feedforward)
    kept = budget.reserve(book, loop)
    for j in range(len(prepared.room)):
        owed = quadratic_form(book.stakes[j], book.change) + 2.0 * dot(book.change, book.slopes[j])
        paid = quadratic_form(book.curvature, book.change) + 2.0 * dot(book.change, book.marginals[j])
        prepared.room[j], prepared.cash[j] = (
            book.fading * (book.slacks[j] - owed),
            book.fading * (book.accounts[j] - paid) - kept,
        )
        assign(prepared.effect, book.effects[j])
        add_scaled(prepared.effect[size : size + len(book.change)], 1.0, book.change)
        budget.advance(book, j, prepared.effect)
        for k in range(len(book.change)):
            prepared.slopes[j, k] = book.cautions[j] * dot(book.couplings[j, k], prepared.effect)
    prepared.now[0]["ready_for"] = loop.now[0]["steps"]


@kernel
def react(loop: Loop, line: Stages) -> bool:
    """Sets `loop.waiting` to the action, or returns False if this step needs all of the stages first."""
    prepared, book, limits, size = line.prepared, line.budget, loop.actuator, len(loop.B)
    if prepared.now[0]["ready_for"] != loop.now[0]["steps"] or not _is_ordinary(loop):
        return False
    _peek(line, loop)
    for k in range(len(loop.action)):
        learnt = affine.offset(prepared.pool, loop, k)
        ideal = dot(line.per_reference[k], loop.targets) - dot(line.planner.gain[k], loop.sensing.point) + learnt
        action, base = limits.rest[k] + ideal, limits.rest[k] + book.seen[size + k]
        free = limited(limits, k, action, loop.action[k]) == action and loop.shortfall[k] == 0.0
        if not (free and affine.is_usual(line.pool, loop, k, learnt)):
            return False
        base = limited(limits, k, base, loop.action[k])
        loop.waiting[k], book.change[k], book.seen[size + k] = action, action - base, base - limits.rest[k]
    return bool(book.cautions[0] == 0.0 or _is_affordable(line, loop))


@kernel
def _is_ordinary(loop: Loop) -> bool:
    now, sensed, view = loop.now[0], loop.sensing.now[0], loop.preview
    ordinary = sensed["measured"] != 0 and not (sensed["strained"] or sensed["faulty"] or loop.override[0]["active"])
    ordinary &= not (now["moving"] or now["handover_left"] or now["priced"])
    for part in range(PARTS if view.ahead.shape[1] > 1 else 0):
        ordinary &= view.changing[part] == 0
    return ordinary and not (view.known[DISTURBANCE] or view.known[PRICE])


@kernel
def _peek(line: Stages, loop: Loop) -> None:
    """Puts the base's action at the end of the budget's `seen`, and leaves the base as it was."""
    base, kept = line.base, line.prepared.signals
    assign(kept[: base.signals.shape[1]], base.signals[0])
    assign(kept[base.signals.shape[1] :], base.asked[0])
    ask(base, loop)
    assign(line.budget.seen[len(loop.B) :], base.asked[0])
    assign(base.signals[0], kept)
    assign(base.asked[0], kept[base.signals.shape[1] :])


@kernel
def _is_affordable(line: Stages, loop: Loop) -> bool:
    prepared, book, size, pull = line.prepared, line.budget, len(loop.B), 0.0
    for i in range(size):
        book.seen[i] = loop.sensing.point[i] - (loop.reference[i] if i < len(loop.reference) else 0.0)
    for k in range(len(book.change)):
        pull += 2.0 * book.change[k] * row_dot(book.joint, size + k, book.seen)
    cost, fine = max(quadratic_form(book.curvature, book.change) + pull, 0.0), True
    for j in range(len(prepared.room)):
        charge = quadratic_form(book.stakes[j], book.change) + pull + 2.0 * dot(book.change, prepared.slopes[j])
        fine &= not line.residuals.possible[j] or (max(charge, 0.0) <= prepared.room[j] and cost <= prepared.cash[j])
    return fine
