"""The one closed loop: a true plant that is read and driven a step at a time, with its account."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind
from scream._sparse import sparse
from scream._state import Indices
from scream.errors import DivergenceError
from scream.models.actuators import stems
from scream.models.limits import Actuator, limited
from scream.models.nonlinear import is_curved, model_of
from scream.models.plant import Plant, is_linear
from scream.models.preview import Preview
from scream.simulation import world
from scream.simulation.account import Account, whole_run
from scream.simulation.varying import stages
from scream.simulation.world import Stages, World


class ClosedLoop:
    """At each step t, call `observe(t)`, tell the controller `told(t, lookahead)`, and then call `apply(t, action)`."""

    def __init__(
        self,
        account: Account,
        disturbance: Array,
        *,
        initial_state: ArrayLike | None = None,
        forecast: ArrayLike | None = None,
        sensor_noise: ArrayLike | None = None,
        missing: ArrayLike | None = None,
        preview: Preview | None = None,
    ) -> None:
        plant, model, steps = account.plant, account.model, len(disturbance)
        self.account, m, p, nothing = account, len(plant.u_op), len(model.y_op), np.zeros((steps, 0))
        self.forecast = nothing if forecast is None else _checks.series("forecast", forecast, None, steps)
        self.missing = np.zeros((steps, 0), bool) if missing is None else _missing(missing, steps, p)
        self.issued, self.signals = _expected(preview, model, steps)
        self.signals |= account.signals
        start = plant.x_op
        if initial_state is not None:
            start = _checks.vector("initial_state", initial_state, len(plant.A), names=plant.states)
        noise = nothing
        if sensor_noise is not None:
            noise = _checks.series("sensor_noise", sensor_noise, p, steps, names=model.outputs)
        moving = start - plant.x_op, np.zeros_like(start), np.zeros((plant.delay, m)), np.zeros(m), np.zeros(p)
        records = np.empty((steps, len(plant.A))), np.empty((steps, m))
        operating = plant.x_op.copy(), plant.u_op.copy(), plant.y_op.copy()
        self._take(
            World(
                _stages(*stages(plant, steps)),
                *operating,
                _wraps(plant, model),
                disturbance,
                noise,
                *moving,
                *records,
                mechanics=account.mechanics,
                limits=account.limits,
                stems=stems(account.first_action[: len(account.mechanics.play)]),
                argument=np.zeros(0 if is_linear(plant) else sum(plant.B.shape) + plant.E.shape[1]),
                curved=int(is_curved(plant)),
            )
        )

    def _take(self, stage: World) -> None:
        self.world, model = stage, model_of(self.account.plant)
        self._measure, self._advance = bind(world.measure, stage, model, 0), bind(world.advance, stage, model, 0)

    def change_plant(self, plant: Plant) -> None:
        """From this step on, in a loop that was made with one plant. The state and the actions on their way stay."""
        self._take(self.world._replace(plants=_stages([plant], self.world.plants.at)))

    def observe(self, t: int) -> Any:
        """What the sensors read: None if the sample is lost, and masked where only some of it is."""
        if not self._measure(t):
            raise diverged(t)
        reading, lost = self.world.reading.copy(), self.missing[t]
        return reading if not lost.any() else None if lost.all() else np.ma.array(reading, mask=lost)

    def told(self, t: int, lookahead: int = 0) -> dict[str, Any]:
        """The keywords of a controller's step that this run has."""
        keywords: dict[str, Any] = {"forecast": self.forecast[t].copy()} if self.forecast.size else {}
        parts = {name: rows[t : t + lookahead].copy() for name, rows in self.signals.items()} if lookahead else {}
        if lookahead and self.issued.size:
            parts["disturbance"] = self.issued[t, :lookahead].copy()
        if self.account.reference.size and "reference" not in parts:
            keywords["reference"] = self.account.reference[t].copy()
        return keywords | ({"preview": Preview(**parts)} if parts else {})

    def apply(self, t: int, action: ArrayLike, actuator: Actuator | None = None) -> None:
        """Moves the plant on. With an `actuator`, the action is first held within its limits."""
        wanted = _checks.vector(f"the action at step {t}", action, len(self.world.u_op))
        if actuator is not None:
            wanted[:] = [
                limited(actuator, k, *each) for k, each in enumerate(zip(wanted, self._before(t), strict=True))
            ]
        self.world.actions[t] = wanted
        self._advance(t)

    def cost(self, t: int) -> float:
        """Of step t, once its action has been applied."""
        first = max(t - 1, 0)
        while self.account.mechanics.prices.any() and first and (self._before(first) == self._before(t)).all():
            first -= 1  # a reversal is judged by the move before it
        rows = slice(first, t + 1)
        charges = self.account.charge(self.world.states[rows], self.world.actions[rows], first, self._before(first))
        return float(charges.costs[-1])

    def _before(self, t: int) -> Array:
        return np.asarray(self.world.actions[t - 1]) if t else self.account.first_action


