"""Autoregressions of each channel, fitted by Burg's lattice, and the offsets that are best for their predictions.

A lattice's reflection coefficients never leave [-1, 1], so its model is always stable, there is no covariance to
wind up, and a step is linear in the order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import TINY, assign, clear
from scream._state import ByPrecision, Constant, ConstantIndices, Indices, Scratch

FOLDING_WORK = 2048  # stages that one design folds in a step, which bounds its time; past that, channels take turns
FLOOR = ByPrecision(1e-220, 1e-37)  # of a correlation: above the subnormal numbers, and far below an energy's


class Design(NamedTuple):
    order: int
    window: int  # the steps over which data is forgotten
    shrinkage: float  # how firmly coefficients that look like noise are pulled to zero
    sweeps: int  # how many steps of the prediction horizon are folded into the gains at a time


class Lattices(NamedTuple):
    """Stage arrays hold every design's stages side by side; design i starts at `starts[i]`."""

    response: Constant  # (channel, step ahead, input)
    starts: ConstantIndices
    sweeps: ConstantIndices
    shifts: ConstantIndices  # each design folds a channel once in this many steps
    forgetting: Constant
    shrinkage: Constant
    samples: Array  # (channel, design): each window's effective size
    cursors: Indices  # (channel, design): the step ahead that is being folded in
    backward: Array  # (channel, stage), as are the next three
    reflections: Array
    correlations: Array
    energies: Array
    gains: Array  # (channel, input, stage): the offset is gains . backward
    drafts: Array  # the next gains
    forward: Scratch
    delayed: Scratch


