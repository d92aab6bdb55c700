"""Rehearses an export on a scenario: what it learns there, and what a smaller pool or freezing costs."""

import copy
from collections.abc import Callable

from scream.control.controller import Controller
from scream.export.fitting import Fitted
from scream.export.trial import check_held
from scream.files.scenario import Scenario
from scream.studies.contenders import RECIPES, contender, yardsticks
from scream.studies.running import run_contender


def rehearse(
    scenario: Scenario,
    name: str,
    fit: Callable[[Controller, bool], Fitted],
    *,
    frozen: bool,
    fresh: bool,
    progress: Callable[[str, int], None],
) -> tuple[Fitted, dict[str, float]]:
    """What to export, and total costs in double precision. A yardstick that diverges has none.

    `fit` takes a controller, and whether to freeze it.
    """

    def cost(what: str, controller: Controller) -> float:
        return scenario.simulate(controller, progress=lambda done: progress(what, done)).total_cost

    full = contender(name, scenario, {}, lambda done: progress(name, done)).controller
    new = fit(full, frozen)
    trained = contender(name, scenario, new.changes).controller if new.changes else full
    runs = {each: run_contender(RECIPES[each], scenario, {}).simulation for each in yardsticks(scenario)}
    costs = {each: run.total_cost for each, run in runs.items() if run is not None}
    costs["exported"] = cost(name, trained)
    if new.changes:
        costs["full"] = cost("the full pool", full)
        check_held(costs["exported"], costs["full"], "this scenario")
    chosen = new if fresh else fit(trained, frozen)
    if frozen:
        costs["frozen"] = cost("frozen", copy.deepcopy(chosen.controller))
    return chosen, costs
