"""The budget: in every possible world, the cost so far stays within 1 + b times what the base alone would have paid.

With V(e) what the offsets' effect goes on to cost if they stop, each world keeps

    slack <= (1 + b) (the base's cost) - (our cost) - (1 + 1/b) V(e),   and   slack >= 0.

By Young's inequality a step with no offset never lowers the right side, so some share of an offset is always
affordable, and the largest is the root of a quadratic. docs/guarantees.md has the proof.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import assign, clear, dot, flushed, quadratic_form
from scream._sparse import Sparse, multiply, sparse, sparse_form
from scream._state import Constant, ConstantIndices, Indices, Scalars, Scratch, scalars
from scream.control.adaptive.protect.worlds import World
from scream.control.loop import Loop
from scream.models.limits import limited
from scream.models.model import Model

BANK_STEPS = (1000.0, 20.0)  # slack fades over this many steps, plus this many lags: old savings pay for no harm now
PEAK_DECAY = 0.999  # of our cost's peak, which so lasts about as long as slack does
RUNAWAY = 1e8  # times our recent peak: a base that saturation has let run this far restarts from the real state


class Budget(NamedTuple):
    """World 0 is the model. A change is measured from the base's own action, within the actuator's limits."""

    dynamics: Sparse  # of all worlds; world j has the rows from `firsts[j]`
    firsts: ConstantIndices
    joint: Sparse  # weighs [z; u]
    allowances: Constant  # (world): 1 + b
    cautions: Constant  # (world): 1 + 1/b, or 0 if there is no budget
    couplings: Constant  # (world, input, entry of e)
    stakes: Constant  # (world, input, input): a change c costs c' stakes c + 2 slopes . c of slack
    slopes: Array
    effects: Array  # (world, entry of e)
    plain_actions: Array  # (world, input): the base's last action there, in the user's units
    slacks: Array
    plain_costs: Array  # (world): the base's, at this step
    counting: Indices  # whether each world's account is open
    point: Array  # [z - reference; u] under the base's action
    drift: Array  # the model's loop under our commands, less the real one, while another drives
    reference_action: Array  # the base's action from here, in the user's units
    pull: Scratch  # joint @ point
    change: Scratch
    following: Scratch
    now: Scalars
    fading: float


def budget(model: Model, worlds: Sequence[World], share: float | None, lag: float) -> Budget:
    (size, m), width = model.B.shape, max(len(each.dynamics) for each in worlds)
    shares, action = (share or 0.0) * np.array([each.leeway for each in worlds]), slice(size, size + m)
    cautions = np.zeros(len(worlds)) if share is None else 1 + 1 / shares
    couplings = np.array([np.pad(each.coupling, ((0, 0), (0, width - len(each.dynamics)))) for each in worlds])
    return Budget(
        dynamics=sparse(
            np.vstack([np.pad(each.dynamics, ((0, 0), (0, width - len(each.dynamics)))) for each in worlds])
        ),
        firsts=np.cumsum([0, *(len(each.dynamics) for each in worlds)], dtype=np.int64),
        joint=sparse(model.joint),
        allowances=1 + shares,
        cautions=cautions,
        couplings=couplings,
        stakes=model.joint[action, action] + cautions[:, None, None] * couplings[:, :, action],
        slopes=np.zeros((len(worlds), m)),
        effects=np.zeros((len(worlds), width)),
        plain_actions=np.zeros((len(worlds), m)),
        slacks=np.zeros(len(worlds)),
        plain_costs=np.zeros(len(worlds)),
        counting=np.ones(len(worlds), np.int64),
        point=np.zeros(size + m),
        drift=np.zeros(len(worlds[0].dynamics)),
        reference_action=np.zeros(m),
        pull=np.zeros(size + m),
        change=np.zeros(m),
        following=np.zeros(width),
        now=scalars(paid=0.0, peak=0.0, drifting=0),
        fading=1 - 1 / (BANK_STEPS[0] + BANK_STEPS[1] * lag),
    )


@kernel
def settle(book: Budget, loop: Loop) -> None:
    """Charges the last step's action as it came out, after the plan, the handover and the limits. Sets `paid`."""
    now, size = book.now[0], len(loop.B)
    for k in range(len(book.change)):
        book.change[k] = loop.action[k] + loop.shortfall[k] - book.reference_action[k]
        book.point[size + k] += book.change[k]
        book.drift[size + k] += loop.shortfall[k]
        now["drifting"] |= loop.shortfall[k] != 0.0
    now["paid"] = sparse_form(book.joint, book.point)
    for j in range(len(book.slacks)):
        if book.counting[j]:
            book.slacks[j] = flushed(book.fading * max(book.slacks[j] - _charge(book, j), 0.0))
            for k in range(len(book.change)):
                book.effects[j, size + k] += book.change[k]


