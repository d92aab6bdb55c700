"""The one registry of the controllers that a scenario is run with. Rivals are tuned in hindsight."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from scream.control.adaptive.controller import AutoScreamControl
from scream.control.baselines.bandit import BanditGPC
from scream.control.baselines.feedback import LQR, Baseline, DisturbanceObserver
from scream.control.baselines.fxlms import FilteredXLMS
from scream.control.baselines.h_infinity import HInfinity
from scream.control.baselines.marc import MARC
from scream.control.baselines.mpc import OffsetFreeMPC
from scream.control.baselines.prodr import ProDR
from scream.control.baselines.response import DisturbanceResponseControl
from scream.control.controller import Controller
from scream.control.nonlinear.controller import NonlinearScreamControl
from scream.control.paper.scream import GPC, ScreamControl
from scream.files.problem import Scenario, keywords_for, state_weights
from scream.learning.learner import Learner
from scream.models.plant import check_plant
from scream.models.preview import Preview
from scream.models.riccati import STABLE, spectral_radius
from scream.studies import makers, searches
from scream.studies.learners import LEARNERS
from scream.studies.searches import Maker, Search
from scream.studies.tuning import Ladders, Progress, Settings, best_settings

BANDWIDTHS = (1.0, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002)
FILTER_TAPS = (16, 64, 256)
FILTER_RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
SLACKS = (0.01, 0.05, 0.2, 1.0, 10.0)
REDUCED = "dac-"  # for disturbance-action control

Role = Literal["lqr", "base", "rival", "paper", "yours", "auto"]  # in the order of a table's rows


def always(_: Scenario) -> bool:
    return True


def never(_: Scenario) -> bool:
    return False


@dataclass(frozen=True)
class Recipe:
    """`kind` is called with the plant, the cost, and each of the scenario's settings that it names.

    Attributes:
        origin: what sets it, if it is not tuned.
        ladders: lists of settings for a scenario, each climbed until the cost is past its best.
        usual: whether it runs on a scenario when no controller is named.
        search: in place of `ladders`, for a controller that needs more than that. It is also given the user's options.
        also: other constructors, whose keywords a sweep may set.
        learner: what it puts through the paper's reduction, if anything.
    """

    kind: Maker
    role: Role
    origin: str = "its defaults"
    ladders: Callable[[Scenario], Ladders] = lambda _: ()
    usual: Callable[[Scenario], bool] = always
    search: Callable[[Scenario, Settings], Search] | None = None
    also: tuple[Maker, ...] = ()
    learner: Maker | None = None


@dataclass(frozen=True)
class Contender:
    controller: Any
    settings: Settings
    tuned: bool  # in hindsight


def _bandwidths(_: Scenario) -> Ladders:
    return [[{"bandwidth": bandwidth}] for bandwidth in BANDWIDTHS]


def _filters(_: Scenario) -> Ladders:
    return [[{"taps": taps, "rate": rate} for rate in FILTER_RATES] for taps in FILTER_TAPS]


def _cancels_noise(scenario: Scenario) -> bool:
    """A stable plant whose outputs are to be silenced, given an upstream signal or an impulse response."""
    plant = scenario.plant
    if plant.C is None or scenario.reference is not None or scenario.preview is not None:
        return False
    finite_response = len(plant.A) > 1 and not np.tril(plant.A).any()
    return finite_response or (scenario.forecast is not None and spectral_radius(plant.A) <= STABLE)


def _regulates(scenario: Scenario) -> bool:
    """Whether a controller that knows no prices, soft limits or paths is worth a row."""
    goals = [rows for name, rows in vars(scenario.preview or Preview()).items() if name != "disturbance"]
    return bool(state_weights(scenario).any()) and all(rows is None for rows in goals)


def _suits_the_paper(scenario: Scenario) -> bool:
    """On a long impulse response its step takes longer than all the others' tuning."""
    return _regulates(scenario) and not _cancels_noise(scenario)


def yardsticks(scenario: Scenario) -> list[str]:
    """The contenders that the others are measured against."""
    return ["lqr", "base"] if _has_base(scenario) else ["lqr"]


def _has_base(scenario: Scenario) -> bool:
    return scenario.base is not None


