"""The contract of every controller: call `step` with a measurement, and apply what it returns."""

import difflib
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array, signal
from scream._compile import bind
from scream._sparse import dense
from scream._state import leaves
from scream._stateful import Snapshot, Stateful, built_in, kernel_of, same, state_of
from scream.control import loop, migrations, offers
from scream.control.loop import HANDOVER_STEPS, Loop
from scream.control.outlook import X_MIN, outlook
from scream.control.probes import price, probes
from scream.control.screening import FAULTS
from scream.control.sensing import sensing
from scream.errors import warn
from scream.models import limits
from scream.models.costs import Cost, QuadraticCost, check_cost, gradients_at, move_weights, values_at
from scream.models.limits import Band
from scream.models.model import Model
from scream.models.plant import Plant, check_plant
from scream.models.preview import MAX_LOOKAHEAD, Preview

LOST = np.zeros(0)
_SETTINGS = {"plant", "cost", "K", "base", "lookahead", "budget", "possible_plants", *limits.HARD, *limits.SOFT}


class ControllerState(NamedTuple):
    loop: Loop
    policy: Any


class Controller(Stateful):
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
        probed: int = 0,
        forecasts: int = 0,
        soft: tuple[Band, Band] | None = None,
    ) -> None:
        """`probed` is the number of points at which the policy wants each round's cost."""
        parts = (
            sensing(model, vigilant=False, guesses=self._GUESSES),
            outlook(model.plant, self.lookahead, soft),
            probes(model, probed),
        )
        frame = loop.loop(model, self._limits, parts, forecasts, reprices=True, lags=self._LAGS_PATHS)
        self._state = ControllerState(frame, policy)
        self._bind()

    def _bind(self) -> None:
        frame, respond = self._state.loop, bind(inspect.getattr_static(self, "_RESPOND"), *self._state)
        vars(self).update(
            _kernel=bind(loop.step, frame, respond, LOST),
            _kernel_respond=respond,
            _kernel_halves=None,  # they are compiled when first asked for
            _kernel_price=bind(price, frame.probes, frame.no_weights),
            _kernel_action=frame.action,
        )
        if self._by_hand:
            vars(self).update(
                _kernel_begin=bind(loop.begin, frame, LOST),
                _kernel_finish=bind(loop.finish, frame),
                _kernel_undo=[(part, part.copy()) for _, part in leaves(frame, "persistent")],
            )

    def _halves(self) -> tuple[Callable[[Array], int], Callable[[], int]]:
        if self._kernel_halves is None:
            frame, respond = self._state.loop, self._kernel_respond
            if self._HALVES and not self._by_hand:
                react, get_ready = (bind(each, *self._state) for each in self._HALVES)
                self._kernel_halves = (
                    bind(loop.act, frame, respond, react, LOST),
                    bind(loop.prepare, frame, respond, get_ready),
                )
            else:
                self._kernel_halves = self._kernel, bind(loop.catch_up, frame, respond)
        return self._kernel_halves

    def _revisions(self) -> dict[str, int]:
        return super()._revisions() | {"loop": loop.REVISION}

    def _resume(self, stored: Snapshot) -> None:
        if stored.revisions["loop"] < loop.REVISION:
            upgraded = migrations.upgraded_loop(stored.revisions["loop"], stored.arrays, self._state.loop)
            stored = stored._replace(arrays=stored.arrays | upgraded)
        super()._resume(stored)
        self._state.loop.now["resumed"] = loop.LOADED

    def _report(self) -> None:
        """Tells the user the news that the policy had at the last step."""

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
            forecast: measured disturbances or forecasts, for an AutoScreamControl made with `forecasts`.
                They hold until others are given.
            preview: what is known of the future, for a controller made with `lookahead`.
        """
        bare = last_action is None and last_cost is None and reference is None and forecast is None and preview is None
        if bare and self._quadratic and type(x) is np.ndarray and x.dtype is _checks.FLOAT:
            measured = signal("x", x, self._reading)
        else:
            offer = offers.checked(
                self.plant, self._state.loop, self.lookahead, x, last_action, reference, forecast, preview
            )
            priced = self._price(self.cost if last_cost is None else last_cost)
            measured = offers.hand_in(self._state.loop, offer, priced=priced)
        status = self._advance(measured) if self._by_hand else self._kernel(measured)
        if status == loop.REFUSED:
            offers.check_reading(measured)
        elif status:
            self._tell()
        action: Array = self._kernel_action.copy()
        return action

    def act(self, x: Any, **given: Any) -> Array:
        """`step`, with its arguments, but only as far as the action. Apply that, and then call `prepare`.

        In an ordinary step an AutoScreamControl acts on what it had learnt before `x`, in about the time of LQR.
        """
        whole, state, self._kernel = self._kernel, self._state, self._halves()[0]
        try:
            return self.step(x, **given)
        finally:
            self._kernel = whole if self._state is state else self._kernel  # a review may have replaced the state

    def prepare(self) -> None:
        """The rest of the step that `act` began: it learns, and gets the next action ready."""
        if self._halves()[1]():
            self._tell()

    def take_over(self, steps: int = HANDOVER_STEPS) -> None:
        """Makes the next action equal the last one applied, and fades to the controller's own over `steps`.

        Call it when this controller starts to drive, after learning in the background through `last_action`.
        """
        now = self._state.loop.now
        now["handover"] = now["handover_left"] = _checks.count("steps", steps, most=2**62)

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
        options = self._options()
        if unknown := changes.keys() - options.keys():
            raise TypeError(f"{type(self).__name__} has no setting {min(unknown)!r}; choose from: {', '.join(options)}")
        if all(same(value, options[name]) for name, value in changes.items()):
            return
        twin = built_in(type(self))(**options | changes)
        if _sizes(twin.plant) != _sizes(self.plant):
            raise ValueError(f"plant is {twin.plant!r}, but what was learnt fits {self.plant!r}; make a new controller")
        self._hand_down(twin, changes)
        self._become(twin, fading=bool(changes.keys() & {"plant", "cost", "K", "base"}))

    def _become(self, twin: "Controller", *, fading: bool) -> None:
        """With `fading`, what that changes in the next action fades in. The rest moves as freely as ever."""
        frame, now = frame_of(twin), frame_of(self).now
        if fading and self.steps and not now["handover_left"][0] == now["handover"][0] > 0:
            left = frame_of(self).bump * now["handover_left"][0] / max(now["handover"][0], 1)
            left += jump(self._state, state_of(twin), (self._kernel, kernel_of(twin)))
            frame.bump[:] = left * (HANDOVER_STEPS + 1) / HANDOVER_STEPS
            frame.now["handover"], frame.now["handover_left"] = HANDOVER_STEPS + 1, HANDOVER_STEPS
        vars(self).update(vars(twin))
        self._bind()

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or "_state" not in vars(self) or (name in vars(self) and not self._is_setting(name)):
            super().__setattr__(name, value)
        elif self._is_setting(name):
            self.update(**{name: value})
        elif type(self) is built_in(type(self)) and (near := difflib.get_close_matches(name, self._options(), 1, 0.8)):
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}; did you mean {near[0]!r}?")
        else:
            super().__setattr__(name, value)

    def _is_setting(self, name: str) -> bool:
        return name in _SETTINGS or name in self._options()

    def _hand_down(self, twin: Any, changes: dict[str, Any]) -> None:
        """Gives `twin`, which was made with the changes, all of the progress that still fits it."""
        old, new = self._state.loop, state_of(twin).loop
        kept, bounds = dict(leaves(self._state, "persistent")), new.outlook.ahead[new.outlook.firsts[X_MIN] :].copy()
        for name, part in leaves(state_of(twin), "persistent"):
            if name in kept and kept[name].shape == part.shape:
                part[...] = kept[name]
        offers.carry_over(old, new, self.plant, twin.plant)
        if changes.keys() & limits.SOFT:
            new.outlook.ahead[new.outlook.firsts[X_MIN] :] = bounds

    _by_hand = False  # whether Python has a part in each step, which is then `_advance`
    _kernel_action: Array
    _kernel_halves: tuple[Callable[[Array], int], Callable[[], int]] | None
    _kernel_begin: Callable[[Array], int]
    _kernel_finish: Callable[[], None]
    _kernel_undo: list[tuple[Array, Array]]
    _kernel_price: Callable[[Array], None]
    _kernel_respond: Callable[[], int]

    def _advance(self, measured: Array) -> int:
        """A step in which `_interject` runs between sensing and the policy's kernel."""
        for part, saved in self._kernel_undo:
            saved[...] = part
        status = self._kernel_begin(measured)
        if status == loop.REFUSED:
            return status
        try:
            self._interject()
        except BaseException:
            for part, saved in self._kernel_undo:
                part[...] = saved
            offers.withdraw(self._state.loop)
            raise
        status = max(status, self._kernel_respond())
        self._kernel_finish()
        return status

    def _interject(self) -> None:
        """Python's part of a step."""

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
        """Prices the probes, if the last round's cost is not the one that the kernels know."""
        if cost is self.cost and self._quadratic:
            return False
        (n, m), points = self.plant.B.shape, self._state.loop.probes
        check_cost("last_cost", cost, n, m)
        if not np.array_equal(move_weights(cost, m), move_weights(self.cost, m)):
            raise ValueError("last_cost must charge for moves as the controller's cost does; use update(cost=...)")
        if isinstance(cost, QuadraticCost):
            self._kernel_price(cost.joint.copy())
        elif len(points.points) and self.steps:
            found = values_at(cost, points.points[:, : n + m], n), gradients_at(cost, points.points[:, : n + m], n)
            points.values[...], points.gradients[:, : n + m] = found
        return True


