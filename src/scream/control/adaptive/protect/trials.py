"""Tests an actuator whose failure could pass for a disturbance, by a short experiment.

A dead input and a load that is being cancelled leave the same record: the recovered disturbance mirrors the input.
So when it surges with that signature, and no possible plant explains that, the action is changed: the offset is
withdrawn, and if that is too little to show, a steady push is added. A real load does not follow, and the mirror breaks
within a step or two. If it holds, the input has no effect. A failed input is tried again in the same way.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import clear, dot, flushed
from scream._sparse import multiply, row_dot
from scream._state import Constant, ConstantIndices, Scalars, Scratch, scalars
from scream.control.adaptive.protect.actuators import CONVINCING, FAILED, FEWEST_STEPS, RECOVERED, Actuators, judge
from scream.control.adaptive.protect.budget import Budget, advance
from scream.control.adaptive.protect.ledger import Ledger
from scream.control.loop import Loop
from scream.models.limits import limited
from scream.models.model import Model
from scream.models.plant import sensors

SURGE = 2.0  # over what was last found innocent: of the base's cost in every world, and squared, of our own
UNMOVED = 0.1  # of the energy by which a sound actuator would break the mirror
BROKEN = 9.0  # three standard deviations, squared
RETRY_WINDOWS = 4.0  # between trials, and before the first
RISING, FALLING = 0.02, 0.1  # how fast the innocent costs follow the real ones, in a window
EASING = 0.5  # of the action: the least change that an input is tried with
_SOUGHT_STEPS = 64  # over which an input's mark on the readings is sought
ACTION, CHANGE = range(2)


class Trials(NamedTuple):
    """An input's mark is what the innovation would lack if the input did nothing."""

    inputs: ConstantIndices  # those that no witness sees
    readouts: Constant  # (one of those, reading): the push that would leave such a mark
    ghosts: Array  # (one of those, ACTION or CHANGE, [z; u]): the error of the estimate, if that signal did nothing
    records: Scalars
    effect: Array  # of a trial's changes on a sound loop, in which the base makes up for much of them
    meant: Array  # the last action of a trial
    otherwise: Array  # what it would have been without the trial
    mark: Scratch
    following: Scratch
    now: Scalars


def trials(model: Model, watch: Actuators, book: Budget) -> Trials:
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
    mirror, trial = ("misses", "pushes", "cross", "slope", "usual"), ("left", "withheld", "overlap")
    sums = (*mirror, *trial, "innocent", "calm", "last", "push")
    return Trials(
        inputs.astype(np.int64),
        readouts,
        np.zeros((len(inputs), 2, len(model.joint))),
        scalars(**dict.fromkeys(sums, 0.0), steps=0, waited=0, changed=0, held=0, age=0).repeat(len(inputs)),
        np.zeros(book.effects.shape[1]),
        np.zeros(len(model.K)),
        np.zeros(len(model.K)),
        np.zeros(len(C)),
        np.zeros(model.size),
        scalars(running=0, begun=0),
    )


@kernel
def observe(lab: Trials, watch: Actuators, loop: Loop, book: Budget, page: Ledger) -> None:
    """Opens and closes trials."""
    size, lab.now[0]["begun"] = len(loop.B), lab.now[0]["running"]
    if lab.now[0]["running"]:
        advance(book, 0, lab.effect)
        for k in range(len(lab.meant)):
            change = lab.meant[k] - lab.otherwise[k]
            # A change that the planner or another driver overrode proves nothing.
            lab.effect[size + k] += change if abs(loop.action[k] - lab.meant[k]) < UNMOVED * abs(change) else 0.0
    else:
        clear(lab.effect)
    lab.now[0]["running"] = 0
    for i in range(len(lab.inputs)):
        record, k = lab.records[i], lab.inputs[i]
        miss = dot(lab.readouts[i], loop.sensing.innovation)
        record["last"] = loop.sensing.point[len(loop.B) + k]
        push = _mark(lab, loop, i, ACTION, record["last"])
        if record["steps"] > 0:
            withheld = _mark(lab, loop, i, CHANGE, lab.effect[size + k])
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
    # What is innocent rises slowly, since the mirror takes a while to show. At the start it is whatever is seen.
    starting = record["age"] < RETRY_WINDOWS * window
    rising, falling = 1.0 if starting else 0.0 if mirrored else RISING, 1.0 if starting else FALLING
    record["age"] += starting
    record["innocent"] = _toward(record["innocent"], page.recent[0], rising / window, falling / window)
    record["calm"] = _toward(record["calm"], paid, rising / window, falling / window)
    surged = least > SURGE * record["innocent"] and paid > SURGE * SURGE * record["calm"]
    record["waited"] = min(record["waited"] + 1, int(RETRY_WINDOWS * window))
    if record["waited"] == int(RETRY_WINDOWS * window) and (failed or (mirrored and surged)):
        record["slope"], record["usual"] = slope, max(record["misses"] - slope * record["cross"], 0.0) / window
        record["steps"], record["changed"], record["held"] = 1, 0, 0
        record["left"] = record["withheld"] = record["overlap"] = 0.0
        clear(lab.ghosts[i, CHANGE])


