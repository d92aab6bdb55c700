"""A controller of the user's own, in plain Python."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array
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

    def offset(self) -> ArrayLike:
        """What to add to -K x at this step, given `self.state` and `self.disturbance`. It is 0 unless you write it."""
        return np.zeros(len(self.plant.inputs))

    def _interject(self) -> None:
        chosen: Array = self._state.policy.offset
        chosen[:] = _checks.vector("the offset", self.offset(), len(chosen))
