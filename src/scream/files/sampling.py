"""Which rows of a log are its samples, judged by their times."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from scream._checks import Array

Mask = NDArray[np.bool_]

JITTER = 0.3  # of a step: stamps that stray further are a gap or a repeat
_ROUNDING = 0.01  # of a step: what printing a simulator's exact times may change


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


def is_long_form(times: Array, labels: "pd.Series[Any]") -> bool:
    """Whether each label has a series of its own, over the same stretch of time as the others."""
    if not 2 <= labels.nunique() <= len(labels) / 2:
        return False
    series = pd.Series(times).groupby(labels.to_numpy())
    overlap = (series.max() - series.min()).min() > np.ptp(times) / 2
    steps = np.diff(times)
    shared = (steps == 0).mean() > 1 / 3 or steps.min() < -np.ptp(times) / 2
    return bool(overlap and shared and not (series.diff() <= 0).any())


def first_fault(times: Array, dt: float) -> tuple[int, str] | None:
    """The first row that is not a step after the one before, and what time does there."""
    steps = np.diff(times) / dt
    if not (faulty := abs(steps - 1) > JITTER).any():
        return None
    at = int(faulty.argmax())
    fault = "has a gap" if steps[at] > 1 else "goes backwards" if steps[at] < 0 else "repeats"
    return at + 1, f"time {fault}, moving by {steps[at] * dt:.6g} where a step is {dt:g}"
