"""The one registry of the controllers that a scenario is run with. Rivals are tuned in hindsight."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from scream._stateful import replaced
from scream.control.adaptive.controller import AutoScreamControl
from scream.control.baselines.bandit import BanditGPC
from scream.control.baselines.feedback import LQR, Baseline, DisturbanceObserver
from scream.control.baselines.fxlms import FilteredXLMS
from scream.control.baselines.h_infinity import HInfinity
from scream.control.baselines.mpc import OffsetFreeMPC
from scream.control.baselines.response import DisturbanceResponseControl
from scream.control.controller import Controller
from scream.control.paper.scream import GPC, ScreamControl
from scream.errors import DivergenceError, collecting
from scream.files.problem import Scenario, keywords_for, state_weights
from scream.models.model import Model
from scream.models.plant import sensors
from scream.models.preview import Preview
from scream.models.riccati import STABLE, spectral_radius
from scream.simulation.varying import felt
from scream.studies import makers
from scream.studies.tuning import Ladders, Progress, Settings, best_settings

BANDWIDTHS = (1.0, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002)
MEMORIES = (4, 16, 48)
STEP_SIZES = 10.0 ** np.arange(-4, 1.1, 0.5)  # in units of the cost's curvature
FILTER_TAPS = (16, 64, 256)
FILTER_RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
SLACKS = (0.01, 0.05, 0.2, 1.0, 10.0)
BANDIT_MEMORY = 4  # its noise grows with the number of parameters
BANDIT_FACTORS = (1.0, 3.0)  # on its radius, and on its exploration
_SILENT = 1e-9  # of the loudest channel's effect: a channel below this holds round-off alone

Role = Literal["lqr", "base", "rival", "paper", "yours", "auto"]  # in the order of a table's rows
Maker = Callable[..., Any]


class Search(NamedTuple):
    """How to make a controller from settings, and the settings to try. With no `ladders` nothing is tuned."""

    make: Maker
    ladders: Ladders = ()
    refined: str = ""  # a setting that is then tried between the rungs
    fixed: Settings | None = None  # what was worked out from the scenario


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
    """

    kind: Maker
    role: Role
    origin: str = "its defaults"
    ladders: Callable[[Scenario], Ladders] = lambda _: ()
    usual: Callable[[Scenario], bool] = always
    search: Callable[[Scenario, Settings], Search] | None = None
    also: tuple[Maker, ...] = ()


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


def _base(scenario: Scenario, _: Settings) -> Search:
    if scenario.base is None:
        raise ValueError("the scenario has no [base]; state your PID or linear controller there")
    return Search(partial(scenario.controller, Baseline))


def _paper(scenario: Scenario, options: Settings) -> Search:
    if "step_sizes" in options:
        return Search(partial(scenario.controller, ScreamControl))
    w = np.asarray(scenario.disturbance).reshape(len(scenario.disturbance), -1)
    largest = float(np.linalg.norm(felt(scenario.true_plant or scenario.plant, w), axis=1).max())
    bounds = {"horizon": len(w), "disturbance_bound": largest or 1.0}
    make = partial(scenario.controller, ScreamControl.from_bounds)
    return Search(make, fixed=bounds | {"memory": make(**bounds | options).memory})


def _gpc(scenario: Scenario, _: Settings) -> Search:
    """The strong form of the rival: the exact gradient, on channels scaled to the same size in hindsight."""
    plant, sizes = scenario.plant, _channel_sizes(scenario)
    if plant.C is None:
        plant, sizes = replaced(plant, E=plant.E * sizes), np.ones_like(sizes)
    curvature = float(np.trace(Model(plant, scenario.cost).curvature) * (sizes**2).sum())
    ladders = [
        [{"memory": memory, "step_size": float(step / curvature / memory)} for step in STEP_SIZES]
        for memory in MEMORIES
    ]
    return Search(partial(replace(scenario, plant=plant).controller, GPC, truncated=False), ladders, "step_size")


