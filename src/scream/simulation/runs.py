"""Closed-loop runs over a recorded disturbance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind
from scream._stateful import kernel_of, tell_news
from scream.control import arguments, loop
from scream.control.controller import Controller, frame_of, is_compiled
from scream.control.preview import PARTS, REFERENCE
from scream.models.actuators import Actuators
from scream.models.costs import Cost, QuadraticCost, move_weights, nominal_cost
from scream.models.limits import HARD, SOFT
from scream.models.nonlinear import model_of
from scream.models.plant import Plant, check_plant, sensors
from scream.models.preview import Preview
from scream.simulation import world
from scream.simulation.account import Account, account, state_targets
from scream.simulation.closed_loop import ClosedLoop, check_match, disturbance_rows, diverged
from scream.simulation.varying import PlantInTime, check_alike, gathered, in_time, is_same

if TYPE_CHECKING:
    import pandas as pd

Adversary: TypeAlias = Callable[[int, Array, Array], ArrayLike]
Stepper: TypeAlias = Callable[[int, int], int]  # runs from one step toward another, and returns where it stopped


@dataclass(frozen=True, repr=False)
class Simulation:
    """Row t of `states`, `actions` and `costs` belongs to step t; `final_state` follows the last row.

    `costs` is all that a step is charged. `bills` and `violations` are its parts for prices and for soft limits.
    """

    plant: Plant
    states: Array
    actions: Array
    costs: Array
    final_state: Array
    disturbance: Array
    cost: Cost | Sequence[Cost]
    reference: Array | None = None  # one row a step
    index: Any = None  # of the disturbance, if that was a pandas object
    bills: Array | None = None
    violations: Array | None = None
    account: Account | None = None  # by which it was charged, so that a comparator can be charged alike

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
    plant: PlantInTime,
    controller: Any,
    disturbance: ArrayLike | Adversary,
    *,
    cost: Cost | Sequence[Cost] | None = None,
    initial_state: ArrayLike | None = None,
    reference: ArrayLike | None = None,
    forecast: ArrayLike | None = None,
    sensor_noise: ArrayLike | None = None,
    missing: ArrayLike | None = None,
    progress: Callable[[int], None] | None = None,
    preview: Preview | None = None,
    limits: Mapping[str, Any] | None = None,
    steps: int | None = None,
    recorder: Callable[[int], None] | None = None,
    every: int = 1,
    actuators: Actuators = None,
) -> Simulation:
    """Steps `controller` against `plant`, exactly as a loop by hand would; it keeps what it learns.

    Built-in controllers with quadratic costs run in compiled code. `plant` may differ from the
    controller's model. If it has more states, the modelled ones come first.

    Args:
        plant: the true plant; or one for each step, or a function that gives it for step t. The controller is not
            told of a change. The result's `plant` is then such a function too, and comparators take it. A
            NonlinearPlant cannot change; let its disturbance carry what varies.
        controller: a built-in one, an object with `step(x)`, or a function of x. Yours is passed
            `last_cost`, `reference`, `forecast` and `preview` only if this run has them.
        disturbance: d, one row a step. A data frame's columns are matched to the plant's names if they can be.
            Or an adversary: a function of (t, x, u) that gives d after seeing the action. It needs `steps`.
        cost: one cost, or one for each step, revealed after the action. By default, the controller's. If its plant
            is unknown, a cost weighs the true plant's states, and by default its outputs as the controller's does.
        initial_state: by default, rest at the operating point.
        reference: a set point for what is measured, or one row a step. It is not seen in advance.
        forecast, sensor_noise: one row a step.
        missing: true at the steps whose sample is lost, or with a column for each reading.
        progress: called now and then with the number of steps done.
        preview: signals for the whole run, of which the controller is shown its `lookahead` rows at each step.
            The reference, prices and limits are true, and are charged. The disturbance is a forecast; with the
            shape (steps, rows, channels) it is issued anew at each step.
        limits: the soft limits that are charged, by a controller's keywords: {"x_max": 3, "violation_cost": 10}.
            By default, the controller's.
        recorder: called with t after step t, once in `every` steps, to read whatever it likes off the controller.
        actuators: the true ones, by default the controller's. The result's `actions` are their positions, and their
            wear is charged. The controller is not told where they are.

    Raises:
        DivergenceError: if the state grows past 1e100.

    >>> from scream import LQR
    >>> plant = Plant(0.5, 1.0)
    >>> simulate(plant, LQR(plant, QuadraticCost(1, 1), K=0.5), [1.0, 0.0, 0.0]).costs
    array([0.  , 1.25, 0.  ])
    """
    asked = plant if callable(plant) and not isinstance(plant, Plant) else None  # at each step, as it comes
    true = asked(0) if asked else in_time("plant", plant, steps or _checks.rows("disturbance", disturbance))
    check_plant(true, nonlinear=not asked)
    believed = controller.plant if isinstance(controller, Controller) else true
    check_match(true, believed)
    every, d = _checks.count("every", every), _record(true, disturbance, steps)
    charged = getattr(controller, "cost", None) if cost is None else cost
    if charged is None:
        raise ValueError("cost is missing; a controller of your own needs cost=scream.QuadraticCost(Q, R)")
    if not believed.known and not _reads_alike(true, believed, charged):
        believed, charged = true, _on_outputs(controller, true) if charged is controller.cost else charged
    given = _limits(controller, limits) | {"actuators": actuators or getattr(controller, "actuators", None)}
    books = account(true, believed, len(d), charged, reference=reference, preview=preview, limits=given)
    if isinstance(controller, Controller):
        books = _taken_up(books, controller)
    signals = {"forecast": forecast, "sensor_noise": sensor_noise, "missing": missing}
    stage = ClosedLoop(books, d, initial_state=initial_state, preview=preview, **signals)
    if isinstance(controller, Controller):
        _check_briefing(stage, controller)
        if controller.steps:  # a run that carries on finds the controller's last actions on their way
            stage.world.earlier[:] = _actions_on_their_way(controller, true.delay)
    met, driven = [true], None  # the kernel for which `take_steps` was made
    plain = all(isinstance(each, QuadraticCost) for each in books.costs) and not asked and not callable(disturbance)
    take_steps = by_hand = _by_hand(stage, controller, asked, met, disturbance)

    t, piece = 0, min(max(len(d) // 500, 16), 2000)
    while t < len(d):
        stop = min(t + piece, len(d))
        while t < stop:
            kernel = kernel_of(controller) if plain and is_compiled(controller) else None
            if kernel is not driven:  # `update` makes a new one
                driven, take_steps = kernel, by_hand if kernel is None else _compiled(stage, controller)
            t = take_steps(t, stop if recorder is None else min(stop, t - t % every + every))
            if recorder is not None and t % every == 0:
                recorder(t - 1)
        if progress is not None:
            progress(t)
    if not (abs(stage.world.x) <= _checks.LARGEST).all():
        raise diverged(len(d))
    index = getattr(disturbance, "index", None) if hasattr(disturbance, "iloc") else None
    books = replace(books, plant=gathered(met)) if asked else books
    run = charged_run(books, stage.world.states, stage.world.actions, stage.world.x + true.x_op, d, charged)
    return replace(run, index=index)


def charged_run(
    books: Account, states: Array, actions: Array, final_state: Array, d: Array, cost: Cost | Sequence[Cost]
) -> Simulation:
    paid = books.charge(states, actions)
    reference = np.array(books.reference[: len(d)]) if books.reference.size else None
    return Simulation(books.plant, states, actions, paid.costs, final_state, d, cost, reference, None, *paid[1:], books)


def _reads_alike(true: Plant, stand_in: Plant, cost: Any) -> bool:
    """Whether the first states of the true plant are those of an unknown one's stand-in, which the cost weighs."""
    n = len(stand_in.A)
    same = len(true.A) >= n and np.array_equal(sensors(true), np.pad(sensors(stand_in), ((0, 0), (0, len(true.A) - n))))
    return same and (not isinstance(cost, QuadraticCost) or len(cost.Q) == n)


