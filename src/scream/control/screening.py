"""Which readings to believe."""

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
PATIENCE = (20, 5.0)  # a reading may repeat for this many steps, plus this many times its longest run so far
UNSEEN_MOTION = 8.0  # in units of a sensor's resolution: what the model must expect before it is called stuck
UNSEEN_DECAY = 0.98  # of that motion, so that a small error of the model never adds up to it
REPEAT_AFTER = 1000  # sound steps, before another fault of the same sensor is news


class Screen(NamedTuple):
    """A range is always checked. Wild and stuck sensors are looked for only if `vigilant`.

    A sensor with both ends of its range given is never called wild: its owner has said what it can read.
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
    p = len(plant.y_op)
    record = scalars(
        last=0.0, peak=0.0, heard=0, doubted=0, repeats=0, longest=0.0, resolution=math.inf, usual=0.0, unseen=0.0
    )
    faults, news, quiet_until = (np.zeros(p, np.int64) for _ in range(3))
    ranges = plant.sensor_min.copy(), plant.sensor_max.copy()
    return Screen(*ranges, faults, news, quiet_until, record.repeat(p), int(vigilant), plant.delay + len(plant.A))


@kernel
def believe(screen: Screen, i: int, step: int, reading: float, rest: float, innovation: float) -> bool:
    """Whether to use this reading of sensor i, which is `innovation` away from the model's prediction."""
    fault, doubted = SOUND, False
    if not screen.lowest[i] <= reading <= screen.highest[i]:
        fault = OUT_OF_RANGE
    elif screen.vigilant:
        sensor = screen.sensors[i]
        ranged = screen.lowest[i] > -math.inf and screen.highest[i] < math.inf
        far = not ranged and sensor["heard"] >= ACQUAINTANCE and abs(innovation) > WILD_FACTOR * sensor["peak"]
        # A jump is doubted once. If the next reading is back, or the very same, the sensor was wild.
        doubted = far and sensor["doubted"] == 0
        if sensor["doubted"] and not far and screen.faults[i] == SOUND:
            _tell(screen, i, step, WILD)
        if far and sensor["doubted"] and reading == sensor["last"]:
            fault = WILD
        elif not doubted:
            fault = STUCK if _stuck(screen, i, reading, innovation) else SOUND
            sensor["peak"] = flushed(max(PEAK_DECAY * sensor["peak"], abs(reading - rest), abs(innovation)))
            sensor["heard"] = min(sensor["heard"] + 1, ACQUAINTANCE) if sensor["peak"] > 0.0 else 0
        sensor["doubted"], sensor["last"] = doubted or fault == WILD, reading
    screen.faults[i] = fault
    if fault != SOUND:
        _tell(screen, i, step, fault)
    return fault == SOUND and not doubted


@kernel
def _stuck(screen: Screen, i: int, reading: float, innovation: float) -> bool:
    """A stuck reading repeats for far longer than it ever has, while the model says that it should move."""
    sensor = screen.sensors[i]
    if reading != sensor["last"]:
        if screen.faults[i] != STUCK:
            sensor["longest"] = flushed(max(PEAK_DECAY * sensor["longest"], float(sensor["repeats"])))
        sensor["resolution"] = min(sensor["resolution"], abs(reading - sensor["last"]))
        sensor["repeats"], sensor["unseen"] = 0, 0.0
        return False
    sensor["repeats"] += 1
    patience = PATIENCE[0] + screen.dead_time + PATIENCE[1] * sensor["longest"]
    if 2 * sensor["repeats"] <= patience:
        sensor["usual"] = innovation
        return False
    sensor["unseen"] = flushed(UNSEEN_DECAY * sensor["unseen"] + innovation - sensor["usual"])
    visible = UNSEEN_MOTION * sensor["resolution"] + math.sqrt(EPSILON) * max(sensor["peak"], abs(reading))
    return bool(screen.faults[i] == STUCK or (sensor["repeats"] > patience and abs(sensor["unseen"]) > visible))


@kernel
def _tell(screen: Screen, i: int, step: int, fault: int) -> None:
    if step >= screen.quiet_until[i]:
        screen.news[i] = fault
    screen.quiet_until[i] = step + REPEAT_AFTER
