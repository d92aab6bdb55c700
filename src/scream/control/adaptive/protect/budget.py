"""The budget: on every possible plant, the cost so far stays within 1 + b times what the base alone would have paid.

With V(e) what the offsets' effect goes on to cost if they stop, each candidate keeps

    slack <= (1 + b) (the base's cost) - (our cost) - (1 + 1/b) V(e),   and   slack >= 0.

By Young's inequality a step with no offset never lowers the right side, so some share of an offset is always
affordable, and the largest is the root of a quadratic. docs/guarantees.md has the proof.

Limits, bills, gaps and real actuators are outside that proof. So each plant also keeps a plain `account` of the whole
cost, with no V, which may go into debt. While it does, no offset is applied.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, assign, clear, dot, flushed, quadratic_form
from scream._sparse import Form, Sparse, evaluate, form, multiply, sparse, stacked
from scream._state import Constant, ConstantIndices, Indices, Scalars, Scratch, scalars
from scream.control.adaptive.plan.planner import Watched, violation
from scream.control.adaptive.protect.uncertainty import Candidate
from scream.control.base_law import BaseLaw, shadow
from scream.control.loop import Loop
from scream.control.preview import PRICE
from scream.control.shaping import Shaping, drive, wear
from scream.models.limits import limited
from scream.models.model import Model

BANK_STEPS = (1000.0, 20.0)  # slack fades over this many steps, plus this many lags: old savings pay for no harm now
OVERDRAFT = 2.0  # times the budget: a plan that keeps a limit pays now, for what the base will lose later
PEAK_DECAY = 0.999  # of our cost's peak, which so lasts about as long as slack does
RUNAWAY = 1e8  # times our recent peak: a base that saturation has let run this far restarts from the real state


class Budget(NamedTuple):
    """Candidate 0 is the model. A change is measured from the base's own action, within the actuator's limits."""

    dynamics: Sparse  # of all candidates; candidate j has the rows from `firsts[j]`
    firsts: ConstantIndices
    estimates: Sparse  # of the last candidates, which differ from the model in where the disturbance enters
    joint: Sparse  # weighs [z; u]
    cost: Form  # the same
    curvature: Constant  # weighs u
    rounding: Constant  # (reading): what noise from a unit of rounding costs, while slack lasts
    shares: Constant  # (candidate): b
    cautions: Constant  # (candidate): 1 + 1/b, or 0 if there is no budget
    couplings: Constant  # (candidate, input, entry of e)
    stakes: Constant  # (candidate, input, input): a change c costs c' stakes c + 2 slopes . c of slack
    slopes: Array
    marginals: Array  # the part of the slopes that is paid at once
    effects: Array  # (candidate, entry of e)
    filters: Array  # (such last candidate): its filter's gap from the model's, then room for the innovation
    plain_actions: Array  # (candidate, input): the base's last action there, in the user's units
    shaping: Shaping  # of those, with a copy for each candidate
    slacks: Array
    accounts: Array
    overdrafts: Array
    plain_costs: Array  # (candidate): the base's whole cost at this step, and ours
    costs: Array
    point: Array  # [z - reference; u] under the base's action
    reference_action: Array  # the base's action from here, in the user's units
    prices: Array
    seen: Scratch  # the point as a candidate sees it
    pull: Scratch  # joint @ seen
    change: Scratch
    following: Scratch
    now: Scalars
    fading: float


def budget(model: Model, candidates: Sequence[Candidate], share: float | None, lag: float, shaping: Shaping) -> Budget:
    (size, m), n, p = model.B.shape, len(model.plant.A), len(model.plant.y_op)
    estimates = [each.estimate for each in candidates if each.estimate is not None]
    width, action = max(len(each.dynamics) for each in candidates), slice(size, size + m)
    shares, lasting = (
        (share or 0.0) * np.array([each.leeway for each in candidates]),
        BANK_STEPS[0] + BANK_STEPS[1] * lag,
    )
    cautions = np.zeros(len(candidates)) if share is None else 1 + 1 / shares

    def padded(matrix: Array) -> Array:
        return np.pad(matrix, ((0, 0), (0, width - matrix.shape[1])))

    couplings = np.array([padded(each.coupling) for each in candidates])
    return Budget(
        dynamics=stacked([each.dynamics for each in candidates]),
        firsts=np.cumsum([0, *(len(each.dynamics) for each in candidates)], dtype=np.int64),
        estimates=sparse(np.vstack([np.zeros((0, n + p)), *estimates])),
        joint=sparse(model.joint),
        cost=form(model.joint),
        curvature=model.joint[action, action].copy(),
        rounding=np.einsum("ij,ij->j", model.G, model.joint[:size, :size] @ model.G) * lasting / 12,
        shares=shares,
        cautions=cautions,
        couplings=couplings,
        stakes=model.joint[action, action] + cautions[:, None, None] * couplings[:, :, action],
        effects=np.zeros((len(candidates), width)),
        shaping=shaping,
        filters=np.zeros((len(estimates), n + p)),
        **{name: np.zeros((len(candidates), m)) for name in ("slopes", "marginals", "plain_actions")},
        **{name: np.zeros(len(candidates)) for name in ("slacks", "accounts", "overdrafts", "plain_costs", "costs")},
        **{name: np.zeros(size + m) for name in ("point", "seen", "pull")},
        **{name: np.zeros(m) for name in ("reference_action", "prices", "change")},
        following=np.zeros(max(width, 2 * n * bool(estimates))),
        now=scalars(paid=0.0, plain=0.0, loan=0.0, peak=0.0, doubted=0, ignored=0, restarted=0),
        fading=1 - 1 / lasting,
    )


@kernel
def settle(book: Budget, loop: Loop, possible: Indices) -> None:
    """Charges the last step's action as it was applied. Sets `costs`, and `paid`, which is their quadratic part."""
    now, size = book.now[0], len(loop.B)
    for k in range(len(book.change)):
        book.change[k] = loop.action[k] - book.reference_action[k]
        book.point[size + k] += book.change[k]
    now["paid"] = evaluate(book.cost, book.point)
    ignored, counters = loop.override[0]["active"] > 0, loop.now[0]
    now["restarted"] = counters["handover_left"] == counters["handover"] > 0 or (now["ignored"] and not ignored)
    for j in range(len(book.slacks)):
        if not now["doubted"]:
            charge = _cost(book, j) + wear(loop.shaping, 0)
            book.costs[j], lowest = book.costs[j] + charge, min(book.slacks[j], -now["loan"])
            left = max(book.slacks[j] - _charge(book, j), lowest)
            book.slacks[j] = flushed(min(book.fading * left, left))  # a loan does not fade
            book.accounts[j] = flushed(book.fading * (book.accounts[j] - charge))
        if now["restarted"] or not possible[j]:  # those debts are not ours
            book.accounts[j], book.slacks[j] = max(book.accounts[j], 0.0), max(book.slacks[j], 0.0)
        add_scaled(book.effects[j, size : size + len(book.change)], 1.0, book.change)
    now["ignored"] = ignored


