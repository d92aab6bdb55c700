"""The contract of every controller: call `step` with a measurement, and apply what it returns."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array, signal
from scream._compile import bind
from scream._stateful import Stateful
from scream.control import loop
from scream.control.loop import Loop
from scream.models.costs import ConvexCost, Cost, QuadraticCost, check_cost
from scream.models.model import Model
from scream.models.plant import Plant

ABSENT = np.zeros(0)
PRICED = np.zeros((0, 0))


class ControllerState(NamedTuple):
    loop: Loop
    policy: Any


class Controller(Stateful):
    """The law u = -K x + offset, inside the actuator's limits. Subclasses choose the offset.

    Every controller takes these:

    Args:
        plant, cost: the model, and the cost of a step unless `step` is told of another.
        K: your own stabilising gain, of shape (inputs, states). By default it is LQR's.
        u_min, u_max: the actuator's range, for all inputs or for each. It is never exceeded.
        du_max: the largest change of u in one step.
    """

    _RESPOND: ClassVar[Callable[..., int]]

    plant: Plant
    cost: Cost
    _state: ControllerState

    def _prepare(
        self,
        plant: Plant,
        cost: Cost,
        K: ArrayLike | None,
        u_min: ArrayLike | None,
        u_max: ArrayLike | None,
        du_max: ArrayLike | None,
    ) -> Model:
        model = Model(plant, cost, K)
        self.plant, self.cost, self._own_gain = plant, cost, model.own_gain
        self._limits = loop.actuator(plant.u_op, u_min, u_max, du_max)
        self._weights = cost._joint if isinstance(cost, QuadraticCost) else PRICED
        self._reading, self._input = plant.y_op.shape, plant.u_op.shape
        return model

    def _start(self, model: Model, policy: Any, *, probes: tuple[int, int] = (0, 0), forecasts: int = 0) -> None:
        self._state = ControllerState(loop.loop(model, self._limits, probes, forecasts), policy)
        self._bind()

    def _bind(self) -> None:
        self._action = self._state.loop.action
        self._kernel = bind(
            loop.step, self._state.loop, bind(type(self)._RESPOND, *self._state), ABSENT, ABSENT, ABSENT, ABSENT, PRICED
        )

    def _options(self) -> dict[str, Any]:
        _, u_min, u_max, du_max = self._limits
        return {
            "plant": self.plant,
            "cost": self.cost,
            "K": self._own_gain,
            "u_min": u_min,
            "u_max": u_max,
            "du_max": du_max,
        }

    def _report(self) -> None:
        """Tells the user the news that the last step had."""

    @property
    def K(self) -> Array:
        """The feedback gain. With sensors or delay it has further columns, for the innovation and the queue."""
        return self._state.loop.K.copy()

    @property
    def steps(self) -> int:
        """How many steps have been taken."""
        return int(self._state.loop.now["steps"][0])

    @property
    def state(self) -> Array:
        """The state at the last step: as measured, or as estimated with sensors or without a sample."""
        return self._state.loop.state[: len(self.plant.A)] + self.plant.x_op

    @property
    def disturbance(self) -> Array:
        """The disturbance d recovered at the last step; with sensors, the Kalman filter's innovation."""
        return self._state.loop.d.copy()

    def step(
        self,
        x: ArrayLike | None,
        *,
        last_action: ArrayLike | None = None,
        last_cost: Cost | None = None,
        reference: ArrayLike | None = None,
        forecast: ArrayLike | None = None,
    ) -> Array:
        """The action for the measurement `x`. A step that raises an error changes nothing.

        Args:
            x: the state, or the sensors' reading if the plant has C. None declares the sample missing,
                and the controller coasts on its model.
            last_action: what was really applied since the previous step, if not what that step returned.
            last_cost: the previous step's cost, if it was not `self.cost`.
            reference: the set point for what `x` measures. It holds until another is given.
            forecast: measured disturbances or forecasts, for an AutoScreamControl made with `forecasts`.
                They hold until others are given.
        """
        measured = ABSENT if x is None else signal("x", x, self._reading, self.plant.outputs)
        applied = ABSENT if last_action is None else signal("last_action", last_action, self._input, self.plant.inputs)
        target = ABSENT if reference is None else self._target(reference)
        ahead = ABSENT if forecast is None else self._forecast(forecast)
        weights = self._weights
        if last_cost is not None or not len(weights):
            weights = self._revealed(last_cost, x=measured, last_action=applied, reference=target, forecast=ahead)
        status = self._kernel(measured, applied, target, ahead, weights)
        if status == loop.REFUSED:
            _check_values(x=measured, last_action=applied, reference=target, forecast=ahead)
        elif status:
            self._report()
        return self._action.copy()

    def take_over(self, steps: int = 20) -> None:
        """Makes the next action equal the last one applied, and fades to the controller's own over `steps`.

        Call it when this controller starts to drive, after learning in the background through `last_action`.
        """
        now = self._state.loop.now
        now["handover"] = now["handover_left"] = _checks.count("steps", steps, most=2**62)

    def _target(self, reference: ArrayLike) -> Array:
        return signal("reference", reference, self._reading, self.plant.outputs)

    def _forecast(self, forecast: ArrayLike) -> Array:
        size = len(self._state.loop.forecast)
        if not size:
            raise ValueError("this controller takes no forecast; make an AutoScreamControl with forecasts=<how many>")
        return signal("forecast", forecast, (size,))

    def _revealed(self, last_cost: Cost | None, **signals: Array) -> Array:
        """The weights of a quadratic cost. Any other cost is evaluated here, since kernels cannot call it."""
        cost, (n, m) = self.cost if last_cost is None else last_cost, self.plant.B.shape
        check_cost("last_cost", cost, n, m)
        if not isinstance(cost, ConvexCost):
            return cost._joint
        probes = self._state.loop.probes
        if len(probes.points) and self.steps:
            _check_values(**signals)
            values = cost._values(probes.points, n)
            gradients = cost._gradients(probes.points[: len(probes.gradients)], n)
            probes.values[...], probes.gradients[...] = values, gradients
        return PRICED


def _check_values(**signals: Array) -> None:
    for name, values in signals.items():
        try:
            _checks.array(name, values)
        except ValueError as error:
            raise ValueError(f"{error}{', or pass None for a missing sample' * (name == 'x')}") from None
