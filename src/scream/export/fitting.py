"""Chooses what is exported: a copy of the controller, frozen if asked, and with a pool that fits the memory."""

import bisect
import copy
import functools
import warnings
from typing import NamedTuple

from scream import _checks
from scream._stateful import state_of
from scream.control.adaptive.controller import AutoScreamControl
from scream.control.adaptive.stages import NO_LEARNING
from scream.control.controller import Controller, is_compiled
from scream.errors import ScreamWarning
from scream.export import interface
from scream.export.c99.program import Translation
from scream.models.costs import QuadraticCost

PRECISIONS = ("double", "single")
_ORDERS = (2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384)  # of the longest autoregression


class Fitted(NamedTuple):
    controller: Controller
    translation: Translation


def fitted(controller: Controller, name: str, precision: str, memory: int | None, *, frozen: bool) -> Fitted:
    _check(controller, precision, frozen)
    memory = None if memory is None else _checks.count("memory", memory, most=2**62)

    @functools.cache
    def made(order: int | None) -> Fitted:
        twin = copy.deepcopy(controller)
        if order is not None:
            with warnings.catch_warnings(action="ignore", category=ScreamWarning):
                twin.update(order=order)
        if frozen:
            state_of(twin).policy.now["frozen"] = NO_LEARNING
        entries = interface.entries(twin)
        return Fitted(twin, Translation(name, state_of(twin), entries, single=precision == "single"))

    if memory is None or made(None).translation.ram <= memory:
        return made(None)
    adaptive = isinstance(controller, AutoScreamControl)
    orders = [order for order in _ORDERS if adaptive and order < controller.order]  # type: ignore[attr-defined]
    fitting = bisect.bisect_right(orders, memory, key=lambda order: made(order).translation.ram)
    if fitting:
        return made(orders[fitting - 1])
    remedies = ['precision="single"'] * (precision == "double") + ["frozen=True"] * (adaptive and not frozen)
    remedies += ["fewer possible_plants", "a shorter lookahead"] * adaptive
    least = made(orders[0] if orders else None).translation.ram
    raise ValueError(
        f"memory = {memory:,} bytes is too little: this controller needs {least:,}"
        f"{' even with the smallest pool' * adaptive}. Allow more, or use {', '.join([*remedies, 'a smaller model'])}"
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
