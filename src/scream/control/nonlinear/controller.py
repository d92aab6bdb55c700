"""The controller for a NonlinearPlant."""

import copy
import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind, kernel
from scream._stateful import restore, state_of
from scream.control import loop
from scream.control.adaptive.carrying import REVISION, history
from scream.control.adaptive.controller import LONGEST_ORDER, AutoScreamControl
from scream.control.adaptive.health import Health
from scream.control.adaptive.predict.lattices import refold
from scream.control.adaptive.predict.pool import NAMES, pool, predict
from scream.control.adaptive.predict.trust import path_trust
from scream.control.base_law import base_law
from scream.control.controller import Controller
from scream.control.nonlinear import health, stages
from scream.control.nonlinear.estimator import estimator, foresee
from scream.control.nonlinear.planner import plan, planner
from scream.control.nonlinear.stages import Shadow, Stages
from scream.control.preview import lookup, preview_buffer
from scream.control.queries import queries
from scream.control.sensing import sensing
from scream.control.stepping import NO_READING, ControllerState
from scream.control.tracker import tracker
from scream.errors import warn
from scream.models.anticipation import Anticipation
from scream.models.costs import Cost, QuadraticCost, check_cost
from scream.models.laws import Base
from scream.models.limits import Band, watched
from scream.models.model import Model
from scream.models.nonlinear import NonlinearPlant, aiming, is_curved, model_of, stand_in
from scream.models.plant import Plant
from scream.models.riccati import spectral_radius

HORIZON, ENOUGH = 24, 16  # steps; and those of a preview that sets the horizon, so that a path never ends within it
MOST_VARIABLES = 400  # steps times inputs
MOST_ITERATIONS = 1000


