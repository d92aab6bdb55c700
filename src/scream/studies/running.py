"""Runs one contender on a scenario, and notes what its figures alone would hide."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd

from scream._checks import Array
from scream.control.controller import Controller
from scream.control.nonlinear.controller import HeldEstimateMPC, SelfTuning
from scream.errors import DivergenceError, collecting
from scream.files.problem import Scenario, told_the_plant
from scream.models import limits
from scream.models.plant import is_linear
from scream.studies.contenders import Recipe, contender
from scream.studies.outcomes import Outcome, sentence
from scream.studies.tuning import Progress, Settings

_LOOKS = 200  # at the clock and the pool's weights, in a run
_PINNED = 0.9  # the share of the steps at a limit beyond which an input has nothing to decide
_MOST_WARNINGS = 3


def run_contender(recipe: Recipe, scenario: Scenario, options: Settings, progress: Progress = None) -> Outcome:
    informed = recipe.role in ("lqr", "rival", "paper") and not scenario.plant.known
    scenario = told_the_plant(scenario) if informed else scenario
    with collecting() as caught:
        entry = contender(recipe, scenario, options, progress)
        controller, every = entry.controller, max(len(scenario.disturbance) // _LOOKS, 1)
        learns = isinstance(controller, SelfTuning) and not isinstance(controller, HeldEstimateMPC)
        clock: list[float] = []  # as each look starts, and as it ends
        weights: dict[int, dict[str, float]] = {}

        def look(t: int) -> None:
            clock.append(time.thread_time())
            if learns:
                weights[t] = controller.weights
            clock.append(time.thread_time())

        origin = "your K" if recipe.role == "lqr" and "K" in {**scenario.options, **options} else recipe.origin
        origin = "tuned in hindsight" if entry.tuned else "you" if recipe.role == "rival" and options else origin
        told = Outcome(None, entry.settings, entry.tuned, role=recipe.role, origin=origin)
        try:
            run = scenario.simulate(controller, progress=progress, recorder=look, every=every)
        except DivergenceError as error:
            return replace(told, notes=(sentence(error), *_warnings(caught)))
    actuator = limits.actuator(scenario.plant, {**scenario.options, **options})
    own = [each for each in caught if each not in scenario.warnings]  # those were told as it was loaded
    notes = _warnings(own) + _pinned_input(scenario, actuator, run.actions) * (recipe.role == "lqr")
    notes += ["It is given the true plant of step 0, which auto has to learn."] * informed
    if isinstance(controller, Controller) and is_linear(controller.plant) and not is_linear(scenario.plant):
        notes += ["It is designed for the plant at its operating point."] * (recipe.role != "base")
    if not keeps_limits(actuator, run.actions):
        notes.append("It broke the actuator's limits, which the others kept; let it take u_min, u_max and du_max.")
    stretches = np.diff(clock)[1::2]  # their median is blind to compiling
    return replace(
        told,
        simulation=run,
        seconds_per_step=float(np.median(stretches)) / every if len(stretches) else None,
        notes=tuple(notes),
        weights=pd.DataFrame.from_dict(weights, orient="index") if weights else None,
        controller=controller,
        health=controller.health if learns else None,
    )


def keeps_limits(actuator: limits.Actuator, actions: Array) -> bool:
    first, slack = np.clip(actuator.rest, actuator.lowest, actuator.highest), 1e-9 * abs(actions).max(axis=0)
    in_range = (actions >= actuator.lowest - slack) & (actions <= actuator.highest + slack)
    return bool(in_range.all() and (abs(np.diff(actions, axis=0, prepend=[first])) <= actuator.fastest + slack).all())


def _warnings(caught: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(caught))
    more = len(distinct) - _MOST_WARNINGS
    return [*map(sentence, distinct[:_MOST_WARNINGS]), *[f"{more} more warnings followed."] * (more > 0)]


def _pinned_input(scenario: Scenario, actuator: limits.Actuator, actions: Array) -> list[str]:
    """A note, if an input hardly ever leaves its limit. Under a price or a soft limit, LQR's says nothing of that."""
    pinned = ((actions <= actuator.lowest) | (actions >= actuator.highest)).mean(axis=0)
    if pinned.max() <= _PINNED or scenario.soft_limits or getattr(scenario.preview, "price", None) is not None:
        return []
    return [
        f"{scenario.plant.inputs[pinned.argmax()]} is at a limit in {pinned.max():.0%} of the steps, so there is "
        "little to decide. Limits are absolute, and not measured from u_op."
    ]
