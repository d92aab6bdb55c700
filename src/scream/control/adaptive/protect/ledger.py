"""What has been paid, and what the base would have paid in each candidate: for the saving, and to see harm.

The base's shadows have a perfect actuator. So they are set against our loop as it would be if each command had been
applied, which is the real one plus a `drift`. While another drives, that is what we would have saved.
"""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, assign, clear, dot, flushed
from scream._sparse import evaluate
from scream._state import ByPrecision, Scalars, scalars
from scream.control.adaptive.plan.planner import Watched, violation
from scream.control.adaptive.predict.true_cost import MIXED, PLAIN
from scream.control.adaptive.protect.budget import Budget, advance
from scream.control.loop import Loop

RECENT_STEPS = (20.0, 2.0)  # this many, plus this many lags
BRIEF = 4.0  # the latest cost is the recent one, with a memory so many times shorter
LASTING = ByPrecision(1.0, 1 - 2**-17)  # of the totals: in single precision, a sum stops growing after 1e7 steps
BASE, OURS, APPLIED = range(3)  # the last is ours again, but with the actuator as it really is


class Ledger(NamedTuple):
    totals: Array  # (BASE, OURS or APPLIED, candidate): the whole cost, with violations and bills
    pending: Array  # the same, for steps whose reading is still in doubt
    drift: Array  # an effect on the model
    intended: Array  # the last action of the loop with that drift
    now: Scalars
    window: float  # the steps that "lately" means


def ledger(book: Budget, lag: float) -> Ledger:
    totals, now = np.zeros((3, len(book.slacks))), scalars(recent=0.0, latest=0.0, plain=0.0, excess=0.0, drifting=0)
    drift, window = np.zeros(book.effects.shape[1]), RECENT_STEPS[0] + RECENT_STEPS[1] * lag
    return Ledger(totals, totals.copy(), drift, np.zeros(len(book.change)), now, window)


@kernel
def enter(page: Ledger, book: Budget, loop: Loop, sound: bool) -> None:
    """Enters the last step, once the budget has settled it; in the totals too, if sensors and actuators are `sound`.

    Under another cost than the nominal one, only the model's shadow loops have a price.
    """
    now, priced, kept, unreal = page.now[0], loop.now[0]["priced"], 1.0 - 1.0 / page.window, _drift(page, book, loop)
    if not book.now[0]["doubted"]:
        now["recent"] = flushed(kept * now["recent"] + book.now[0]["paid"])
        now["latest"] = flushed((1.0 - BRIEF / page.window) * now["latest"] + BRIEF * book.now[0]["paid"])
        now["plain"] = flushed(kept * now["plain"] + book.now[0]["plain"])
    for j in range(page.totals.shape[1] if sound else 0):
        base, ours = book.plain_costs[j], book.costs[j] + unreal
        if priced:
            base = book.plain_costs[0] - book.now[0]["plain"] + loop.queries.values[PLAIN]
            ours = book.costs[0] - book.now[0]["paid"] + loop.queries.values[MIXED]
        page.pending[BASE, j] += base
        page.pending[OURS, j] += ours
        page.pending[APPLIED, j] += ours if loop.override[0]["active"] or priced else ours - unreal
    if not loop.sensing.now[0]["doubting"] or not book.now[0]["doubted"]:
        totals = page.totals.ravel()
        add_scaled(totals, LASTING - 1.0, totals)
        add_scaled(totals, 0.0 if loop.sensing.now[0]["retracted"] else 1.0, page.pending.ravel())
        clear(page.pending.ravel())


@kernel
def _drift(page: Ledger, book: Budget, loop: Loop) -> float:
    """Moves the drift past the last action, and returns what it added to that step's cost."""
    now, size, drift, unreal = page.now[0], len(loop.B), page.drift, 0.0
    for k in range(len(page.intended)):
        if not loop.override[0]["active"]:
            page.intended[k] = loop.action[k] + loop.shortfall[k] + drift[size + k]
        drift[size + k] = page.intended[k] - loop.action[k]
        now["drifting"] |= drift[size + k] != 0.0
    if now["drifting"]:
        assign(book.seen, book.point)
        add_scaled(book.seen, 1.0, drift)
        unreal = evaluate(book.cost, book.seen) - book.now[0]["paid"] + dot(book.prices, drift[size:])
        advance(book, 0, drift)
    if book.now[0]["restarted"]:
        clear(drift)
    return float(unreal + now["excess"])


@kernel
def note(page: Ledger, book: Budget, loop: Loop, watched: Watched) -> None:
    """Notes what the drift adds to this step's violations."""
    if page.now[0]["drifting"] and len(watched.rows) > 0:
        assign(book.seen, book.point)
        add_scaled(book.seen, 1.0, page.drift)
        ours, real = violation(watched, loop, book.seen, book.seen[:0]), violation(watched, loop, book.seen, page.drift)
        page.now[0]["excess"] = ours - real
