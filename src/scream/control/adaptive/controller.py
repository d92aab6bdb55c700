"""The controller that users should pick."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind
from scream._sparse import dense
from scream._state import leaves
from scream._stateful import restore, state_of
from scream.control import offers
from scream.control.adaptive import assembly, linear
from scream.control.adaptive.health import FIGURES, Health, actuator_fault, assess, health
from scream.control.adaptive.predict.lattices import refold
from scream.control.adaptive.predict.pool import NAMES
from scream.control.adaptive.protect.worlds import check_plants
from scream.control.adaptive.stages import Stages, respond
from scream.control.controller import Controller
from scream.control.migrations import take_what_fits
from scream.control.outlook import DISTURBANCE
from scream.errors import warn
from scream.models.costs import Cost, QuadraticCost
from scream.models.laws import Base
from scream.models.margins import Margins
from scream.models.plant import MAX_VARIANTS, Plant, sensors
from scream.models.preview import Preview, preview_rows

LONGEST_ORDER = 512


class AutoScreamControl(Controller):
    """Predictive control that learns its own disturbance model: a self-tuning Scream.Control.

    It needs no horizon, bounds, step sizes or memory length, does not depend on units, and runs for ever in
    constant memory. Scream's pool predicts the ideal offset from -K x, a budget scales it, and a planner keeps
    the limits. `health` tells how it is doing.

    Args:
        x_min, x_max, violation_cost: soft limits. Each state costs its `violation_cost` times its squared excess.
        y_min, y_max, y_violation_cost: the same for the sensors' outputs.
        lookahead: how many rows a `Preview` may have.
        budget: while no limit binds and every reading is believed, the cost so far never exceeds 1 + budget times that
            of K or `base`, for any disturbance, on the model and on each of `possible_plants`. None turns that off.
        possible_plants: what else the plant may be; see `Plant.variants`. By default: half and twice the gain, a
            step or two more of delay, and modes that are off by 20%.
        base: the `PID` or `LinearController` that runs today, in K's place. The budget and the saving are measured
            against it, and it is what remains on a fallback.
        forecasts: how many measured disturbances or forecast values `step` will be given.
        forecaster: your own function from the last disturbance to rows of the next ones, which are then a preview.
        order: the longest autoregression in the pool. A lower one needs less memory.
        certified_memory: above 0, turns on the mode whose regret is bounded against policies of this memory. With
            budget=None it looks for no faults, since a disturbance can imitate any. See docs/regret.md.

    `Controller` describes the other arguments.

    >>> from scream import QuadraticCost, simulate
    >>> plant = Plant(0.9, 1.0)
    >>> controller = AutoScreamControl(plant, QuadraticCost(1.0, 0.1))
    >>> run = simulate(plant, controller, np.sin(0.1 * np.arange(2000)))
    >>> controller.saving > 0.8
    True
    """

    _RESPOND = respond
    _REVISION = 3
    _ADAPTIVE = _GUESSES = True
    _LAGS_PATHS = False

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        *,
        du_max: ArrayLike | None = None,
        K: ArrayLike | None = None,
        forecasts: int = 0,
        x_min: ArrayLike | None = None,
        x_max: ArrayLike | None = None,
        violation_cost: ArrayLike | None = None,
        y_min: ArrayLike | None = None,
        y_max: ArrayLike | None = None,
        y_violation_cost: ArrayLike | None = None,
        lookahead: int = 0,
        budget: float | None = 0.25,
        possible_plants: Sequence[Plant] | None = None,
        base: Base | None = None,
        forecaster: Callable[[Array], ArrayLike] | None = None,
        order: int = LONGEST_ORDER,
        certified_memory: int = 0,
    ) -> None:
        soft = self._soften(plant, x_min, x_max, violation_cost, y_min, y_max, y_violation_cost)
        self.forecasts = _checks.count("forecasts", forecasts, least=0, most=_checks.MAX_DIMENSION)
        self.order = _checks.count("order", order, least=2, most=LONGEST_ORDER)
        self.certified_memory = _checks.count("certified_memory", certified_memory, least=0, most=_checks.MAX_MEMORY)
        if self.certified_memory and not isinstance(cost, QuadraticCost):
            raise ValueError("certified_memory needs a QuadraticCost; leave it at 0 for another cost")
        self.budget = None if budget is None else _checks.number("budget", budget, most=1e6)
        self.possible_plants = None if possible_plants is None else _listed(plant, possible_plants)
        if base is not None and K is not None:
            raise ValueError("base takes K's place; give one or the other")
        if forecaster is not None and not (callable(forecaster) and lookahead and plant.C is None):
            raise ValueError("forecaster must be a function of d, and needs lookahead=<its rows> and a plant without C")
        self.base, self.forecaster, self._by_hand = base, forecaster, forecaster is not None
        model = self._prepare(plant, cost, K, u_min, u_max, du_max, lookahead=lookahead, soft=soft)
        if (plant.u_op.astype(bool) & ((plant.u_op < self.u_min) | (plant.u_op > self.u_max))).any():
            warn(f"u_op = {plant.u_op} is outside u_min and u_max. Limits are in u_op's units, not deviations from it")
        worlds = assembly.possible_worlds(model, base, self.possible_plants)
        self._plants = [each.plant for each in worlds]
        line = assembly.stages(
            model,
            worlds,
            self._limits,
            soft,
            base=base,
            share=self.budget,
            lookahead=self.lookahead,
            forecasts=self.forecasts,
            order=self.order,
            certified_memory=self.certified_memory,
            forecasting=self._by_hand,
            probing=0.25,
        )
        trusting = self.certified_memory > 0 and self.budget is None
        self._start(model, line, probed=2, forecasts=self.forecasts, soft=soft, trusting=trusting)

    def _bind(self) -> None:
        super()._bind()
        self._kernel_assess: Callable[[Array], int] | None = None  # it is compiled when first asked for

    @property
    def _line(self) -> Stages:
        found: Stages = self._state.policy
        return found

    @property
    def health(self) -> Health:
        """Whether the model fits, what is suspected, what was saved, and how the budget and the limits stand."""
        figures = np.zeros(len(FIGURES))
        self._kernel_assess = self._kernel_assess or bind(assess, self._state.loop, self._line, figures)
        self._kernel_assess(figures)
        return health(self._state.loop, self._line, self._plants, figures.tolist())

    @property
    def weights(self) -> dict[str, float]:
        """Hedge's weight on each member of the pool, by name. They mix the ideal offset, before any limit."""
        return dict(zip(NAMES, self._line.pool.meta.weights.tolist(), strict=True))

    @property
    def saving(self) -> float:
        """The share of the cost of K, or of `base`, saved so far: an estimate, whose range is in `health`.

        Both have the same actuator, and violations and bills count. While another controller drives, this is what
        would have been saved, provided that no limit binds.
        """
        return self.health.saving

    @property
    def authority(self) -> float:
        """The part of the learnt offset applied at the last step: 1, unless the budget or a fault held it back."""
        return float(self._line.now["authority"][0])

    @property
    def policy(self) -> Array:
        """The controller as it stands, while no limit binds, as a policy M of shape (512, inputs, channels).

        The offset from -K x is the sum of M[i] d_{t-1-i}, plus terms for forecasts, references and a constant.
        """
        return linear.policy(self)

    def margins(self, *, adapted: bool = True) -> Margins:
        """The stability margins on the model, with the loop broken at the plant's inputs and no limit binding.

        They are those of the loop with its learning frozen as it stands, or without `adapted` those of K or `base`.
        """
        return linear.margins(self, adapted)

    def _report(self) -> None:
        for k in np.flatnonzero(self._line.fallback.failed * self._line.fallback.now["news"]).tolist():
            warn(
                f"at step {self.steps - 1:,} {actuator_fault(self._line, self.plant, k)}. The controller fell back to "
                f"{'K' if self.base is None else 'its base'}, and will come back when the actuator does"
            )

    def _interject(self) -> None:
        frame = self._state.loop
        if self.forecaster is not None and frame.sensing.now["measured"][0]:
            rows = preview_rows(Preview(disturbance=self.forecaster(self.disturbance)), self.plant)["disturbance"]
            offers.hold(frame.outlook, DISTURBANCE, rows)

    def _hand_down(self, twin: Any, changes: dict[str, Any]) -> None:
        super()._hand_down(twin, changes)
        line: Stages = state_of(twin).policy
        if twin.order != self.order or twin.forecasts != self.forecasts:
            twin._relearn(self._history())  # noqa: SLF001
        if not np.array_equal(line.pool.forecasts.lattices.response, self._line.pool.forecasts.lattices.response):
            for bank in (line.pool.forecasts.lattices, line.motion.forecasts.lattices):
                bind(refold, bank)()
        line.planner.solver.now["size"] = 0
        if line.budget.effects.shape != self._line.budget.effects.shape:
            _reopen(line, self._line.budget.slacks.min(), self._line.ledger.totals[:, 0], self._line.base.signals[0])

    def _history(self) -> Array:
        return np.roll(self._line.pool.history, -self.steps, axis=0)[-max(self.steps, 1) :]

    def _portable(self) -> dict[str, Array]:
        return {"history": self._history()}

    def _migrate(self, revision: int, stored: dict[str, Any], portable: dict[str, Array]) -> None:
        restore(self._state.loop, stored, "loop/")
        if revision == 2:
            self._take_revision_2(stored)
            return
        self._relearn(portable["history"])
        warn("the checkpoint is from an earlier form of this algorithm; it carries on from the stored history")

    def _take_revision_2(self, stored: dict[str, Any]) -> None:
        """It had this pool. Its worlds were laid out otherwise, so they start from the model's account."""
        line, old = self._line, {name.removeprefix("policy/"): part for name, part in stored.items()}
        take_what_fits(line, stored, "policy/")
        line.pool.peaks[:], line.planner.solver.now["size"] = abs(line.pool.history).max(axis=0), 0
        line.base.asked[:], line.ledger.now["plain"] = old["base/asked"], old["ledger/recent"][0]
        totals = np.array([old["ledger/totals"][0], *old["ledger/now/total"].repeat(2)])
        _reopen(line, old["budget/slacks"].min(), totals, old["base/signals"])

    def _relearn(self, history: Array) -> None:
        """Learns from stored disturbances on the model, with the reference held, and leaves the loop where it was."""
        frame, plant, C = self._state.loop, self.plant, sensors(self.plant)
        kept = [(part, part.copy()) for _, part in leaves(frame, "persistent")]
        frame.now["steps"], frame.sensing.screen.lowest[:], frame.sensing.screen.highest[:] = 0, -np.inf, np.inf
        moving = dense(frame.sensing.dynamics, len(frame.sensing.point))
        for innovation in history @ self._line.pool.from_channels.T:
            point = np.append(frame.sensing.point[: len(moving)], frame.action - plant.u_op)
            self._kernel(plant.y_op + C @ (moving @ point)[: len(plant.A)] + innovation)
        for part, saved in kept:
            part[...] = saved
        frame.sensing.screen.lowest[:], frame.sensing.screen.highest[:] = plant.sensor_min, plant.sensor_max
        _reindex(self._line, len(history), self.steps)
        self._line.budget.reference_action[:] = frame.action


def _reopen(line: Stages, slack: float, totals: Array, signals: Array) -> None:
    """Starts every world from here, with the base's shadows where the real loop is."""
    book = line.budget
    book.slacks[:] = book.accounts[:] = slack
    book.effects[:] = book.slopes[:] = book.marginals[:] = book.costs[:] = book.plain_costs[:] = line.ledger.drift[
        :
    ] = 0.0
    book.plain_actions[:], line.ledger.totals[:] = book.reference_action, totals[:, None]
    if signals.shape == line.base.signals.shape[1:]:
        line.base.signals[:], line.base.asked[:] = signals, line.base.asked[0]


def _reindex(line: Stages, was: int, now: int) -> None:
    """Turns the rings that are indexed by the step, after the count of steps has changed."""
    for ring in (line.pool.history, line.pool.correctors.features):
        ring[...] = np.roll(ring, now - was, axis=0)


def _listed(plant: Plant, others: Sequence[Plant]) -> tuple[Plant, ...]:
    if isinstance(others, Plant):
        others = [others]
    _checks.count("the number of possible_plants", len(others), least=0, most=MAX_VARIANTS)
    check_plants(plant, others)
    return tuple(others)