@kernel
def _toward(level: float, value: float, rising: float, falling: float) -> float:
    return flushed(level + (value - level) * (rising if value > level else falling))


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
    rest = max(record["left"] - moved * record["overlap"], 0.0)
    clear_cut = BROKEN * rest < record["changed"] * record["withheld"] * (RECOVERED - gain) ** 2
    low = gain < (RECOVERED if watch.failed[k] else FAILED)
    unmoved = low and rest < 2.0 * record["changed"] * record["usual"] + UNMOVED * record["withheld"]
    record["held"] = record["held"] + 1 if unmoved and clear_cut else 0  # a plant that is only late soon moves
    guilty = record["held"] >= FEWEST_STEPS
    innocent = not low and record["left"] > BROKEN * record["changed"] * record["usual"]
    innocent &= clear_cut or not watch.failed[k]  # a load that drifts breaks the mirror too, but not in step
    if guilty and not watch.failed[k]:
        judge(watch, k, 1.0 + record["slope"])
    elif innocent:
        judge(watch, k, 1.0)
    if guilty or innocent or record["steps"] > page.window + FEWEST_STEPS:
        record["steps"] = record["waited"] = 0
        if innocent:
            record["innocent"], record["calm"] = page.recent[0], page.now[0]["recent"]
        else:  # one that shows nothing is repeated, but not for ever
            record["calm"] *= 1.0 + UNMOVED


@kernel
def intervene(lab: Trials, watch: Actuators, loop: Loop, asked: Array, offset: Array) -> None:
    """Replaces `offset` by the pushes of the open trials, and notes what the action would have been."""
    limits, failed = loop.actuator, False
    for k in range(len(offset)):
        failed |= watch.failed[k] != 0
    for k in range(len(offset)):
        if not failed and not limits.lowest[k] < limits.rest[k] + asked[k] < limits.highest[k]:
            _call_off(lab)  # a base that saturates shows nothing, and needs the planner
            return
    for k in range(len(offset)):
        before = lab.otherwise[k] if lab.now[0]["begun"] else loop.action[k]
        lab.otherwise[k] = limited(limits, k, limits.rest[k] + asked[k] + offset[k], before)
    for i in range(len(lab.inputs)):
        record = lab.records[i]
        if record["steps"] == 1:
            least = max(math.sqrt(2.0 * record["usual"] / UNMOVED), EASING * abs(record["last"]))
            record["push"] = -math.copysign(max(least - abs(offset[lab.inputs[i]]), 0.0), record["last"])
    clear(offset)
    for i in range(len(lab.inputs)):
        offset[lab.inputs[i]] = lab.records[i]["push"] if lab.records[i]["steps"] > 0 else 0.0


@kernel
def commit(lab: Trials, loop: Loop, asked: Array, offset: Array) -> None:
    """Notes the action that the trial means to apply, once the budget has had its say."""
    for k in range(len(offset)):
        lab.meant[k] = limited(loop.actuator, k, loop.actuator.rest[k] + asked[k] + offset[k], loop.action[k])


@kernel
def _call_off(lab: Trials) -> None:
    lab.now[0]["running"] = 0
    for i in range(len(lab.inputs)):
        lab.records[i]["steps"] = 0
