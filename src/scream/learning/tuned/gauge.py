"""Takes the units out of a stream of vectors, by dividing by their running size."""

import math
from typing import NamedTuple

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import dot
from scream._state import Scalars, scalars
from scream.learning.hedge import FORGETTING

SETTLED = 30.0  # values after which the size is known well enough to call one wild
WILD = 1e3  # times the mean square: a value is cut to this, so that the size grows by stages


class Gauge(NamedTuple):
    now: Scalars


def gauge() -> Gauge:
    return Gauge(scalars(energy=0.0, count=0.0))


@kernel
def mean_square(meter: Gauge) -> float:
    now = meter.now[0]
    return float(now["energy"] / now["count"]) if now["count"] > 0.0 else 0.0


@kernel
def normalise(meter: Gauge, values: Array, tuning: bool) -> float:
    """Divides `values` by the root mean square of the norms so far, and returns that. It is 0 until one is nonzero.

    These values count among them only while `tuning`.
    """
    now, energy, shrink = meter.now[0], dot(values, values), 1.0
    if tuning and energy > 0.0:  # silence says nothing of the size
        if now["count"] > SETTLED and energy > WILD * now["energy"] / now["count"]:
            shrink = math.sqrt(WILD * now["energy"] / now["count"]) / math.sqrt(energy)
            energy = WILD * now["energy"] / now["count"]
        now["energy"] = FORGETTING * now["energy"] + energy
        now["count"] = FORGETTING * now["count"] + 1.0
    if now["count"] == 0.0:
        return 0.0
    size = math.sqrt(now["energy"] / now["count"])
    for j in range(len(values)):
        values[j] *= shrink / size
    return size