def frame_of(controller: Controller) -> Loop:
    """The loop's state."""
    found: Loop = state_of(controller).loop
    return found


def halves_of(controller: Controller) -> tuple[Callable[[Array], int], Callable[[], int]]:
    """The bound kernels of `act` and `prepare`. With nothing to put off, the first is the whole step."""
    return controller._halves()  # noqa: SLF001


def is_compiled(controller: object) -> bool:
    """Whether a step runs no Python of the user's."""
    return isinstance(controller, Controller) and type(controller).step is Controller.step and not controller._by_hand  # noqa: SLF001


def tell_news(controller: Controller) -> None:
    """Issues the warnings of a step whose kernel returned NEWS."""
    controller._tell()  # noqa: SLF001


def jump(old: ControllerState, new: ControllerState, steps: tuple[Callable[..., int], Callable[..., int]]) -> Array:
    """The old state's next action less the new one's, if the last disturbance came again. Neither is changed."""
    sensing, actions = old.loop.sensing, []
    point = np.append(sensing.point[: len(old.loop.B)], old.loop.action - old.loop.actuator.rest)
    predicted = dense(sensing.dynamics, len(point)) @ point
    reading = dense(sensing.C, len(predicted)) @ predicted + sensing.innovation + sensing.y_op
    for state, step in zip((old, new), steps, strict=True):
        kept = [(part, part.copy()) for _, part in leaves(state, "persistent")]
        state.loop.now["handover_left"] = state.loop.now["resumed"] = 0
        step(reading)
        actions.append(state.loop.action.copy())
        for part, saved in kept:
            part[...] = saved
    return np.asarray(actions[0] - actions[1])


def _sizes(plant: Plant) -> tuple[object, ...]:
    return plant.B.shape, plant.E.shape, len(plant.y_op), plant.C is None
