"""Gymnasium."""

from typing import Any

import gymnasium
import numpy as np

from scream import _checks
from scream._checks import Array
from scream.control.loop import actuator
from scream.files.atomic import PathLike
from scream.files.scenario import Scenario, load_scenario
from scream.simulation.runs import disturbance_rows, reference_rows, state_targets


class ScenarioEnv(gymnasium.Env[Array, Array]):
    """A scenario as an environment: it observes what a controller would, and its reward is minus the cost.

    Actions are held within the scenario's limits. An episode is the record, and ends by truncation.
    `info` holds the step's reference and forecast, if the scenario has them.

    `reset(seed=k)` draws the generated signals and the sensors' noise as `load_scenario(path, seed=k)` does, and each
    later reset draws them anew. Until a seed is given, every episode is the scenario as it came. `scenario` is always
    the present episode's.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, scenario: Scenario | PathLike, render_mode: str | None = None) -> None:
        if render_mode not in (None, "ansi"):
            raise ValueError(f'render_mode must be None, or "ansi" for a line of text; got {render_mode!r}')
        self.render_mode, self._seeded = render_mode, False
        given = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
        model, self._plant = given.plant, given.true_plant or given.plant
        self._limits = actuator(model.u_op, *map(given.options.get, ("u_min", "u_max", "du_max")))
        self._play(given)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, model.y_op.shape, np.float64)
        self.action_space = gymnasium.spaces.Box(self._limits.lowest, self._limits.highest, dtype=np.float64)
        self._t = len(self._disturbance)

    def _play(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self._disturbance = disturbance_rows(self._plant, scenario.disturbance)
        self._references = reference_rows(scenario.plant, scenario.reference, len(self._disturbance))
        self._targets = state_targets(scenario.plant, self._references) if self._references.size else None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._seeded:
            self._seeded = True
            self._play(self.scenario.with_seed(int(self.np_random.integers(2**63)) if seed is None else seed))
        limits = self._limits
        self._t, self._x = 0, np.zeros(len(self._plant.A))
        self._action = np.clip(limits.rest, limits.lowest, limits.highest)
        self._queue = [np.zeros_like(limits.rest)] * self._plant.delay
        return self._observe()

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._t == len(self._disturbance):
            raise gymnasium.error.ResetNeeded("the record has ended, or has not begun; call reset")
        plant, limits, n = self._plant, self._limits, len(self.scenario.plant.A)
        wanted = _checks.vector("action", action, len(limits.rest))
        self._action = np.clip(
            np.clip(wanted, self._action - limits.fastest, self._action + limits.fastest), limits.lowest, limits.highest
        )
        self._queue.append(self._action - limits.rest)
        cost = self.scenario.cost.value(
            self._x[:n] - (0 if self._targets is None else self._targets[self._t]), self._queue[-1]
        )
        self._x = plant.A @ self._x + plant.B @ self._queue.pop(0) + plant.E @ self._disturbance[self._t]
        self._t += 1
        observation, info = self._observe()
        diverged = not abs(self._x).max() < 1e-10 * _checks.LARGEST
        return observation, -cost, diverged, self._t == len(self._disturbance), info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        plant = self._plant
        values = zip((*plant.states, *plant.inputs), (*(plant.x_op + self._x), *self._action), strict=True)
        return f"step {self._t}: " + ", ".join(f"{name} = {value:.6g}" for name, value in values)

    def _observe(self) -> tuple[Array, dict[str, Any]]:
        scenario, plant, t = self.scenario, self._plant, min(self._t, len(self._disturbance) - 1)
        reading = (plant.y_op + (self._x if plant.C is None else plant.C @ self._x))[: len(scenario.plant.y_op)]
        signals = {"reference": self._references if self._references.size else None, "forecast": scenario.forecast}
        noise = 0.0 if scenario.sensor_noise is None else scenario.sensor_noise[t]
        return reading + noise, {name: rows[t].copy() for name, rows in signals.items() if rows is not None}
