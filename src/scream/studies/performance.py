"""A run in the engineer's own units: errors, excesses, and the actuator's work."""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream.files.problem import Scenario, account_of, state_weights
from scream.models import limits
from scream.models.nonlinear import is_curved
from scream.models.plant import sensors
from scream.simulation.account import whole_turns
from scream.simulation.runs import Simulation

_TOUCHING = 1e-6  # of a signal's range: nearer than this to a limit is at it


class Watched(NamedTuple):
    """A state or an output that the cost cares for. The arrays have one entry a step."""

    name: str
    readout: Array
    origin: float
    target: Array
    lowest: Array
    highest: Array
    weight: float  # of its squared error
    penalty: float  # of its squared excess
    turn: float  # of an angle, which is then shown within half of that from its target; or 0

    def values(self, run: Simulation) -> Array:
        values = self.origin + (run.states - run.plant.x_op) @ self.readout
        return np.asarray(values - whole_turns(values - self.target, self.turn))

    def excess(self, run: Simulation) -> Array:
        values = self.values(run)
        return np.asarray(abs(values - np.clip(values, self.lowest, self.highest)))

    def cost(self, run: Simulation) -> float:
        errors, excess = self.values(run) - self.target, self.excess(run)
        return float(self.weight * errors @ errors + self.penalty * excess @ excess)


def watched(scenario: Scenario) -> list[Watched]:
    """The sensors' outputs, and the states that have a limit or a weight that the outputs do not explain."""
    books, model, Q, steps = account_of(scenario), scenario.plant, state_weights(scenario), len(scenario.disturbance)
    true, n, found = books.plant, len(Q), []
    bands = limits.bands(model, scenario.soft_limits)

    def add(letter: str, name: str, i: int, readout: Array, origin: float, target: Array, weight: float) -> None:
        band = bands[letter == "y"]
        sides = zip((f"{letter}_min", f"{letter}_max"), band, strict=False)
        rows = [books.signals[key][:steps, i] if key in books.signals else fixed[i] for key, fixed in sides]
        series = (np.broadcast_to(each, steps) for each in (target, *rows))
        turn = model.sensor_wrap[i] if model.sensor_wrap is not None and (letter == "y" or model.C is None) else 0.0
        found.append(Watched(name, readout, origin, *series, weight, band.weights[i], turn))  # type: ignore[arg-type,call-arg]

    weights = np.diag(Q)
    if model.C is not None and not is_curved(model):
        inverse = np.linalg.pinv(model.C)
        on_outputs = inverse.T @ Q @ inverse
        explained = np.allclose(model.C.T @ on_outputs @ model.C, Q, rtol=1e-6, atol=1e-9 * abs(Q).max())
        weights = 0 * weights if explained else weights
        for i, name in enumerate(model.outputs):
            target = books.reference[:steps, i] if books.reference.size else model.y_op[i]
            add("y", name, i, sensors(true)[i], true.y_op[i], target, on_outputs[i, i] * explained)
    chosen = np.flatnonzero((weights > 0) | (bands[0].weights > 0))
    for i in map(int, chosen if len(chosen) or found else range(n)):
        target = model.x_op[i] + books.targets[:steps, i]
        add("x", model.states[i], i, np.eye(1, len(true.A), i)[0], true.x_op[i], target, weights[i])
    return found


def of_signal(signal: Watched, run: Simulation) -> dict[str, float]:
    """Errors are from the reference, or else from the operating point."""
    values = signal.values(run)
    figures = {
        "rms_error": np.sqrt(np.mean((values - signal.target) ** 2)),
        "peak_error": abs(values - signal.target).max(),
    }
    if signal.penalty:
        excess = signal.excess(run)
        outside = np.mean(excess > _TOUCHING * np.ptp(values))
        figures |= {"time_outside": outside, "rms_excess": np.sqrt(np.mean(excess**2)), "peak_excess": excess.max()}
    return {name: float(value) for name, value in figures.items()}


def of_input(scenario: Scenario, k: int, run: Simulation) -> dict[str, float]:
    """Times are shares of the run."""
    rest, lowest, highest, fastest = (each[k] for each in limits.actuator(scenario.plant, scenario.options))
    u = run.actions[:, k]
    moves, near = abs(np.diff(u, prepend=np.clip(rest, lowest, highest))), _TOUCHING * np.ptp(u)
    figures = {
        "rms_action": np.sqrt(np.mean((u - rest) ** 2)),
        "peak_action": abs(u - rest).max(),
        "travel": moves.sum(),
    }
    if np.isfinite([lowest, highest]).any():
        figures["time_at_limit"] = np.mean((u <= lowest + near) | (u >= highest - near))
    if np.isfinite(fastest):
        figures["time_at_rate_limit"] = np.mean(moves >= fastest * (1 - _TOUCHING))
    return {name: float(value) for name, value in figures.items()}


def worst_stretch(run: Simulation, length: int) -> slice:
    """The `length` steps around the worst that the run did, bills aside."""
    harm = np.cumsum(np.append(0.0, run.costs - (0.0 if run.bills is None else run.bills)))
    length, core = min(length, len(run.costs)), max(min(length, len(run.costs)) // 3, 1)
    start = int(np.clip(np.argmax(harm[core:] - harm[:-core]) - core, 0, len(run.costs) - length))
    return slice(start, start + length)
