"""Watches whether the recovered disturbance keeps growing. On a plant like none of the worlds, only that shows harm.

A loop that rings itself up swings, so the disturbance's running mean is taken out: a ramp is no sign of it.
And growth, whoever's it is, has done no harm while we pay less than the base did before it began.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import flushed
from scream._state import Scalars, scalars
from scream.control.adaptive.predict.levels import PEAK_DECAY
from scream.control.adaptive.predict.pool import Pool
from scream.control.adaptive.protect.ledger import Ledger

GROWTH, RISES = 1.5, 6  # a runaway's energy grows so much so many times over, with no such fall between
STEEPEST = 1.5  # the most rises that one window counts for, since the onset of a burst is as steep


class Growth(NamedTuple):
    means: Array  # (reading)
    now: Scalars


def growth(readings: int) -> Growth:
    return Growth(np.zeros(readings), scalars(peak=0.0, renewed=0, level=0.0, clock=0.0, rises=0.0, before=0.0))


@kernel
def keeps_growing(watch: Growth, pool: Pool, page: Ledger) -> bool:
    """Also sets `renewed`: whether this step's energy is as great as the fading peak."""
    now, energy, first = watch.now[0], 0.0, len(pool.loudness) - len(pool.d) - len(watch.means)
    for i in range(len(watch.means)):
        watch.means[i] = flushed(watch.means[i] + (pool.innovation[i] - watch.means[i]) / page.window)
        energy += pool.loudness[first + i] * (pool.innovation[i] - watch.means[i]) ** 2
    now["renewed"] = energy > PEAK_DECAY * now["peak"]
    now["peak"] = flushed(max(PEAK_DECAY * now["peak"], energy))
    now["clock"] += 1.0
    if now["clock"] >= page.window:
        now["clock"] = 0.0
        if now["peak"] > GROWTH * now["level"]:
            if now["level"] > 0.0:
                now["rises"] += min(math.log(now["peak"] / now["level"]) / math.log(GROWTH), STEEPEST)
            now["level"] = now["peak"]
        elif GROWTH * now["peak"] < now["level"]:
            now["rises"], now["level"] = 0, now["peak"]
    if now["rises"] == 0.0:
        now["before"] = flushed(max(PEAK_DECAY * now["before"], page.recent[0]))
    if now["rises"] < RISES or page.now[0]["recent"] <= now["before"]:
        return False
    now["rises"] = 0
    return True


@kernel
def forget(watch: Growth) -> None:
    """Or the next runaway would have to pass the last one's peak before it was seen."""
    watch.now[0]["peak"] = 0.0
