"""What the default controller knows of its own condition."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scream.control.adaptive.plan.solver import STATUSES
from scream.control.adaptive.stages import Stages
from scream.control.loop import Loop
from scream.control.screening import FAULTS
from scream.models.plant import Plant

CLEARLY_BETTER = 2.0  # the ratio of misfits from which one plant is said to fit better than another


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
        limits_binding: the share of about the last 1,000 steps in which a limit changed the plan.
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


def health(loop: Loop, line: Stages, plants: Sequence[Plant]) -> Health:
    """The model is the first of `plants`."""
    model, now, court, page = plants[0], line.now[0], line.witnesses, line.ledger
    faults = zip(model.outputs, loop.sensing.screen.faults, strict=True)
    failures = [f"the sensor {name} {FAULTS[fault]}" for name, fault in faults if fault]
    failures += [actuator_fault(line, model, k) for k in np.flatnonzero(line.actuators.failed)]
    fits, doubts = _verdict(line, plants)

    possible = court.possible.astype(bool)
    totals = np.where(page.totals != 0, page.totals, np.inf)
    savings = (page.totals - page.now["total"][0]) / abs(totals)
    least, most = float(savings[possible].min()), float(savings[possible].max())
    saving = min(least, 0.0) if failures else min(least, savings[0]) if fits is False else savings[0]
    lately = page.recent / page.window
    steps = line.budget.slacks / np.where(lately > 0, lately, np.inf)
    return Health(
        model_fits=False if failures else fits,
        suspected=(*failures, *doubts),
        saving=float(saving),
        saving_range=(min(least, float(saving)), most),
        authority=float(now["authority"]),
        budget_left=float(steps[line.budget.counting != 0].min()) if line.budget.caution else None,
        limits_binding=float(now["binding"] / max(now["counted"], 1.0)),
        planner=STATUSES[line.planner.solver.now["status"][0]],
        preview_trust=float(line.offset_trust.now["preview"][0]) if line.offset_trust.now["heard"][0] else None,
    )


def actuator_fault(line: Stages, model: Plant, k: int) -> str:
    gain = line.actuators.gains[k]
    kind = "reversed" if gain < -0.1 else "dead" if gain < 0.025 else "weak"
    return f"the actuator {model.inputs[k]} seems {kind}: it has {round(gain, 2) + 0:g} times the effect in the model"


def difference(model: Plant, other: Plant) -> str:
    """How `other` differs from the model, in words."""
    if other.A.shape != model.A.shape:
        return "has other modes"
    gain, late = float(np.sum(other.B * model.B) / np.sum(model.B**2)), other.delay - model.delay
    parts = [f"has about {gain:.2g} times the gain"] * (abs(gain - 1) > 0.01)
    parts += [f"acts {abs(late)} step{'s' * (abs(late) > 1)} {'later' if late > 0 else 'sooner'}"] * (late != 0)
    return " and ".join(parts + ["has other modes"] * (not np.array_equal(other.A, model.A))) or "differs"


def _verdict(line: Stages, plants: Sequence[Plant]) -> tuple[bool | None, list[str]]:
    court = line.witnesses
    others = np.flatnonzero(court.testable)[1:]
    if len(others):
        misfits, best = court.misfits + court.now["floor"][0], others[court.misfits[others].argmin()]
        if misfits[0] > CLEARLY_BETTER * misfits[best]:
            return False, [f"the plant is nearer to one that {difference(plants[0], plants[best])}"]
        if not court.possible[others].all() and court.misfits[0] <= 1e-3 * np.median(misfits[others]):
            return True, []
    return None, []
