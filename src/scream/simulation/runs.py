"""Closed-loop runs over a recorded disturbance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scream import _checks
from scream._checks import Array
from scream._compile import bind
from scream.control import loop
from scream.control.controller import Controller
from scream.errors import DivergenceError
from scream.models.costs import Cost, QuadraticCost, check_cost
from scream.models.model import target_states
from scream.models.plant import Plant, check_plant
from scream.simulation import world
from scream.simulation.world import World

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Simulation:
    """Row t of `states`, `actions` and `costs` belongs to step t; `final_state` follows the last row."""

    plant: Plant
    states: Array
    actions: Array
    costs: Array
    final_state: Array
    disturbance: Array
    cost: Cost | Sequence[Cost]
    reference: Array | None = None  # one row a step
    index: Any = None  # of the disturbance, if that was a pandas object

    @property
    def total_cost(self) -> float:
        return float(self.costs.sum())

    def to_frame(self) -> "pd.DataFrame":
        """States, actions and costs under the plant's names, by time or by the disturbance's own index."""
        import pandas as pd

        time = pd.Index(self.plant.dt * np.arange(len(self.costs)), name="time")
        table = np.column_stack([self.states, self.actions, self.costs])
        names = [*self.plant.states, *self.plant.inputs, "cost"]
        return pd.DataFrame(table, index=time if self.index is None else self.index, columns=names)

    def __repr__(self) -> str:
        return f"Simulation({len(self.costs):,} steps, total_cost={self.total_cost:.6g})"

    def _repr_html_(self) -> str:
        return f"<p>{self!r}</p>" + self.to_frame().describe().loc[["mean", "std", "min", "max"]].to_html()


def simulate(
    plant: Plant,
    controller: Any,
    disturbance: ArrayLike,
    *,
    cost: Cost | Sequence[Cost] | None = None,
    initial_state: ArrayLike | None = None,
    reference: ArrayLike | None = None,
    forecast: ArrayLike | None = None,
    sensor_noise: ArrayLike | None = None,
    missing: ArrayLike | None = None,
    progress: Callable[[int], None] | None = None,
) -> Simulation:
    """Steps `controller` against `plant`, exactly as a loop by hand would; it keeps what it learns.

    Built-in controllers with quadratic costs run in compiled code. `plant` may differ from the
    controller's model. If it has more states, the modelled ones come first.

    Args:
        controller: a built-in one, an object with `step(x)`, or a function of x. Yours is passed
            `last_cost`, `reference` and `forecast` only if this run has them.
        disturbance: d, one row a step. A data frame's columns are matched to the plant's names if they can be.
        cost: one cost, or one for each step, revealed after the action. By default, the controller's.
        initial_state: by default, rest at the operating point.
        reference: a set point for what is measured, or one row a step.
        forecast, sensor_noise: one row a step.
        missing: true at the steps whose sample is lost.
        progress: called now and then with the number of steps done.

    Raises:
        DivergenceError: if the state grows past 1e100.

    >>> from scream import LQR
    >>> plant = Plant(0.5, 1.0)
    >>> simulate(plant, LQR(plant, QuadraticCost(1, 1), K=0.5), [1.0, 0.0, 0.0]).costs
    array([0.  , 1.25, 0.  ])
    """
    check_plant(plant)
    built_in = isinstance(controller, Controller)
    believed = controller.plant if built_in else plant
    check_match(plant, believed)
    d = disturbance_rows(plant, disturbance)
    steps, (n, m), p = len(d), believed.B.shape, len(believed.y_op)
    _checks.affordable("the simulation", steps * (len(plant.A) + m), "Simulate fewer steps at a time")
    charged = getattr(controller, "cost", None) if cost is None else cost
    if charged is None:
        raise ValueError("cost is missing; a controller of your own needs cost=scream.QuadraticCost(Q, R)")
    costs, cost_at = schedule(charged, steps, n, m)
    quadratic = [each._joint for each in costs if isinstance(each, QuadraticCost)]
    targets = reference_rows(believed, reference, steps)
    ahead = np.zeros((steps, 0)) if forecast is None else _checks.series("forecast", forecast, None, steps)
    if built_in and forecast is not None:
        controller._forecast(ahead[0])
    start = plant.x_op if initial_state is None else _checks.vector("initial_state", initial_state, len(plant.A))
    stage = World(
        A=plant.A.copy(),
        B=plant.B.copy(),
        E=plant.E.copy(),
        C=np.zeros((0, 0)) if plant.C is None else plant.C.copy(),
        x_op=plant.x_op.copy(),
        u_op=plant.u_op.copy(),
        y_op=plant.y_op.copy(),
        disturbance=d,
        noise=np.zeros((steps, 0)) if sensor_noise is None else _checks.series("sensor_noise", sensor_noise, p, steps),
        missing=np.zeros(steps, bool) if missing is None else _checks.vector("missing", missing, steps) != 0,
        reference=targets,
        forecast=ahead,
        weights=np.array(quadratic).reshape(-1, n + m, n + m),
        weights_at=np.concatenate([cost_at[:1], cost_at[:-1]]),
        x=start - plant.x_op,
        moved=np.zeros_like(start),
        queue=np.zeros((plant.delay + 1, m)),
        reading=np.zeros(p),
        states=np.empty((steps, len(plant.A))),
        actions=np.empty((steps, m)),
    )
    held = controller._state.loop.reference.copy() if built_in else np.zeros(n)
    if built_in and controller.steps:  # a run that carries on finds the controller's last actions on their way
        stage.queue[1:] = _actions_on_their_way(controller, plant.delay)
    if built_in and len(quadratic) == len(costs) and type(controller).step is Controller.step:
        take_steps = _compiled(stage, controller)
    else:
        take_steps = _by_hand(stage, controller, costs, tell=built_in or len(costs) > 1)

    t, piece = 0, min(max(steps // 500, 16), 2000)
    while t < steps:
        t = take_steps(t, min(t + piece, steps))
        if progress is not None:
            progress(t)
    if not (abs(stage.x) <= _checks.LARGEST).all():
        raise _diverged(steps)

    errors = stage.states[:, :n] - believed.x_op - (held if reference is None else state_targets(believed, targets))
    paid = stage_costs(costs, cost_at, np.hstack([errors, stage.actions - believed.u_op]), n)
    index = getattr(disturbance, "index", None) if hasattr(disturbance, "iloc") else None
    return Simulation(
        plant,
        stage.states,
        stage.actions,
        paid,
        stage.x + plant.x_op,
        d,
        charged,
        targets if targets.size else None,
        index,
    )


def disturbance_rows(plant: Plant, disturbance: Any) -> Array:
    return _checks.series("disturbance", _checks.by_name(disturbance, plant.disturbances), plant.E.shape[1])


def reference_rows(plant: Plant, reference: ArrayLike | None, steps: int) -> Array:
    if reference is None:
        return np.zeros((steps, 0))
    given, p = _checks.array("reference", reference), len(plant.y_op)
    return np.tile(given.reshape(-1), (steps, 1)) if given.size == p else _checks.series("reference", given, p, steps)


def state_targets(plant: Plant, targets: Array) -> Array:
    """References for the sensors, as references for the state less its operating point."""
    if plant.C is None:
        return targets - plant.y_op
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


def stage_costs(costs: list[Cost], cost_at: NDArray[np.int64], points: Array, n: int) -> Array:
    paid = np.empty(len(points))
    groups = np.split(np.argsort(cost_at, kind="stable"), np.cumsum(np.bincount(cost_at))[:-1])
    for cost, rows in zip(costs, groups, strict=True):
        part = points[rows]
        if isinstance(cost, QuadraticCost):
            paid[rows] = np.einsum("ij,ij->i", part @ cost._joint, part)
        else:
            paid[rows] = cost._values(part, n)
    return paid


def check_match(plant: Plant, believed: Plant) -> None:
    sensed = plant.C is not None or believed.C is not None
    same_readings = len(plant.y_op) == len(believed.y_op) or not sensed
    if len(plant.u_op) != len(believed.u_op) or len(plant.A) < len(believed.A) or not same_readings:
        raise ValueError(
            f"the controller was made for {believed!r}, which does not fit {plant!r}; the inputs and what is "
            "measured must agree, and the plant needs at least the model's states"
        )


def _actions_on_their_way(controller: Controller, delay: int) -> Array:
    frame, m = controller._state.loop, len(controller.plant.u_op)
    queued = frame.state[len(frame.state) - controller.plant.delay * m :].reshape(-1, m)
    known = np.vstack([np.zeros((delay, m)), queued, frame.action - controller.plant.u_op])
    return known[len(known) - delay :]


def _diverged(t: int) -> DivergenceError:
    return DivergenceError(f"the closed loop diverged: the state passed {_checks.LARGEST:g} at step {t:,}")


def _compiled(stage: World, controller: Controller) -> Callable[[int, int], int]:
    run = bind(world.run, stage, controller._kernel, controller._action, 0, 0)

    def take_steps(start: int, stop: int) -> int:
        t, status = run(controller._action, start, stop)
        if status == loop.REFUSED:
            raise _diverged(t)
        if status:
            controller._report()
        return int(t)

    return take_steps


def _by_hand(stage: World, controller: Any, costs: list[Cost], *, tell: bool) -> Callable[[int, int], int]:
    step = getattr(controller, "step", controller)
    if not callable(step):
        raise TypeError(f"controller must have a step(x) method or be a function of x; got {type(controller).__name__}")
    measure, advance = bind(world.measure, stage, 0), bind(world.advance, stage, 0)
    signals = {name: rows for name, rows in (("reference", stage.reference), ("forecast", stage.forecast)) if rows.size}

    def take_steps(start: int, stop: int) -> int:
        for t in range(start, stop):
            if not measure(t):
                raise _diverged(t)
            keywords: dict[str, Any] = {name: rows[t].copy() for name, rows in signals.items()}
            if tell and t:
                keywords["last_cost"] = costs[stage.weights_at[t]]
            action = step(None if stage.missing[t] else stage.reading.copy(), **keywords)
            stage.actions[t] = _checks.vector(f"the action at step {t}", action, len(stage.u_op))
            advance(t)
        return stop

    return take_steps
