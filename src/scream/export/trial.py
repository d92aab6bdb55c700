"""What cutting a controller down has cost, where there is no scenario to try it on."""

import warnings

from scream._stateful import replaced, snapshot
from scream.control.controller import Controller
from scream.errors import DivergenceError, ScreamWarning
from scream.export import recording
from scream.export.fitting import Fitted
from scream.models.plant import is_linear
from scream.simulation.runs import simulate

STEPS, FEWEST_STEPS = 2000, 500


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
    try:
        with warnings.catch_warnings(action="ignore", category=ScreamWarning):
            fixed = {"learn_plant": False} if is_linear(plant) else {}
            fresh = (replaced(each, plant=plant, **fixed) for each in (chosen.controller, full))
            ours, theirs = (simulate(plant, each, record).total_cost for each in fresh)
    except (DivergenceError, ValueError) as error:  # the user's K or base may not suit a plant that was learnt
        return None, [f"A trial on {source} failed: {error}. Try it on a record of your own."]
    if not theirs > 0:
        return None, []
    return ours / theirs, [f"On {source}, it costs {ours / theirs:.3f} of the full controller's cost."]
