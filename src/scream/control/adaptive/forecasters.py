"""Pool members that predict the disturbance, and apply the offset that is optimal for the prediction.

With the LQR gain, the best offset is the sum over j of response[j] d_{t+j}. Each forecaster fits an
autoregression to each channel with Burg's lattice. Its reflection coefficients never leave [-1, 1], so
the model is always stable, there is no covariance to wind up, and a step is linear in the order.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import TINY, assign, clear, dot, flushed


class Design(NamedTuple):
    order: int
    window: int  # the steps over which data is forgotten
    shrinkage: float  # how firmly coefficients that look like noise are pulled to zero
    sweeps: int  # how many steps of the prediction horizon are folded into the gains in one step


DESIGNS = (
    Design(2, 30, 0.0, 16),
    Design(4, 100, 0.0, 16),
    Design(8, 500, 0.0, 16),
    Design(32, 70, 0.0, 16),
    Design(32, 500, 0.0, 8),
    Design(128, 300, 0.0, 4),
    Design(512, 5000, 1.0, 1),
)


class Forecasters(NamedTuple):
    """Stage arrays hold every forecaster's stages side by side; forecaster i starts at `starts[i]`."""

    response: Array  # (channel, step ahead, input)
    starts: NDArray[np.int64]
    sweeps: NDArray[np.int64]
    forgetting: Array
    shrinkage: Array
    samples: Array  # each window's effective size
    cursors: NDArray[np.int64]  # the step ahead that each is folding in
    backward: Array  # (channel, stage), as are the next three
    reflections: Array
    correlations: Array
    energies: Array
    gains: Array  # (channel, input, stage): the offset is gains . backward
    drafts: Array  # the next gains
    forward: Array  # scratch, as is the next
    delayed: Array


def forecasters(response: Array) -> Forecasters:
    channels, horizon, inputs = response.shape
    orders, windows, shrinkage, sweeps = (np.array(column) for column in zip(*DESIGNS, strict=True))
    stages = int(orders.sum())
    return Forecasters(
        response=np.ascontiguousarray(response),
        starts=np.concatenate([[0], orders.cumsum()]),
        sweeps=np.minimum(sweeps, horizon),
        forgetting=1 - 1 / windows,
        shrinkage=shrinkage,
        samples=np.zeros(len(DESIGNS)),
        cursors=np.full(len(DESIGNS), horizon - 1),
        backward=np.zeros((channels, stages)),
        reflections=np.zeros((channels, stages)),
        correlations=np.zeros((channels, stages)),
        energies=np.zeros((channels, stages)),
        gains=np.zeros((channels, inputs, stages)),
        drafts=np.zeros((channels, inputs, stages)),
        forward=np.zeros(orders.max()),
        delayed=np.zeros(orders.max()),
    )


@kernel
def forecast(bank: Forecasters, d: Array, learning: bool, fade: float, offsets: Array) -> None:
    """Takes in `d`, learns from it if `learning`, and sets one row of `offsets` each.

    `fade`, below 1, forgets faster.
    """
    for i in range(len(offsets)):
        start, stop = bank.starts[i], bank.starts[i + 1]
        if learning:
            bank.samples[i] = bank.forgetting[i] ** 2 * bank.samples[i] + 2.0 * bank.forgetting[i] - 1.0
        clear(offsets[i])
        for c in range(len(d)):
            _filter(bank, bank.backward[c, start:stop], bank.reflections[c, start:stop], d[c])
            if learning:
                _fit(bank, i, c, fade * bank.forgetting[i])
                _fold(bank, i, c)
            for k in range(offsets.shape[1]):
                offsets[i, k] += dot(bank.gains[c, k, start:stop], bank.backward[c, start:stop])
        if learning:
            left = bank.cursors[i] - bank.sweeps[i]
            bank.cursors[i] = left if left >= 0 else bank.response.shape[1] - 1


@kernel
def predict(bank: Forecasters, i: int, c: int) -> float:
    """Forecaster i's guess at the next value of channel c."""
    start, stop = bank.starts[i], bank.starts[i + 1]
    return dot(bank.reflections[c, start:stop], bank.backward[c, start:stop])


@kernel
def _filter(bank: Forecasters, backward: Array, reflections: Array, value: float) -> None:
    forward = following = value
    for s in range(len(backward)):
        delayed, backward[s] = backward[s], following
        bank.forward[s], bank.delayed[s] = forward, delayed
        following = delayed - reflections[s] * forward
        forward -= reflections[s] * delayed


@kernel
def _fit(bank: Forecasters, i: int, c: int, forgetting: float) -> None:
    start, stop = bank.starts[i], bank.starts[i + 1]
    reflections, correlations = bank.reflections[c, start:stop], bank.correlations[c, start:stop]
    energies = bank.energies[c, start:stop]
    doubt = bank.shrinkage[i] / max(bank.samples[i], 1.0)
    for s in range(stop - start):
        forward, delayed = bank.forward[s], bank.delayed[s]
        correlations[s] = flushed(forgetting * correlations[s] + 2.0 * forward * delayed)
        energies[s] = forgetting * energies[s] + forward * forward + delayed * delayed + TINY
        burg = correlations[s] / energies[s]
        square = burg * burg + 1e-100
        reflections[s] = flushed(burg * square / (square + doubt * (1.0 - square)))


@kernel
def _fold(bank: Forecasters, i: int, c: int) -> None:
    """Horner's rule for gains = sum over j of response[j] k' F^j, where F moves the lattice on by a step.

    A pass is spread over as many control steps as it needs, so that no step is slower than another.
    """
    start, stop, cursor = bank.starts[i], bank.starts[i + 1], bank.cursors[i]
    reflections = bank.reflections[c, start:stop]
    for k in range(bank.gains.shape[1]):
        draft = bank.drafts[c, k, start:stop]
        for ahead in range(cursor, max(cursor - bank.sweeps[i], -1), -1):
            carried = draft[0] + bank.response[c, ahead, k]
            later = draft[1:]
            for s in range(len(later)):
                carried -= reflections[s] * later[s]
                draft[s] = later[s] + reflections[s] * carried
            draft[-1] = reflections[-1] * carried
        if cursor < bank.sweeps[i]:
            assign(bank.gains[c, k, start:stop], draft)
            clear(draft)


def impulse_responses(bank: Forecasters, memory: int) -> Array:
    """Each forecaster as a disturbance-action policy, of shape (forecaster, memory, input, channel)."""
    channels, inputs, _ = bank.gains.shape
    policies = np.zeros((len(DESIGNS), memory, inputs, channels))
    for policy, start, stop in zip(policies, bank.starts, bank.starts[1:], strict=False):
        forward = backward = np.eye(memory, 1) * np.ones(channels)
        for s in range(start, stop):
            policy += backward[:, None, :] * bank.gains[:, :, s].T
            delayed, reflection = np.vstack([np.zeros(channels), backward[:-1]]), bank.reflections[:, s]
            forward, backward = forward - reflection * delayed, delayed - reflection * forward
    return policies
