"""Keeps the pool to its gentler members while the bolder ones may be doing harm.

A wrong model deceives the pool: it shows a saving while the offsets ring the real loop. The budget then stops the
loss, but saves nothing. Members of low gain, which tolerate phase error, often still can.

A disturbance that keeps growing may be a runaway or a real load, and only stopping tells which: ours then fades.
"""

from scream._compile import kernel
from scream._linalg import flushed
from scream._state import Scalars, scalars
from scream.control.adaptive.predict.pool import TIERS, Pool
from scream.control.adaptive.protect.budget import Budget
from scream.control.adaptive.protect.growth import Growth, forget, keeps_growing
from scream.control.adaptive.protect.ledger import Ledger

HARM = 1.1  # our recent cost over the base's
PATIENCE = 20.0  # a retreat lasts until the loop has paid this many times the harm, so that trying again is cheap
PERSISTENCE = 0.5  # windows' worth of harmful steps: the onset of a burst looks harmful for a few
SETTLING = 3.0  # windows for which a tier is tried before it is judged
ECHO = 0.5  # windows for which a runaway may still grow after it is stopped
HEARING = 10.0  # windows within which a real load shows that it has not faded


def retreat() -> Scalars:
    return scalars(depth=0, world=0, runaway=0, steps=0.0, evidence=0.0, harm=0.0, former_depth=0, former_harm=0.0)


@kernel
def reconsider(state: Scalars, watch: Growth, pool: Pool, page: Ledger, book: Budget, held_back: bool) -> int:
    """How many tiers of the pool are left out."""
    now, paid, window = state[0], page.now[0]["recent"], page.window
    now["steps"] += 1.0
    worst = 0
    for j in range(len(page.recent)):
        if book.counting[j] and page.recent[j] < page.recent[worst]:
            worst = j
    runaway = keeps_growing(watch, pool, page)
    if now["runaway"]:
        now["harm"] = max(now["harm"], paid)  # its cost peaks after it is stopped
        if now["depth"] == TIERS and ECHO < now["steps"] / window < HEARING and watch.now[0]["renewed"]:
            now["depth"], now["harm"], now["runaway"] = now["former_depth"], now["former_harm"], 0
    if now["steps"] < SETTLING * window and not runaway:
        return int(now["depth"])
    harmful = held_back and HARM * page.recent[worst] < paid < page.recent[0]
    now["evidence"] = flushed((1.0 - 1.0 / (SETTLING * window)) * now["evidence"] + harmful)
    if (runaway or now["evidence"] > PERSISTENCE * window) and now["depth"] < TIERS:
        now["former_depth"], now["former_harm"] = now["depth"], now["harm"]
        now["harm"] = (now["harm"] if now["depth"] else 0.0) + (paid if runaway else paid - page.recent[worst])
        now["depth"] = TIERS if runaway else now["depth"] + 1
        now["world"], now["runaway"], now["steps"], now["evidence"] = worst, runaway, 0.0, 0.0
    elif now["depth"] > 0 and now["steps"] * paid >= PATIENCE * window * now["harm"]:
        now["depth"], now["steps"] = now["depth"] - 1, 0.0
        forget(watch)
    return int(now["depth"])
