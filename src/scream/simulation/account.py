"""The one account of what a run costs: its stage costs, moves, bills and violations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scream import _checks
from scream._checks import Array
from scream.models import limits as limiting
from scream.models.actuators import Mechanics, mechanics, wear
from scream.models.costs import Cost, check_cost, move_weights, values_at
from scream.models.model import target_states
from scream.models.nonlinear import is_curved, states_for
from scream.models.plant import Plant, is_linear, sensors
from scream.models.preview import Preview, preview_rows


class Zone(NamedTuple):
    """Soft limits on `origin + readout @ (x - x_op)` of the true plant, with one row of bounds a step."""

    readout: Array
    origin: Array
    lowest: Array
    highest: Array
    weights: Array


class Charges(NamedTuple):
    """One entry a step. `costs` is the whole, and holds the other two."""

    costs: Array
    bills: Array
    violations: Array


@dataclass(frozen=True)
class Account:
    """Costs see the first states of `plant`, as many as `model` has."""

    plant: Plant
    model: Plant
    costs: list[Cost]  # the distinct ones, and which of them each step has
    cost_at: NDArray[np.int64]
    reference: Array  # for what is measured; no columns if none was given
    targets: Array  # the same for the state, less its operating point
    signals: dict[str, Array]  # the preview's parts, with one row a step
    zones: list[Zone]
    first_action: Array  # from which the first move is measured
    limits: limiting.Actuator
    mechanics: Mechanics

    def charge(self, states: Array, actions: Array, start: int = 0, before: Array | None = None) -> Charges:
        """For the steps from `start` on, in the user's units. `before` is the action that came before them."""
        model, (n, m), rows = self.model, self.model.B.shape, slice(start, start + len(states))
        points = np.hstack([states[:, :n] - model.x_op - self.targets[rows], actions - model.u_op])
        if model.sensor_wrap is not None and not is_curved(model):  # an angle's error is the shortest way round
            points[:, :n] -= state_targets(
                model, model.y_op + whole_turns(points[:, :n] @ sensors(model).T, model.sensor_wrap)
            )
        moves = np.diff(actions, axis=0, prepend=[self.first_action if before is None else before])
        paid, cost_at = np.empty(len(points)), self.cost_at[rows]
        used, counts = np.unique(cost_at, return_counts=True)
        for i, own in zip(used, np.split(np.argsort(cost_at, kind="stable"), np.cumsum(counts)[:-1]), strict=True):
            cost = self.costs[i]
            paid[own] = values_at(cost, points[own], n) + ((moves[own] @ move_weights(cost, m)) * moves[own]).sum(
                axis=1
            )
        bills = (self.signals["price"][rows] * actions).sum(axis=1) if "price" in self.signals else np.zeros(len(paid))
        violations = np.zeros(len(paid))
        for zone in self.zones:
            values = zone.origin + (states - self.plant.x_op) @ zone.readout.T
            violations += (values - np.clip(values, zone.lowest[rows], zone.highest[rows])) ** 2 @ zone.weights
        return Charges(paid + wear(self.mechanics, moves) + bills + violations, bills, violations)


