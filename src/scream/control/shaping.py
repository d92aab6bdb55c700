"""Turns the action that a controller wants into a command that its actuator can follow, within the caps on wear.

The rest of the controller then works with the actuator's position, so what could not be done is no disturbance to it,
and feedback makes up for it.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import flushed
from scream._state import Constant, Scalars
from scream.models.actuators import Mechanics, move, reached, stems
from scream.models.limits import Actuator, limited

BURST = 0.2  # of a cap may be spent at once. The rest comes in evenly, so that no stretch can have more than the cap
STROKE_DECAY = 0.9  # at each reversal
OVERSHOOT = 1.01  # of the stiction: a command that only just frees the valve could be lost to rounding


class Shaping(NamedTuple):
    """Copy 0 is the real actuator, and others may shadow it. With no actuator declared there are no copies."""

    parts: Mechanics
    bursts: Constant  # (input, 2): of travel, and of reversals
    rates: Constant  # the same that come in at each step
    reluctance: Array  # (input): the smallest gap for which to reverse, which the policy may set
    spent: Array  # (copy, input, 2): the same that are used of the burst
    strokes: Array  # (copy, input, 2): the travel since the last reversal, and the longest of late
    commands: Array  # (copy, input): the last that were applied
    wanted: Array  # the last actions, within the caps but not yet shaped. An integrator must follow these
    worn: Array  # (copy): the price of the last moves
    cuts: Array  # (copy): set to 1 when a cap holds a valve back, for the policy to clear
    stems: Scalars  # (copy, input)


def shaping(parts: Mechanics, limits: Actuator, copies: int = 1) -> Shaping:
    m = len(parts.play)
    start = np.tile(np.clip(limits.rest, limits.lowest, limits.highest)[:m], (copies * bool(m), 1))
    used, strokes = np.zeros((2, *start.shape, 2))
    state = used, strokes, start.copy(), start.copy(), np.zeros(len(start)), np.zeros(len(start)), stems(start)
    return Shaping(parts, *allowances(parts), np.zeros(m), *state)


def allowances(parts: Mechanics) -> tuple[Array, Array]:
    """The bursts and the rates. Both are 0 where there is no cap."""
    caps = np.where(capped := np.isfinite(parts.caps), parts.caps, 0.0)
    turns = np.where(parts.dwells[:, 0], 1.0, np.minimum(3.0, caps[:, 1] / 2))  # a valve's wiggle must not lock it
    smallest = np.column_stack([OVERSHOOT * parts.stiction + parts.resolution, turns])
    bursts = capped * np.maximum(BURST * caps, smallest)
    return bursts, (caps - bursts) / parts.stretches[:, None]


@kernel
def arrive(shaper: Shaping, limits: Actuator, copy: int, k: int, given: float, first: bool) -> float:
    """Takes the command that input k was given, and returns its position. The inputs must come in order."""
    parts, state, position = shaper.parts, shaper.stems[copy], given
    if first:
        state[k]["position"] = given
    elif parts.dwells[k, 0] == 0:  # what is reported of a relay is what it did
        position = reached(parts, limits, state, k, given)
    travel = abs(position - state[k]["position"])
    reversals = 1.0 if move(state, k, position) or (travel > 0.0 and parts.dwells[k, 0] > 0) else 0.0
    stroke = shaper.strokes[copy, k]
    if reversals > 0.0:
        stroke[0], stroke[1] = 0.0, flushed(STROKE_DECAY * max(stroke[0], stroke[1]))
    stroke[0] += travel
    for kind in range(2):
        used = shaper.spent[copy, k, kind] + (reversals if kind else travel)
        shaper.spent[copy, k, kind] = max(min(used, shaper.bursts[k, kind]) - shaper.rates[k, kind], 0.0)
    price = parts.prices[k, 0] * travel + parts.prices[k, 1] * reversals
    shaper.commands[copy, k], shaper.worn[copy] = given, price + (shaper.worn[copy] if k else 0.0)
    return position


@kernel
def command(shaper: Shaping, limits: Actuator, copy: int, k: int, wanted: float) -> float:
    """The command that takes input k as near to `wanted` as it can and may go."""
    parts, stem, spent, chosen = shaper.parts, shaper.stems[copy, k], shaper.spent[copy, k], shaper.commands[copy, k]
    gap, relay = wanted - stem["position"], parts.dwells[k, 0] > 0
    room = shaper.bursts[k, 0] - spent[0] if shaper.rates[k, 0] > 0.0 else math.inf
    if shaper.rates[k, 1] > 0.0 and spent[1] + 1.0 > shaper.bursts[k, 1]:
        # It cannot come back, so a stroke longer than those before could feed a growing cycle.
        onward = not relay and gap * stem["direction"] > 0.0
        room = min(room, max(shaper.strokes[copy, k, 1] - shaper.strokes[copy, k, 0], 0.0)) if onward else 0.0
    way = 1.0 if gap > 0.0 else -1.0
    shaper.wanted[copy, k] = wanted if abs(gap) <= room else stem["position"] + way * room
    if not relay and abs(gap) > room and is_worth_a_move(parts, k, gap, stem["direction"], shaper.reluctance[k]):
        shaper.cuts[copy] = 1.0
    if relay:
        return reached(parts, limits, shaper.stems[copy], k, shaper.wanted[copy, k])
    if is_worth_a_move(parts, k, gap, stem["direction"], shaper.reluctance[k]):
        asked, grid = shaper.wanted[copy, k] + way * parts.play[k], parts.resolution[k]
        if grid > 0.0:
            asked = grid * math.floor(asked / grid + 0.5)
            travel = way * (asked - stem["position"]) - parts.play[k]
            asked += way * grid * (-1.0 if travel > room else 1.0 if 0.0 < travel <= parts.stiction[k] else 0.0)
        if room > 0.0 and parts.stiction[k] < way * (asked - stem["position"]) - parts.play[k] <= room * (1.0 + 1e-9):
            chosen = asked
    return limited(limits, k, chosen, shaper.commands[copy, k])


@kernel
def is_worth_a_move(parts: Mechanics, k: int, gap: float, direction: float, reluctance: float) -> bool:
    """Whether the gap is as large as valve k's smallest step; and for a reversal, as `reluctance` and its play."""
    least = max(OVERSHOOT * parts.stiction[k], 0.5 * parts.resolution[k])
    return bool(abs(gap) > (max(least, parts.play[k], reluctance) if gap * direction < 0.0 else least))


@kernel
def drive(shaper: Shaping, limits: Actuator, copy: int, k: int, actions: Array) -> float:
    """Where a shadow's input k gets to. Cuts its entry of `actions` to the caps."""
    if len(shaper.stems) == 0:
        return float(actions[k])
    given = command(shaper, limits, copy, k, actions[k])
    actions[k] = shaper.wanted[copy, k]
    return arrive(shaper, limits, copy, k, given, False)


@kernel
def wear(shaper: Shaping, copy: int) -> float:
    return float(shaper.worn[copy] if len(shaper.stems) > 0 else 0.0)


def make_ideal(shaper: Shaping) -> None:
    """Makes the actuators follow every command, for a copy of a controller that must be linear."""
    parts = shaper.parts
    for part in (parts.play, parts.stiction, parts.resolution, parts.dwells, shaper.rates, shaper.reluctance):
        part[...] = 0
