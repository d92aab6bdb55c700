"""What the default controller knows of its own condition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream.control.adaptive.plan.solver import STATUSES
from scream.control.adaptive.protect.diagnosis import REVERSED
from scream.control.adaptive.protect.ledger import APPLIED, BASE, OURS
from scream.control.adaptive.protect.residuals import REFUTED, ResidualTest
from scream.control.adaptive.review.belief import Belief
from scream.control.adaptive.stages import Stages
from scream.control.loop import Loop
from scream.control.screening import FAULTS
from scream.models.plant import Plant

WEAK = 0.25  # of an actuator's declared effect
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
    "probing": "1 if the last action held a probe, or else 0",
}
MODEL_FITS, SAVING, LEAST, MOST, AUTHORITY, BUDGET_LEFT, BINDING, PLANNER, PREVIEW_TRUST, PROBING = range(len(FIGURES))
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
        probing: whether a random probe is being added, to learn the plant or to try an actuator.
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
    probing: bool = False


def health(
    loop: Loop, line: Stages, plants: Sequence[Plant], figures: Sequence[float], learnt: Sequence[str]
) -> Health:
    """The model is the first of `plants`, and `figures` are from `assess`."""
    model, best = plants[0], int(line.residuals.ratios[: len(plants)].argmin())
    faults = zip(model.outputs, loop.sensing.screen.faults, strict=True)
    suspected = [f"the sensor {name} {FAULTS[fault]}" for name, fault in faults if fault]
    suspected += [actuator_fault(line, model, k) for k in np.flatnonzero(line.fallback.diagnosis.failed).tolist()]
    suspected += learnt
    if figures[MODEL_FITS] == 0.0 and not suspected:
        suspected.append(f"the plant is nearer to one that {difference(model, plants[best])}")
    if line.fallback.runaway.now["stopped"][0]:
        suspected.append("the offsets may have made the disturbance grow, so the base drives alone for now")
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
        probing=bool(figures[PROBING]),
    )


@kernel
def assess(loop: Loop, line: Stages, out: Array) -> int:
    """Writes the FIGURES. Exported C runs this too."""
    now, page, book, test = line.now[0], line.ledger, line.budget, line.residuals
    failed = loop.sensing.now[0]["faulty"] > 0
    for fault in line.fallback.diagnosis.failed:
        failed |= fault != 0
    least, most, own, left = math.inf, -math.inf, _saving(page.totals, OURS, 0), math.inf
    nearest = _nearest(test)
    for j in range(len(test.possible)):
        if test.possible[j] and test.ratios[j] < test.bars[j] * nearest:
            ours, applied = _saving(page.totals, OURS, j), _saving(page.totals, APPLIED, j)
            least, most = min(least, ours, applied), max(most, ours, applied)
        if test.possible[j]:
            lately = page.now[0]["plain"] / page.window
            left = min(left, max(min(book.slacks[j], book.accounts[j]), 0.0) / lately if lately > 0.0 else 0.0)
    out[MODEL_FITS] = 0.0 if failed else _fits(test)
    out[SAVING] = min(least, 0.0) if failed else min(least, own) if out[MODEL_FITS] == 0.0 else own
    out[LEAST], out[MOST], out[AUTHORITY] = min(least, out[SAVING]), most, now["authority"]
    out[BUDGET_LEFT] = left if book.cautions[0] != 0.0 else UNKNOWN
    out[BINDING], out[PLANNER] = now["binding"] / max(now["counted"], 1.0), line.planner.solver.now[0]["status"]
    out[PREVIEW_TRUST] = line.offset_trust.now[0]["weight"] if line.offset_trust.now[0]["heard"] else UNKNOWN
    out[PROBING] = line.fallback.probe.applied[0] != 0.0
    return 0


@kernel
def _saving(totals: Array, whose: int, j: int) -> float:
    return float((totals[BASE, j] - totals[whose, j]) / abs(totals[BASE, j])) if totals[BASE, j] != 0.0 else 0.0


@kernel
def _nearest(test: ResidualTest) -> float:
    """The ratio of the candidate that fits best."""
    least = 1.0
    for j in range(len(test.possible)):
        least = min(least, test.ratios[j]) if test.possible[j] else least
    return least


@kernel
def _fits(test: ResidualTest) -> float:
    """The model is confirmed only when every other plant is ruled out."""
    if REFUTED * _nearest(test) < 1.0:
        return 0.0
    confirmed = False
    for j in range(1, len(test.possible)):
        if test.possible[j] and test.ratios[j] != 1.0:
            return UNKNOWN
        confirmed |= not test.possible[j]
    return 1.0 if confirmed else UNKNOWN


def actuator_fault(line: Stages, model: Plant, k: int) -> str:
    fault = "reversed" if line.fallback.diagnosis.failed[k] == REVERSED else "dead or weak"
    return f"the actuator {model.inputs[k]} seems {fault}"


def plant_faults(belief: Belief, *, base_holds: bool) -> list[str]:
    """What the fitted plant shows to be amiss."""
    found = [
        f"the actuator {name} seems {'reversed' if high < -WEAK / 2 else 'dead or weak'}: it has {low:.2g} to "
        f"{high:.2g} of its effect"
        for name, (low, high) in zip(belief.plant.inputs, belief.gains, strict=False)
        if high < WEAK
    ]
    return found + ["the base would not hold the plant as it is now, so LQR has taken its place"] * (not base_holds)


def difference(model: Plant, other: Plant) -> str:
    """How `other` differs from the model, in words."""
    if other.A.shape != model.A.shape:
        return "has other modes"
    gain, late = float(np.sum(other.B * model.B) / np.sum(model.B**2)), other.delay - model.delay
    parts = [f"has about {gain:.2g} times the gain"] * (abs(gain - 1) > 0.01)
    parts += [f"acts {abs(late)} step{'s' * (abs(late) > 1)} {'later' if late > 0 else 'sooner'}"] * (late != 0)
    return " and ".join(parts + ["has other modes"] * (not np.array_equal(other.A, model.A))) or "differs"