def account(
    plant: Plant,
    model: Plant,
    steps: int,
    cost: Cost | Sequence[Cost],
    *,
    reference: ArrayLike | None = None,
    preview: Preview | None = None,
    limits: Mapping[str, Any] | None = None,
) -> Account:
    """`limits` has any of a controller's keywords for limits, and `actuators`.

    A preview's disturbance is no cost, and is left out.
    """
    model = plant if is_curved(plant) and is_linear(model) and model.A.shape == plant.A.shape else model
    (n, m), given = model.B.shape, limits or {}
    signals = {} if preview is None else whole_run(replace(preview, disturbance=None), model, steps)
    if reference is not None and "reference" in signals:
        raise ValueError("reference is given twice; keep it in the preview if the controller may see it coming")
    rows = signals["reference"] if "reference" in signals else reference_rows(model, reference, steps)
    targets = state_targets(model, _unwound(model, rows)) if rows.size else np.broadcast_to(np.zeros(n), (steps, n))
    zones = []
    readouts = (np.eye(n, len(plant.A)), plant.x_op[:n]), (sensors(plant), plant.y_op)
    for letter, band, readout in zip("xy", limiting.bands(model, given), readouts, strict=True):
        names = f"{letter}_min", f"{letter}_max"
        if band.weights.any() and letter == "y" and is_curved(plant):
            raise ValueError("y_min and y_max need readings that are linear in x; use x_min and x_max")
        if band.weights.any():
            bounds = [signals.get(name, bound) for name, bound in zip(names, band, strict=False)]
            limiting.check_order(letter, *bounds)
            lowest, highest = (np.broadcast_to(each, (steps, len(band.weights))) for each in bounds)
            zones.append(Zone(*readout, lowest, highest, band.weights))
        elif any(np.isfinite(signals[name]).any() for name in names if name in signals):
            price = "violation_cost" if letter == "x" else "y_violation_cost"
            raise ValueError(f"the preview's limits on {letter} need a price; give {price} among the limits")
    actuator = limiting.actuator(model, given)
    first_action = np.clip(actuator.rest, actuator.lowest, actuator.highest)
    parts = mechanics(model, actuator, given.get("actuators"))
    return Account(
        plant, model, *schedule(cost, steps, n, m), rows, targets, signals, zones, first_action, actuator, parts
    )


def whole_turns(angles: Array, turn: Array | float) -> Array:
    """The multiple of `turn` that is nearest, and 0 where there is no turn."""
    return np.asarray(turn * np.floor(angles / np.where(turn, turn, 1.0) + 0.5))


def _unwound(model: Plant, reference: Array) -> Array:
    """Comparators know no wraps, so they are given a reference that moves the shortest way."""
    if model.sensor_wrap is None:
        return reference
    jumps = whole_turns(np.diff(reference, axis=0, prepend=[model.y_op]), model.sensor_wrap)
    return np.asarray(reference - jumps.cumsum(axis=0))


def whole_run(preview: Preview, plant: Plant, steps: int) -> dict[str, Array]:
    """The parts of a preview with a row for each step at least. A single row holds throughout."""
    parts = preview_rows(preview, plant)
    for name, rows in parts.items():
        if 1 < len(rows) < steps:
            raise ValueError(
                f"the preview's {name} has {len(rows):,} rows; expected one, or one for each of {steps:,} steps"
            )
    return {name: np.broadcast_to(rows, (max(steps, len(rows)), rows.shape[1])) for name, rows in parts.items()}


def reference_rows(plant: Plant, reference: ArrayLike | None, steps: int) -> Array:
    if reference is None:
        return np.zeros((steps, 0))
    given, p = _checks.array("reference", _checks.by_name(reference, plant.outputs, "reference")), len(plant.y_op)
    return np.tile(given.reshape(-1), (steps, 1)) if given.size == p else _checks.series("reference", given, p, steps)


def state_targets(plant: Plant, targets: Array) -> Array:
    """References for the sensors, as references for the state less its operating point."""
    if plant.C is None:
        return targets - plant.y_op
    if is_curved(plant):
        return states_for(plant, np.atleast_2d(targets)).reshape(*targets.shape[:-1], -1)
    return (targets - plant.y_op) @ target_states(plant, plant.C).T


def schedule(cost: Cost | Sequence[Cost], steps: int, n: int, m: int) -> tuple[list[Cost], NDArray[np.int64]]:
    """The distinct costs, and which of them each step has."""
    if not isinstance(cost, Sequence):
        check_cost("cost", cost, n, m)
        return [cost], np.zeros(steps, np.int64)
    if len(cost) != steps:
        raise ValueError(f"cost has {len(cost)} entries; expected one for each of the {steps} steps")
    distinct = {id(each): each for each in cost}
    for each in distinct.values():
        check_cost("each cost", each, n, m)
    position = {key: i for i, key in enumerate(distinct)}
    return list(distinct.values()), np.array([position[id(each)] for each in cost], np.int64)
