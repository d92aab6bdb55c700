"""The controllers that a scenario is run with, by name. Rivals are tuned in hindsight on that very scenario."""

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from scream.control.adaptive.controller import AutoScreamControl
from scream.control.baselines.feedback import LQR, DisturbanceObserver
from scream.control.controller import Controller
from scream.control.paper.scream import GPC, ScreamControl
from scream.errors import DivergenceError, collecting
from scream.files.scenario import Scenario
from scream.models.model import Model

NAMES = ("lqr", "observer", "gpc", "scream", "auto")
BANDWIDTHS = (1.0, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002)
MEMORIES = (4, 16, 48)
STEP_SIZES = 10.0 ** np.arange(-4, 1.1, 0.5)  # in units of the cost's curvature

Progress = Callable[[int], None] | None


@dataclasses.dataclass(frozen=True)
class Contender:
    controller: Controller
    settings: dict[str, Any]
    tuned: bool  # in hindsight


def check_name(name: str) -> None:
    if name not in NAMES:
        raise ValueError(f"there is no controller {name!r}; choose from: {', '.join(NAMES)}")


def check_options(name: str, options: list[str]) -> None:
    check_name(name)
    makers: dict[str, list[Callable[..., Controller]]] = {
        "lqr": [LQR],
        "observer": [DisturbanceObserver],
        "gpc": [GPC],
        "scream": [ScreamControl, ScreamControl.from_bounds],
        "auto": [AutoScreamControl],
    }
    known = sorted({key for make in makers[name] for key in inspect.signature(make).parameters} - {"plant", "cost"})
    for option in options:
        if option not in known:
            raise ValueError(f"the controller {name} has no option {option!r}; choose from: {', '.join(known)}")


def contender(name: str, scenario: Scenario, options: dict[str, Any], progress: Progress = None) -> Contender:
    """A new controller. What `options` leave open is tuned, or taken from Theorem 4."""
    check_name(name)
    plant, cost, shared = scenario.plant, scenario.cost, scenario.options | options
    if name == "lqr":
        return Contender(LQR(plant, cost, **shared), options, False)
    if name == "auto":
        forecasts = 0 if scenario.forecast is None else scenario.forecast.shape[1]
        return Contender(AutoScreamControl(plant, cost, **{"forecasts": forecasts} | shared), options, False)
    if name == "scream":
        return _paper(scenario, options)
    if name == "observer":

        def observer(**settings: Any) -> Controller:
            return DisturbanceObserver(plant, cost, **settings | shared)

        ladders = [] if "bandwidth" in options else [[{"bandwidth": bandwidth}] for bandwidth in BANDWIDTHS]
        return _tuned(observer, ladders, scenario, options, progress)
    return _gpc(scenario, options, progress)


def _paper(scenario: Scenario, options: dict[str, Any]) -> Contender:
    plant, cost, shared = scenario.plant, scenario.cost, scenario.options | options
    if "step_sizes" in options:
        return Contender(ScreamControl(plant, cost, **shared), options, False)
    largest = float(np.linalg.norm(scenario.disturbance @ (scenario.true_plant or plant).E.T, axis=1).max())
    bounds: dict[str, Any] = {"horizon": len(scenario.disturbance), "disturbance_bound": largest or 1.0}
    controller = ScreamControl.from_bounds(plant, cost, **bounds | shared)
    return Contender(controller, bounds | {"memory": controller.memory} | options, False)


def _gpc(scenario: Scenario, options: dict[str, Any], progress: Progress) -> Contender:
    """The strong form of the rival: the exact gradient, on channels scaled to the same size in hindsight."""
    plant, cost, shared = scenario.plant, scenario.cost, scenario.options | options
    probe, seen = LQR(plant, cost, **scenario.options), []
    try:
        scenario.simulate(probe, progress=lambda _: seen.append(probe.disturbance))
    except DivergenceError:
        seen = seen[:1] or [np.ones_like(probe.disturbance)]
    exact = plant.C is None and scenario.true_plant is None and scenario.sensor_noise is None
    sizes = np.sqrt(np.mean(np.square(scenario.disturbance if exact else seen), axis=0))
    sizes[sizes == 0] = 1.0
    if plant.C is None:
        plant, sizes = plant._replace(E=plant.E * sizes), np.ones_like(sizes)
    model = Model(plant, cost)
    curvature = float(np.trace(cost.R + model.B.T @ model.optimum[1] @ model.B) * (sizes**2).sum())

    def gpc(**settings: Any) -> Controller:
        return GPC(plant, cost, **{"truncated": False} | settings | shared)

    memories = [options["memory"]] if "memory" in options else MEMORIES
    ladders = [
        [
            {"memory": memory, "step_size": float(step / curvature / memory)}
            for step in STEP_SIZES[: 1 if "step_size" in options else None]
        ]
        for memory in memories
    ]
    return _tuned(gpc, [] if {"memory", "step_size"} <= set(options) else ladders, scenario, options, progress)


def _tuned(
    make: Callable[..., Controller],
    ladders: list[list[dict[str, Any]]],
    scenario: Scenario,
    options: dict[str, Any],
    progress: Progress,
) -> Contender:
    """Climbs each ladder of settings until the cost is well past its best, then refines the best step size."""
    trials: list[tuple[float, dict[str, Any]]] = []

    def attempt(settings: dict[str, Any]) -> float:
        with collecting():  # a trial's troubles are not the chosen run's
            try:
                total = scenario.simulate(make(**settings), progress=progress).total_cost
            except DivergenceError:
                total = math.inf
        trials.append((total, settings))
        return total

    for ladder in ladders:
        lowest = math.inf
        for settings in ladder:
            total = attempt(settings)
            lowest = min(lowest, total)
            if total > 1.2 * lowest:
                break
    for factor in (1.8, 1.33) if trials and "step_size" in trials[0][1].keys() - options else ():
        leader = min(trials, key=lambda trial: trial[0])[1]
        for step_size in (leader["step_size"] / factor, leader["step_size"] * factor):
            attempt(leader | {"step_size": step_size})
    best = min(trials, key=lambda trial: trial[0])[1] if trials else {}
    return Contender(make(**best), best | options, bool(trials))
