"""The probe: a random sign on each input, which no disturbance can foresee."""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._state import Constant, Scalars, scalars
from scream.control.loop import Loop
from scream.models.model import Model

AUDIBLE = 0.25  # of a probe: if the budget pays for less, it does not count


class Probe(NamedTuple):
    sizes: Constant  # for a unit of cost in a step
    wanted: Array  # at this step
    applied: Array  # the same, as far as it reached the plant
    now: Scalars
    hold: int  # steps, for which a sign is kept


def probe(model: Model, lag: float, share: float) -> Probe:
    """It adds `share` to the cost."""
    m = len(model.K)
    sizes, hold = np.sqrt(share / (m * np.diag(model.curvature))), int(min(max(lag / 3, 1), 8))
    return Probe(sizes, np.zeros(m), np.zeros(m), scalars(seed=0), hold)


@kernel
def draw(signal: Probe, loop: Loop, cost: float, probing: bool) -> None:
    """Sizes it by the `cost` of a step."""
    now, sensed = signal.now[0], loop.sensing.now[0]
    for k in range(len(signal.wanted)):
        if not probing or sensed["faulty"] or sensed["doubting"]:
            signal.wanted[k] = 0.0
        elif signal.wanted[k] == 0.0 or loop.now[0]["steps"] % signal.hold == 0:
            now["seed"] = (1103515245 * now["seed"] + 12345) & 0x7FFFFFFF
            size = signal.sizes[k] * math.sqrt(cost)
            signal.wanted[k] = size if now["seed"] & 0x40000000 else -size


@kernel
def apply(signal: Probe, loop: Loop, share: float) -> bool:
    """Notes the `share` that the budget paid for, and returns whether it reaches the plant."""
    felt = signal.wanted[0] != 0.0 and share > AUDIBLE and not loop.override[0]["active"] and not is_saturated(loop)
    for k in range(len(signal.wanted)):
        felt &= abs(loop.shortfall[k]) < abs(signal.wanted[k])
    for k in range(len(signal.wanted)):
        signal.applied[k] = share * signal.wanted[k] if felt else 0.0
    return bool(felt)


@kernel
def is_saturated(loop: Loop) -> bool:
    found = False
    for k in range(len(loop.action)):
        found |= not loop.actuator.lowest[k] < loop.action[k] < loop.actuator.highest[k]
    return found
