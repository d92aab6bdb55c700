"""Real actuators: what a user declares of them, and how they answer a command."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._state import Constant, ConstantIndices, Scalars, scalars
from scream._stateful import Described
from scream.models import limits as limiting
from scream.models.plant import Plant

LONG_AGO = 2**30  # steps


class Valve(Described):
    """A valve, a damper or a drive, which follows its command only roughly, and wears. Sizes are in u's units.

    It stays where it is until the command is more than `dead_band / 2 + stiction` away, and then slips to
    `dead_band / 2` short of it.

    Args:
        dead_band: the backlash, which the command must cross at each reversal.
        stiction: the smallest move that it makes. Give the upper end of an estimate.
        resolution: commands are rounded to multiples of this.
        travel_cost, reversal_cost: what a unit of travel, and a reversal, add to the cost.
        max_travel, max_reversals, per: caps that hold in any stretch of `per` units of time, whatever that costs.

    >>> Valve(stiction=2, max_reversals=30, per=3600).dead_band
    0.0
    """

    def __init__(
        self,
        *,
        dead_band: float = 0.0,
        stiction: float = 0.0,
        resolution: float = 0.0,
        travel_cost: float = 0.0,
        reversal_cost: float = 0.0,
        max_travel: float | None = None,
        max_reversals: int | None = None,
        per: float | None = None,
    ) -> None:
        self.dead_band = _checks.number("dead_band", dead_band, zero=True)
        self.stiction = _checks.number("stiction", stiction, zero=True)
        self.resolution = _checks.number("resolution", resolution, zero=True)
        self.travel_cost = _checks.number("travel_cost", travel_cost, zero=True)
        self.reversal_cost = _checks.number("reversal_cost", reversal_cost, zero=True)
        self.max_travel = None if max_travel is None else _checks.number("max_travel", max_travel)
        self.max_reversals = None if max_reversals is None else _checks.count("max_reversals", max_reversals, least=2)
        self.per = _stretch(per, max_travel is not None or max_reversals is not None, "max_travel or max_reversals")
        if self.max_travel is not None and self.max_travel < 4 * (self.stiction + self.resolution):
            raise ValueError(f"max_travel = {max_travel} leaves room for hardly a move; raise it, and per with it")


class Relay(Described):
    """An input that is at `u_min` or at `u_max`, whichever is nearer to its command.

    Args:
        min_on, min_off: the least time for which it stays at `u_max`, and at `u_min`.
        switch_cost: what each switch, on or off, adds to the cost.
        max_switches, per: a cap that holds in any stretch of `per` units of time.

    >>> Relay(min_on=180, min_off=300).switch_cost
    0.0
    """

    def __init__(
        self,
        *,
        min_on: float = 0.0,
        min_off: float = 0.0,
        switch_cost: float = 0.0,
        max_switches: int | None = None,
        per: float | None = None,
    ) -> None:
        self.min_on = _checks.number("min_on", min_on, zero=True)
        self.min_off = _checks.number("min_off", min_off, zero=True)
        self.switch_cost = _checks.number("switch_cost", switch_cost, zero=True)
        self.max_switches = None if max_switches is None else _checks.count("max_switches", max_switches, least=2)
        self.per = _stretch(per, max_switches is not None, "max_switches")


Actuators: TypeAlias = Valve | Relay | Sequence[Valve | Relay | None] | None


def _stretch(per: float | None, capped: bool, caps: str) -> float | None:
    if capped != (per is not None):
        raise ValueError(f"per is the stretch of time for {caps}; give both or neither")
    return None if per is None else _checks.number("per", per)


class Mechanics(NamedTuple):
    """One entry or row for each input; or none at all, if no actuator is declared."""

    play: Constant  # half the dead band
    stiction: Constant
    resolution: Constant
    dwells: ConstantIndices  # (input, 2): a relay's least steps off, and on. They are 0 for a valve
    prices: Constant  # (input, 2): of travel, and of a reversal. A relay's switch is a reversal
    caps: Constant  # (input, 2): on the same, or infinite
    stretches: Constant  # the steps for which the caps hold


def listed(plant: Plant, actuators: Actuators) -> tuple[Valve | Relay | None, ...] | None:
    """One for each input. A single one stands for all."""
    if actuators is None:
        return None
    each = [actuators] * len(plant.inputs) if isinstance(actuators, Valve | Relay) else actuators
    if not isinstance(each, Sequence) or not all(isinstance(one, Valve | Relay | None) for one in each):
        raise TypeError("actuators must be a scream.Valve or a scream.Relay, or a list of those and None")
    if len(each) != len(plant.inputs):
        raise ValueError(f"actuators has {len(each)} entries; expected one for each of: {', '.join(plant.inputs)}")
    return tuple(each)


def mechanics(plant: Plant, limits: limiting.Actuator, actuators: Actuators) -> Mechanics:
    declared = listed(plant, actuators) or ()
    m = len(declared)
    play, stiction, resolution, stretches = np.zeros((4, m))
    dwells, prices, caps = np.zeros((m, 2), np.int64), np.zeros((m, 2)), np.full((m, 2), math.inf)
    for k, each in enumerate(declared):
        name, span = plant.inputs[k], limits.highest[k] - limits.lowest[k]
        if isinstance(each, Relay):
            if not 0 < span <= limits.fastest[k] or span == math.inf:
                raise ValueError(
                    f"{name} is a relay; give it u_min and u_max, its two levels, and no du_max below that"
                )
            dwells[k] = np.clip(np.ceil(np.array([each.min_off, each.min_on]) / plant.dt - 1e-9), 1, LONG_AGO)
            prices[k, 1], caps[k, 1] = each.switch_cost, each.max_switches or math.inf
        elif isinstance(each, Valve):
            if each.dead_band + each.stiction >= span or each.resolution > span:
                raise ValueError(f"{name} could not move within u_min and u_max; give its sizes in the units of those")
            play[k], stiction[k], resolution[k] = each.dead_band / 2, each.stiction, each.resolution
            prices[k] = each.travel_cost, each.reversal_cost
            caps[k] = each.max_travel or math.inf, each.max_reversals or math.inf
        stretches[k] = 1.0 if each is None or each.per is None else max(each.per / plant.dt, 1.0)
    return Mechanics(play, stiction, resolution, dwells, prices, caps, stretches)


def stems(start: Array) -> Scalars:
    """The state of actuators that are at `start`: the way that each last moved, and how many steps ago."""
    state = scalars(position=0.0, direction=0.0, rested=LONG_AGO).repeat(start.size).reshape(start.shape)
    state["position"] = start
    return state


@kernel
def reached(parts: Mechanics, limits: limiting.Actuator, state: Scalars, k: int, command: float) -> float:
    """Where actuator k would go on this command."""
    stem = state[k]
    if parts.dwells[k, 0] > 0:
        middle = 0.5 * (limits.lowest[k] + limits.highest[k])
        on = stem["position"] > middle
        if stem["rested"] >= parts.dwells[k, 1 if on else 0]:
            on = command > middle
        return float(limits.highest[k] if on else limits.lowest[k])
    if parts.resolution[k] > 0.0:
        command = parts.resolution[k] * math.floor(command / parts.resolution[k] + 0.5)
        command = min(max(command, limits.lowest[k]), limits.highest[k])
    if abs(command - stem["position"]) <= parts.play[k] + parts.stiction[k]:
        return float(stem["position"])
    return float(command - parts.play[k] if command > stem["position"] else command + parts.play[k])


@kernel
def move(state: Scalars, k: int, position: float) -> bool:
    """Takes actuator k through a step, to `position`. Returns whether that was a reversal."""
    stem = state[k]
    travel = position - stem["position"]
    if travel == 0.0:
        stem["rested"] = min(stem["rested"] + 1, LONG_AGO)
        return False
    reverses = travel * stem["direction"] < 0.0
    stem["position"], stem["direction"], stem["rested"] = position, 1.0 if travel > 0.0 else -1.0, 1
    return bool(reverses)


def reversals(moves: Array) -> Array:
    """1 for each entry of (step, input) whose move is against the last one before it. NaN is no move."""
    found = np.zeros(moves.shape)
    for k, column in enumerate(moves.T):
        at = np.flatnonzero(abs(column) > 0)
        found[at[1:], k] = np.diff(np.sign(column[at])) != 0
    return found


def wear(parts: Mechanics, moves: Array) -> Array:
    """What each step's moves add to the cost."""
    if not parts.prices.any():
        return np.zeros(len(moves))
    return np.asarray(abs(moves) @ parts.prices[:, 0] + reversals(moves) @ parts.prices[:, 1])
