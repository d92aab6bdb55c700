"""Tests an actuator whose failure could pass for a disturbance, by a short experiment.

A dead input and a load that is being cancelled leave the same record: the recovered disturbance mirrors the input.
So when it surges with that signature, and no possible plant explains that, the offset is withdrawn. A real load does
not follow, and the mirror breaks within a step or two. If it holds, the input has no effect. A failed input is tried
again with a steady push.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import clear, dot, flushed
from scream._sparse import multiply, row_dot
from scream._state import Constant, ConstantIndices, Scalars, Scratch, scalars
from scream.control.adaptive.protect.actuators import CONVINCING, FAILED, FEWEST_STEPS, Actuators, judge
from scream.control.adaptive.protect.ledger import Ledger
from scream.control.loop import Loop
from scream.models.limits import limited
from scream.models.model import Model
from scream.models.plant import sensors

SURGE = 2.0  # over what was last found innocent: of the base's cost in every world, and squared, of our own
UNMOVED = 0.1  # of the energy by which a sound actuator would break the mirror
BROKEN = 9.0  # times the usual energy of what the mirror leaves
RETRY_WINDOWS = 4.0
EASING = 0.5  # of a failed input's action: the least push that it is tried with
_SOUGHT_STEPS = 64  # over which an input's mark on the readings is sought
ACTION, CHANGE = range(2)


class Trials(NamedTuple):
    """An input's mark is what the innovation would lack if the input did nothing."""

    inputs: ConstantIndices  # those that no witness sees
    readouts: Constant  # (one of those, reading): the push that would leave such a mark
    ghosts: Array  # (one of those, ACTION or CHANGE, [z; u]): the error of the estimate, if that signal did nothing
    records: Scalars
    mark: Scratch
    following: Scratch
    now: Scalars


def trials(model: Model, watch: Actuators) -> Trials:
    plant, inputs = model.plant, np.flatnonzero(~watch.readouts.any(axis=1))
    C, marks, ghost = sensors(plant), [], model.B[:, inputs]
    for _ in range(plant.delay + (1 if plant.C is None else _SOUGHT_STEPS)):
        marks.append(C @ ghost[: len(plant.A)])
        ghost = model.A @ (ghost - model.G @ marks[-1])
    sizes = model.scales**2 @ model.G[: len(plant.A)] ** 2
    loudest = (sizes @ np.square(marks)).argmax(axis=0)
    strongest = np.array(marks)[loudest, :, np.arange(len(inputs))]
    energies = strongest**2 @ sizes
    readouts = sizes * strongest / np.where(energies > 0, energies, 1.0)[:, None]
    mirror, trial = ("misses", "pushes", "cross", "slope", "usual"), ("left", "withheld", "overlap", "meant", "change")
    sums = (*mirror, *trial, "innocent", "calm", "last", "retry")
    return Trials(
        inputs.astype(np.int64),
        readouts,
        np.zeros((len(inputs), 2, len(model.joint))),
        scalars(**dict.fromkeys(sums, 0.0), steps=0, waited=0, changed=0, held=0).repeat(len(inputs)),
        np.zeros(len(C)),
        np.zeros(model.size),
        scalars(running=0),
    )


@kernel
def observe(lab: Trials, watch: Actuators, loop: Loop, page: Ledger) -> None:
    """Opens and closes trials."""
    lab.now[0]["running"] = 0
    for i in range(len(lab.inputs)):
        record, k = lab.records[i], lab.inputs[i]
        miss = dot(lab.readouts[i], loop.sensing.innovation)
        record["last"] = loop.sensing.point[len(loop.B) + k]
        push = _mark(lab, loop, i, ACTION, record["last"])
        if record["steps"] > 0:
            # A change that the planner or another driver overrode proves nothing.
            made = abs(loop.action[k] - record["meant"]) < UNMOVED * abs(record["change"])
            withheld = _mark(lab, loop, i, CHANGE, record["change"] if made else 0.0)
            _try(lab, watch, i, miss - record["slope"] * push, withheld, page)
        elif loop.sensing.now[0]["measured"]:
            _suspect(lab, i, miss, push, watch.failed[k] != 0, page)
        lab.now[0]["running"] |= record["steps"] > 0


