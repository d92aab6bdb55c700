"""The experiments on controllers whose plant, cost and disturbance change. Rivals are tuned in hindsight."""

from typing import Any

import numpy as np

from scream._checks import Array
from scream.files.problem import Scenario
from scream.models.costs import QuadraticCost
from scream.models.plant import Plant
from scream.simulation.runs import Simulation, simulate
from scream.studies.experiments.design import Design
from scream.studies.experiments.rates import BY_HAND

_LEVELS = np.linspace(0, 1, 101)
_DT, _GRAVITY, _MOTOR = 0.05, 15.0, 3.0  # a rod of 1 m and 1 kg, as in Gymnasium


def _phase(rng: np.random.Generator, T: int, change: str) -> Any:
    """The level at each step: there and back again, or five at random."""
    if change not in ("slow", "abrupt"):
        raise ValueError(f'change must be "slow" or "abrupt"; got {change!r}')
    slow, abrupt = (1 - np.cos(2 * np.pi * np.arange(T) / T)) / 2, rng.uniform(size=5)[np.arange(T) * 5 // T]
    return np.round((len(_LEVELS) - 1) * (slow if change == "slow" else abrupt)).astype(int)


def _costs(nominal: QuadraticCost, at: Any) -> list[QuadraticCost]:
    levels = [QuadraticCost(10 ** (level - 0.5) * nominal.Q, 10 ** (0.5 - level) * nominal.R) for level in _LEVELS]
    return [levels[i] for i in at]


def _tones(rng: np.random.Generator, at: Any, channels: int) -> Array:
    angles = np.cumsum(0.05 + 0.6 * _LEVELS[at])[:, None] + rng.uniform(0, 7) + 2.0 * np.arange(channels)
    return np.asarray(np.sin(angles) + 0.3 * rng.normal(size=angles.shape))


def changing_costs(rng: np.random.Generator, horizon: int, change: str) -> Scenario:
    """A double integrator whose cost weights and disturbance frequency change, slowly or in four jumps."""
    at, cost = _phase(rng, horizon, change), QuadraticCost(np.eye(2), 1)
    return Scenario(Plant([[1, 1], [0, 1]], [0, 1]), cost, _tones(rng, at, 2), costs=_costs(cost, at))


def changing_dynamics(rng: np.random.Generator, horizon: int, change: str) -> Scenario:
    """An oscillator whose frequency changes by 30% either way, unannounced, and its gain by 40%. So do the costs."""
    at, cost = _phase(rng, horizon, change), QuadraticCost(np.eye(2), 1)

    def plant(level: float) -> Plant:
        turn = 0.4 * (0.7 + 0.6 * level)
        return Plant(
            0.95 * np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]), [0, 1.4 - 0.8 * level]
        )

    plants = [plant(level) for level in _LEVELS]
    true: Any = [plants[i] for i in at]
    return Scenario(plant(0.5), cost, _tones(rng, at, 2), true_plant=true, costs=_costs(cost, at))


class _Pendulum(Scenario):
    """The model is the linearisation. What that leaves out of gravity's torque adds to the wind's."""

    def simulate(self, controller: Any, **options: Any) -> Simulation:
        def torque(t: int, x: Array, _: Array) -> Any:
            return self.disturbance[t] + _GRAVITY / _MOTOR * (np.sin(x[0]) - x[0])

        return simulate(self.plant, controller, torque, steps=len(self.disturbance), cost=self.costs, **options)


def pendulum(rng: np.random.Generator, horizon: int, change: str) -> Scenario:
    """A nonlinear inverted pendulum in a wind, under controllers for its linearisation. The gusts and costs change."""
    at, cost = _phase(rng, horizon, change), QuadraticCost([1.0, 0.1], 0.01)
    lever = [_MOTOR * _DT**2, _MOTOR * _DT]  # the speed moves first, and then the angle
    plant = Plant([[1 + _GRAVITY * _DT**2, _DT], [_GRAVITY * _DT, 1]], lever, lever, _DT)
    return _Pendulum(plant, cost, 3 * _tones(rng, at, 1), costs=_costs(cost, at))


_USUAL = "gpc", "marc", "dac-ader", "dac-scream", "dac-lazy", "scream", "lazy-scream", "auto"
_UNTUNED = {name: BY_HAND[name] for name in ("pi", "scream-by-hand", "explore-commit")}
DESIGNS = {
    name: Design(problem, [horizon], ["slow", "abrupt"], _USUAL, by_hand=_UNTUNED)
    for name, problem, horizon in (
        ("control", changing_costs, 10_000),
        ("control-dynamics", changing_dynamics, 10_000),
        ("pendulum", pendulum, 2000),
    )
}
