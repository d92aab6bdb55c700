"""What cutting a controller down has cost, where there is no scenario to try it on."""

import math
import warnings

from scream._stateful import replaced, snapshot
from scream.control.controller import Controller
from scream.errors import DivergenceError, ScreamWarning
from scream.export import recording
from scream.export.fitting import Fitted
from scream.models.plant import is_linear
from scream.simulation.runs import simulate

STEPS, FEWEST_STEPS = 2000, 500
LOST = 100  # times the full controller's cost: a cut that only learns less stays far below it


def trial(full: Controller, chosen: Fitted) -> tuple[float | None, list[str]]:
    """The ratio of the two costs, each from a fresh start on the model, and a sentence that says so."""
    if not chosen.changes:
        return None, []
    record, source, plant = (
        snapshot(full).portable["history"],
        "the disturbances that it last met",
        recording.plant_of(full),
    )
    if len(record) < FEWEST_STEPS or plant.C is not None:  # behind sensors, the history is not the disturbance
        record, source = recording.made_up(full, STEPS), "made-up tones in noise"
    ours = theirs = math.inf
    try:
        with warnings.catch_warnings(action="ignore", category=ScreamWarning):
            fixed = {"learn_plant": False} if is_linear(plant) else {}
            whole, cut = (replaced(each, plant=plant, **fixed) for each in (full, chosen.controller))
            theirs = simulate(plant, whole, record).total_cost
            ours = simulate(plant, cut, record).total_cost
    except (DivergenceError, ValueError) as error:  # the user's K or base may not suit a plant that was learnt
        if theirs == math.inf:
            return None, [f"A trial on {source} failed: {error}. Try it on a record of your own."]
    check_held(ours, theirs, source)
    if not theirs > 0:
        return None, []
    return ours / theirs, [f"On {source}, it costs {ours / theirs:.3f} of the full controller's cost."]


def check_held(ours: float, theirs: float, source: str) -> None:
    """Refuses a cut that costs `ours`, where the full controller costs `theirs`."""
    if ours > LOST * theirs > 0:
        raise ValueError(
            f"cut down to this budget, the controller loses the plant on {source}, where the full one holds it. "
            "Allow more memory or instructions"
        )