def check_match(plant: Plant, believed: Plant) -> None:
    if not plant.known:
        raise ValueError("an unknown plant cannot be simulated; give the true plant")
    sensed = plant.C is not None or believed.C is not None
    same_readings = len(plant.y_op) == len(believed.y_op) or not sensed
    if (
        len(plant.u_op) != len(believed.u_op)
        or (len(plant.A) < len(believed.A) and believed.known)
        or not same_readings
    ):
        raise ValueError(
            f"the controller was made for {believed!r}, which does not fit {plant!r}; the inputs and what is "
            "measured must agree, and the plant needs at least the model's states"
        )


def disturbance_rows(plant: Plant, disturbance: Any) -> Array:
    return _checks.series("disturbance", disturbance, plant.E.shape[1], names=plant.disturbances)


def diverged(t: int) -> DivergenceError:
    return DivergenceError(f"the closed loop diverged: the state passed {_checks.LARGEST:g} at step {t:,}")


def _stages(plants: Sequence[Plant], at: Indices) -> Stages:
    B, E = np.array([each.B for each in plants]), np.array([each.E for each in plants])
    C = np.array([np.zeros((0, 0)) if each.C is None else each.C for each in plants])
    delays = np.array([each.delay for each in plants], np.int64)
    return Stages(sparse(np.vstack([each.A for each in plants])), B, E, C, delays, at)


def _wraps(plant: Plant, model: Plant) -> Array:
    """An angle is read within half a turn of 0, or of the middle of the sensor's valid range."""
    told, p = model if plant.sensor_wrap is None else plant, len(model.y_op)
    if told.sensor_wrap is None:
        return np.zeros((0, 2))
    ends = np.array([told.sensor_min, told.sensor_max])
    return np.column_stack([told.sensor_wrap, np.where(np.isfinite(ends).all(axis=0), ends, 0.0).mean(axis=0)])[
        :p
    ].copy()


def _missing(missing: ArrayLike, steps: int, readings: int) -> Any:
    each = np.ndim(missing) == 2 and np.shape(missing) == (steps, readings)
    lost = _checks.series("missing", missing) if each else _checks.vector("missing", missing, steps)[:, None]
    return np.broadcast_to(lost != 0, (steps, readings)).copy()


def _expected(preview: Preview | None, model: Plant, steps: int) -> tuple[Array, dict[str, Array]]:
    """The forecast of the disturbance: issued anew at each step, or as one signal."""
    none = np.zeros((steps, 0, 0))
    if preview is None or preview.disturbance is None:
        return none, {}
    if np.ndim(preview.disturbance) < 3:
        return none, whole_run(Preview(disturbance=preview.disturbance), model, steps)
    issued = _checks.array("the preview's disturbance", preview.disturbance)
    if issued.ndim > 3 or (len(issued), issued.shape[2]) != (steps, model.E.shape[1]) or not issued.size:
        raise ValueError(
            f"the preview's disturbance has shape {issued.shape}; expected ({steps}, rows, {model.E.shape[1]})"
        )
    return issued, {}
