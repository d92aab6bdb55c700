"""Which rows of a log are its samples, judged by their times, and a channel's values at other times."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from scream._checks import Array
from scream.files.source import Mask
from scream.identification.logs import LONGEST_GAP

JITTER = 0.3  # of a step: stamps that stray further are a gap or a repeat
_FEW = 10  # rows, whose steps may be even by chance
_ROUNDING = 0.01  # of a step: what printing a simulator's exact times may change


class Fault(NamedTuple):
    row: int
    jump: float
    told: str


def usual_step(times: Array) -> float:
    """The mean of the steps that are near their median, or NaN if time does not advance."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    if not len(steps):
        return np.nan
    middle = np.sort(steps)[len(steps) // 2]
    return float(steps[abs(steps - middle) <= JITTER * middle].mean())


def logger_events(times: Array, has_readings: Mask) -> Mask:
    """The rows without readings that stand for no missing sample: a step's place is taken, or they are far from it."""
    full, hollow = times[has_readings], np.flatnonzero(~has_readings)
    events, step = np.zeros(len(times), bool), usual_step(full)
    if np.isnan(step) or (np.diff(full) < 0).any():
        return events
    # Places are counted from the nearest earlier sample, so that a clock's drift does not add up.
    before = np.cumsum(has_readings)[hollow] - 1
    offset = (times[hollow] - full[np.maximum(before, 0)]) / step
    place, room = np.round(offset), np.append(np.round(np.diff(full) / step), np.inf)[before]
    is_inside = (before >= 0) & (before < len(full) - 1)
    # Past the ends no gap vouches for a row, so it must keep time as well as the samples do.
    strays = abs(np.diff(full) / step - np.round(np.diff(full) / step)).max() + _ROUNDING
    fits = (place != 0) & (place < room) & (abs(offset - place) <= np.where(is_inside, JITTER, min(strays, JITTER)))
    claims = pd.DataFrame({"before": before, "place": place, "distance": abs(offset - place)}, hollow)[fits]
    events[hollow] = True
    events[claims.sort_values("distance", kind="stable").drop_duplicates(["before", "place"]).index] = False
    return events


def solver_events(times: Array, *, any_repeat: bool) -> Mask:
    """The further rows that a simulator writes at an event, if each step has a row at its exact time.

    Of the rows of one instant, the last holds from then on. A repeat alone may as well be a wrong stamp, so unless
    `any_repeat`, it takes a repeat between two steps, or of the last row, to show that a simulator wrote the file.
    """
    none, steps = np.zeros(len(times), bool), np.diff(times)
    if not (steps > 0).any() or (steps < 0).any():
        return none
    ordered = np.sort(steps)
    middle = ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)]  # the step that most time is spent in
    offset = (times - times[0]) / steps[abs(steps - middle) <= _ROUNDING * middle].mean()
    place = np.round(offset)
    distance = abs(offset - place).round(6)
    exact = np.flatnonzero(distance <= _ROUNDING)
    repeats = np.flatnonzero(steps <= 1e-6 * middle) + 1
    is_simulated = (distance[repeats] > _ROUNDING).any() or len(steps) in repeats
    if not len(repeats) or not (is_simulated or any_repeat) or len(set(place[exact])) <= int(offset[-1] + _ROUNDING):
        return none
    ranked = exact[np.lexsort((-exact, distance[exact], place[exact]))]
    events = ~none
    events[ranked[np.unique(place[ranked], return_index=True)[1]]] = False
    return events


def resampled(times: Array, values: Array, grid: Array, *, held: bool) -> Array:
    """A channel at other times: linear between its rows, or `held` from each. NaN where its rows are too far apart."""
    near, lasts = JITTER * np.fmin(usual_step(times), usual_step(grid)), _lasting(times)
    row = np.maximum(np.searchsorted(times, grid + np.nan_to_num(near), side="right") - 1, 0)
    found = np.where(held | (abs(grid - times[row]) <= near), values[row], np.interp(grid, times, values))
    is_lost = (np.diff(times, append=times[-1])[row] > lasts) & (grid - times[row] > max(near, held * lasts))
    return np.where(is_lost, np.nan, found)


def span(times: Array, grid: Array, *, held: bool) -> Mask:
    """The part of `grid` in which a channel was logged."""
    near = JITTER * np.nan_to_num(usual_step(grid))
    return np.asarray((grid >= times[0] - near) & (grid <= times[-1] + max(near, _lasting(times) if held else 0)))


def is_like(times: Array, grid: Array) -> bool:
    return len(times) == len(grid) and not (abs(times - grid) > JITTER * usual_step(grid)).any()


def _lasting(times: Array) -> float:
    """For how long a reading counts. One of a channel that keeps no step was logged on change, and lasts."""
    step = usual_step(times)
    is_regular = len(times) > _FEW and np.mean(abs(np.diff(times) - step) <= JITTER * step) > 0.8
    return LONGEST_GAP * step if is_regular else np.inf


def first_fault(times: Array, dt: float) -> Fault | None:
    """The first row that is not a step after the one before, and what time does there."""
    steps = np.diff(times) / dt
    if not (faulty := abs(steps - 1) > JITTER).any():
        return None
    at = int(faulty.argmax())
    fault = "has a gap" if steps[at] > 1 else "goes backwards" if steps[at] < 0 else "repeats"
    return Fault(at + 1, jump := float(steps[at] * dt), f"time {fault}, moving by {jump:.6g} where a step is {dt:g}")
