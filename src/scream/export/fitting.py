"""Chooses what is exported: a copy of the controller, frozen if asked, and cut down to fit the budget."""

import bisect
import copy
import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

from scream import _checks
from scream._stateful import state_of
from scream.control.adaptive.controller import AutoScreamControl, stop_reviews
from scream.control.adaptive.efforts import EFFORTS
from scream.control.adaptive.plan.planner import is_fragile
from scream.control.adaptive.stages import NO_LEARNING
from scream.control.controller import Controller, is_compiled
from scream.control.nonlinear.controller import NonlinearScreamControl
from scream.errors import ScreamWarning
from scream.export import interface
from scream.export.c99.program import Translation
from scream.models.costs import QuadraticCost

PRECISIONS = ("double", "single")
_ORDERS = (2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384)  # of the longest autoregression
_SAFE_ORDER = 16  # over all channels: down to this, unstable plants were held as often as by the full controller


class Fitted(NamedTuple):
    controller: Controller
    translation: Translation
    instructions: int | None  # the bound on a step, if there is a budget for it
    changes: dict[str, int]  # the arguments that were lowered


def fitted(
    controller: Controller, name: str, precision: str, memory: int | None, instructions: int | None, *, frozen: bool
) -> Fitted:
    _check(controller, precision, frozen)
    memory = None if memory is None else _checks.count("memory", memory, most=2**62)
    instructions = None if instructions is None else _checks.count("instructions", instructions, most=2**62)

    @functools.cache
    def made(**wishes: int) -> Fitted:
        twin = copy.deepcopy(controller)
        if changes := {option: value for option, value in wishes.items() if value < getattr(twin, option)}:
            with warnings.catch_warnings(action="ignore", category=ScreamWarning):
                twin.update(**changes)
        if isinstance(twin, AutoScreamControl):
            stop_reviews(twin, frozen=frozen)
        if frozen:
            state_of(twin).policy.now["frozen"] = NO_LEARNING
        translation = Translation(name, state_of(twin), interface.entries(twin), single=precision == "single")
        bound = None if instructions is None else translation.instructions("step", interface.KINDS_OF_STEP)
        return Fitted(twin, translation, bound, changes)

    def overflows(candidate: Fitted) -> bool:
        return candidate.translation.ram > (memory or 2**62) or (candidate.instructions or 0) > (instructions or 0)

    best = made()
    if overflows(best) and isinstance(controller, AutoScreamControl):
        best = _richest(controller, made, overflows, keep_effort=_can_be_lost(controller))
    if overflows(best) and isinstance(controller, NonlinearScreamControl):
        count = bisect.bisect(_ORDERS, False, key=lambda order: overflows(made(order=order)))
        best = made(order=_ORDERS[max(count - 1, 0)])
    if overflows(best):
        raise ValueError(_shortfall(best, memory, instructions, single=precision == "single", frozen=frozen))
    return best


def _can_be_lost(controller: Controller) -> bool:
    return isinstance(controller, AutoScreamControl) and is_fragile(state_of(controller).policy.planner)


def _richest(
    full: AutoScreamControl, made: Callable[..., Fitted], overflows: Callable[[Fitted], bool], *, keep_effort: bool
) -> Fitted:
    """The highest effort that fits with its least order, and then the longest order; or else the least of all."""
    channels, efforts = len(full.disturbance), range(full.effort * keep_effort, full.effort + 1)
    least = {i: max(2, min(EFFORTS[i].order, _SAFE_ORDER if keep_effort else _ORDERS[-1]) // channels) for i in efforts}
    fitting = bisect.bisect(efforts, False, key=lambda i: overflows(made(effort=i, order=least[i])))
    effort = efforts[max(fitting - 1, 0)]
    longer = [order for order in (*_ORDERS, full.order) if fitting and least[effort] < order <= full.order]
    count = bisect.bisect(longer, False, key=lambda order: overflows(made(effort=effort, order=order)))
    return made(effort=effort, order=longer[count - 1] if count else least[effort])


def _shortfall(least: Fitted, memory: int | None, instructions: int | None, *, single: bool, frozen: bool) -> str:
    adaptive, ram = isinstance(least.controller, AutoScreamControl), least.translation.ram
    asked = {"memory": (memory, ram), "instructions": (instructions, least.instructions)}
    needs = {option: (most, need) for option, (most, need) in asked.items() if most and need and need > most}
    fragile = _can_be_lost(least.controller) and getattr(least.controller, "effort", 0) > 0
    remedies = ['precision="single"'] * (not single and "memory" in needs) + ["frozen=True"] * (adaptive and not frozen)
    remedies += ["fewer possible_plants", "a shorter lookahead"] * adaptive
    remedies += ["a shorter horizon", "fewer iterations"] * isinstance(least.controller, NonlinearScreamControl)
    return (
        f"{' and '.join(f'{option} = {most:,}' for option, (most, _) in needs.items())} is too little: the least that "
        f"this controller fits is {' and '.join(f'{option} = {need:,}' for option, (_, need) in needs.items())}. "
        f"Allow that, or use {', '.join([*remedies, 'a smaller model'])}"
    ) + fragile * (
        ". A lower effort takes less, but it can lose an unstable plant at its limits, so no budget chooses one: make "
        "the controller with effort=, and try that on your worst record before you export it"
    )


def _check(controller: Controller, precision: str, frozen: bool) -> None:
    _checks.instance("controller", controller, Controller, "scream.AutoScreamControl(plant, cost)")
    if precision not in PRECISIONS:
        raise ValueError(f'precision must be "double" or "single"; got {precision!r}')
    if not isinstance(controller.cost, QuadraticCost):
        raise ValueError(
            "a ConvexCost is a Python function, and cannot be exported; use update(cost=QuadraticCost(...))"
        )
    if not is_compiled(controller):
        raise ValueError(
            f"this {type(controller).__name__} runs your own Python in each step (a forecaster, a policy or `step` "
            "itself), which cannot be exported. Export it without that, and give C your forecasts as a preview"
        )
    if frozen and not isinstance(controller, AutoScreamControl):
        raise ValueError(f"frozen=True is for an AutoScreamControl, not for {type(controller).__name__}; leave it out")
