"""What the default controller knows of its own condition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream.control.adaptive.plan.solver import STATUSES
from scream.control.adaptive.protect.actuators import FAILED
from scream.control.adaptive.stages import Stages
from scream.control.loop import Loop
from scream.control.screening import FAULTS
from scream.models.plant import Plant

CLEARLY_BETTER = 2.0  # the ratio of misfits from which one plant is said to fit better than another
FIGURES = {
    "model_fits": "1: the data confirm the model, 0: they refute it, or something has failed, -1: they cannot tell",
    "saving": "the share of the base's cost saved so far",
    "least_saving": "the least of that share, over the plants that are still possible",
    "most_saving": "the most of it",
    "authority": "the part of the learnt offset that was applied at the last step",
    "budget_left": "the least slack, in steps of the base's recent cost; -1 if there is no budget",
    "limits_binding": "the share of about the last 1,000 steps in which a limit changed the action",
    "planner": "0: no limit binds, 1: solved, 2: out of iterations, 3: out of room",
    "preview_trust": "the weight of a previewed disturbance, from 0 to 1; -1 before any is given",
}
MODEL_FITS, SAVING, LEAST, MOST, AUTHORITY, BUDGET_LEFT, BINDING, PLANNER, PREVIEW_TRUST = range(len(FIGURES))
UNKNOWN = -1.0


@dataclass(frozen=True)
class Health:
    """A controller's account of itself.

    Attributes:
        model_fits: None if the data cannot tell, which is so where any error could pass for a disturbance.
        suspected: each fault or error of the model that is suspected now, in words.
        saving: the share of the base's cost saved so far. If the model is refuted it is the least of `saving_range`,
            and while a sensor or an actuator has failed it is at most 0.
        saving_range: the least and the most of that share, over the plants that are still possible.
        authority: the part of the learnt offset that was applied at the last step.
        budget_left: the least slack over those plants, in steps of the base's recent cost. None if there is no budget.
        limits_binding: the share of about the last 1,000 steps in which a limit changed the action.
        planner: "no limit binds", "solved", or why the last solve stopped early: "out of iterations", "out of room".
        preview_trust: the weight, from 0 to 1, of a previewed disturbance in the offset. None before any is given.
    """

    model_fits: bool | None
    suspected: tuple[str, ...]
    saving: float
    saving_range: tuple[float, float]
    authority: float
    budget_left: float | None
    limits_binding: float
    planner: str
    preview_trust: float | None


def health(loop: Loop, line: Stages, plants: Sequence[Plant], figures: Sequence[float]) -> Health:
    """The model is the first of `plants`, and `figures` are from `assess`."""
    model, court = plants[0], line.witnesses
    faults = zip(model.outputs, loop.sensing.screen.faults, strict=True)
    suspected = [f"the sensor {name} {FAULTS[fault]}" for name, fault in faults if fault]
    suspected += [actuator_fault(line, model, k) for k in np.flatnonzero(line.actuators.failed).tolist()]
    if figures[MODEL_FITS] == 0.0 and not suspected:
        nearest = min(np.flatnonzero(court.testable)[1:], key=lambda j: court.misfits[j])
        suspected.append(f"the plant is nearer to one that {difference(model, plants[nearest])}")
    if line.retreat["depth"][0]:
        doubt = difference(model, plants[min(line.retreat["world"][0], len(plants) - 1)])
        harm = "may have made the disturbance grow" if line.retreat["runaway"][0] else f"do harm if the plant {doubt}"
        suspected.append(f"bold offsets {harm}, so they are left out for now")
    return Health(
        model_fits=None if figures[MODEL_FITS] == UNKNOWN else bool(figures[MODEL_FITS]),
        suspected=tuple(suspected),
        saving=figures[SAVING],
        saving_range=(figures[LEAST], figures[MOST]),
        authority=figures[AUTHORITY],
        budget_left=None if figures[BUDGET_LEFT] == UNKNOWN else figures[BUDGET_LEFT],
        limits_binding=figures[BINDING],
        planner=STATUSES[int(figures[PLANNER])],
        preview_trust=None if figures[PREVIEW_TRUST] == UNKNOWN else figures[PREVIEW_TRUST],
    )


@kernel
def assess(loop: Loop, line: Stages, out: Array) -> int:
    """Writes the FIGURES. Exported C runs this too."""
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
            lately = page.recent[j] / page.window
            left = min(left, book.slacks[j] / lately if lately > 0.0 else 0.0)
    out[MODEL_FITS] = 0.0 if failed else _fits(line)
    out[SAVING] = min(least, 0.0) if failed else min(least, own) if out[MODEL_FITS] == 0.0 else own
    out[LEAST], out[MOST], out[AUTHORITY] = min(least, out[SAVING]), most, now["authority"]
    out[BUDGET_LEFT] = left if book.cautions[0] != 0.0 else UNKNOWN
    out[BINDING], out[PLANNER] = now["binding"] / max(now["counted"], 1.0), line.planner.solver.now[0]["status"]
    out[PREVIEW_TRUST] = line.offset_trust.now[0]["preview"] if line.offset_trust.now[0]["heard"] else UNKNOWN
    return 0


@kernel
def _fits(line: Stages) -> float:
    """The model is confirmed only when every other plant is ruled out: a witness may be blind to a wrong gain."""
    court, confirmed = line.witnesses, len(line.witnesses.misfits) > 1
    floor = court.now[0]["floor"]
    for j in range(1, len(court.misfits)):
        if court.testable[j] and court.misfits[0] + floor > CLEARLY_BETTER * (court.misfits[j] + floor):
            return 0.0
        confirmed &= not court.possible[j]
    return 1.0 if confirmed else UNKNOWN


def actuator_fault(line: Stages, model: Plant, k: int) -> str:
    gain = line.actuators.gains[k]
    kind = "reversed" if gain < -FAILED else "dead or weak"  # a trial measures the gain only roughly
    return f"the actuator {model.inputs[k]} seems {kind}"


def difference(model: Plant, other: Plant) -> str:
    """How `other` differs from the model, in words."""
    if other.A.shape != model.A.shape:
        return "has other modes"
    gain, late = float(np.sum(other.B * model.B) / np.sum(model.B**2)), other.delay - model.delay
    parts = [f"has about {gain:.2g} times the gain"] * (abs(gain - 1) > 0.01)
    parts += [f"acts {abs(late)} step{'s' * (abs(late) > 1)} {'later' if late > 0 else 'sooner'}"] * (late != 0)
    return " and ".join(parts + ["has other modes"] * (not np.array_equal(other.A, model.A))) or "differs"
