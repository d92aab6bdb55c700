"""The paper's own members: gradient descent on a disturbance-action policy, with a ladder of step sizes.

Such a policy is an adaptive filter, and normalised descent on the late labels is filtered-x NLMS. It learns only
where the signals have power, so its gain elsewhere stays low. That makes it the member that tolerates a wrong model.
"""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, dot, flushed
from scream._state import Constant, Scalars, Scratch, scalars

RATES = (0.005, 0.03, 0.2)
TAPS = 64  # over all signals, unless the plant's own response is longer
POWER_STEPS = 200.0


class Filters(NamedTuple):
    rates: Constant
    history: Array  # (signal, age): a ring, newest first, stored twice over so that any window is contiguous
    powers: Array
    taps: Array  # (member, input, signal, age)
    norms: Scratch
    now: Scalars
    wait: int


def filters(inputs: int, signals: int, length: int, wait: int) -> Filters:
    taps = max(2, max(TAPS, length) // signals)
    history, weights = np.zeros((signals, 2 * (taps + wait))), np.zeros((len(RATES), inputs, signals, taps))
    return Filters(np.array(RATES), history, np.zeros(signals), weights, np.zeros(signals), scalars(newest=0), wait)


@kernel
def listen(bank: Filters, d: Array, forecast: Array) -> None:
    length = bank.history.shape[1] // 2
    newest = bank.now[0]["newest"] = (bank.now[0]["newest"] + length - 1) % length
    for c in range(len(bank.history)):
        value = d[c] if c < len(d) else forecast[c - len(d)]
        bank.history[c, newest] = bank.history[c, newest + length] = value
        bank.powers[c] = flushed(bank.powers[c] + (value * value - bank.powers[c]) / POWER_STEPS)


@kernel
def recent(bank: Filters, c: int) -> Array:
    """Signal c, newest first."""
    return bank.history[c, bank.now[0]["newest"] :]


@kernel
def output(bank: Filters, i: int, k: int, age: int) -> float:
    """Member i's offset for input k, from the signals as they were `age` steps ago."""
    total = 0.0
    for c in range(len(bank.history)):
        total += dot(bank.taps[i, k, c], recent(bank, c)[age:])
    return total


@kernel
def descend(bank: Filters, label: Array) -> None:
    length, awake = bank.taps.shape[3], 0
    for c in range(len(bank.history)):
        window = recent(bank, c)[bank.wait : bank.wait + length]
        bank.norms[c] = max(dot(window, window), length * bank.powers[c])
        awake += bank.norms[c] > 0.0
    for i in range(len(bank.rates)):
        for k in range(len(label)):
            step = bank.rates[i] * (label[k] - output(bank, i, k, bank.wait)) / max(awake, 1)
            for c in range(len(bank.history)):
                if bank.norms[c] > 0.0:
                    add_scaled(bank.taps[i, k, c], step / bank.norms[c], recent(bank, c)[bank.wait :])
