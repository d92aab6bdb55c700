"""The controller that users should pick."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
from scream._compile import bind
from scream._stateful import Snapshot, restore, same, state_of
from scream.control import arguments
from scream.control.adaptive import carrying, floor, halves, linear
from scream.control.adaptive.assembly import Blueprint, Built
from scream.control.adaptive.efforts import EFFORTS, FULL
from scream.control.adaptive.health import (
    FIGURES,
    WEAK,
    Health,
    actuator_fault,
    assess,
    difference,
    health,
    plant_faults,
)
from scream.control.adaptive.predict.pool import NAMES
from scream.control.adaptive.protect.diagnosis import DEAD, REVERSED
from scream.control.adaptive.protect.uncertainty import check_plants
from scream.control.adaptive.review import record
from scream.control.adaptive.review.belief import Belief, restored, stored
from scream.control.adaptive.review.learnt import Learnt
from scream.control.adaptive.review.reviewer import Reviewer, catch_up, stepper
from scream.control.adaptive.review.unknown import stand_in
from scream.control.adaptive.stages import AUDIT, Stages, respond
from scream.control.controller import Controller
from scream.control.preview import DISTURBANCE
from scream.control.screening import REPEAT_AFTER
from scream.control.stepping import ControllerState
from scream.control.transfer import bump
from scream.errors import warn
from scream.models.actuators import Actuators, listed
from scream.models.costs import Cost, QuadraticCost
from scream.models.laws import Base
from scream.models.margins import Margins
from scream.models.plant import MAX_VARIANTS, Plant
from scream.models.preview import Preview, preview_rows

LONGEST_ORDER = 512
_AS_GIVEN = (
    "plant", "cost", "base", "possible_plants", "budget", "probing", "lookahead", "forecasts", "order",
    "certified_memory", "learn_plant", "actuators",
)  # fmt: skip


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
        actuators: a `Valve` or a `Relay` for all inputs, or one of those or None for each. Commands are then ones that
            they can follow, and `last_action` is the command that they were given.
        forecasts: how many measured disturbances or forecast values `step` will be given.
        forecaster: your own function from the last disturbance to rows of the next ones, which are then a preview.
        order: the longest autoregression in the pool. A lower one needs less memory.
        effort: below its default, a step is cheaper and has a bound. `export_c` chooses it; see docs/export.md.
        certified_memory: above 0, turns on the mode whose regret is bounded against policies of this memory. With
            budget=None it looks for no faults, since a disturbance can imitate any. See docs/regret.md.
        learn_plant: whether to refit the plant when the record refutes it. `learnt` tells what was found.
        probing: while the plant is in doubt, a random probe may add this share to the cost. 0 forbids it.
        phase_margin, peak_sensitivity: a floor in degrees, and a ceiling, for `margins()`, or the base's if that is
            worse. They are audited every 100 steps, which takes about 0.2 s, and kept by lowering the authority.
        realtime: a refit runs beside the loop, and takes effect 20 steps after it began. If it is late, `realtime` puts
            it off, so that no step waits. Otherwise it is waited for, so that runs repeat exactly.

    `Controller` describes the other arguments.

    >>> from scream import QuadraticCost, simulate
    >>> plant = Plant(0.9, 1.0)
    >>> controller = AutoScreamControl(plant, QuadraticCost(1.0, 0.1))
    >>> run = simulate(plant, controller, np.sin(0.1 * np.arange(2000)))
    >>> controller.saving > 0.8
    True
    """

    _RESPOND = respond
    _HALVES = (halves.react, halves.get_ready)
    _REVISION = carrying.REVISION
    _NEEDS_NO_MODEL = True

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
        effort: int = FULL,
        learn_plant: bool = True,
        probing: float = 0.25,
        phase_margin: float | None = None,
        peak_sensitivity: float | None = None,
        realtime: bool = False,
        actuators: Actuators = None,
    ) -> None:
        soft = self._soften(plant, x_min, x_max, violation_cost, y_min, y_max, y_violation_cost)
        self.forecasts = _checks.count("forecasts", forecasts, least=0, most=_checks.MAX_DIMENSION)
        self.order = _checks.count("order", order, least=2, most=LONGEST_ORDER)
        self.effort = _checks.count("effort", effort, least=0, most=FULL)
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
        self.learn_plant, self.realtime = bool(learn_plant), bool(realtime)
        self.probing = 0.0 if probing == 0 else _checks.number("probing", probing, most=1)
        self.phase_margin = None if phase_margin is None else _checks.number("phase_margin", phase_margin, most=180)
        self.peak_sensitivity = (
            None if peak_sensitivity is None else _checks.number("peak_sensitivity", peak_sensitivity)
        )
        if (self.peak_sensitivity or 1) < 1:
            raise ValueError(f"peak_sensitivity must be at least 1, as with no feedback; got {peak_sensitivity}")
        self.actuators = listed(plant, actuators)
        self._blueprint = Blueprint(
            **{name: getattr(self, name) for name in _AS_GIVEN},
            K=model.own_gain,
            limits=self._limits,
            soft=soft,
            effort=EFFORTS[self.effort],
            forecasting=self._by_hand,
            audited=bool(self.phase_margin or self.peak_sensitivity),
        )
        self._install(Belief(model.plant), self._blueprint.declared(model))
        if not plant.known and not len(self._line.record.probes):
            raise ValueError(
                "Plant.unknown must be learnt; leave learn_plant on, and give at most 8 forecasts. To stay with what "
                "was learnt, make a controller for learnt.plant"
            )

    def _modelled(self, plant: Plant, cost: Cost) -> Plant:
        return plant if plant.known else stand_in(plant, cost, self.base)

    def _install(self, belief: Belief, built: Built) -> None:
        self._belief, self._plants, self._base_holds = belief, built.plants, built.base_holds
        self._state = ControllerState(built.loop, built.line)
        self._bind()

    def _bind(self) -> None:
        super()._bind()
        self._kernel_assess: Callable[[Array], int] | None = None  # it is compiled when first asked for
        self._kernel_reviewer = Reviewer(self._blueprint, self._belief.plant, self._line)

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
        found = health(self._state.loop, self._line, self._plants, figures.tolist(), self._plant_faults())
        if not self.plant.known or same(self._belief.plant, self.plant):
            return found
        relearnt = f"the plant has been relearnt, as one that {difference(self.plant, self._belief.plant)}"
        return replace(found, model_fits=False, suspected=(*found.suspected, relearnt))

    @property
    def learnt(self) -> Learnt:
        """The plant as it is now believed to be, its changes so far, and the PID that would suit it."""
        log = record.log(self._line.record, self.steps) if len(self._line.record.probes) else None
        return Learnt.of(self._belief, self._blueprint, log)

    def _plant_faults(self) -> list[str]:
        return plant_faults(self._belief, base_holds=self._base_holds)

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
        faults = self._line.fallback.diagnosis
        for k in np.flatnonzero(faults.failed * faults.now["news"]).tolist():
            warn(
                f"at step {self.steps - 1:,} {actuator_fault(self._line, self.plant, k)}. The controller fell back to "
                f"{'K' if self.base is None else 'its base'}, and will come back when the actuator does"
            )
        due = len(self._line.record.probes) and self.steps >= self._line.record.now["due"][0]
        if due and not self._state.loop.now["pending"][0]:
            self._review()
        if self._line.audited and self.steps % AUDIT == 0:
            floor.audit(self)

    def _review(self) -> None:
        finding = self._kernel_reviewer.tend(self._belief, self.steps, wait=not self.realtime)
        if finding is None:
            return
        (belief, built, error), guard, known = finding, self._line.fallback.diagnosis, len(self._plant_faults())
        known += guard.now["hushed"][0]
        for k, (_, high) in enumerate(belief.gains * (built is None and belief.gains != self._belief.gains)):
            if high < WEAK:  # through noise, only the fit may see it
                guard.failed[k] = REVERSED if high < -WEAK / 2 else DEAD
        if built is None:
            self._belief = belief
        else:
            catch_up(built, *self._state)
            steps = self._kernel, stepper(built)
            built.line.bump[:] = bump(self._state, ControllerState(*built[:2]), steps, self._next_reading())
            self._install(belief, built)
        self._kernel_reviewer.schedule(belief, self.steps)
        if error is not None:
            warn(f"at step {self.steps - 1:,} a review of the plant failed with {error!r}. The model stays as it was")
        for fault in self._plant_faults()[: not known]:
            self._line.fallback.diagnosis.now["hushed"] = REPEAT_AFTER
            remedy = "fell back to its base" if built is None else "now uses the plant that it has learnt"
            warn(f"at step {self.steps - 1:,} {fault}. The controller {remedy}")

    def _interject(self) -> None:
        frame = self._state.loop
        if self.forecaster is not None and frame.sensing.now["measured"][0]:
            rows = preview_rows(Preview(disturbance=self.forecaster(self.disturbance)), self.plant)["disturbance"]
            arguments.hold(frame.preview, DISTURBANCE, rows)

    def _hand_down(self, twin: Any, changes: dict[str, Any]) -> None:
        if "plant" not in changes:
            twin._believe(self._belief)  # noqa: SLF001
        super()._hand_down(twin, changes)
        if (twin.order, twin.effort, twin.forecasts) != (self.order, self.effort, self.forecasts):
            carrying.relearn(twin, carrying.history(self._line, self.steps))
        carrying.hand_down(self._line, state_of(twin).policy, self.steps, new_plant="plant" in changes)

    def _portable(self) -> dict[str, Array]:
        return {"history": carrying.history(self._line, self.steps)} | stored(self._belief)

    def _resume(self, stored: Snapshot) -> None:
        self._believe(restored(self._belief.plant, stored.portable))
        super()._resume(stored)

    def _believe(self, belief: Belief) -> None:
        if belief.changes:
            self._install(belief, self._blueprint.learnt(belief))
        else:
            self._belief = replace(belief, plant=self._belief.plant)

    def _migrate(self, revision: int, stored: dict[str, Any], portable: dict[str, Array]) -> None:
        restore(self._state.loop, stored, "loop/")
        if revision == 2:
            carrying.from_revision_2(self._line, stored)
        else:
            carrying.relearn(self, portable["history"])
            warn("the checkpoint is from an earlier form of this algorithm; it carries on from the stored history")
        carrying.restart_record(self._line, self.steps)


def stop_reviews(controller: AutoScreamControl, *, frozen: bool) -> None:
    """For an export, which has no Python beside it. It stays with its plant, and with its cap on the authority."""
    if controller.learnt.plant is None:
        raise ValueError("the plant is still unknown, so an export would only be the base; let it learn for longer")
    frame, line = state_of(controller)
    if line.audited and not frozen:
        raise ValueError("an export cannot audit its margins as it learns; export it with frozen=True to keep them")
    if line.audited:
        floor.audit(controller)
    idle = ControllerState(frame, line._replace(record=record.record(0, 0, 0, wanted=False), audited=0))
    options = {"learn_plant": False, "phase_margin": None, "peak_sensitivity": None}
    controller.__setstate__(controller.__getstate__() | options | {"_state": idle})


def _listed(plant: Plant, others: Sequence[Plant]) -> tuple[Plant, ...]:
    if isinstance(others, Plant):
        others = [others]
    _checks.count("the number of possible_plants", len(others), least=0, most=MAX_VARIANTS)
    check_plants(plant, others)
    return tuple(others)
