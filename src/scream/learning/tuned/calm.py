"""Tells when descent is finishing the job alone, as it does near the optimum of a stream with little or no noise.

Tuning must rest meanwhile. Dividing by a size that follows the gradients down raises the loop's gain without end, and
so do Hedge's rate and its return of weight to the long steps. Only the burst that follows would lower it again.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, assign, clear, distance, dot
from scream._state import ByPrecision, Scalars, scalars
from scream.learning.ageing import SHORTEST_SPAN

BRIEF = 16.0  # rounds: enough that a few gradients which are small by chance are no calm
SMALL = 0.01  # of the usual mean square: steady noise does not give gradients a tenth of their size for long
PROGRESS = 0.5  # of a spell's energy, below which the next spell's energy, or its squared sum, shows that descent works
ROUND_OFF = ByPrecision(1e-13, 1e-5)  # of the decision: a move that is no move


class Calm(NamedTuple):
    summed: Array  # the gradients of this spell
    origin: Array  # the decision when it began
    now: Scalars


def calm(dim: int) -> Calm:
    return Calm(np.zeros(dim), np.zeros(dim), scalars(latest=0.0, energy=0.0, to_beat=0.0, rounds=0, stalled=0))


@kernel
def is_calm(watch: Calm, gradient: Array, usual: float, decision: Array) -> bool:
    """Whether the gradients are far below their `usual` mean square, and are dying away or cancelling out.

    Small gradients that do neither mean that the stream's scale has dropped, and that the steps are too short. Tuning
    then goes on until the usual size has come down to theirs.
    """
    now, energy = watch.now[0], dot(gradient, gradient)
    if energy > 0.0:  # silence says nothing of the size
        now["latest"] += (energy - now["latest"]) / BRIEF
    if now["latest"] >= usual:
        now["stalled"] = 0
    if now["stalled"] == 1 or now["latest"] >= SMALL * usual:
        now["to_beat"] = 0.0
        _begin_spell(watch, decision)
        return False
    add_scaled(watch.summed, 1.0, gradient)
    now["energy"] += energy
    now["rounds"] += 1
    if now["rounds"] >= SHORTEST_SPAN:
        first = now["to_beat"] == 0.0
        dying = first or now["energy"] <= now["to_beat"]
        cancelling = dot(watch.summed, watch.summed) <= PROGRESS * now["energy"]  # chance alone makes these equal
        now["stalled"] = 0 if dying or cancelling else 1
        # No more progress can be asked of a decision that has converged to round-off.
        if first or distance(decision, watch.origin) > ROUND_OFF * math.sqrt(dot(decision, decision)):
            now["to_beat"] = PROGRESS * now["energy"]
        _begin_spell(watch, decision)
    return bool(now["stalled"] == 0)


@kernel
def _begin_spell(watch: Calm, decision: Array) -> None:
    now = watch.now[0]
    now["energy"] = 0.0
    now["rounds"] = 0
    clear(watch.summed)
    assign(watch.origin, decision)