class NonlinearScreamControl(Controller):
    """Nonlinear predictive control that learns its own disturbance model.

    Scream's pool forecasts the disturbance, and a real-time iteration plans for that forecast within the limits. The
    cost-to-go of LQR at the operating point ends the horizon. A ledger against the base scales the forecast down if it
    does harm; see docs/nonlinear.md for what that does and does not promise.

    Args:
        horizon: the steps that are planned. By default 24, or all that a `lookahead` above 16 shows.
        iterations: the most Gauss-Newton iterations in a step.
        budget: the share by which the recent cost may pass the base's, on the model, before the base drives alone.
            None turns that off.
        base: your `PID` or `LinearController`. By default it is this same planner with no forecast.

    `AutoScreamControl` describes the other arguments.

    >>> from scream import simulate
    >>> plant = NonlinearPlant(lambda x, u, d: x - 0.1 * x**3 + u + d, x_op=[0.0], u_op=[0.0])
    >>> controller = NonlinearScreamControl(plant, QuadraticCost(1.0, 0.1), -2, 2)
    >>> run = simulate(plant, controller, np.sin(0.1 * np.arange(2000)))
    >>> controller.saving > 0.8
    True
    """

    _REVISION = REVISION

    plant: NonlinearPlant
    _bandwidth = -1.0

    def __init__(
        self,
        plant: NonlinearPlant,
        cost: QuadraticCost,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        *,
        du_max: ArrayLike | None = None,
        x_min: ArrayLike | None = None,
        x_max: ArrayLike | None = None,
        violation_cost: ArrayLike | None = None,
        y_min: ArrayLike | None = None,
        y_max: ArrayLike | None = None,
        y_violation_cost: ArrayLike | None = None,
        lookahead: int = 0,
        forecasts: int = 0,
        horizon: int | None = None,
        iterations: int = 2,
        budget: float | None = 0.25,
        base: Base | None = None,
        order: int = LONGEST_ORDER,
    ) -> None:
        _checks.instance("plant", plant, NonlinearPlant, "scream.NonlinearPlant(step, x_op=x0, u_op=u0)")
        _checks.instance("cost", cost, QuadraticCost, "scream.QuadraticCost(Q, R)")
        soft = self._soften(plant.linearised, x_min, x_max, violation_cost, y_min, y_max, y_violation_cost)
        if is_curved(plant) and (soft[1].weights.any() or base is not None):
            raise ValueError("y_min, y_max and base need readings that are linear in x; give C, or use x_min and x_max")
        most = max(MOST_VARIABLES // len(plant.inputs), 1)
        self.horizon = None if horizon is None else _checks.count("horizon", horizon, most=most)
        self.iterations = _checks.count("iterations", iterations, most=MOST_ITERATIONS)
        self.forecasts = _checks.count("forecasts", forecasts, least=0, most=_checks.MAX_DIMENSION)
        self.order = _checks.count("order", order, least=2, most=LONGEST_ORDER)
        self.budget, self.base = None if budget is None else _checks.number("budget", budget, most=1e6), base
        linear = stand_in(plant, cost, watched(plant, soft))
        model = self._prepare(linear, cost, None, u_min, u_max, du_max, lookahead=lookahead, soft=soft)
        self.plant = plant
        steps = self.horizon or min(self.lookahead - 1 if self.lookahead > ENOUGH else HORIZON, most)
        self._state = self._assembled(model, soft, steps)
        self._bind()

    def _assembled(self, model: Model, soft: tuple[Band, Band], steps: int) -> ControllerState:
        plant, previewing, m = model.plant, self.lookahead > 0, len(model.K)
        parts = sensing(model, vigilant=True, guesses=True), preview_buffer(plant, self.lookahead, soft)
        frame = loop.loop(model, self._limits, (*parts, queries(model, 2)), self.forecasts, reprices=False, lags=False)
        whole = Model(
            Plant(plant.A, plant.B, plant.E, x_op=plant.x_op, u_op=plant.u_op), self.cost, None, model.watched
        )
        work = planner(whole, self._limits, soft, model, steps, previewing)
        base, ours = (Shadow(np.zeros(work.trial.shape[1]), plan(work), stages.books()) for _ in range(2))
        line = Stages(
            estimator=estimator(model, curved=is_curved(self.plant)),
            pool=pool(model, self.forecasts, self.order),
            tracker=tracker(model, self.lookahead, model.K),
            path_trust=path_trust(model, (steps + 1) * previewing),
            aiming=aiming(self.plant),
            planner=work,
            plan=plan(work),
            law=base_law(self.base, plant, 1),
            base=base,
            ours=ours,
            ideal=lookup(Anticipation(model, model.G @ model.channels[1]), steps + 1),
            curvature=np.array(whole.curvature, order="C"),
            pull=np.array(-2 * whole.curvature @ np.hstack([whole.K, np.eye(m)]), order="C"),
            held=np.zeros(len(model.channels[0]) * (self._bandwidth >= 0)),
            goal=np.zeros(len(plant.A)),
            paths=np.zeros((len(model.channels[0]), steps + 1)),
            residue=np.zeros(m),
            before=np.zeros(m),
            effect=np.zeros(len(plant.A)),
            now=stages.counters(),
            budget=self.budget or 0.0,
            iterations=self.iterations,
            fragile=int(
                spectral_radius(self.plant.A) > 1 + 1e-6
                and len(work.bounded) + len(work.slow) > 0
                and bool(self.budget)
            ),
            bandwidth=self._bandwidth,
        )
        return ControllerState(frame, line)

    def _bind(self) -> None:
        self._kernels = _Kernels(self._state, self.plant)  # type: ignore[assignment]
        self._kernel, self._kernel_action = self._kernels.step, self._state.loop.action

    def _price(self, cost: Cost) -> bool:
        """It plans for its own cost, whatever the last step was charged."""
        if cost is not self.cost:
            check_cost("last_cost", cost, *self.plant.B.shape)
        return False

    def _next_reading(self) -> Array:
        reading = np.zeros(len(self.plant.y_op))
        self._kernels.foresee(reading)  # type: ignore[attr-defined]
        return reading

    def _report(self) -> None:
        if self._state.policy.now["news"][0]:
            warn(
                f"at step {self.steps - 1:,} {health.NOT_FINITE}, at x = {self.state}. While there is no plan, "
                f"{'LQR for the operating point' if self.base is None else 'the base'} acts; check the model there"
            )

    def _hand_down(self, twin: Any, changes: dict[str, Any]) -> None:
        super()._hand_down(twin, changes)
        old, new = self._state.policy, state_of(twin).policy
        if not np.array_equal(new.pool.forecasts.lattices.response, old.pool.forecasts.lattices.response):
            bind(refold, new.pool.forecasts.lattices)()
        if twin.order != self.order:
            twin._carry_on(self._portable())  # noqa: SLF001
        n, moved = len(new.goal), self.plant.x_op - twin.plant.x_op
        new.estimator.state[:] += moved * (self.steps > 0)
        for shadow in (new.base, new.ours):
            shadow.point[:n] = new.estimator.state
        if moved.any() or new.plan.points.shape != old.plan.points.shape:
            for each in (new.plan, new.base.plan, new.ours.plan):
                each.now["length"] = 0

    def _portable(self) -> dict[str, Array]:
        return {"history": history(self._state.policy, self.steps)}

    def _migrate(self, revision: int, stored: dict[str, Any], portable: dict[str, Array]) -> None:
        frame, line = self._state
        restore(frame, stored, "loop/")
        line.estimator.state[:] = line.estimator.unread[:] = frame.sensing.point[: len(line.goal)]
        super()._migrate(revision, stored, portable)

    def _carry_on(self, portable: dict[str, Array]) -> None:
        """The pool learns from the stored disturbances, beside a copy of the loop."""
        (frame, line), past = copy.deepcopy(self._state), portable["history"][: self.steps]
        learn = bind(predict, self._state.policy.pool, frame, line.residue, True)
        frame.sensing.now["measured"], line.residue[:] = 1, 0.0
        for step, d in enumerate(past, self.steps - len(past)):
            frame.now["steps"], frame.sensing.d[:], frame.sensing.innovation[:] = step, d, line.pool.from_channels @ d
            learn(line.residue, True)
        self._state.loop.sensing.bridge.expected[:] = frame.sensing.bridge.expected

    @property
    def health(self) -> Health:
        """What is suspected, what was saved, and how the budget, the limits and the last plan stand."""
        figures = np.zeros(len(health.FIGURES))
        self._kernels.assess(figures)  # type: ignore[attr-defined]
        return health.health(self._state.loop, self.plant, figures.tolist())

    @property
    def saving(self) -> float:
        """The share of the base's cost saved so far, by the model. While another drives, what would have been."""
        return self.health.saving

    @property
    def authority(self) -> float:
        """The part of the forecast, or of the way from `base` to the plan, that the last step applied."""
        return float(self._state.policy.now["authority"][0])

    @property
    def weights(self) -> dict[str, float]:
        """Hedge's weight on each member of the pool, by name."""
        return dict(zip(NAMES, self._state.policy.pool.meta.weights.tolist(), strict=True))

    @property
    def plan(self) -> tuple[Array, Array]:
        """The states and the actions that the last step planned, one row a step. The states have one row more."""
        (n, m), line = self.plant.B.shape, self._state.policy
        points = line.plan.points[: line.plan.now["length"][0] + 1]
        return points[:, :n] + self.plant.x_op, points[:-1, -m:] + self.plant.u_op


SelfTuning = AutoScreamControl | NonlinearScreamControl


class HeldEstimateMPC(NonlinearScreamControl):
    """The usual offset-free design, as a rival: the same planner, with a low-pass estimate held over the horizon."""

    def __init__(
        self, plant: NonlinearPlant, cost: QuadraticCost, *limits: Any, bandwidth: float = 0.1, **options: Any
    ) -> None:
        self._bandwidth = _checks.number("bandwidth", bandwidth, zero=True, most=1)
        options.update(budget=None, order=2, base=None)
        super().__init__(plant, cost, *limits, **options)

    def _options(self) -> dict[str, Any]:
        names = inspect.signature(NonlinearScreamControl).parameters
        return {name: getattr(self, name) for name in names} | {"bandwidth": self._bandwidth}


class _Kernels:
    """The whole of a step is urgent, so its later half is empty."""

    def __init__(self, state: ControllerState, plant: Plant) -> None:
        self._state, self._model = state, model_of(plant)
        self.step = bind(stages.step, *state, self._model, NO_READING)

    @cached_property
    def halves(self) -> tuple[Callable[..., int], ...]:
        return self.step, bind(_nothing, self._state.loop)

    @cached_property
    def assess(self) -> Callable[..., int]:
        return bind(health.assess, *self._state, NO_READING)

    @cached_property
    def foresee(self) -> Callable[..., int]:
        return bind(foresee, self._state.policy.estimator, self._state.loop, self._model, NO_READING)


@kernel
def _nothing(_: loop.Loop) -> int:
    return loop.FINE
