"""Tunes a rival in hindsight, on the very scenario that it is judged by."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from scream.errors import DivergenceError, collecting
from scream.files.problem import Scenario

REVISION = 2  # of how rivals are tuned; a sweep redoes its cells when this rises
_PAST_THE_BEST = 0.2  # the rise in cost at which a ladder is left
_BETWEEN_RUNGS = (1.8, 1.33)  # factors that halve a half decade, twice

Settings = dict[str, Any]
Ladders = Sequence[Sequence[Settings]]
Progress = Callable[[int], None] | None


def best_settings(
    make: Callable[..., Any], ladders: Ladders, refined: str, scenario: Scenario, options: Settings, progress: Progress
) -> Settings:
    """The best of what `options` leave open. Each ladder is climbed until the cost is well past its best."""
    trials: list[tuple[float, Settings]] = []

    def attempt(settings: Settings) -> float:
        with collecting():  # a trial's troubles are not the chosen run's
            try:
                total = scenario.simulate(make(**settings | options), progress=progress).total_cost
            except DivergenceError:
                total = math.inf
        trials.append((total, settings))
        return total

    def leader() -> Settings:
        return min(trials, key=lambda trial: trial[0])[1] if trials else {}

    for ladder in ladders:
        lowest = math.inf
        for rung in ladder:
            settings = {name: value for name, value in rung.items() if name not in options}
            if settings and all(settings != tried for _, tried in trials):
                total = attempt(settings)
                lowest = min(lowest, total)
                if total > lowest + _PAST_THE_BEST * abs(lowest):
                    break
    for factor in _BETWEEN_RUNGS if refined in leader() else ():
        centre = leader()
        for value in (centre[refined] / factor, centre[refined] * factor):
            attempt(centre | {refined: value})
    return leader()
