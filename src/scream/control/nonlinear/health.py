"""What the nonlinear controller knows of its own condition, in the default controller's terms."""

from scream._checks import Array
from scream._compile import kernel
from scream.control.adaptive import health as linear
from scream.control.adaptive.health import (
    AUTHORITY,
    BINDING,
    BUDGET_LEFT,
    LEAST,
    MODEL_FITS,
    MOST,
    PLANNER,
    PREVIEW_TRUST,
    PROBING,
    SAVING,
    UNKNOWN,
    Health,
)
from scream.control.loop import Loop
from scream.control.nonlinear.planner import FAILED, STATUSES
from scream.control.nonlinear.stages import RECENT, Stages
from scream.control.preview import DISTURBANCE
from scream.control.screening import FAULTS
from scream.models.plant import Plant

FIGURES = linear.FIGURES | {"planner": ", ".join(f"{i}: {status}" for i, status in enumerate(STATUSES))}
NOT_FINITE = "the model is not finite where the plant is"


@kernel
def assess(loop: Loop, line: Stages, out: Array) -> int:
    """Writes the FIGURES. Exported C runs this too."""
    now, base, trust = line.now[0], line.base.now[0], line.path_trust
    saved = base["total"] - line.ours.now[0]["total"]
    out[MODEL_FITS] = 0.0 if loop.sensing.now[0]["faulty"] or now["status"] == FAILED else UNKNOWN
    out[SAVING] = out[LEAST] = out[MOST] = saved / abs(base["total"]) if base["total"] != 0.0 else 0.0
    out[BUDGET_LEFT] = max(now["slack"], 0.0) / ((1.0 - RECENT) * base["size"]) if base["size"] > 0.0 else 0.0
    out[BUDGET_LEFT] = out[BUDGET_LEFT] if line.budget > 0.0 else UNKNOWN
    out[AUTHORITY], out[PLANNER], out[PROBING] = now["authority"], now["status"], 0.0
    out[BINDING], out[PREVIEW_TRUST] = now["binding"] / max(now["counted"], 1.0), UNKNOWN
    if loop.preview.known[DISTURBANCE] and trust.spread.size > 0:
        out[PREVIEW_TRUST] = 0.0
        for c in range(len(trust.spread)):
            weight = trust.agreement[c, 0] / trust.spread[c, 0] if trust.spread[c, 0] > 0.0 else 1.0
            out[PREVIEW_TRUST] += min(max(weight, 0.0), 1.0) / len(trust.spread)
    return 0


def health(loop: Loop, plant: Plant, figures: list[float]) -> Health:
    faults = zip(plant.outputs, loop.sensing.screen.faults, strict=True)
    suspected = [f"the sensor {name} {FAULTS[fault]}" for name, fault in faults if fault]
    known = [None if figure == UNKNOWN else figure for figure in figures]
    return Health(
        model_fits=None if known[MODEL_FITS] is None else False,
        suspected=(*suspected, *[NOT_FINITE] * (figures[PLANNER] == FAILED)),
        saving=figures[SAVING],
        saving_range=(figures[LEAST], figures[MOST]),
        authority=figures[AUTHORITY],
        budget_left=known[BUDGET_LEFT],
        limits_binding=figures[BINDING],
        planner=STATUSES[int(figures[PLANNER])],
        preview_trust=known[PREVIEW_TRUST],
    )
