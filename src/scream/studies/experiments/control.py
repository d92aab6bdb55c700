"""The experiments on controllers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from scream._checks import Array
from scream.analysis import bounds
from scream.analysis.regret import closed_loop, path_length
from scream.control.adaptive.controller import AutoScreamControl
from scream.control.baselines.bandit import BanditGPC
from scream.control.baselines.feedback import LQR, Baseline, DisturbanceObserver
from scream.control.baselines.fxlms import FilteredXLMS
from scream.control.baselines.h_infinity import HInfinity
from scream.control.baselines.mpc import OffsetFreeMPC
from scream.control.baselines.response import DisturbanceResponseControl
from scream.control.controller import Controller
from scream.control.paper.policies import DisturbanceActionPolicy
from scream.control.paper.scream import GPC, ScreamControl
from scream.models.costs import QuadraticCost
from scream.models.laws import PID
from scream.models.plant import Plant
from scream.models.riccati import lqr
from scream.simulation.runs import simulate
from scream.studies.makers import make

Row = dict[str, Any]

# The policies of the regret experiments. Steps follow each method's own theory in the horizon.
_POLICY: dict[str, Any] = {"memory": 2, "radii": 1.0}
_CORRELATION = 0.8  # of one disturbance with the next, with a sign that flips


def _by_hand(plant: Plant, cost: QuadraticCost, horizon: int) -> Controller:
    steps = 2.0 ** np.arange(-3, 5) / np.sqrt(horizon)
    return ScreamControl(plant, cost, step_sizes=steps, meta_rate=horizon**-0.5, switching_weight=1.0, **_POLICY)


def _bandit(plant: Plant, cost: QuadraticCost, horizon: int) -> Controller:
    return BanditGPC(plant, cost, step_size=0.1 * horizon**-0.75, exploration=horizon**-0.25, **_POLICY)


CONTROLLERS: dict[str, Callable[..., Controller]] = {
    "lqr": LQR,
    "pi": partial(Baseline, base=PID(0.25, 0.02)),
    "hinf": HInfinity,
    "observer": partial(DisturbanceObserver, bandwidth=0.1),
    "mpc": partial(OffsetFreeMPC, bandwidth=0.1),
    "fxlms": partial(FilteredXLMS, rate=0.01, taps=2),
    "gpc": lambda plant, cost, horizon: GPC(plant, cost, step_size=horizon**-0.5, **_POLICY),
    "drc": lambda plant, cost, horizon: DisturbanceResponseControl(plant, cost, step_size=horizon**-0.5, **_POLICY),
    "bandit-gpc": _bandit,
    "scream": ScreamControl.from_bounds,
    "scream-by-hand": _by_hand,
    "auto": AutoScreamControl,
}


def make_controller(name: str, plant: Plant, cost: QuadraticCost, w: Array) -> Controller:
    known = {"horizon": len(w), "disturbance_bound": float(np.linalg.norm(w, axis=1).max())}
    return make(name, CONTROLLERS, Controller, {"plant": plant, "cost": cost}, known)


def changing_control(rng: np.random.Generator, shrink: int, names: Sequence[str]) -> Iterator[Row]:
    """A double integrator whose cost weights and disturbance frequency change, slowly or in five jumps."""
    T, plant, nominal = 10_000 // shrink, Plant([[1, 1], [0, 1]], [0, 1]), QuadraticCost(np.eye(2), 1)
    levels = [QuadraticCost(10 ** (level - 0.5) * np.eye(2), 10 ** (0.5 - level)) for level in np.linspace(0, 1, 101)]
    for change, phase in (
        ("slow", (1 - np.cos(2 * np.pi * np.arange(T) / T)) / 2),
        ("abrupt", rng.uniform(size=5)[np.arange(T) * 5 // T]),
    ):
        costs = [levels[round(100 * each)] for each in phase]
        d = np.sin(np.cumsum(0.05 + 0.6 * phase)[:, None] + rng.uniform(0, 7, 2)) + 0.3 * rng.normal(size=(T, 2))
        tried = {name: [make_controller(name, plant, nominal, d)] for name in names} or _usual(plant, nominal, d)
        totals = {
            name: min(simulate(plant, each, d, cost=costs).total_cost for each in controllers)
            for name, controllers in ({"lqr": [LQR(plant, nominal)]} | tried).items()
        }
        yield from (
            {"change": change, "method": name, "share of LQR's cost": total / totals["lqr"]}
            for name, total in totals.items()
        )


def _usual(plant: Plant, cost: QuadraticCost, d: Array) -> dict[str, list[Controller]]:
    steps, radii, W = 1e-5 * 2.0 ** np.arange(8), 2 * 0.8 ** np.arange(8), float(np.linalg.norm(d, axis=1).max())
    return {
        "gpc, tuned": [GPC(plant, cost, memory=8, step_size=step, radii=radii) for step in steps],
        "scream, Theorem 4": [
            ScreamControl.from_bounds(plant, cost, horizon=len(d), disturbance_bound=W, cost_gradient=2 * 10**0.5)
        ],
        "scream, by hand": [
            ScreamControl(plant, cost, memory=8, step_sizes=steps, meta_rate=1e-3, switching_weight=1.0, radii=radii)
        ],
        "auto": [AutoScreamControl(plant, cost)],
    }


def regret_by_horizon(rng: np.random.Generator, shrink: int, names: Sequence[str]) -> Iterator[Row]:
    """Dynamic policy regret on a first-order plant, whose disturbance's correlation flips its sign once."""
    for T in (4000, 16_000, 64_000, 256_000):
        yield from ({"horizon": T // shrink} | row for _, row in _flips(rng, T // shrink, 1, names))


def regret_by_path(rng: np.random.Generator, shrink: int, names: Sequence[str]) -> Iterator[Row]:
    """The same plant over 100,000 steps, with 1 to 256 flips."""
    for flips in (1, 4, 16, 64, 256):
        yield from ({"path length": round(P, 1)} | row for P, row in _flips(rng, 100_000 // shrink, flips, names))


def _flips(rng: np.random.Generator, T: int, flips: int, names: Sequence[str]) -> Iterator[tuple[float, Row]]:
    """The comparator is told of each flip, and plays the policy that is optimal until the next."""
    a, plant, cost = 0.5, Plant(0.5, 1.0), QuadraticCost(1, 1)
    correlation = _CORRELATION * (-1.0) ** (np.arange(T) * (flips + 1) // T)
    w = np.cumprod(np.where(rng.uniform(size=T) < (1 + correlation) / 2, 1.0, -1.0), dtype=float)[:, None]
    K, P = (matrix.item() for matrix in lqr(plant, cost))
    M = (-P / (1 + P) * correlation / (1 - (a - K) * correlation)).reshape(T, 1, 1, 1)
    plain, travelled = simulate(plant, LQR(plant, cost), w), float(path_length(M)[-1])
    least = closed_loop(DisturbanceActionPolicy(plant, K, M), plain).total_cost
    constants = bounds.control_constants(plant, cost, horizon=T, disturbance_bound=1.0)
    for name in names or CONTROLLERS:
        regret = simulate(plant, make_controller(name, plant, cost, w), w).total_cost - least
        bound = bounds.theorem_4(constants, horizon=T, path_length=travelled) if name == "scream" else np.nan
        yield travelled, {"method": name, "regret": regret, "bound": bound}