@kernel
def credit(book: Budget, saving: float) -> None:
    """The accounts are in the nominal cost. If the true one is another, they get what the model saved beyond that."""
    surplus = max(saving - (book.plain_costs[0] - book.costs[0]), 0.0)
    for j in range(len(book.slacks)):
        book.slacks[j] += surplus
        book.accounts[j] += surplus


@kernel
def earn(book: Budget, loop: Loop, base: BaseLaw, watched: Watched) -> None:
    """Moves the effects on, and credits each candidate with this step, as if the base's action were applied.

    A reading that is in doubt earns nothing. The step has no offset, so leaving it out keeps slack below the margin.
    """
    now, limits, size, view = book.now[0], loop.actuator, len(loop.B), loop.preview
    for i in range(size):
        book.point[i] = loop.sensing.point[i] - (loop.reference[i] if i < len(loop.reference) else 0.0)
    for k in range(len(book.change)):
        book.reference_action[k] = limited(limits, k, limits.rest[k] + base.asked[0, k], loop.action[k])
        book.point[size + k] = book.reference_action[k] - limits.rest[k]
    for k in range(view.firsts[PRICE + 1] - view.firsts[PRICE]):
        book.prices[k] = view.ahead[view.firsts[PRICE] + k, 0]
    now["doubted"], run, excess = loop.sensing.now[0]["doubting"], 0.0, 0.0
    for j in range(len(book.slacks)):
        if j == 0 or j >= len(book.slacks) - len(book.filters):
            _look(book, loop, j)
            run, excess = dot(book.pull, book.seen), violation(watched, loop, book.seen, book.seen[:0])
            now["peak"] = now["peak"] if now["doubted"] else flushed(max(PEAK_DECAY * now["peak"], run))
        returned = _follow(book, loop, base, j)
        effect, bill = book.effects[j], dot(book.prices, book.plain_actions[j])
        plain = max(run - 2.0 * dot(book.pull, effect) + evaluate(book.cost, effect), 0.0)
        now["plain"] = plain if j == 0 else now["plain"]
        plain += violation(watched, loop, book.seen, effect) + wear(book.shaping, j)
        book.plain_costs[j], book.costs[j] = plain + bill, run + excess + dot(book.prices, book.reference_action)
        if not now["doubted"]:
            earned = book.plain_costs[j] - book.costs[j] + book.shares[j] * (plain + abs(bill))
            book.slacks[j] = max(book.slacks[j] + earned + book.cautions[j] * returned, min(book.slacks[j], 0.0))
            book.accounts[j] += earned
            book.overdrafts[j] = flushed(
                book.fading * book.overdrafts[j] + OVERDRAFT * book.shares[j] * (plain + abs(bill))
            )
        for k in range(len(book.change)):
            book.marginals[j, k] = book.pull[size + k] + 0.5 * book.prices[k]
            book.slopes[j, k] = book.marginals[j, k] + book.cautions[j] * dot(book.couplings[j, k], effect)


