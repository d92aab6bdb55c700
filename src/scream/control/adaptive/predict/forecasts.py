"""Forecasts of each channel: zero, low-pass estimates, a level that jumps, autoregressions, and a blend of them all.

The blend is Hedge with fixed share on the log loss one step ahead, for each channel apart. It does not look at the
cost, so it also serves a planner whose cost is all in its limits and prices.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import clear, dot, flushed
from scream._state import Constant, Scalars, Scratch, scalars
from scream.control.adaptive.predict.lattices import Design, Lattices, add_path, fit, fold, lattices, take

BANDWIDTHS = (1.0, 0.3, 0.1, 0.03, 0.01)  # of the observers: a ladder that covers what one would tune by hand
LAST, LEVEL, FIRST_LATTICE = 1, 1 + len(BANDWIDTHS), 2 + len(BANDWIDTHS)  # members; 0 forecasts zero
SHARE = 1e-3  # of the weight returns to all members in each step, so a new regime wins within tens of steps
VARIANCE_STEPS = 30.0  # over which the size of the errors is measured: short enough to follow a burst
JUMP = 16.0  # the squared error, in variances, at which a jump is as likely as not: noise seldom passes 4 sigma
DRIFT = 1e-4  # of a level between jumps, relative to the noise's variance: it then averages about 100 steps
NOISE_STEPS = 50.0  # over which that variance is measured, to about a fifth
SHOCK = 1e5  # times the recent squared error: a model of so clean a signal answers with wild forecasts
RINGING_STEPS = 16  # for which the last value then stands in for them, while the short lattices refit
PATH_ORDER = 128  # the stages that a path uses; those beyond hardly matter within a plan's horizon
NEGLIGIBLE = 0.02  # a weight below which a member is not worth the time that its path takes


class Forecasts(NamedTuple):
    lattices: Lattices
    steady: Constant  # (channel, input): the offset for a constant unit
    guesses: Array  # (channel, member): at the next value
    weights: Array  # (channel, member)
    variances: Array  # (channel): the recent mean square of the blend's errors
    jumps: Scalars  # (channel)
    offsets: Scratch  # (input, design): each lattice's and then that of the jumps, over all channels
    blend: Scratch  # the blend's offset
    now: Scalars
    lean: int  # whether one lattice is folded in a step, and not all


def forecasts(designs: Sequence[Design], response: Array, steady: Array, *, lean: bool = False) -> Forecasts:
    (channels, m), members = steady.shape, FIRST_LATTICE + len(designs)
    return Forecasts(
        lattices=lattices(designs, response),
        steady=np.ascontiguousarray(steady),
        guesses=np.zeros((channels, members)),
        weights=np.full((channels, members), 1 / members),
        variances=np.zeros(channels),
        jumps=scalars(spread=1.0, noise=0.0, heard=0.0, ringing=0).repeat(channels),
        offsets=np.zeros((m, len(designs) + 1)),
        blend=np.zeros(m),
        now=scalars(turn=0),
        lean=int(lean),
    )


@kernel
def hear(bank: Forecasts, values: Array, learning: bool) -> None:
    """Takes in the channels' new values, and sets the offsets."""
    inner, turn = bank.lattices, bank.now[0]["turn"]
    if learning and bank.lean:
        lattice = turn % (len(inner.sweeps) * len(values))
        fold(inner, lattice % len(inner.sweeps), lattice // len(inner.sweeps))
    clear(bank.blend)
    clear(bank.offsets.ravel())
    for c in range(len(values)):
        if values[c] == 0.0 and bank.variances[c] == 0.0:  # a silent channel takes no time
            continue
        guesses, weights = bank.guesses[c], bank.weights[c]
        rescale = _judge(bank, c, values[c]) if learning else 1.0
        ringing = bank.jumps[c]["ringing"] = max(bank.jumps[c]["ringing"] - 1, 0)
        for i in range(LAST, LEVEL):
            guesses[i] = flushed(guesses[i] + BANDWIDTHS[i - LAST] * (values[c] - guesses[i]))
        guesses[LEVEL] = flushed(guesses[LEVEL] + _jump(bank, c, values[c] - guesses[LEVEL]))
        held = dot(weights[:FIRST_LATTICE], guesses)
        for k in range(len(bank.blend)):
            bank.blend[k] += held * bank.steady[c, k]
            bank.offsets[k, len(inner.sweeps)] += guesses[LEVEL] * bank.steady[c, k]
        for i in range(len(inner.sweeps)):
            start, stop = inner.starts[i], inner.starts[i + 1]
            take(inner, i, c, values[c])
            if learning:
                fit(inner, i, c, rescale)
                if not bank.lean and (inner.shifts[i] == 1 or (turn + c) % inner.shifts[i] == 0):
                    fold(inner, i, c)
            backward = inner.backward[c, start:stop]
            guesses[FIRST_LATTICE + i] = dot(backward, inner.reflections[c, start:])
            for k in range(len(bank.blend)):
                offset = values[c] * bank.steady[c, k] if ringing else dot(backward, inner.gains[c, k, start:])
                bank.offsets[k, i] += offset
                bank.blend[k] += weights[FIRST_LATTICE + i] * offset
    bank.now[0]["turn"] += learning


@kernel
def _judge(bank: Forecasts, c: int, value: float) -> float:
    """Bayes' rule for Student's errors of 3 degrees. Returns the factor that keeps loud and quiet spells equal."""
    guesses, weights, before = bank.guesses[c], bank.weights[c], bank.variances[c]
    error = value - dot(weights, guesses)
    variance = bank.variances[c] = flushed(before + (error * error + 1e-12 * value * value - before) / VARIANCE_STEPS)
    if error * error > SHOCK * before > 0.0:
        bank.jumps[c]["ringing"] = RINGING_STEPS
    if variance == 0.0:
        return 1.0
    total = 0.0
    for i in range(len(weights)):
        weights[i] /= (1.0 + (value - guesses[i]) ** 2 / (3.0 * variance)) ** 2
        total += weights[i]
    for i in range(len(weights)):
        weights[i] = (1.0 - SHARE) * weights[i] / total + SHARE / len(weights)
    return float(min(variance / before, 1e12) if before > 0.0 else 1.0)


@kernel
def _jump(bank: Forecasts, c: int, error: float) -> float:
    """A Kalman correction, for a level that is still but for jumps. `spread` is its variance over the noise's."""
    now, square = bank.jumps[c], error * error
    if square == 0.0:
        return 0.0
    spread = now["spread"] + DRIFT
    surprise = square / (now["noise"] * (1.0 + now["spread"]) + 1e-12 * square)
    jumped = 1.0 / (1.0 + math.exp(max(0.5 * (JUMP - surprise), -30.0)))
    gain = jumped + (1.0 - jumped) * spread / (1.0 + spread)
    now["spread"] = gain + min(jumped * (1.0 - jumped) * surprise, JUMP)
    now["heard"] = min(now["heard"] + 1.0, NOISE_STEPS)
    cut = min(square / (1.0 + spread), JUMP * now["noise"] + DRIFT * square)  # a jump is not noise
    now["noise"] = flushed(now["noise"] + (cut - now["noise"]) / now["heard"])
    return float(gain * error)


@kernel
def next_value(bank: Forecasts, c: int) -> float:
    return dot(bank.weights[c], bank.guesses[c])


@kernel
def trace(bank: Forecasts, paths: Array) -> None:
    """The blend's predictions, as (channel, step ahead). In a lean bank the likeliest lattice stands for them all."""
    for c in range(len(paths)):
        weights, path, total, held = bank.weights[c], paths[c], 0.0, 0.0
        for i in range(len(weights)):
            total += max(weights[i] - NEGLIGIBLE, 0.0)
        for i in range(FIRST_LATTICE):
            held += max(weights[i] - NEGLIGIBLE, 0.0) * bank.guesses[c, i]
        path[:] = held / total
        likeliest, together = FIRST_LATTICE, 0.0
        for i in range(FIRST_LATTICE, len(weights) if bank.variances[c] > 0.0 else 0):
            share = max(weights[i] - NEGLIGIBLE, 0.0) / total
            likeliest, together = i if weights[i] > weights[likeliest] else likeliest, together + share
            if share > 0.0 and not bank.lean:
                add_path(bank.lattices, i - FIRST_LATTICE, c, PATH_ORDER, share, path)
        if together > 0.0 and bank.lean:
            add_path(bank.lattices, likeliest - FIRST_LATTICE, c, PATH_ORDER, together, path)
        if bank.jumps[c]["ringing"]:
            path[:] = bank.guesses[c, LAST]