RECIPES = {
    "lqr": Recipe(LQR, "lqr", "Riccati"),
    "base": Recipe(Baseline, "base", "you", usual=_has_base, search=searches.base),
    "observer": Recipe(DisturbanceObserver, "rival", ladders=_bandwidths, usual=_regulates),
    "mpc": Recipe(OffsetFreeMPC, "rival", ladders=_bandwidths),
    "fxlms": Recipe(FilteredXLMS, "rival", ladders=_filters, usual=_cancels_noise),
    "gpc": Recipe(GPC, "rival", usual=_regulates, search=searches.gpc),
    "drc": Recipe(DisturbanceResponseControl, "rival", usual=never, search=searches.drc),
    "bandit-gpc": Recipe(BanditGPC, "rival", usual=never, search=searches.bandit_gpc),
    "marc": Recipe(MARC, "rival", usual=never, search=searches.marc),
    "prodr": Recipe(ProDR, "rival", usual=never, search=searches.prodr),
    "hinf": Recipe(HInfinity, "rival", ladders=lambda _: [[{"slack": slack}] for slack in SLACKS], usual=never),
    "scream": Recipe(
        ScreamControl,
        "paper",
        "Theorem 4",
        usual=_suits_the_paper,
        search=searches.paper,
        also=(ScreamControl.from_bounds,),
    ),
    "lazy-scream": Recipe(
        ScreamControl.from_bounds, "paper", "Theorem 4", usual=never, search=partial(searches.paper, lazy=True)
    ),
    "auto": Recipe(AutoScreamControl, "auto", "itself", also=(NonlinearScreamControl,)),
}


def recipe(name: str) -> Recipe:
    """A built-in one, or the user's class or function at `module:name`. With `dac-` before it, a learner's name."""
    if name.startswith(REDUCED):
        return reduced(makers.find(name.removeprefix(REDUCED), LEARNERS, Learner))
    if name in RECIPES:
        return RECIPES[name]
    kind = makers.find(name, dict.fromkeys(RECIPES, Recipe), Controller)
    if isinstance(kind, type) and issubclass(kind, Learner):
        raise ValueError(f"{name} is a learner; to make a controller of it, give {REDUCED}{name}")
    return yours(kind)


def reduced(learner: Maker) -> Recipe:
    return Recipe(
        partial(searches.through, learner), "rival", search=partial(searches.reduction, learner), learner=learner
    )


def yours(kind: Maker) -> Recipe:
    return Recipe(kind, "yours", "you")


def check_options(name: str, options: list[str]) -> None:
    found = recipe(name)
    parameters = [each for kind in (found.kind, *found.also) for each in inspect.signature(kind).parameters.values()]
    known = sorted({each.name for each in parameters} - {"plant", "cost"})
    for option in () if any(each.kind is each.VAR_KEYWORD for each in parameters) else options:
        if option not in known:
            raise ValueError(f"the controller {name} has no option {option!r}; choose from: {', '.join(known)}")


def contender(chosen: str | Recipe, scenario: Scenario, options: Settings, progress: Progress = None) -> Contender:
    """A new controller. What `options` leave open is tuned, or taken from Theorem 4."""
    found = recipe(chosen) if isinstance(chosen, str) else chosen
    if found.role == "yours":
        return Contender(_make_yours(found.kind, scenario, options), options, False)
    if found.search is not None and found.role != "base":
        check_plant(scenario.plant)  # the search rests on its matrices
    plain = Search(partial(scenario.controller, found.kind), found.ladders(scenario))
    search = plain if found.search is None else found.search(scenario, options)
    best = best_settings(
        partial(search.make, **search.fixed or {}), search.ladders, search.refined, scenario, options, progress
    )
    settings = (search.fixed or {}) | best | options
    return Contender(search.make(**settings), settings, bool(best))


def _make_yours(kind: Maker, scenario: Scenario, options: Settings) -> Any:
    """Like a theorem's controller, it is told the horizon if it names that."""
    signature, label = inspect.signature(kind), getattr(kind, "__name__", "your controller")
    told = {"horizon": len(scenario.disturbance)} if "horizon" in signature.parameters else {}
    keywords = keywords_for(kind, scenario, told | options)
    try:
        signature.bind(scenario.plant, scenario.cost, **keywords)
    except TypeError as error:
        raise ValueError(
            f"{label} is called with (plant, cost), and with the scenario's settings that it names; but: {error}. "
            "Give its other arguments defaults"
        ) from None
    made = kind(scenario.plant, scenario.cost, **keywords)
    if not callable(getattr(made, "step", made)):
        raise ValueError(f"{label} must return a controller, with a step(x) method; got {type(made).__name__}")
    return made