@kernel
def _look(book: Budget, loop: Loop, j: int) -> None:
    assign(book.seen, book.point)
    if j > 0:
        entry, n = j - len(book.slacks) + len(book.filters), len(loop.reference)
        assign(book.filters[entry, n:], loop.sensing.innovation)
        multiply(book.following[: 2 * n], book.estimates, book.filters[entry], 2 * n * entry)
        for i in range(n):
            book.filters[entry, i] = flushed(book.following[i])
            book.seen[i] += book.following[n + i]
    multiply(book.pull, book.joint, book.seen)


@kernel
def _follow(book: Budget, loop: Loop, base: BaseLaw, j: int) -> float:
    """Runs the base's shadow in candidate j, behind the same limits. Returns what the effect gives back of V."""
    effect, limits, size, m = book.effects[j], loop.actuator, len(loop.B), len(book.change)
    if loop.now[0]["steps"] == 0:
        assign(book.plain_actions[j], loop.action)
    advance(book, j, effect)
    returned = evaluate(book.cost, effect)
    if base.signals.shape[1] > 0:
        shadow(base, loop, 1 + j, book.plain_actions[j], effect)
        for i in range(len(base.following)):
            effect[size + m + i] = base.signals[0, i] - base.signals[1 + j, i]
    for k in range(m):
        asked = base.asked[1 + j, k] if base.signals.shape[1] > 0 else base.asked[0, k] - effect[size + k]
        book.plain_actions[j, k] = limited(limits, k, limits.rest[k] + asked, book.plain_actions[j, k])
        here = book.reference_action[k] - (limits.rest[k] + base.asked[0, k])
        there = book.plain_actions[j, k] - (limits.rest[k] + asked)
        effect[size + k], clipping = base.asked[0, k] - asked, here - there
        # Clipping is one more input to the effect. Where our last action holds the base back, we pay its cost-to-go.
        if abs(here) > abs(there) and limits.lowest[k] < book.reference_action[k] < limits.highest[k]:
            returned -= clipping * (2.0 * dot(book.couplings[j, k], effect) + book.couplings[j, k, size + k] * clipping)
        meant = book.plain_actions[j, k]
        effect[size + k] += clipping + (meant - drive(book.shaping, limits, j, k, book.plain_actions[j]))
    # When we take over from another driver, so would the base.
    if book.now[0]["restarted"] or (abs(returned) > RUNAWAY * book.now[0]["peak"] and not book.now[0]["doubted"]):
        restart(book, base, j)
        return 0.0
    return returned