def _channel_sizes(scenario: Scenario) -> Any:
    """The RMS, over every step, of the disturbance that LQR recovers."""
    probe = scenario.controller(LQR)
    squares = np.zeros_like(probe.disturbance)
    try:
        with collecting():
            scenario.simulate(probe, recorder=lambda _: np.add(squares, probe.disturbance**2, out=squares))
    except DivergenceError:
        return np.ones_like(squares)
    sizes = np.sqrt(squares / probe.steps)
    effects = sizes * (np.linalg.norm(scenario.plant.E, axis=0) if scenario.plant.C is None else 1.0)
    return np.where(effects > _SILENT * effects.max(), sizes, sizes.max() or 1.0)


def _drc(scenario: Scenario, _: Settings) -> Search:
    """Nature's y is what the sensors read under LQR."""
    with collecting():
        run = scenario.simulate(scenario.controller(LQR))
    plant = scenario.plant
    readings = (run.plant.y_op + (run.states - run.plant.x_op) @ sensors(run.plant).T)[:, : len(plant.y_op)]
    power = np.square(readings - (plant.y_op if run.reference is None else run.reference)).sum(axis=1).mean()
    curvature = float(np.trace(Model(plant, scenario.cost).curvature) * power) or 1.0
    ladders = [
        [{"memory": each, "step_size": float(step / curvature / each)} for step in STEP_SIZES] for each in MEMORIES
    ]
    return Search(partial(scenario.controller, DisturbanceResponseControl), ladders, "step_size")


def _bandit_gpc(scenario: Scenario, _: Settings) -> Search:
    """The exploration and the step of its theory, each times a factor, for offsets about as large as LQR's actions."""
    with collecting():
        run = scenario.simulate(scenario.controller(LQR))
    sizes, T = _channel_sizes(scenario), len(run.costs)
    usual = float(np.linalg.norm(run.actions - scenario.plant.u_op) / np.linalg.norm(sizes) / T**0.5) or 1.0
    noise = BANDIT_MEMORY**1.5 * run.actions.shape[1] * len(sizes) * (abs(run.costs).mean() or 1.0)
    ladders = []
    for wider, bolder in product(BANDIT_FACTORS, repeat=2):
        radius = usual * wider
        exploration = radius * min(0.5, bolder * T**-0.25)
        steps = STEP_SIZES[STEP_SIZES >= 0.1] * radius * exploration / noise / T**0.5
        ladders.append([{"radii": radius, "exploration": exploration, "step_size": float(step)} for step in steps])
    return Search(partial(scenario.controller, BanditGPC, memory=BANDIT_MEMORY), ladders, "step_size")


RECIPES = {
    "lqr": Recipe(LQR, "lqr", "Riccati"),
    "base": Recipe(Baseline, "base", "you", usual=_has_base, search=_base),
    "observer": Recipe(DisturbanceObserver, "rival", ladders=_bandwidths, usual=_regulates),
    "mpc": Recipe(OffsetFreeMPC, "rival", ladders=_bandwidths),
    "fxlms": Recipe(FilteredXLMS, "rival", ladders=_filters, usual=_cancels_noise),
    "gpc": Recipe(GPC, "rival", usual=_regulates, search=_gpc),
    "drc": Recipe(DisturbanceResponseControl, "rival", usual=never, search=_drc),
    "bandit-gpc": Recipe(BanditGPC, "rival", usual=never, search=_bandit_gpc),
    "hinf": Recipe(HInfinity, "rival", ladders=lambda _: [[{"slack": slack}] for slack in SLACKS], usual=never),
    "scream": Recipe(
        ScreamControl, "paper", "Theorem 4", usual=_suits_the_paper, search=_paper, also=(ScreamControl.from_bounds,)
    ),
    "auto": Recipe(AutoScreamControl, "auto", "itself"),
}


def recipe(name: str) -> Recipe:
    """A built-in one, or the user's class or function at `module:name`."""
    return RECIPES.get(name) or yours(makers.find(name, dict.fromkeys(RECIPES, Recipe), Controller))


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
    plain = Search(partial(scenario.controller, found.kind), found.ladders(scenario))
    search = plain if found.search is None else found.search(scenario, options)
    best = best_settings(search.make, search.ladders, search.refined, scenario, options, progress)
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