def _on_outputs(controller: Controller, true: Plant) -> QuadraticCost:
    cost, C = nominal_cost(controller.cost, *controller.plant.B.shape), np.linalg.pinv(sensors(controller.plant))
    return QuadraticCost.on_outputs(true, C.T @ cost.Q @ C, cost.R, moves=cost.moves)


def _tells_costs(controller: Any, books: Account) -> bool:
    """A cost on the true plant's own states means nothing to a controller that has no model."""
    return (
        books.model is controller.plant or controller.plant.known
        if isinstance(controller, Controller)
        else len(books.costs) > 1
    )


def _record(plant: Plant, disturbance: ArrayLike | Adversary, steps: int | None) -> Array:
    """The disturbance, or room for an adversary's."""
    if callable(disturbance) == (steps is None):
        raise ValueError(
            "steps goes with a disturbance that is a function, and only with that; a record has its length"
        )
    length = (
        _checks.rows("disturbance", disturbance)
        if steps is None
        else _checks.count("steps", steps, most=_checks.MAX_ROWS)
    )
    _checks.affordable("the simulation", length * sum(plant.B.shape), "Simulate fewer steps at a time")
    return disturbance_rows(plant, disturbance) if steps is None else np.zeros((length, plant.E.shape[1]))


def _limits(controller: Any, limits: Mapping[str, Any] | None) -> dict[str, Any]:
    if unknown := (limits or {}).keys() - {*HARD, *SOFT}:
        raise ValueError(f"limits has no entry {min(unknown)!r}; choose from: {', '.join(SOFT)}")
    names = (*HARD, *SOFT) if limits is None else HARD
    own = {name: getattr(controller, name, None) for name in names} if isinstance(controller, Controller) else {}
    return dict(limits or {}) | own


