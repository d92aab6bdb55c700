"""For each contender that needs it: how it is made for a scenario, and the settings that are tried in hindsight."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream._checks import Array
from scream._stateful import replaced
from scream.control.baselines.bandit import BanditGPC
from scream.control.baselines.feedback import LQR, Baseline
from scream.control.baselines.marc import MARC
from scream.control.baselines.prodr import ProDR
from scream.control.baselines.response import DisturbanceResponseControl
from scream.control.paper.any_learner import LearnerControl
from scream.control.paper.scream import GPC, ScreamControl
from scream.errors import DivergenceError, collecting
from scream.files.problem import Scenario
from scream.models.anticipation import Anticipation
from scream.models.costs import Cost
from scream.models.model import Model
from scream.models.plant import Plant, sensors
from scream.simulation.varying import felt
from scream.studies.learners import make_learner
from scream.studies.tuning import Ladders, Settings, best_settings

MEMORIES = (4, 16, 48)
STEP_SIZES = 10.0 ** np.arange(-4, 1.1, 0.5)  # in units of the cost's curvature
BANDIT_MEMORY = 4  # its noise grows with the number of parameters
BANDIT_FACTORS = (1.0, 3.0)  # on its radius, and on its exploration
_SILENT = 1e-9  # of the loudest channel's effect: a channel below this holds round-off alone
NEWTON_MEMORIES = (4, 12)  # its time grows with the square of the number of parameters
_SETTLED = 0.02  # of the ideal offset's squared response: what is left beyond the lag

Maker = Callable[..., Any]


class Search(NamedTuple):
    """How to make a controller from settings, and the settings to try. With no `ladders` nothing is tuned."""

    make: Maker
    ladders: Ladders = ()
    refined: str = ""  # a setting that is then tried between the rungs
    fixed: Settings | None = None  # what was worked out from the scenario


def base(scenario: Scenario, _: Settings) -> Search:
    if scenario.base is None:
        raise ValueError("the scenario has no [base]; state your PID or linear controller there")
    return Search(partial(scenario.controller, Baseline))


def paper(scenario: Scenario, options: Settings, **form: bool) -> Search:
    if "step_sizes" in options:
        return Search(partial(scenario.controller, ScreamControl))
    w = np.asarray(scenario.disturbance).reshape(len(scenario.disturbance), -1)
    largest = float(np.linalg.norm(felt(scenario.true_plant or scenario.plant, w), axis=1).max())
    bounds = {"horizon": len(w), "disturbance_bound": largest or 1.0}
    make = partial(scenario.controller, ScreamControl.from_bounds, **form)
    return Search(make, fixed=bounds | {"memory": make(**bounds | options).memory})


def gpc(scenario: Scenario, _: Settings) -> Search:
    """The strong form of the rival: the exact gradient, on channels scaled to the same size in hindsight."""
    scaled, sizes = _scaled(scenario)
    curvature = float(np.trace(Model(scaled.plant, scenario.cost).curvature) * (sizes**2).sum())
    ladders = [
        [{"memory": memory, "step_size": float(step / curvature / memory)} for step in STEP_SIZES]
        for memory in MEMORIES
    ]
    return Search(partial(scaled.controller, GPC, truncated=False), ladders, "step_size")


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


def drc(scenario: Scenario, _: Settings) -> Search:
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


def bandit_gpc(scenario: Scenario, _: Settings) -> Search:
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


def marc(scenario: Scenario, options: Settings) -> Search:
    """Its experts have tuned GPC's memory, and that step or a longer one."""
    single = gpc(scenario, {})
    given: Settings = {name: options[name] for name in ("memory", "step_size") if name in options}
    tuned = best_settings(single.make, single.ladders, single.refined, scenario, given, None) | given
    cost = _usual_cost(scenario)
    ladders = [
        [
            {
                "memory": tuned["memory"],
                "step_size": bolder * tuned["step_size"],
                "meta_rate": rate / cost,
                "spacing": gap,
            }
            for rate in (10.0, 1.0, 0.1, 0.01)
        ]
        for bolder, gap in product((1.0, 2.0), (16, 256))
    ]
    make = partial(_scaled(scenario)[0].controller, MARC, truncated=False, horizon=len(scenario.disturbance))
    return Search(make, ladders, "step_size")


