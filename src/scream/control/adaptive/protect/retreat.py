"""Keeps the pool to its gentler members while the bolder ones may be doing harm.

A wrong model deceives the pool: it shows a saving while the offsets ring the real loop. The budget then stops the
loss, but saves nothing. Members of low gain, which tolerate phase error, often still can.
"""

from scream._compile import kernel
from scream._linalg import flushed
from scream._state import Scalars, scalars
from scream.control.adaptive.predict.pool import TIERS
from scream.control.adaptive.protect.budget import Budget
from scream.control.adaptive.protect.ledger import Ledger

HARM = 1.1  # our recent cost over the base's
PATIENCE = 20.0  # a retreat lasts until the loop has paid this many times the harm, so that trying again is cheap
PERSISTENCE = 0.5  # windows' worth of harmful steps: the onset of a burst looks harmful for a few
GROWTH, RUNAWAY = 1.5, 6  # a disturbance that grows so much so many times running is taken to be our own doing
SETTLING = 3.0  # windows for which a tier is tried before it is judged


def retreat() -> Scalars:
    return scalars(depth=0, world=0, runaway=0, steps=0.0, evidence=0.0, harm=0.0, level=0.0, clock=0.0, rises=0)


@kernel
def reconsider(state: Scalars, page: Ledger, book: Budget, held_back: bool, loudness: float) -> int:
    """How many tiers of the pool are left out. `loudness` is the recovered disturbance's peak energy."""
    now, paid, window = state[0], page.now[0]["recent"], page.window
    now["steps"] += 1.0
    worst = 0
    for j in range(len(page.recent)):
        if book.counting[j] and page.recent[j] < page.recent[worst]:
            worst = j
    if now["runaway"]:  # its cost peaks after it is stopped
        now["harm"] = max(now["harm"], paid)
    runaway = _runs_away(state, loudness, window)
    if now["steps"] < SETTLING * window and not runaway:
        return int(now["depth"])
    harmful = held_back and HARM * page.recent[worst] < paid < page.recent[0]
    now["evidence"] = flushed((1.0 - 1.0 / (SETTLING * window)) * now["evidence"] + harmful)
    if (runaway or now["evidence"] > PERSISTENCE * window) and now["depth"] < TIERS:
        now["harm"] = (now["harm"] if now["depth"] else 0.0) + (paid if runaway else paid - page.recent[worst])
        now["depth"] = TIERS if runaway else now["depth"] + 1
        now["world"], now["runaway"], now["steps"], now["evidence"] = worst, runaway, 0.0, 0.0
    elif now["depth"] > 0 and now["steps"] * paid >= PATIENCE * window * now["harm"]:
        now["depth"], now["steps"] = now["depth"] - 1, 0.0
    return int(now["depth"])


@kernel
def _runs_away(state: Scalars, loudness: float, window: float) -> bool:
    """On a plant like none of the worlds, only this shows the harm. A burst's onset rises once, however far."""
    now = state[0]
    now["clock"] += 1.0
    if now["clock"] >= window:
        now["clock"] = 0.0
        if loudness > GROWTH * now["level"]:
            now["rises"], now["level"] = now["rises"] + (now["level"] > 0.0), loudness
        elif GROWTH * loudness < now["level"]:
            now["rises"], now["level"] = 0, loudness
    runaway = bool(now["rises"] >= RUNAWAY)
    now["rises"] = 0 if runaway else now["rises"]  # a milder retreat does not end the count, since it may not help
    return runaway
