"""The experiments on controllers' regret. Steps follow each method's own theory in the horizon, and are not tuned."""

from functools import partial
from typing import Any

import numpy as np

from scream.analysis import bounds
from scream.analysis.regret import path_length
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
from scream.control.paper.policies import DisturbanceActionPolicy
from scream.control.paper.scream import GPC, ScreamControl
from scream.control.paper.unknown import ExploreThenCommit
from scream.files.problem import Scenario
from scream.models.costs import QuadraticCost
from scream.models.laws import PID
from scream.models.plant import Plant
from scream.models.riccati import lqr
from scream.studies.experiments.design import Bounded, Design, Maker
from scream.studies.searches import through

_MEMORY = 2
_CORRELATION = 0.8  # of one disturbance with the next, with a sign that flips
_FLIP = 0.8808  # how far the best policy moves at each


def _descent(kind: Maker, plant: Plant, cost: QuadraticCost, horizon: int, memory: int = _MEMORY) -> Any:
    return kind(plant, cost, step_size=horizon**-0.5, memory=memory, radii=1.0)


def _pool(kind: Maker, plant: Plant, cost: QuadraticCost, horizon: int, memory: int = _MEMORY) -> Any:
    steps = 2.0 ** np.arange(-3, 5) / np.sqrt(horizon)
    return kind(plant, cost, step_sizes=steps, meta_rate=horizon**-0.5, switching_weight=1.0, memory=memory, radii=1.0)


def _unknown(plant: Plant, cost: QuadraticCost, horizon: int, memory: int = _MEMORY) -> Any:
    """It is given LQR's gain, and nothing else of the plant."""
    kind = partial(ExploreThenCommit, K=lqr(plant, cost)[0], horizon=horizon)
    return _pool(kind, Plant(0 * plant.A, 0 * plant.B), cost, horizon, memory)


def _bandit(plant: Plant, cost: QuadraticCost, horizon: int, memory: int = _MEMORY) -> Controller:
    return BanditGPC(plant, cost, step_size=0.1 * horizon**-0.75, exploration=horizon**-0.25, memory=memory, radii=1.0)


def _marc(plant: Plant, cost: QuadraticCost, horizon: int, memory: int = _MEMORY) -> Any:
    return _descent(partial(MARC, meta_rate=1.0, horizon=horizon, spacing=16), plant, cost, horizon, memory)


def _prodr(plant: Plant, cost: QuadraticCost, horizon: int, memory: int = _MEMORY) -> Controller:
    rates = {"curvature": 0.5, "ridge": 4.0 * memory, "meta_rate": 0.5, "penalty": 4.0}
    return ProDR(plant, cost, memory=memory, radius=1.5, delay=3, horizon=horizon, **rates)


def _reduce(learner: Maker) -> Maker:
    return partial(through, learner, gradient_bound=4.0, radii=1.0, memory=_MEMORY, lag=2.0, truncated=True)


BY_HAND: dict[str, Maker] = {
    "lqr": LQR,
    "pi": partial(Baseline, base=PID(0.25, 0.02)),
    "hinf": HInfinity,
    "observer": partial(DisturbanceObserver, bandwidth=0.1),
    "mpc": partial(OffsetFreeMPC, bandwidth=0.1),
    "fxlms": partial(FilteredXLMS, rate=0.01, taps=2),
    "gpc": partial(_descent, GPC),
    "drc": partial(_descent, DisturbanceResponseControl),
    "bandit-gpc": _bandit,
    "marc": _marc,
    "prodr": _prodr,
    "scream": ScreamControl.from_bounds,
    "lazy-scream": partial(ScreamControl.from_bounds, lazy=True),
    "scream-by-hand": partial(_pool, ScreamControl),
    "explore-commit": _unknown,
    "auto": AutoScreamControl,
}


def by_horizon(rng: np.random.Generator, horizon: int) -> Bounded:
    """Dynamic policy regret on a first-order plant, whose disturbance's correlation flips its sign once."""
    return _flips(rng, horizon, 1)


def by_path(rng: np.random.Generator, horizon: int, path_length: float) -> Bounded:
    """Dynamic policy regret on a first-order plant, whose disturbance's correlation flips its sign 1 to 256 times."""
    return _flips(rng, horizon, round(path_length / _FLIP))


def by_memory(rng: np.random.Generator, horizon: int, memory: int) -> Bounded:
    """Dynamic policy regret on a first-order plant with one flip, as the controllers' memory grows past need."""
    return _flips(rng, horizon, 1, memory)


def _flips(rng: np.random.Generator, T: int, flips: int, memory: int | None = None) -> Bounded:
    """The comparator is told of each flip, and plays the policy that is optimal until the next."""
    a, plant, cost = 0.5, Plant(0.5, 1.0), QuadraticCost(1, 1)
    correlation = _CORRELATION * (-1.0) ** (np.arange(T) * (flips + 1) // T)
    w = np.cumprod(np.where(rng.uniform(size=T) < (1 + correlation) / 2, 1.0, -1.0), dtype=float)[:, None]
    K, P = (matrix.item() for matrix in lqr(plant, cost))
    M = (-P / (1 + P) * correlation / (1 - (a - K) * correlation)).reshape(T, 1, 1, 1)
    constants = bounds.control_constants(plant, cost, horizon=T, disturbance_bound=1.0, memory=memory)
    theorems = {"scream": bounds.theorem_4, "lazy-scream": bounds.lazy_scream_control}
    upper = {name: bound(constants, horizon=T, path_length=path_length(M)[-1]) for name, bound in theorems.items()}
    return Bounded((Scenario(plant, cost, w), DisturbanceActionPolicy(plant, K, M)), upper)


_ALL = [*BY_HAND, "dac-auto"]
_WITH_MEMORY = "gpc", "marc", "prodr", "scream", "lazy-scream", "scream-by-hand", "dac-auto"
_design = partial(Design, by_hand=BY_HAND, reduce=_reduce)
DESIGNS = {
    "control-horizon": _design(by_horizon, [4000, 16_000, 64_000, 256_000], (), _ALL),
    "control-path-length": _design(by_path, [100_000], [round(4**k * _FLIP, 1) for k in range(5)], _ALL),
    "control-memory": _design(by_memory, [64_000], [2, 4, 8, 16], _WITH_MEMORY),
}
