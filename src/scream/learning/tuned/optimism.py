"""A forecast of the next gradient: one filter over the past gradients, shared by all entries, learnt by NLMS."""

from typing import NamedTuple

import numpy as np

from scream._checks import MAX_ENTRIES, Array
from scream._compile import kernel
from scream._linalg import add_scaled, dot
from scream._state import Scalars, scalars

LAGS = 64  # the longest cycle that the filter sees whole
RATE = 0.01  # of NLMS: it settles within some thousands of rounds, and adds half a percent to the error


class Forecast(NamedTuple):
    taps: Array
    history: Array  # (dim, 2 lags): a ring, newest first, stored twice over so that any window is contiguous
    hint: Array  # the next gradient, as foreseen
    now: Scalars


def forecast(dim: int) -> Forecast:
    lags = min(LAGS, MAX_ENTRIES // (2 * dim))
    return Forecast(np.zeros(lags), np.zeros((dim, 2 * lags)), np.zeros(dim), scalars(newest=0, energy=0.0))


@kernel
def foresee(model: Forecast, gradient: Array) -> None:
    """Takes in a gradient of about unit size, and sets `hint`."""
    now, history, lags = model.now[0], model.history, len(model.taps)
    step = RATE / max(now["energy"], float(lags))
    for j in range(len(gradient)):
        add_scaled(model.taps, step * (gradient[j] - model.hint[j]), history[j, now["newest"] :])
    newest = now["newest"] = (now["newest"] - 1) % lags
    for j in range(len(gradient)):
        now["energy"] += gradient[j] ** 2 - history[j, newest] ** 2
        history[j, newest] = history[j, newest + lags] = gradient[j]
    for j in range(len(gradient)):
        model.hint[j] = dot(model.taps, history[j, newest:])
