"""Which readings to use, and which to learn from."""

import math
from typing import NamedTuple

import numpy as np

from scream._compile import kernel
from scream._linalg import EPSILON, flushed
from scream._state import Constant, Indices, Scalars, scalars
from scream.models.plant import Plant

SOUND, OUT_OF_RANGE, WILD, STUCK = range(4)
FAULTS = ("", "is outside its valid range", "gave a wild reading", "is stuck")

WILD_FACTOR = 100.0  # over the recent peak of a sensor's readings
PEAK_DECAY = 0.9995  # slow, so that the next burst after a quiet spell is not called wild
ACQUAINTANCE = 50  # readings, before any is called wild
SETTLING = 0.9  # the decay of a surprise until then: the first ones tell only how far off the filter began
PATIENCE = (20, 5.0)  # a reading may repeat for this many steps, plus this many times its longest run so far
UNSEEN_MOTION = 8.0  # in units of a sensor's resolution: what the model must expect before it is called stuck
UNSEEN_DECAY = 0.98  # of that motion, so that a small error of the model never adds up to it
REPEAT_AFTER = 1000  # sound steps, before another fault of the same sensor is news
OFF_GRID = 0.05  # of the resolution: a converter's counts, shown with few decimals, stray this far


class Screen(NamedTuple):
    """A range is always checked. Wild and stuck sensors are looked for only if `vigilant`.

    One reading cannot tell a wild value from a real jump. So it is used, as the user's own controller would use it, but
    it is in doubt, and not learnt from, until later ones decide. A sensor with both ends of its range given is never
    doubted: its owner has said what it can read.
    """

    lowest: Constant
    highest: Constant
    faults: Indices
    news: Indices  # the fault to tell of, at this step
    quiet_until: Indices
    sensors: Scalars  # one record for each
    vigilant: int
    dead_time: int  # for which a reading may ignore the actions


def screen(plant: Plant, *, vigilant: bool) -> Screen:
    p, sizes = len(plant.y_op), ("last", "peak", "surprise", "longest", "rounding", "usual", "unseen")
    record = scalars(**dict.fromkeys(sizes, 0.0), heard=0, doubted=0, repeats=0, suspect=0, resolution=math.inf)
    faults, news, quiet_until = (np.zeros(p, np.int64) for _ in range(3))
    ranges = plant.sensor_min.copy(), plant.sensor_max.copy()
    return Screen(*ranges, faults, news, quiet_until, record.repeat(p), int(vigilant), plant.delay + len(plant.A))


@kernel
def proves_wild(screen: Screen, i: int, step: int, reading: float, innovation: float, otherwise: float) -> bool:
    """Whether this reading shows that the doubted ones were wild. Without those, its innovation would be `otherwise`.

    They were if it is back where it would have been, or if it is the very same although the plant had to move.
    """
    sensor = screen.sensors[i]
    far = WILD_FACTOR * sensor["peak"]
    if sensor["doubted"] == 0 or abs(innovation) <= UNSEEN_MOTION * sensor["peak"]:
        return False
    frozen = reading == sensor["last"] and sensor["doubted"] > screen.dead_time
    if not frozen and not 2.0 * abs(otherwise) <= min(far, abs(innovation)):
        return False
    sensor["doubted"], screen.faults[i] = 0, WILD if frozen else SOUND
    _tell(screen, i, step, WILD)
    return True


@kernel
def usable(screen: Screen, i: int, step: int, reading: float, deviation: float, innovation: float) -> bool:
    """Whether to use this reading, which is `deviation` from the operating point and `innovation` from the model."""
    sensor, fault = screen.sensors[i], SOUND
    if not screen.lowest[i] <= reading <= screen.highest[i]:
        fault, sensor["doubted"] = OUT_OF_RANGE, 0
    elif screen.faults[i] == WILD and reading == sensor["last"]:
        fault = WILD
    else:
        ranged = screen.lowest[i] > -math.inf and screen.highest[i] < math.inf
        known = screen.vigilant and not ranged and sensor["heard"] >= ACQUAINTANCE
        if sensor["doubted"] > 0:
            sensor["doubted"] = sensor["doubted"] + 1 if reading == sensor["last"] else 0
        elif known and abs(innovation) > WILD_FACTOR * sensor["peak"]:
            sensor["doubted"] = 1
        if sensor["doubted"] == 0:
            fault = STUCK if screen.vigilant and _stuck(screen, i, reading, innovation) else SOUND
            decay = PEAK_DECAY if sensor["heard"] >= ACQUAINTANCE else SETTLING
            sensor["surprise"] = flushed(max(decay * sensor["surprise"], abs(innovation)))
            sensor["peak"] = flushed(max(PEAK_DECAY * sensor["peak"], abs(deviation), abs(innovation)))
            moved = sensor["peak"] > 0.0 and sensor["resolution"] < math.inf  # or its first count would seem wild
            sensor["heard"] = min(sensor["heard"] + 1, ACQUAINTANCE) if moved else 0
        sensor["last"] = reading
    screen.faults[i] = fault
    if fault != SOUND:
        _tell(screen, i, step, fault)
    return fault == SOUND


@kernel
def _stuck(screen: Screen, i: int, reading: float, innovation: float) -> bool:
    """A stuck reading repeats for far longer than it ever has, while the model says that it should move.

    So does a rounded one whose disturbance is being cancelled. It is therefore only `suspect` at first, and the offsets
    stop; it is stuck if it then repeats for as long again.
    """
    sensor = screen.sensors[i]
    if reading != sensor["last"]:
        if screen.faults[i] != STUCK:
            sensor["longest"] = flushed(max(PEAK_DECAY * sensor["longest"], float(sensor["repeats"])))
        _gauge(screen, i, abs(reading - sensor["last"]))
        sensor["repeats"], sensor["suspect"], sensor["unseen"] = 0, 0, 0.0
        return False
    sensor["repeats"] += 1
    patience = PATIENCE[0] + screen.dead_time + PATIENCE[1] * sensor["longest"]
    if 2 * sensor["repeats"] <= patience:
        sensor["usual"] = innovation
        return False
    sensor["unseen"] = flushed(UNSEEN_DECAY * sensor["unseen"] + innovation - sensor["usual"])
    resolution = max(sensor["resolution"], sensor["rounding"])
    visible = UNSEEN_MOTION * resolution + math.sqrt(EPSILON) * max(sensor["peak"], abs(reading))
    if sensor["suspect"] == 0 and sensor["repeats"] > patience and abs(sensor["unseen"]) > visible:
        sensor["suspect"] = sensor["repeats"]
    return bool(screen.faults[i] == STUCK or sensor["repeats"] > 2 * sensor["suspect"] > 0)


@kernel
def _gauge(screen: Screen, i: int, move: float) -> None:
    """A sensor rounds if it rests and then moves by a step, of which its other moves are multiples."""
    sensor = screen.sensors[i]
    sensor["resolution"], grid = min(sensor["resolution"], move), sensor["rounding"]
    if not (grid > 0.0 and abs(move / grid - max(math.floor(move / grid + 0.5), 1.0)) <= OFF_GRID):
        sensor["rounding"] = move if sensor["repeats"] > 0 else 0.0


@kernel
def _tell(screen: Screen, i: int, step: int, fault: int) -> None:
    if step >= screen.quiet_until[i]:
        screen.news[i] = fault
    screen.quiet_until[i] = step + REPEAT_AFTER
