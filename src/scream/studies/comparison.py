"""Runs several controllers on one scenario."""

import copy
import functools
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from scream import _checks
from scream.files.atomic import PathLike
from scream.files.problem import Scenario
from scream.models.plant import is_linear
from scream.studies import contenders, summaries
from scream.studies.comparators import comparators
from scream.studies.contenders import RECIPES, Recipe, yardsticks
from scream.studies.outcomes import Outcome, Outcomes
from scream.studies.running import run_contender
from scream.studies.verdict import verdict


@dataclass(frozen=True, repr=False)
class Comparison(Outcomes):
    """The `controllers`' outcomes by name, and the comparators in `hindsight`."""

    @property
    def verdict(self) -> str:
        """What was saved, in words."""
        return verdict(self)

    def to_dict(self) -> dict[str, Any]:
        """What `scream run --json` prints."""
        return summaries.summary(self)

    def to_frame(self) -> pd.DataFrame:
        """One row for each controller and comparator. Peaks are measured from the operating point."""
        rows = {name: summaries.figures(self, each) for name, each in (self.controllers | self.hindsight).items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("controller")

    def trajectories(self) -> pd.DataFrame:
        """One row for each controller and step: time, states, actions and cost."""
        runs = {name: outcome.simulation.to_frame() for name, outcome in self.controllers.items() if outcome.simulation}
        return pd.concat(runs, names=["controller"]).reset_index(allow_duplicates=True) if runs else pd.DataFrame()

    def plot(self, path: PathLike) -> None:
        """Draws cumulative cost, the costliest signals and the actions, as PNG, SVG or PDF."""
        from scream.studies import charts, figures

        figures.save(charts.overview(self), path)

    def report(self, path: PathLike) -> None:
        """Writes one self-contained HTML page."""
        from scream.studies.report import write_report

        write_report(self, path)

    def __repr__(self) -> str:
        return f"{self.verdict}\n{self.to_frame().iloc[:, :4]}"

    def _repr_html_(self) -> str:
        from scream.studies.report import summary_html

        return summary_html(self)


def compare(
    scenario: Scenario,
    controllers: Sequence[str] | Mapping[str, Any] | None = None,
    *,
    hindsight: bool = True,
    progress: Callable[[str, int], None] | None = None,
) -> Comparison:
    """Runs controllers on `scenario`, and always LQR and the scenario's base.

    `observer`, `mpc`, `fxlms` and `gpc` are tuned in hindsight on this scenario, `scream` has Theorem 4's constants,
    and `auto` is given nothing. `progress` is called with what is running and the steps done.

    Args:
        controllers: by default, all that suit the scenario. Or a list of names, among which `module:name` is your own.
            Or a mapping from any label to a name, a controller (a copy is run), or a class or function that
            `Scenario.controller` can make one with.

    >>> from scream import load_scenario
    >>> compare(load_scenario("building"), ["observer"], hindsight=False).verdict
    "observer saves 71.2% of LQR's cost."
    """
    _checks.instance("scenario", scenario, Scenario, "scream.load_scenario(path)")
    outcomes = {}
    for name, recipe in _line_up(scenario, controllers).items():
        try:
            outcomes[name] = run_contender(recipe, scenario, {}, progress and functools.partial(progress, name))
        except ValueError as error:
            # A built-in one may be out of reach for a sound scenario; LQR only if soft limits are all that it weighs.
            if recipe.role == "yours" or (recipe.role == "lqr" and not scenario.soft_limits):
                raise
            outcomes[name] = Outcome(None, notes=(f"Not run: {error}.",), role=recipe.role, origin="-")
    if not (hindsight and is_linear(scenario.true_plant or scenario.plant)):
        return Comparison(scenario, outcomes, {})
    if progress:
        progress("hindsight", 0)
    finished = (outcome.simulation for outcome in outcomes.values() if outcome.simulation)
    best = min(finished, key=lambda run: run.total_cost, default=None)
    return Comparison(scenario, outcomes, comparators(scenario, best))


def _line_up(scenario: Scenario, controllers: Sequence[str] | Mapping[str, Any] | None) -> dict[str, Recipe]:
    """In the order of the rows, which ends with the controller that the verdict is about."""
    if controllers is None:
        controllers = [name for name, recipe in RECIPES.items() if recipe.usual(scenario)]
        controllers = controllers if scenario.plant.known else ["auto"]
        controllers = controllers if is_linear(scenario.plant) else ["mpc", "auto"]
    if not isinstance(controllers, Mapping):
        names = [controllers] if isinstance(controllers, str) else list(controllers)
        if not all(isinstance(name, str) for name in names):
            raise TypeError('controllers must be names; give your own a label, as in {"mine": controller}')
        controllers = dict(zip(names, names, strict=True))
    chosen = {str(label): _recipe(label, each) for label, each in controllers.items()}
    for name in yardsticks(scenario):
        if chosen.setdefault(name, RECIPES[name]) is not RECIPES[name]:
            raise ValueError(f"the row {name!r} is what the others are measured against; give yours another label")
    if taken := chosen.keys() & {"best_fixed_policy", "clairvoyant"}:
        raise ValueError(f"the row {min(taken)!r} is a comparator's; give yours another label")
    roles, places = typing.get_args(contenders.Role), {id(each): i for i, each in enumerate(RECIPES.values())}
    return dict(sorted(chosen.items(), key=lambda item: (roles.index(item[1].role), places.get(id(item[1]), 0))))


def _recipe(label: str, given: Any) -> Recipe:
    if isinstance(given, str):
        return contenders.recipe(given)
    if hasattr(given, "step") and not isinstance(given, type):
        return contenders.yours(lambda plant, cost: copy.deepcopy(given))
    if not callable(given):
        raise TypeError(f"controllers[{label!r}] must be a name, a controller or its class; got {type(given).__name__}")
    return contenders.yours(given)
