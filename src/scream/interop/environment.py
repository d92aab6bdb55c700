"""Gymnasium."""

from typing import Any

import gymnasium
import numpy as np

from scream import _checks
from scream._checks import Array
from scream.files.atomic import PathLike
from scream.files.problem import Scenario, account_of
from scream.files.scenario import load_scenario
from scream.models import limits
from scream.simulation.closed_loop import ClosedLoop, disturbance_rows

_BLOWN_UP = 1e-10 * _checks.LARGEST  # an episode ends here, while its last observation can still be read


class ScenarioEnv(gymnasium.Env[Array, Array]):
    """A scenario as an environment: it observes what a controller would, and its reward is minus the cost.

    That cost includes moves, prices and violations. Actions are held within the scenario's limits. An episode is the
    record, and ends by truncation. `info` holds the step's `reference`, `forecast` and `preview`, if the scenario has
    them. The last is a dictionary of the keywords of `Preview`.

    `reset(seed=k)` draws the generated signals and the sensors' noise as `load_scenario(path, seed=k)` does, and each
    later reset draws them anew. Until a seed is given, every episode is the scenario as it came. `scenario` is always
    the present episode's.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, scenario: Scenario | PathLike, render_mode: str | None = None) -> None:
        if render_mode not in (None, "ansi"):
            raise ValueError(f'render_mode must be None, or "ansi" for a line of text; got {render_mode!r}')
        self.render_mode, self._seeded, self._running = render_mode, False, False
        self.scenario = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
        self._actuator = limits.actuator(self.scenario.plant, self.scenario.options)
        self._start()
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.scenario.plant.y_op.shape, np.float64)
        self.action_space = gymnasium.spaces.Box(self._actuator.lowest, self._actuator.highest, dtype=np.float64)

    def _start(self) -> None:
        scenario, books = self.scenario, account_of(self.scenario)
        signals = {"forecast": scenario.forecast, "sensor_noise": scenario.sensor_noise}
        d = disturbance_rows(books.plant, scenario.disturbance)
        self._loop, self._t, self._steps = ClosedLoop(books, d, preview=scenario.preview, **signals), 0, len(d)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._seeded:
            self._seeded = True
            self.scenario = self.scenario.with_seed(int(self.np_random.integers(2**63)) if seed is None else seed)
        self._start()
        self._running = True
        return self._observe()

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("the episode has ended, or has not begun; call reset")
        self._loop.apply(self._t, action, self._actuator)
        cost = self._loop.cost(self._t)
        self._t += 1
        diverged, ended = not abs(self._loop.world.x).max() < _BLOWN_UP, self._t == self._steps
        self._running = not (diverged or ended)
        observation, info = self._observe()
        return observation, -cost, diverged, ended, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        books, world = self._loop.account, self._loop.world
        action = world.actions[self._t - 1] if self._t else books.first_action
        values = zip((*books.plant.states, *books.plant.inputs), (*(world.x_op + world.x), *action), strict=True)
        return f"step {self._t}: " + ", ".join(f"{name} = {value:.6g}" for name, value in values)

    def _observe(self) -> tuple[Array, dict[str, Any]]:
        t = min(self._t, self._steps - 1)  # the last row of each signal holds for the final observation
        info = self._loop.told(t, self.scenario.lookahead)
        if "preview" in info:  # Gymnasium's tools compare and stack dictionaries of arrays
            info["preview"] = {name: rows for name, rows in vars(info["preview"]).items() if rows is not None}
        return self._loop.observe(t), info