def lattices(designs: Sequence[Design], response: Array) -> Lattices:
    channels, horizon, inputs = response.shape
    orders, windows, shrinkage, sweeps = (np.array(column) for column in zip(*designs, strict=True))
    stages, sweeps = int(orders.sum()), np.minimum(sweeps, horizon).astype(np.int64)
    return Lattices(
        np.ascontiguousarray(response),
        np.cumsum([0, *orders], dtype=np.int64),
        sweeps,
        -(-orders * sweeps * channels * inputs // FOLDING_WORK),
        1 - 1 / windows,
        shrinkage,
        np.zeros((channels, len(designs))),
        np.full((channels, len(designs)), horizon - 1, np.int64),
        *np.zeros((4, channels, stages)),
        *np.zeros((2, channels, inputs, stages)),
        *np.zeros((2, orders.max() + 4)),
    )


@kernel
def _order(bank: Lattices, i: int) -> int:
    """The second term changes nothing, but bounds the work where the design is chosen while running."""
    return int(min(bank.starts[i + 1] - bank.starts[i], len(bank.forward) - 4))


@kernel
def take(bank: Lattices, i: int, c: int, value: float) -> None:
    """Passes a new value of channel c through design i."""
    start, stop = bank.starts[i], bank.starts[i + 1]
    backward, reflections, errors, before = (
        bank.backward[c, start:stop],
        bank.reflections[c, start:stop],
        bank.forward,
        bank.delayed,
    )
    forward = carried = value
    for s in range(len(backward)):
        old, reflection = backward[s], reflections[s]
        before[s], errors[s], backward[s] = old, forward, carried
        forward, carried = forward - reflection * old, old - reflection * forward


@kernel
def next_offset(bank: Lattices, i: int, c: int, k: int) -> tuple[float, float]:
    """Input k's offset after the next `take`: what it is for a value of 0, and its slope in that value."""
    start, stop = bank.starts[i], bank.starts[i + 1]
    backward, reflections, gains = bank.backward[c, start:stop], bank.reflections[c, start:], bank.gains[c, k, start:]
    forward, intercept, slope = 0.0, 0.0, gains[0]
    for s in range(len(backward) - 1):
        intercept += gains[s + 1] * (backward[s] - reflections[s] * forward)
        slope -= gains[s + 1] * reflections[s]
        forward -= reflections[s] * backward[s]
    return intercept, slope


@kernel
def fit(bank: Lattices, i: int, c: int, rescale: float) -> None:
    """Learns from the value just taken. `rescale` multiplies the weight of all earlier ones."""
    start, stop, kept = bank.starts[i], bank.starts[i + 1], bank.forgetting[i]
    reflections, correlations = bank.reflections[c, start:stop], bank.correlations[c, start:stop]
    energies, errors, before = bank.energies[c, start:stop], bank.forward, bank.delayed
    bank.samples[c, i] = kept * kept * bank.samples[c, i] + 2.0 * kept - 1.0
    noise, forgetting = bank.shrinkage[i] / max(bank.samples[c, i], 1.0), rescale * kept
    for s in range(len(energies)):
        correlations[s] = forgetting * correlations[s] + 2.0 * errors[s] * before[s] + FLOOR
        energies[s] = forgetting * energies[s] + errors[s] * errors[s] + before[s] * before[s] + TINY
    if noise == 0.0:
        for s in range(len(energies)):
            reflections[s] = correlations[s] / energies[s]
        return
    for s in range(len(energies)):
        burg = correlations[s] / energies[s]
        square = burg * burg + 1e-20
        reflections[s] = burg * square / (square + noise * (1.0 - square))


@kernel
def fold(bank: Lattices, i: int, c: int) -> None:
    """Horner's rule for gains = sum over j of response[j] k' F^j, where F moves the lattice on by a step.

    A pass is spread over as many control steps as it needs, so that no step is slower than another.
    """
    start, order, cursor = bank.starts[i], _order(bank, i), bank.cursors[c, i]
    reflections, count = bank.reflections[c, start:][:order], max(min(bank.sweeps[i], cursor + 1), 0)
    for k in range(bank.gains.shape[1]):
        draft = bank.drafts[c, k, start:][:order]
        if count < 4:
            _sweep(draft, reflections, bank.response[c, : cursor + 1], count, k)
        else:
            for done in range(0, count - 3, 4):
                _sweep_four(draft, reflections, bank.response[c], cursor - done, k)
            if bank.sweeps[i] > 4:
                _sweep(draft, reflections, bank.response[c, : cursor + 1 - count + count % 4], count % 4, k)
        if cursor < bank.sweeps[i]:
            assign(bank.gains[c, k, start:][:order], draft)
            clear(draft)
    bank.cursors[c, i] = cursor - bank.sweeps[i] if cursor >= bank.sweeps[i] else bank.response.shape[1] - 1


@kernel
def _sweep(draft: Array, reflections: Array, response: Array, count: int, k: int) -> None:
    """Folds in the last `count` rows of `response`, of which there are at most three."""
    last = len(draft) - 1
    for done in range(min(count, 3)):
        carried = draft[0] + response[len(response) - 1 - done, k]
        for s in range(last):
            carried -= reflections[s] * draft[s + 1]
            draft[s] = draft[s + 1] + reflections[s] * carried
        draft[last] = reflections[last] * carried


@kernel
def _sweep_four(draft: Array, reflections: Array, response: Array, ahead: int, k: int) -> None:
    """Four sweeps in one, each a stage behind the last, so that they overlap. A stage of -1 starts each off."""
    first, second = draft[0] + response[ahead, k], response[ahead - 1, k]
    third, fourth = response[ahead - 2, k], response[ahead - 3, k]
    k2, k3, k4 = -1.0, 0.0, 0.0
    for s in range(len(draft) + 3):
        k1, entry = reflections[s] if s < len(draft) else 0.0, draft[s + 1] if s + 1 < len(draft) else 0.0
        first -= k1 * entry
        entry += k1 * first
        second -= k2 * entry
        entry += k2 * second
        third -= k3 * entry
        entry += k3 * third
        fourth -= k4 * entry
        if s >= 3:
            draft[s - 3] = entry + k4 * fourth
        k4, k3, k2 = k3, k2, k1


@kernel
def refold(bank: Lattices) -> None:
    """Brings all gains up to date at once, after the response has changed."""
    for c in range(len(bank.gains)):
        for k in range(bank.gains.shape[1]):
            clear(bank.drafts[c, k])
        for i in range(len(bank.sweeps)):
            bank.cursors[c, i] = bank.response.shape[1] - 1
            for _ in range(0, bank.response.shape[1], bank.sweeps[i]):
                fold(bank, i, c)


@kernel
def add_path(bank: Lattices, i: int, c: int, longest: int, weight: float, path: Array) -> None:
    """Adds the predictions of the next values, by the design's first `longest` stages: a lattice of that order."""
    start, order = bank.starts[i], min(_order(bank, i), longest)
    reflections, backward = bank.reflections[c, start:][:order], bank.delayed
    assign(backward[:order], bank.backward[c, start:])
    for ahead in range(0, len(path), 4):
        _run_on(reflections, backward, bank.forward)
        for later in range(min(len(path) - ahead, 4)):
            path[ahead + later] += weight * bank.forward[later]


@kernel
def _run_on(reflections: Array, backward: Array, values: Array) -> None:
    """Four steps of a lattice with no error left, from its top down. Each is a stage behind the last, so they overlap.

    A value, once it is complete, enters the bottom stage for the steps after it. `backward` has four entries to spare.
    """
    first = second = third = fourth = k2 = k3 = k4 = 0.0
    for s in range(len(reflections) - 1, -1, -1):
        k1, entry = reflections[s], backward[s]
        first += k1 * entry
        entry -= k1 * first
        second += k2 * entry
        entry -= k2 * second
        third += k3 * entry
        entry -= k3 * third
        fourth += k4 * entry
        backward[s + 4] = entry - k4 * fourth
        k4, k3, k2 = k3, k2, k1
    second, entry = _through(second, first, k2)
    third, entry = _through(third, entry, k3)
    fourth, backward[3] = _through(fourth, entry, k4)
    third, entry = _through(third, second, k2)
    fourth, backward[2] = _through(fourth, entry, k3)
    fourth, backward[1] = _through(fourth, third, k2)
    backward[0], values[0], values[1], values[2], values[3] = fourth, first, second, third, fourth


@kernel
def _through(forward: float, backward: float, reflection: float) -> tuple[float, float]:
    forward += reflection * backward
    return forward, backward - reflection * forward