def _taken_up(books: Account, controller: Controller) -> Account:
    """A controller that has run before has a last action, and may hold a reference."""
    frame = frame_of(controller)
    goal = state_targets(books.model, books.model.y_op + frame.targets[: len(books.model.y_op)])
    held = books.targets if books.reference.size else np.broadcast_to(goal, books.targets.shape)
    return replace(books, targets=held, first_action=frame.action.copy())


def _check_briefing(stage: ClosedLoop, controller: Controller) -> None:
    if stage.forecast.size:
        arguments.checked_forecast(frame_of(controller), stage.forecast[0])
    m = len(controller.plant.u_op)
    if any(not np.array_equal(move_weights(each, m), move_weights(controller.cost, m)) for each in stage.account.costs):
        raise ValueError("cost must charge for moves as the controller's cost does; make the controller with that cost")


def _actions_on_their_way(controller: Controller, delay: int) -> Array:
    frame, m = frame_of(controller), len(controller.plant.u_op)
    queued = frame.sensing.point[frame.queue : len(frame.B)].reshape(-1, m)
    known = np.vstack([np.zeros((delay, m)), queued, frame.action - controller.plant.u_op])
    return known[len(known) - delay :]


def _compiled(stage: ClosedLoop, controller: Controller) -> Stepper:
    books, frame, lookahead = stage.account, frame_of(controller), controller.lookahead
    shown = arguments.previewed(stage.signals, frame, lookahead) if lookahead else {}
    columns = np.array([lookahead * (part in shown) for part in range(PARTS)], np.int64)
    if books.reference.size and REFERENCE not in shown:
        shown[REFERENCE], columns[REFERENCE] = books.reference, 1
    length = max(map(len, shown.values()), default=1)
    parts = [
        shown[part][np.minimum(np.arange(length), len(shown[part]) - 1)].T if part in shown else np.zeros((0, length))
        for part in range(PARTS)
    ]
    own = np.array([each is controller.cost or not _tells_costs(controller, books) for each in books.costs])
    last = np.concatenate([books.cost_at[:1], books.cost_at[:-1]])
    briefing = world.Briefing(
        missing=stage.missing,
        forecast=stage.forecast,
        signals=np.ascontiguousarray(np.vstack(parts)),
        firsts=np.cumsum([0, *map(len, parts)], dtype=np.int64),
        columns=columns,
        issued=np.ascontiguousarray(stage.issued[:, :lookahead, : None if lookahead else 0].transpose(0, 2, 1)),
        weights=np.array([each.joint for each in books.costs if isinstance(each, QuadraticCost)]),
        weights_at=np.where(own[last], -1, last),
    )
    run = bind(world.run, stage.world, model_of(books.plant), briefing, frame, kernel_of(controller), 0, 0)

    def take_steps(start: int, stop: int) -> int:
        t, status = run(start, stop)
        if status == loop.REFUSED:
            if (abs(stage.world.reading) <= _checks.LARGEST).all() and (abs(stage.world.x) <= _checks.LARGEST).all():
                controller.step(stage.observe(t), **stage.told(t, lookahead))  # which names what was refused
            raise diverged(t)
        if status:
            tell_news(controller)
        return int(t)

    return take_steps


def _by_hand(stage: ClosedLoop, controller: Any, plant: Any, met: list[Plant], disturbance: Any) -> Stepper:
    """If `plant` is a function, what it gives for each step is added to `met`."""
    step, books = getattr(controller, "step", controller), stage.account
    if not callable(step):
        raise TypeError(f"controller must have a step(x) method or be a function of x; got {type(controller).__name__}")
    tell, lookahead = _tells_costs(controller, books), getattr(controller, "lookahead", 0)

    def take_steps(start: int, stop: int) -> int:
        for t in range(start, stop):
            if plant and t:
                check_alike(met[0], now := plant(t), t)
                met.append(met[-1] if is_same(met[-1], now) else now)
                if met[-1] is not met[-2]:
                    stage.change_plant(now)
            reading, keywords = stage.observe(t), stage.told(t, lookahead)
            if tell and t:
                keywords["last_cost"] = books.costs[books.cost_at[t - 1]]
            chosen = step(reading, **keywords)
            try:
                action = _checks.vector(f"the action at step {t}", chosen, len(books.plant.u_op))
            except ValueError:
                if abs(stage.world.x).max() ** 2 > _checks.LARGEST:  # the action has only passed the limit first
                    raise diverged(t) from None
                raise
            if callable(disturbance):
                d, chosen = stage.world.disturbance[t], disturbance(t, stage.world.states[t].copy(), action.copy())
                d[:] = _checks.vector(f"the disturbance at step {t}", chosen, len(d))
            stage.apply(t, action)
        return stop

    return take_steps
