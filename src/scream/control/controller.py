"""The contract of every controller: call `step` with a measurement, and apply what it returns."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array, signal
from scream._stateful import Snapshot, built_in, kernel_of, runs_compiled, state_of
from scream.control import arguments, loop, migrations, transfer
from scream.control.loop import HANDOVER_STEPS, Loop
from scream.control.preview import preview_buffer
from scream.control.queries import queries
from scream.control.screening import FAULTS
from scream.control.sensing import sensing
from scream.control.settings import Settable
from scream.control.stepping import ControllerState, Kernels
from scream.errors import warn
from scream.models import limits
from scream.models.costs import Cost, QuadraticCost
from scream.models.limits import Band
from scream.models.model import Model
from scream.models.plant import Plant, check_plant
from scream.models.preview import MAX_LOOKAHEAD, Preview


class Controller(Settable):
    """The law u = -K x + offset, inside the actuator's limits. Subclasses choose the offset.

    Every controller takes these. Each argument is also an attribute, and assigning to it calls `update`.

    Args:
        plant, cost: the model, and the cost of a step unless `step` is told of another.
        K: your own stabilising gain, of shape (inputs, states). By default it is LQR's.
        u_min, u_max: the actuator's range, for all inputs or for each. It is never exceeded.
        du_max: the largest change of u in one step.
    """

    _RESPOND: ClassVar[Callable[..., int]]
    _NEEDS_NO_MODEL: ClassVar[bool] = False
    _HALVES: ClassVar[tuple[Callable[..., Any], ...]] = ()  # the kernels that `loop.act` and `loop.prepare` take
    _GUESSES: ClassVar[bool] = False  # whether it takes the disturbance to go on through a gap in the readings
    _LAGS_PATHS: ClassVar[bool] = True  # whether it takes each reference for a set point

    plant: Plant
    cost: Cost
    u_min: Array
    u_max: Array
    du_max: Array
    lookahead: int = 0
    _state: ControllerState
    _kernels: Kernels
    _by_hand = False  # whether Python has a part in each step

    def _soften(self, plant: Plant, *values: ArrayLike | None) -> tuple[Band, Band]:
        """Takes the soft limits, in the order of `limits.SOFT`."""
        check_plant(plant)
        given = dict(zip(limits.SOFT, values, strict=True))
        soft = limits.bands(plant, given)
        for name, entries in zip(limits.SOFT, (*soft[0], *soft[1]), strict=True):
            setattr(self, name, None if given[name] is None else _checks.frozen(entries.copy()))
        return soft

    def _prepare(
        self,
        plant: Plant,
        cost: Cost,
        K: ArrayLike | None,
        u_min: ArrayLike | None,
        u_max: ArrayLike | None,
        du_max: ArrayLike | None,
        *,
        lookahead: int = 0,
        soft: tuple[Band, Band] | None = None,
    ) -> Model:
        check_plant(plant)
        if not plant.known and not self._NEEDS_NO_MODEL:
            raise ValueError(f"{type(self).__name__} needs a model; only AutoScreamControl learns a Plant.unknown")
        self._limits = limits.actuator(plant, {"u_min": u_min, "u_max": u_max, "du_max": du_max})
        self.u_min, self.u_max, self.du_max = (_checks.frozen(bound.copy()) for bound in self._limits[1:])
        self.lookahead = _checks.count("lookahead", lookahead, least=0, most=MAX_LOOKAHEAD)
        model = Model(self._modelled(plant, cost), cost, K, None if soft is None else limits.watched(plant, soft))
        self.plant, self.cost, self._given = plant, cost, {**self._given, "K": model.own_gain}
        self._quadratic, self._reading = isinstance(cost, QuadraticCost), plant.y_op.shape
        return model

    def _modelled(self, plant: Plant, cost: Cost) -> Plant:
        """The plant that the loop's matrices are made from."""
        return plant

    def _start(
        self,
        model: Model,
        policy: Any,
        *,
        queried: int = 0,
        forecasts: int = 0,
        soft: tuple[Band, Band] | None = None,
    ) -> None:
        """`queried` is the number of points at which the policy wants each round's cost."""
        parts = (
            sensing(model, vigilant=False, guesses=self._GUESSES),
            preview_buffer(model.plant, self.lookahead, soft),
            queries(model, queried),
        )
        frame = loop.loop(model, self._limits, parts, forecasts, reprices=True, lags=self._LAGS_PATHS)
        self._state = ControllerState(frame, policy)
        self._bind()

    def _bind(self) -> None:
        respond = inspect.getattr_static(self, "_RESPOND")
        self._kernels = Kernels(self._state, respond, self._HALVES, by_hand=self._by_hand)
        self._kernel, self._kernel_action = self._kernels.step, self._state.loop.action

    def _is_compiled(self) -> bool:
        return type(self).step is Controller.step and not self._by_hand

    def _revisions(self) -> dict[str, int]:
        return super()._revisions() | {"loop": loop.REVISION}

    def _resume(self, stored: Snapshot) -> None:
        super()._resume(migrations.upgraded(stored, self._state.loop))
        self._state.loop.now["resumed"] = loop.LOADED

    @property
    def K(self) -> Array:
        """The feedback gain. With sensors, delay or a cost on moves it has further columns, for what they add."""
        return self._state.loop.K.copy()

    @property
    def steps(self) -> int:
        """How many steps have been taken."""
        return int(self._state.loop.now["steps"][0])

    @property
    def state(self) -> Array:
        """The state at the last step: as measured, or as estimated with sensors or without a sample."""
        return self._state.loop.sensing.point[: len(self.plant.A)] + self.plant.x_op

    @property
    def disturbance(self) -> Array:
        """The disturbance d recovered at the last step; with sensors, the Kalman filter's innovation."""
        return self._state.loop.sensing.d.copy()

    def step(
        self,
        x: Any,
        *,
        last_action: ArrayLike | None = None,
        last_cost: Cost | None = None,
        reference: ArrayLike | None = None,
        forecast: ArrayLike | None = None,
        preview: Preview | None = None,
    ) -> Array:
        """The action for the measurement `x`. A step that raises an error changes nothing.

        Args:
            x: the state, or the sensors' reading if the plant has C. None declares the sample missing, and the
                controller coasts on its model. Entries that are None or masked did not report; the rest are used.
            last_action: what was really applied since the previous step, if not what that step returned.
            last_cost: the previous step's cost, if it was not `self.cost`.
            reference: the set point for what `x` measures. It holds until another is given.
            forecast: measured disturbances or forecasts, for a controller made with `forecasts`.
                They hold until others are given.
            preview: what is known of the future, for a controller made with `lookahead`.
        """
        bare = last_action is None and last_cost is None and reference is None and forecast is None and preview is None
        if bare and self._quadratic and type(x) is np.ndarray and x.dtype is _checks.FLOAT:
            measured = signal("x", x, self._reading)
        else:
            frame = self._state.loop
            given = arguments.checked(self.plant, frame, self.lookahead, x, last_action, reference, forecast, preview)
            priced = self._price(self.cost if last_cost is None else last_cost)
            measured = arguments.hand_in(frame, given, priced=priced)
        status = self._kernels.step_around(self._interject, measured) if self._by_hand else self._kernel(measured)
        if status == loop.REFUSED:
            arguments.check_reading(measured)
        elif status:
            self._tell()
        action: Array = self._kernel_action.copy()
        return action

    def act(self, x: Any, **given: Any) -> Array:
        """`step`, with its arguments, but only as far as the action. Apply that, and then call `prepare`.

        In an ordinary step an AutoScreamControl acts on what it had learnt before `x`, in about the time of LQR.
        """
        whole, state, self._kernel = self._kernel, self._state, self._kernels.halves[0]
        try:
            return self.step(x, **given)
        finally:
            self._kernel = whole if self._state is state else self._kernel  # a review may have replaced the state

    def prepare(self) -> None:
        """The rest of the step that `act` began: it learns, and gets the next action ready."""
        if self._kernels.halves[1]():
            self._tell()

    def take_over(self, steps: int = HANDOVER_STEPS) -> None:
        """Makes the next action equal the last one applied, and fades to the controller's own over `steps`.

        Call it when this controller starts to drive, after learning in the background through `last_action`.
        """
        loop.take_over(self._state.loop, _checks.count("steps", steps, most=2**62))

    def update(self, **changes: Any) -> None:
        """Changes any of the constructor's arguments while running, and keeps what was learnt.

        After a new `plant`, `cost`, `K` or `base`, what that changes in the action fades in, so a plant may be
        given anew at each step. New limits hold from the next step. The plant must keep its numbers of states,
        inputs, readings and disturbances.

        >>> from scream import LQR
        >>> controller = LQR(Plant(1, 1), QuadraticCost(1, 1))
        >>> controller.update(u_min=-0.5)
        >>> controller.step(10.0)
        array([-0.5])
        """
        if not (changes := self._differing(changes)):
            return
        twin = built_in(type(self))(**self._options() | changes)
        if _sizes(twin.plant) != _sizes(self.plant):
            raise ValueError(f"plant is {twin.plant!r}, but what was learnt fits {self.plant!r}; make a new controller")
        self._hand_down(twin, changes)
        if changes.keys() & {"plant", "cost", "K", "base"}:
            transfer.fade_in(self._state, state_of(twin), (self._kernel, kernel_of(twin)), self._next_reading())
        vars(self).update(vars(twin))
        self._bind()

    def _hand_down(self, twin: Any, changes: dict[str, Any]) -> None:
        """Gives `twin`, which was made with the changes, all of the progress that still fits it."""
        new_limits = bool(changes.keys() & limits.SOFT)
        transfer.carry_over(self._state, state_of(twin), self.plant, twin.plant, new_limits=new_limits)

    def _next_reading(self) -> Array:
        """What the model would read next, if the last disturbance came again."""
        return transfer.next_reading(self._state.loop)

    def _interject(self) -> None:
        """Python's part of a step, between sensing and the policy's kernel. It runs only if `_by_hand`."""

    def _report(self) -> None:
        """Tells the user the news that the policy had at the last step."""

    def _tell(self) -> None:
        frame, at = self._state.loop, f"at step {self.steps - 1:,}"
        for name, fault in zip(self.plant.outputs, frame.sensing.screen.news, strict=True):
            if fault:
                warn(f"{at} the sensor {name} {FAULTS[fault]}. It is ignored until it reads well again; check it")
        if frame.now["told_of_path"][0] == self.steps:
            warn(
                f"{at} the reference moves like a path, but {type(self).__name__} takes each value for a set point, "
                "and lags. Give LQR a lookahead and step(x, preview=Preview(reference=rows)), or use AutoScreamControl"
            )
        self._report()

    def _price(self, cost: Cost) -> bool:
        """Prices the policy's query points, if the last round's cost is not the one that the kernels know."""
        if cost is self.cost and self._quadratic:
            return False
        arguments.price(self._state.loop, self.plant, self.cost, cost, self._kernels.price)
        return True


def frame_of(controller: Controller) -> Loop:
    """The loop's state."""
    found: Loop = state_of(controller).loop
    return found


def is_compiled(controller: object) -> bool:
    """Whether a step runs no Python of the user's."""
    return isinstance(controller, Controller) and runs_compiled(controller)


def _sizes(plant: Plant) -> tuple[object, ...]:
    return plant.B.shape, plant.E.shape, len(plant.y_op), plant.C is None