@kernel
def _mark(lab: Trials, loop: Loop, i: int, signal: int, value: float) -> float:
    ghost, sensing = lab.ghosts[i, signal], loop.sensing
    ghost[len(loop.B) + lab.inputs[i]] = value
    multiply(lab.following, sensing.dynamics, ghost)
    multiply(lab.mark, sensing.C, lab.following)
    for j in range(len(lab.following)):
        ghost[j] = flushed(lab.following[j] - row_dot(sensing.G, j, lab.mark))
    return dot(lab.readouts[i], lab.mark)


@kernel
def _suspect(lab: Trials, i: int, miss: float, push: float, failed: bool, page: Ledger) -> None:
    record, window, kept, least = lab.records[i], page.window, 1.0 - 1.0 / page.window, page.recent[0]
    paid = page.now[0]["recent"]
    for plain in page.recent:
        least = min(least, plain)
    record["misses"] = flushed(kept * record["misses"] + miss * miss)
    record["pushes"] = flushed(kept * record["pushes"] + push * push)
    record["cross"] = flushed(kept * record["cross"] + miss * push)
    slope = record["cross"] / record["pushes"] if record["pushes"] > 0.0 else 0.0
    mirrored = slope < FAILED - 1.0 and slope * record["cross"] > CONVINCING * record["misses"]
    if not mirrored or page.recent[0] < record["innocent"]:
        record["innocent"] = flushed(kept * record["innocent"] + page.recent[0] / window)
    if not mirrored or paid < record["calm"]:
        record["calm"] = flushed(kept * record["calm"] + paid / window)
    surged = least > SURGE * record["innocent"] and paid > SURGE * SURGE * record["calm"]
    record["waited"] = min(record["waited"] + 1, int(RETRY_WINDOWS * window))
    if record["waited"] == int(RETRY_WINDOWS * window) and (failed or (mirrored and surged)):
        record["slope"], record["usual"] = slope, max(record["misses"] - slope * record["cross"], 0.0) / window
        record["steps"], record["changed"], record["held"] = 1, 0, 0
        record["left"] = record["withheld"] = record["overlap"] = 0.0
        size = max(math.sqrt(2.0 * record["usual"] / UNMOVED), EASING * abs(record["last"]))
        record["retry"] = -math.copysign(size, record["last"])
        clear(lab.ghosts[i, CHANGE])


@kernel
def _try(lab: Trials, watch: Actuators, i: int, left: float, withheld: float, page: Ledger) -> None:
    record, k = lab.records[i], lab.inputs[i]
    record["steps"] += 1
    if withheld != 0.0 or record["changed"]:
        record["changed"] += 1
        record["left"] += left * left
        record["withheld"] += withheld * withheld
        record["overlap"] += left * withheld
    moved = record["overlap"] / record["withheld"] if record["withheld"] > 0.0 else 0.0
    gain = 1.0 + record["slope"] + moved
    unmoved = gain < FAILED and record["left"] - moved * record["overlap"] < UNMOVED * record["withheld"]
    record["held"] = record["held"] + 1 if unmoved else 0  # a plant that is only late soon moves
    guilty = record["held"] >= FEWEST_STEPS
    innocent = not unmoved and record["left"] > BROKEN * record["changed"] * record["usual"]
    if guilty and not watch.failed[k]:
        judge(watch, k, gain)
    elif innocent:
        judge(watch, k, 1.0)
    if guilty or innocent or record["steps"] > page.window + FEWEST_STEPS:
        record["steps"] = record["waited"] = 0
        record["innocent"], record["calm"] = page.recent[0], page.now[0]["recent"]


@kernel
def ease(lab: Trials, watch: Actuators, offset: Array) -> None:
    """Sets the offset, which is otherwise zero, that tries the failed inputs again."""
    for i in range(len(lab.inputs)):
        k = lab.inputs[i]
        if lab.records[i]["steps"] > 0 and watch.failed[k]:
            offset[k] = lab.records[i]["retry"]


@kernel
def intervene(lab: Trials, loop: Loop, asked: Array, offset: Array, failed: bool) -> None:
    """Withdraws `offset`, unless it is what tries a `failed` input again, and notes the change that this makes."""
    limits = loop.actuator
    for i in range(len(lab.inputs)):
        record, k = lab.records[i], lab.inputs[i]
        without = limited(limits, k, limits.rest[k] + asked[k], loop.action[k])
        whole = limited(limits, k, limits.rest[k] + asked[k] + offset[k], loop.action[k])
        record["meant"] = whole if failed else without
        record["change"] = whole - without if failed else without - whole
    if not failed:
        clear(offset)