def prodr(scenario: Scenario, _: Settings) -> Search:
    """The radius is generous. The rest follows from a guess at the loss, which is what is tuned."""
    scaled, sizes = _scaled(scenario)
    size, lag, curvature = _ideal(scaled)
    cost, radius = _usual_cost(scenario), 4 * size * curvature**0.5
    ladders = [
        [
            {"memory": memory, "delay": delay, "curvature": 1 / loss, "meta_rate": trust / loss}
            | {"ridge": loss * memory * float(sizes @ sizes)}
            for loss in cost * np.array([3.0, 1.0, 0.3, 0.1, 0.03, 0.01])
        ]
        for memory, delay, trust in product(NEWTON_MEMORIES, sorted({lag, -(-lag // 2)}), (0.1, 1.0))
    ]
    fixed = {"radius": radius, "penalty": 4 * cost**0.5}
    return Search(partial(scaled.controller, ProDR, horizon=len(scenario.disturbance)), ladders, "ridge", fixed)


def through(
    learner: Maker,
    plant: Plant,
    cost: Cost,
    *,
    horizon: int,
    gradient_bound: float,
    radii: float,
    memory: int,
    lag: float = 1.0,
    truncated: bool = False,
    K: ArrayLike | None = None,
    u_min: ArrayLike | None = None,
    u_max: ArrayLike | None = None,
    du_max: ArrayLike | None = None,
) -> LearnerControl:
    """The learner as a controller. It is told a switching weight of `lag` gradients, and a quadratic's bounds."""

    def make(domain: Any) -> Any:
        known = {"horizon": horizon, "gradient_bound": gradient_bound, "switching_weight": lag * gradient_bound}
        known |= {"smoothness": gradient_bound / domain.diameter, "loss_bound": gradient_bound * domain.diameter}
        return make_learner(learner, domain, known)

    shared = {"K": K, "u_min": u_min, "u_max": u_max, "du_max": du_max}
    return LearnerControl(plant, cost, make, memory=memory, radii=radii, truncated=truncated, **shared)


def reduction(learner: Maker, scenario: Scenario, _: Settings) -> Search:
    """What is tuned is the memory, and the gradient bound that the learner is told."""
    scaled, sizes = _scaled(scenario)
    size, lag, curvature = _ideal(scaled)
    usual = curvature * size * float(sizes @ sizes)
    ladders = [
        [{"memory": each, "gradient_bound": float(usual * each * 10**power)} for power in np.arange(1, -3.1, -0.5)]
        for each in MEMORIES
    ]
    make = partial(scaled.controller, partial(through, learner), horizon=len(scenario.disturbance))
    return Search(make, ladders, "gradient_bound", {"lag": lag, "radii": size / 2})


def _scaled(scenario: Scenario) -> tuple[Scenario, Array]:
    """With a model whose channels have the same size in hindsight, if it has no sensors; and their sizes."""
    plant, sizes = scenario.plant, _channel_sizes(scenario)
    if plant.C is None:
        plant, sizes = replaced(plant, E=plant.E * sizes), np.ones_like(sizes)
    return replace(scenario, plant=plant), sizes


def _ideal(scenario: Scenario) -> tuple[float, int, float]:
    """The size of the ideal offset's response to the disturbance, the steps that it lasts, and the norm of S."""
    model = Model(scenario.plant, scenario.cost)
    sizes = np.linalg.norm(Anticipation(model, model.G @ model.channels[1]).whole(), axis=(0, 2))
    lag = 1 + int(np.searchsorted(np.cumsum(sizes**2), (1 - _SETTLED) * (sizes @ sizes)))
    return float(sizes.sum()) or 1.0, lag, float(np.linalg.norm(model.curvature, 2))


def _usual_cost(scenario: Scenario) -> float:
    """Of a step under LQR."""
    with collecting():
        return float(abs(scenario.simulate(scenario.controller(LQR)).costs).mean()) or 1.0