@kernel
def credit(book: Budget, saving: float) -> None:
    """The accounts are in the nominal cost. If the true one is another, they get what the model saved beyond that."""
    surplus = max(saving - (book.plain_costs[0] - book.now[0]["paid"]), 0.0)
    for j in range(len(book.slacks)):
        book.slacks[j] += surplus


@kernel
def earn(book: Budget, loop: Loop, asked: Array, possible: Indices) -> None:
    """Moves the effects on, and credits each world with this step, as if the base's action `asked` were applied."""
    now, limits, size, point = book.now[0], loop.actuator, len(loop.B), book.point
    if now["drifting"]:
        advance(book, 0, book.drift)
    for i in range(size):
        point[i] = loop.sensing.point[i] + book.drift[i] - (loop.reference[i] if i < len(loop.reference) else 0.0)
    for k in range(len(asked)):
        book.reference_action[k] = limited(limits, k, limits.rest[k] + asked[k], loop.action[k])
        point[size + k] = book.reference_action[k] - limits.rest[k] + book.drift[size + k]
    multiply(book.pull, book.joint, point)
    run = dot(book.pull, point)
    now["peak"] = flushed(max(PEAK_DECAY * now["peak"], run))
    for j in range(len(book.slacks)):
        if loop.now[0]["steps"] == 0 or (possible[j] and not book.counting[j]):
            clear(book.effects[j])
            assign(book.plain_actions[j], loop.action)
            book.slacks[j] = book.slacks[0]
        book.counting[j] = possible[j] or j == 0
        if book.counting[j]:
            _earn(book, loop, j, asked, run)


@kernel
def _earn(book: Budget, loop: Loop, j: int, asked: Array, run: float) -> None:
    effect, limits, size, clipping = book.effects[j], loop.actuator, len(loop.B), book.change
    advance(book, j, effect)
    own = returned = sparse_form(book.joint, effect)
    clipped = False
    for k in range(len(asked)):
        unlimited = limits.rest[k] + asked[k]
        wanted = unlimited - effect[size + k] + book.drift[size + k]
        book.plain_actions[j, k] = limited(limits, k, wanted, book.plain_actions[j, k])
        clipping[k] = (book.reference_action[k] - unlimited) - (book.plain_actions[j, k] - wanted)
        clipped |= clipping[k] != 0.0
    if clipped:  # one more input to the effect, which the proof does not cover
        for k in range(len(asked)):
            effect[size + k] += clipping[k]
        own = sparse_form(book.joint, effect)
        if own > RUNAWAY * book.now[0]["peak"]:
            clear(effect)
            assign(book.plain_actions[j], book.reference_action)
            own = returned = 0.0
    plain = book.plain_costs[j] = max(run - 2.0 * dot(book.pull, effect) + own, 0.0)
    book.slacks[j] = max(book.slacks[j] + book.allowances[j] * plain - run + book.cautions[j] * returned, 0.0)
    for k in range(len(asked)):
        book.slopes[j, k] = book.pull[size + k] + book.cautions[j] * dot(book.couplings[j, k], effect)


@kernel
def advance(book: Budget, j: int, effect: Array) -> None:
    """Moves an effect in world j on by a step."""
    first, count = book.firsts[j], book.firsts[j + 1] - book.firsts[j]
    multiply(book.following[:count], book.dynamics, effect, first)
    for i in range(count):
        effect[i] = flushed(book.following[i])


@kernel
def _charge(book: Budget, j: int) -> float:
    return quadratic_form(book.stakes[j], book.change) + 2.0 * dot(book.change, book.slopes[j])


@kernel
def ration(book: Budget, loop: Loop, asked: Array, offset: Array) -> float:
    """Scales `offset` to what can be paid for, and returns that share."""
    share = _affordable(book, loop, asked, offset)
    for k in range(len(offset)):
        offset[k] = share * offset[k] if share > 0.0 else 0.0
    return share


@kernel
def _affordable(book: Budget, loop: Loop, asked: Array, offset: Array) -> float:
    """The largest share of `offset`, up to 1, that every possible world can pay for."""
    if book.cautions[0] == 0.0:
        return 1.0
    limits, share, short = loop.actuator, 1.0, False
    for k in range(len(offset)):
        whole = limited(limits, k, limits.rest[k] + asked[k] + offset[k], loop.action[k])
        book.change[k] = whole - book.reference_action[k]
    for j in range(len(book.slacks)):
        short |= book.counting[j] != 0 and not _charge(book, j) <= book.slacks[j]
    if not short:
        return 1.0
    for j in range(len(book.slacks)):
        bend, slope, slack = quadratic_form(book.stakes[j], offset), dot(offset, book.slopes[j]), book.slacks[j]
        if book.counting[j] and bend > 0.0:
            centre, room = slope / bend, slack / bend
            root = math.sqrt(centre * centre + room)
            most = room / (root + centre) if centre > 0.0 else root - centre
            if not most >= share:
                share = most if most > 0.0 else 0.0
    return share