@kernel
def restart(book: Budget, base: BaseLaw, j: int) -> None:
    """Puts the base's shadow in candidate j where the real loop is."""
    clear(book.effects[j])
    assign(book.plain_actions[j], book.reference_action)
    assign(base.signals[1 + j], base.signals[0])
    assign(base.asked[1 + j], base.asked[0])


@kernel
def advance(book: Budget, j: int, effect: Array) -> None:
    """Moves an effect in candidate j on by a step."""
    first, count = book.firsts[j], book.firsts[j + 1] - book.firsts[j]
    multiply(book.following[:count], book.dynamics, effect, first)
    for i in range(count):
        effect[i] = flushed(book.following[i])


@kernel
def _cost(book: Budget, j: int) -> float:
    """What `change` adds to this step's cost. The charge holds what it goes on to cost, too."""
    return quadratic_form(book.curvature, book.change) + 2.0 * dot(book.change, book.marginals[j])


@kernel
def _charge(book: Budget, j: int) -> float:
    return quadratic_form(book.stakes[j], book.change) + 2.0 * dot(book.change, book.slopes[j])


@kernel
def reserve(book: Budget, loop: Loop) -> float:
    """Rounding is noise of known size. A margin that it could have made up is not spent."""
    total = 0.0
    for i in range(len(book.rounding)):
        total += book.rounding[i] * loop.sensing.screen.sensors[i]["rounding"] ** 2
    return total


@kernel
def solvent(book: Budget, possible: Indices) -> bool:
    """Whether every possible candidate is within its overdraft."""
    found = True
    for j in range(len(book.slacks)):
        found &= not possible[j] or book.accounts[j] + book.overdrafts[j] >= 0.0
    return found or book.cautions[0] == 0.0


@kernel
def affordable(book: Budget, loop: Loop, possible: Indices, offset: Array, investing: bool) -> float:
    """The largest share of `offset`, up to 1, that every possible candidate can pay for. All of it makes `change`."""
    if book.cautions[0] == 0.0:
        return 1.0
    kept, loan, share, short = reserve(book, loop), book.now[0]["loan"], 1.0, False
    for j in range(len(book.slacks)):
        cash = book.accounts[j] + investing * book.overdrafts[j] - kept
        if possible[j]:
            short |= not (max(_charge(book, j), 0.0) <= book.slacks[j] + loan and max(_cost(book, j), 0.0) <= cash)
    for j in range(len(book.slacks) if short else 0):
        cash = book.accounts[j] + investing * book.overdrafts[j] - kept
        if possible[j]:
            share = min(share, _root(book.stakes[j], book.slopes[j], offset, book.slacks[j] + loan))
            share = min(share, _root(book.curvature, book.marginals[j], offset, cash))
    return share


@kernel
def _root(curvature: Array, slopes: Array, offset: Array, room: float) -> float:
    """The largest s, up to 1, at which s `offset` costs no more than `room`."""
    bend, slope = quadratic_form(curvature, offset), dot(offset, slopes)
    if not room >= 0.0:
        return 0.0
    if bend + 2.0 * slope <= room:
        return 1.0
    root = math.sqrt(slope * slope + bend * room)
    most = room / (root + slope) if slope > 0.0 else (root - slope) / bend
    return float(most) if most > 0.0 else 0.0
