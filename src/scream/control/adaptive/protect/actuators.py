"""Notices an actuator that is dead, weak or reversed, from its effect in directions that no disturbance moves."""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import EPSILON, dot, flushed
from scream._state import Constant, Indices, Scalars, scalars
from scream.control.adaptive.protect.witnesses import Witnesses, undisturbed
from scream.control.loop import Loop
from scream.control.screening import REPEAT_AFTER
from scream.control.sensing import PRESENT
from scream.models.model import Model

FAILED, RECOVERED = 0.3, 0.45  # gains, relative to the model's
FORGETTING = 0.95  # a failure outweighs the sound past within some tens of steps
CONVINCING = 0.9  # the part of the missing effect that a change of gain must explain
FEWEST_STEPS = 10  # for a verdict: longer than the delays that would look the same
_DAMPING, _BLUR = 1e-3, 0.01  # an input counts as seen if a damped inverse recovers it to within this


class Actuators(NamedTuple):
    """Changes from step to step are regressed, since a steady load that is being cancelled looks like a dead input."""

    readouts: Constant  # (input, reading): the input that would explain an innovation; 0 if a disturbance could too
    gains: Array
    failed: Indices
    news: Indices  # whether each has failed at this step
    records: Scalars
    acting: int  # where the input that acts on the plant stands in [z; u]


def actuators(model: Model) -> Actuators:
    plant, free = model.plant, undisturbed(model)
    m, readouts = len(plant.inputs), np.zeros((len(plant.inputs), len(plant.y_op)))
    if len(free):
        lengths = np.linalg.norm(model.scales[:, None] * plant.B, axis=0)
        effects = free @ plant.B / np.where(lengths > 0, lengths, 1.0)
        inverse = np.linalg.pinv(np.vstack([effects, _DAMPING * np.eye(m)]))[:, : len(free)]
        seen = abs(inverse @ effects - np.eye(m)).max(axis=1) < _BLUR
        readouts[seen] = (inverse @ free)[seen] / lengths[seen, None]
    record = scalars(queued=0.0, push=0.0, miss=0.0, pushes=0.0, misses=0.0, cross=0.0, steps=0, hushed=0)
    return Actuators(readouts, np.ones(m), np.zeros(m, np.int64), np.zeros(m, np.int64), record.repeat(m), model.acting)


@kernel
def inspect(watch: Actuators, court: Witnesses, loop: Loop) -> None:
    sensing, complete, explained = loop.sensing, True, False
    for j in range(1, len(court.misfits)):  # to this test, a plant that is only late looks dead
        explained |= court.testable[j] != 0 and court.misfits[j] < (1.0 - CONVINCING) * court.misfits[0]
    for i in range(len(sensing.gaps)):
        complete &= sensing.gaps[i] == PRESENT
    for k in range(len(watch.gains)):
        record, watch.news[k] = watch.records[k], 0
        record["hushed"] = REPEAT_AFTER if watch.failed[k] else max(record["hushed"] - 1, 0)
        # With a delay, the head of the queue has yet to act.
        push = sensing.point[watch.acting + k] if watch.acting == len(loop.B) else record["queued"]
        miss, record["queued"] = dot(watch.readouts[k], sensing.innovation), sensing.point[watch.acting + k]
        pushed, missed = push - record["push"], miss - record["miss"]
        record["push"], record["miss"] = push, miss
        record["steps"] = min(record["steps"] + 1, FEWEST_STEPS) if complete else min(record["steps"], 0)
        if record["steps"] < 2 or pushed * pushed <= EPSILON * push * push:
            continue
        record["pushes"] = flushed(FORGETTING * record["pushes"] + pushed * pushed)
        record["misses"] = flushed(FORGETTING * record["misses"] + missed * missed)
        record["cross"] = flushed(FORGETTING * record["cross"] + pushed * missed)
        if record["steps"] == FEWEST_STEPS and record["pushes"] > 0.0 and dot(watch.readouts[k], watch.readouts[k]):
            lost = record["cross"] / record["pushes"]
            convincing = lost * record["cross"] >= CONVINCING * record["misses"]
            if (convincing and not explained) or watch.failed[k]:
                judge(watch, k, 1.0 + lost)


@kernel
def judge(watch: Actuators, k: int, gain: float) -> None:
    failed = gain < (RECOVERED if watch.failed[k] else FAILED)
    watch.gains[k], watch.news[k], watch.failed[k] = gain, failed and watch.records[k]["hushed"] == 0, failed
