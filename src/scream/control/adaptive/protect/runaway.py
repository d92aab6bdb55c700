"""A disturbance that keeps growing, which is all that shows of a plant like none in the set.

Growth may be a runaway or a real load, and only stopping the offsets tells which: ours then fades. Whoever's it is, it
has done no harm while we pay less than the base did before it began.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import flushed
from scream._state import Constant, Scalars, scalars
from scream.control.adaptive.predict.levels import PEAK_DECAY
from scream.control.adaptive.protect.ledger import Ledger
from scream.control.loop import Loop
from scream.models.model import Model

GROWTH, RISES = 1.5, 6  # a runaway's energy grows so much so many times over, with no such fall between
RELAPSE = 2  # the same, on a model that a review, or a runaway of ours, has discredited
STEEPEST = 1.5  # the most rises that one window counts for, since the onset of a burst is as steep
LINGERING, FADED = 0.5, 10.0  # windows after the offsets stop: growth between the two is not our doing
PATIENCE = 20.0  # the base drives until it has paid this many times the harm, so that trying again is cheap


class Runaway(NamedTuple):
    loudness: Constant  # the energy of a unit of each innovation
    means: Array  # of the innovations: a loop that rings itself up swings, so a ramp is no sign of it
    now: Scalars  # `stopped` counts the steps for which the offsets have been


def runaway(model: Model) -> Runaway:
    loudness = model.scales**2 @ model.G[: len(model.plant.A)] ** 2
    now = scalars(peak=0.0, level=0.0, clock=0.0, rises=0.0, before=0.0, harm=0.0, ours=0, stopped=0)
    return Runaway(loudness, np.zeros(len(loudness)), now)


@kernel
def watch(growth: Runaway, page: Ledger, loop: Loop, discredited: bool) -> None:
    """A model that is `discredited` may lack a mode, which stores up harm unseen. Any growth is then presumed ours."""
    now, paid, energy, innovation = growth.now[0], page.now[0]["recent"], 0.0, loop.sensing.innovation
    for i in range(len(growth.means)):
        growth.means[i] = flushed(growth.means[i] + (innovation[i] - growth.means[i]) / page.window)
        energy += growth.loudness[i] * (innovation[i] - growth.means[i]) ** 2
    renewed, now["peak"] = energy > PEAK_DECAY * now["peak"], flushed(max(PEAK_DECAY * now["peak"], energy))
    now["clock"] += 1.0
    if now["clock"] >= page.window:
        now["clock"] = 0.0
        if now["peak"] > GROWTH * now["level"]:
            if now["level"] > 0.0:
                now["rises"] += min(math.log(now["peak"] / now["level"]) / math.log(GROWTH), STEEPEST)
            now["level"] = now["peak"]
        elif GROWTH * now["peak"] < now["level"]:
            now["rises"], now["level"] = 0.0, now["peak"]
    if now["rises"] == 0.0:
        now["before"] = flushed(max(PEAK_DECAY * now["before"], page.now[0]["plain"]))
    if now["stopped"]:
        now["stopped"], now["harm"] = now["stopped"] + 1, max(now["harm"], paid)  # it peaks after it is stopped
        if renewed and LINGERING < now["stopped"] / page.window < FADED:
            now["stopped"] = now["ours"] = 0
        elif now["stopped"] * paid >= PATIENCE * page.window * now["harm"]:
            now["stopped"], now["ours"], now["rises"] = 0, 1, 0.0
            now["peak"] = energy  # or the next would have to pass this one's peak to be seen
    elif now["rises"] >= RELAPSE if discredited else now["rises"] >= RISES and paid > now["before"]:
        now["stopped"], now["rises"], now["harm"] = 1, 0.0, max(paid, now["ours"] * now["harm"])
