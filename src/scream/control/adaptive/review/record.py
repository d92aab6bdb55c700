"""The last steps as they were read and applied, from which the plant is learnt. Only Python reads it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import assign
from scream._sparse import multiply, row_dot
from scream._state import Scalars, scalars
from scream.control.loop import Loop
from scream.control.sensing import PRESENT

LENGTH = 1600
MOST_READINGS, MOST_INPUTS, MOST_SIGNALS = 12, 6, 8  # past these, a fit would take far longer than the steps
PERIOD = 100  # steps, the least between two reviews
READINGS, PRESENCE, REFERENCES, FORESEEN, TOLD, SURPRISES = range(6)


class Record(NamedTuple):
    """Rings, which are empty if the plant is not learnt."""

    sensed: Array  # (step, READINGS to SURPRISES, reading)
    actions: Array  # applied before that reading, less the operating point
    signals: Array
    probes: Array  # the part of the actions that was a probe
    rounding: Array  # (reading): as it was last seen
    now: Scalars


class Log(NamedTuple):
    """A copy of the record, oldest first, which ends before step `stop`."""

    sensed: Array
    actions: Array
    signals: Array
    probes: Array
    rounding: Array  # of each reading
    stop: int

    @property
    def complete(self) -> NDArray[np.bool_]:
        return np.asarray(self.sensed[:, PRESENCE].all(axis=1))


def record(readings: int, inputs: int, signals: int, *, wanted: bool) -> Record:
    length = LENGTH * (wanted and readings <= MOST_READINGS and inputs <= MOST_INPUTS and signals <= MOST_SIGNALS)
    shapes = (length, SURPRISES + 1, readings), (length, inputs), (length, signals), (length, inputs)
    sensed, actions, measured, probes = (np.zeros(shape) for shape in shapes)
    return Record(
        sensed,
        actions,
        measured,
        probes,
        np.zeros(readings),
        scalars(first=0, due=2 * PERIOD, begun=0, reviewed=0, hurried=0, alarmed=0, base_failed=0, patience=PERIOD),
    )


def log(ring: Record, stop: int, steps: int = LENGTH) -> Log:
    rows = np.arange(max(stop - steps, int(ring.now["first"][0])), stop) % len(ring.probes)
    return Log(ring.sensed[rows], ring.actions[rows], ring.signals[rows], ring.probes[rows], ring.rounding.copy(), stop)


@kernel
def keep(ring: Record, loop: Loop, told: Array, probe: Array) -> None:
    """Call it before the pool has made its next forecast."""
    sensing, at = loop.sensing, loop.now[0]["steps"] % len(ring.probes)
    row, trusted = ring.sensed[at], not sensing.now[0]["doubting"]
    if sensing.now[0]["spliced"]:  # no plant explains a break in the history
        ring.now[0]["first"] = loop.now[0]["steps"]
    multiply(row[FORESEEN], sensing.from_channels, sensing.bridge.expected)
    for i in range(len(told)):
        if sensing.screen.sensors[i]["suspect"]:  # nor a reading that may be stuck
            ring.now[0]["first"] = loop.now[0]["steps"]
        row[PRESENCE, i] = trusted and sensing.gaps[i] == PRESENT
        row[READINGS, i] = row_dot(sensing.C, i, sensing.point) - (
            0.0 if trusted else row_dot(sensing.C, i, sensing.unsure)
        )
        if not ring.now[0]["begun"]:  # a review that is made again must find what it found
            ring.rounding[i] = sensing.screen.sensors[i]["rounding"]
        row[REFERENCES, i], row[TOLD, i] = loop.targets[i], told[i]
        row[SURPRISES, i] = sensing.innovation[i] - row[FORESEEN, i]
    assign(ring.actions[at], sensing.point[len(loop.B) :])
    assign(ring.signals[at], loop.forecast)
    assign(ring.probes[at], probe)


@kernel
def is_due(ring: Record, loop: Loop, alarmed: bool, hinted: bool) -> bool:
    """Whether a review is to begin or end after this step. Hints that come to nothing are heeded less often."""
    now, steps = ring.now[0], loop.now[0]["steps"] + 1
    if (alarmed or hinted) and not now["begun"]:
        now["alarmed"] = steps if alarmed else now["alarmed"]
        soonest = now["reviewed"] + (PERIOD if alarmed else now["patience"])
        now["due"], now["hurried"] = min(now["due"], max(soonest, steps)), 1
    return bool(steps >= now["due"])
