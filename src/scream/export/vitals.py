"""The default controller's health as numbers, for C."""

import math

from scream._checks import Array
from scream._compile import kernel
from scream.control.adaptive.health import CLEARLY_BETTER
from scream.control.adaptive.stages import Stages
from scream.control.loop import Loop

FIGURES = {
    "model_fits": "1: the data confirm the model, 0: they refute it, or something has failed, -1: they cannot tell",
    "saving": "the share of the base's cost saved so far",
    "least_saving": "the least of that share, over the plants that are still possible",
    "most_saving": "the most of it",
    "authority": "the part of the learnt offset that was applied at the last step",
    "budget_left": "the least slack, in steps of the base's recent cost; -1 if there is no budget",
    "limits_binding": "the share of about the last 1,000 steps in which a limit changed the plan",
    "planner": "0: no limit binds, 1: solved, 2: out of iterations, 3: out of room",
    "preview_trust": "the weight of a previewed disturbance, from 0 to 1; -1 before any is given",
}
MODEL_FITS, SAVING, LEAST, MOST, AUTHORITY, BUDGET_LEFT, BINDING, PLANNER, PREVIEW_TRUST = range(len(FIGURES))
UNKNOWN = -1.0


@kernel
def assess(loop: Loop, line: Stages, out: Array) -> int:
    now, page, book, failed = line.now[0], line.ledger, line.budget, False
    for fault in loop.sensing.screen.faults:
        failed |= fault != 0
    for fault in line.actuators.failed:
        failed |= fault != 0
    least, most, own, left = math.inf, -math.inf, 0.0, math.inf
    for j in range(len(page.totals)):
        saving = (page.totals[j] - page.now[0]["total"]) / abs(page.totals[j]) if page.totals[j] != 0.0 else 0.0
        own = saving if j == 0 else own
        if line.witnesses.possible[j]:
            least, most = min(least, saving), max(most, saving)
        if book.counting[j]:
            lately = page.recent[j] * (1.0 - page.forgetting)
            left = min(left, book.slacks[j] / lately if lately > 0.0 else 0.0)
    out[MODEL_FITS] = 0.0 if failed else _fits(line)
    out[SAVING] = min(least, 0.0) if failed else min(least, own) if out[MODEL_FITS] == 0.0 else own
    out[LEAST], out[MOST], out[AUTHORITY] = min(least, out[SAVING]), most, now["authority"]
    out[BUDGET_LEFT] = left if book.caution != 0.0 else UNKNOWN
    out[BINDING], out[PLANNER] = now["binding"] / max(now["counted"], 1.0), line.planner.solver.now[0]["status"]
    out[PREVIEW_TRUST] = line.offset_trust.now[0]["preview"] if line.offset_trust.now[0]["heard"] else UNKNOWN
    return 0


@kernel
def _fits(line: Stages) -> float:
    court, others, worse, ruled_out = line.witnesses, 0, 0, False
    floor = court.now[0]["floor"]
    for j in range(1, len(court.misfits)):
        if court.testable[j]:
            if court.misfits[0] + floor > CLEARLY_BETTER * (court.misfits[j] + floor):
                return 0.0
            others += 1
            worse += court.misfits[0] <= 1e-3 * (court.misfits[j] + floor)
            ruled_out |= not court.possible[j]
    return 1.0 if ruled_out and 2 * worse >= others else UNKNOWN
