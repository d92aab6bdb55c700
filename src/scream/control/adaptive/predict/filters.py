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

RATES = (0.005, 0.03, 0.3)  # from one that bears much phase error to one that converges fast
FEEDBACK = 0.02  # of the rate, beside measured signals: only taps on the disturbance close a loop through the model
TAPS = 64  # over all signals, unless the plant's own response is longer. More taps converge more slowly
POWER_STEPS = 200.0  # over which a signal's power is measured: past a lull, in which the steps would blow up


class Filters(NamedTuple):
    rates: Constant  # (member, signal)
    history: Array  # (signal, age): a ring, newest first, stored twice over so that any window is contiguous
    powers: Array
    taps: Array  # (member, input, signal, age)
    norms: Scratch
    now: Scalars
    wait: int


def filters(inputs: int, channels: int, signals: int, states: int, wait: int) -> Filters:
    """The signals are the `channels` of the disturbance, and then the user's own `signals`."""
    taps = max(2, max(TAPS, 2 * states) // signals if signals else TAPS // channels)
    shares = np.array(
        [FEEDBACK / channels] * channels + [1 / signals] * signals if signals else [1 / channels] * channels
    )
    return Filters(
        rates=np.outer(RATES, shares),
        history=np.zeros((len(shares), 2 * (taps + wait))),
        powers=np.zeros(len(shares)),
        taps=np.zeros((len(RATES), inputs, len(shares), taps)),
        norms=np.zeros(len(shares)),
        now=scalars(newest=0),
        wait=wait,
    )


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
    length = bank.taps.shape[3]
    for c in range(len(bank.history)):
        window = recent(bank, c)[bank.wait : bank.wait + length]
        bank.norms[c] = max(dot(window, window), length * bank.powers[c])
    for i in range(len(bank.rates)):
        for k in range(len(label)):
            error = label[k] - output(bank, i, k, bank.wait)
            for c in range(len(bank.history)):
                if bank.norms[c] > 0.0:
                    step = bank.rates[i, c] * error / bank.norms[c]
                    add_scaled(bank.taps[i, k, c], step, recent(bank, c)[bank.wait :])
