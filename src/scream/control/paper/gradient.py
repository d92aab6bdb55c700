"""What the controllers that descend on a linear policy share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scream import _checks
from scream._checks import Array, frozen
from scream.control.controller import Controller
from scream.errors import warn
from scream.learning.descents import Descents, descents
from scream.learning.domains import PolicySet, geometry
from scream.learning.pool import report_promises
from scream.learning.projections import Geometry, region
from scream.models.model import Model


class GradientController(Controller):
    """The offset is the sum of M[i] times a signal i steps back, and M is learnt by the descent of `learning`."""

    memory: int
    radii: Array | None

    def _pool(
        self,
        model: Model,
        memory: int,
        radii: ArrayLike | None,
        channels: int,
        step_sizes: Array,
        *,
        margin: float = 0.0,
        **settings: Any,
    ) -> Descents:
        """Takes `memory` and `radii`. M keeps `margin` inside the radii."""
        inputs, self.memory = model.B.shape[1], _checks.count("memory", memory, most=_checks.MAX_MEMORY)
        entries = 2 * self.memory * model.B.size * max(channels, model.size)
        _checks.affordable(f"a policy of memory {memory}", entries, "Lower memory")
        self.radii = None if radii is None else frozen(_checks.vector("radii", radii, self.memory, fill=True))
        shape = Geometry() if self.radii is None else geometry(PolicySet(self.radii - margin, inputs, channels))
        self._overflowed = False
        return descents(region(shape), np.zeros(self.memory * inputs * channels), step_sizes, **settings)

    def _descent(self) -> Any:
        """The part of the state that holds the `pool` and its last `gradient`."""
        return self._state.policy

    @property
    def policy(self) -> Array:
        """M, of shape (memory, inputs, channels). M[0] acts on the latest value of the signal, such as w_{t-1}."""
        return np.array(self._descent().pool.decision).reshape(self.memory, len(self.plant.u_op), -1)

    def _report(self) -> None:
        descent = self._descent()
        if (abs(descent.gradient) <= _checks.LARGEST).all():
            report_promises(descent.pool.promised, descent.pool.now)
        else:
            self._overflowed = warn_of_overflow(self._overflowed)


def warn_of_overflow(told: bool) -> bool:
    """Warns, unless the user has been `told`. From then on they have been."""
    if not told:
        warn("the policy's gradient overflowed, and such rounds are not learnt from; lower the step size or radii")
    return True
