"""A controller of the user's own, in plain Python."""

import inspect
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._compile import kernel
from scream._linalg import assign
from scream._state import Scratch
from scream.control.controller import Controller
from scream.control.loop import FINE, Loop
from scream.models.costs import Cost
from scream.models.plant import Plant


class Chosen(NamedTuple):
    offset: Scratch


@kernel
def _respond(loop: Loop, policy: Chosen) -> int:
    assign(loop.offset, policy.offset)
    return FINE


class CustomController(Controller):
    """Subclass this, and write `offset`. Sensors, delay, references, limits and lost samples are taken care of.

    `Controller` describes the arguments.

    >>> from scream import QuadraticCost, simulate
    >>> class Cancel(CustomController):
    ...     def offset(self):
    ...         return -self.disturbance
    >>> plant = Plant(0.0, 1.0)
    >>> simulate(plant, Cancel(plant, QuadraticCost(1, 0)), np.ones(4)).states.ravel()
    array([0., 1., 0., 0.])
    """

    _RESPOND = _respond
    _by_hand = True

    def __init__(
        self,
        plant: Plant,
        cost: Cost,
        *,
        K: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        du_max: ArrayLike | None = None,
    ) -> None:
        self._start(self._prepare(plant, cost, K, u_min, u_max, du_max), Chosen(np.zeros(len(plant.inputs))))

    def offset(self, *args: Any, **named: Any) -> ArrayLike:
        """What to add to -K x at this step, given `self.state` and `self.disturbance`. It is 0 unless you write it.

        Yours is passed whichever of these it names. At step 0 they are `self.cost`, and the actuator at rest.

        - `last_cost`: the previous step's cost, which is revealed only now, with its `value` and `gradient`;
        - `last_action`: what was really applied at that step.
        """
        return np.zeros(len(self.plant.inputs))

    def _price(self, cost: Cost) -> bool:
        self._last_cost = cost
        return super()._price(cost)

    def _interject(self) -> None:
        frame, chosen = self._state.loop, self._state.policy.offset
        known = {
            "last_cost": self._last_cost if frame.now["priced"][0] else self.cost,
            "last_action": frame.action.copy(),
        }
        named = {name: known[name] for name in _named(type(self)) if name in known}
        chosen[:] = _checks.vector("the offset", self.offset(**named), len(chosen))


@cache
def _named(kind: type[CustomController]) -> tuple[str, ...]:
    return tuple(inspect.signature(kind.offset).parameters)
