"""What has been paid, and what the base would have paid in each world: for the saving, and to see harm."""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import flushed
from scream._sparse import row_dot
from scream._state import ByPrecision, Scalars, scalars
from scream.control.adaptive.plan.planner import Watched, band
from scream.control.adaptive.predict.true_cost import MIXED, PLAIN
from scream.control.adaptive.protect.budget import Budget
from scream.control.loop import Loop
from scream.control.outlook import PRICE

RECENT_STEPS = (20.0, 2.0)  # this many, plus this many lags
LASTING = ByPrecision(1.0, 1 - 2**-17)  # of the totals: in single precision, a sum stops growing after 1e7 steps


class Ledger(NamedTuple):
    totals: Array  # (world): the base's whole cost, with violations and bills
    recent: Array  # (world): its quadratic cost lately
    extras: Array  # (world): its violations and bill at the last step
    prices: Array  # at the last step
    now: Scalars
    window: float  # the steps that "lately" means


def ledger(worlds: int, inputs: int, lag: float) -> Ledger:
    now = scalars(total=0.0, recent=0.0, violation=0.0)
    totals, recent, extras = np.zeros((3, worlds))
    return Ledger(totals, recent, extras, np.zeros(inputs), now, RECENT_STEPS[0] + RECENT_STEPS[1] * lag)


@kernel
def note(page: Ledger, book: Budget, watched: Watched, loop: Loop) -> None:
    """Notes this step's violations and prices, which are entered once its action is known."""
    view = loop.outlook
    page.now[0]["violation"] = 0.0
    page.extras[:] = 0.0
    for i in range(len(watched.rows)):
        lowest, highest = band(watched, loop, i, 0)
        value = row_dot(watched.readouts, i, book.point) + row_dot(watched.readouts, i, loop.reference)
        page.now[0]["violation"] += watched.prices[i] * (value - min(max(value, lowest), highest)) ** 2
        for j in range(len(page.extras)):
            plain = value - row_dot(watched.readouts, i, book.effects[j])
            page.extras[j] += watched.prices[i] * (plain - min(max(plain, lowest), highest)) ** 2
    for k in range(view.firsts[PRICE + 1] - view.firsts[PRICE]):
        page.prices[k] = view.ahead[view.firsts[PRICE] + k, 0]
        for j in range(len(page.extras)):
            page.extras[j] += page.prices[k] * book.plain_actions[j, k]


@kernel
def enter(page: Ledger, book: Budget, loop: Loop, sound: bool) -> None:
    """Enters the last step, and in the totals too if sensors and actuators are `sound`.

    Under another cost than the nominal one, only the model's shadow loops have a price.
    """
    now, priced, size, kept = page.now[0], loop.now[0]["priced"], len(loop.B), 1.0 - 1.0 / page.window
    now["recent"] = flushed(kept * now["recent"] + book.now[0]["paid"])
    for j in range(len(page.totals)):
        own = j if book.counting[j] else 0
        page.recent[j] = flushed(kept * page.recent[j] + book.plain_costs[own])
        if sound:
            page.totals[j] *= LASTING
            page.totals[j] += page.extras[own] + (loop.probes.values[PLAIN] if priced else book.plain_costs[own])
    if sound:
        now["total"] *= LASTING
        now["total"] += now["violation"] + (loop.probes.values[MIXED] if priced else book.now[0]["paid"])
        for k in range(len(page.prices)):
            now["total"] += page.prices[k] * (book.point[size + k] + loop.actuator.rest[k])
