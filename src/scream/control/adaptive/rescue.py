"""Ends an oscillation that a rate limit has locked the real loop into.

Falling back to K does not, since K's own late actions feed it. But plain K's shadow loop has not been
caught, and a stable plant that is given that loop's actions settles onto it with no feedback at all.
"""

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import dot, flushed, quadratic_form
from scream._state import Scalars, scalars
from scream.control.adaptive.shadows import Shadows, outruns
from scream.control.loop import Loop, law
from scream.models.model import Model
from scream.models.riccati import spectral_radius

EXCESS = 2.0  # of the real loop's cost-to-go over the recent peak of plain K's


def rescue(model: Model, du_max: Array) -> Scalars:
    possible = np.isfinite(du_max).any() and spectral_radius(model.A) < 1
    return scalars(possible=int(possible), peak=0.0, part=0.0)


@kernel
def follow_shadow(state: Scalars, loops: Shadows, loop: Loop) -> None:
    """Turns a part of the action into that of plain K's shadow loop. The part grows while the real loop is locked."""
    now, shadow, lagging = state[0], loops.states[0], False
    if not now["possible"]:
        return
    for k in range(len(loop.action)):
        loop.offset[k] += now["part"] * (dot(loop.K[k], loop.state) - dot(loop.K[k], shadow) - loop.offset[k])
        lagging |= outruns(loop.actuator, k, law(loop, k, loop.state, loop.offset[k]), loop.action[k])
    now["peak"] = flushed(max(0.98 * now["peak"], _error_energy(loops, shadow, loop.reference)))
    locked = lagging and _error_energy(loops, loop.state, loop.reference) > EXCESS * now["peak"]
    now["part"] = now["part"] + 0.2 * (1.0 - now["part"]) if locked else flushed(0.99 * now["part"])


@kernel
def _error_energy(loops: Shadows, state: Array, reference: Array) -> float:
    for j in range(len(state)):
        loops.moved[j] = state[j] - reference[j] if j < len(reference) else state[j]
    return quadratic_form(loops.P, loops.moved)
