"""The pool's next offset as one linear function of the next readings, with all that was learnt held as it stands.

A row weighs the terms [1; d; innovation; measured signals] of the next step.
"""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, clear, dot
from scream._sparse import multiply, row_dot
from scream._state import Constant, Scratch
from scream.control.adaptive.predict import filters, lattices
from scream.control.adaptive.predict.forecasts import BANDWIDTHS, DRIFT, FIRST_LATTICE, LAST, LEVEL
from scream.control.adaptive.predict.pool import (
    BLEND,
    CONTRASTS,
    CORRECTORS,
    FILTERS,
    FORECASTERS,
    LEAN_BANDWIDTH,
    MIXTURE,
    OBSERVERS,
    OVERSHOOT,
    Pool,
)
from scream.control.loop import Loop
from scream.models.model import Model


class AffineLaw(NamedTuple):
    feedback: Constant  # LQR's answer to an innovation
    rows: Array  # (input, term): the mixture's
    forecasters: Scratch  # (input, each lattice and then the jumps and the blend, term)


def affine_law(model: Model, pool: Pool, signals: int) -> AffineLaw:
    (m, members), terms = pool.forecasts.offsets.shape, 1 + len(pool.d) + len(pool.innovation) + signals
    return AffineLaw(-model.optimum[0] @ model.G, np.zeros((m, terms)), np.zeros((m, members + 1, terms)))


@kernel
def offset(law: AffineLaw, loop: Loop, k: int) -> float:
    row, sensing = law.rows[k], loop.sensing
    rest = row[1 + len(sensing.d) :]
    total = row[0] + dot(sensing.d, row[1:]) + dot(sensing.innovation, rest)
    return float(total + dot(loop.forecast, rest[len(sensing.innovation) :]))


@kernel
def is_usual(pool: Pool, loop: Loop, k: int, learnt: float) -> bool:
    """Whether the disturbance and the offset are within the bounds at which the pool is linear."""
    usual = len(loop.forecast) > 0 or abs(learnt) <= OVERSHOOT * dot(pool.reach[k], pool.peaks)
    for c in range(len(pool.peaks)):
        usual &= abs(loop.sensing.d[c]) <= OVERSHOOT * pool.peaks[c] or pool.peaks[c] == 0.0 < pool.levels[0]["peak"]
        usual &= pool.forecasts.jumps[c]["ringing"] == 0
    return usual


@kernel
def prepare(law: AffineLaw, pool: Pool, loop: Loop, feedforward: Array) -> None:
    """Sets `rows`."""
    clear(law.rows.ravel())
    clear(law.forecasters.ravel())
    for k in range(len(law.rows)):
        _forecast(pool, k, law.forecasters[k])
    for k in range(len(law.rows)):
        row, own, weights = law.rows[k], law.forecasters[k], pool.meta.weights
        if not pool.mixing:
            add_scaled(row, 1.0, own[len(own) - 1])
            _observe(pool, k, 0, LEAN_BANDWIDTH, 1.0, row)
            for c in range(len(pool.d)):
                row[1 + c] -= LEAN_BANDWIDTH * pool.forecasts.steady[c, k]
            continue
        for i in range(FILTERS, OBSERVERS):
            for c in range(len(pool.filters.history)):
                _filter(pool, c, pool.filters.taps[i - FILTERS, k, c], weights[i], row)
        for i in range(OBSERVERS, FORECASTERS):
            _observe(pool, k, i - OBSERVERS, BANDWIDTHS[i - OBSERVERS], weights[i], row)
        for i in range(FORECASTERS, MIXTURE):
            add_scaled(row, weights[i], own[min(i, BLEND) - FORECASTERS])
        for i in range(CORRECTORS, MIXTURE):
            _correct(law, pool, loop, feedforward, pool.correctors.coefficients[i - CORRECTORS, k], weights[i], row)


@kernel
def _forecast(pool: Pool, k: int, rows: Array) -> None:
    bank, jumps, blend = pool.forecasts, rows[len(rows) - 2], rows[len(rows) - 1]
    for c in range(len(bank.variances)):
        weights, steady, spread = bank.weights[c], bank.steady[c, k], bank.jumps[c]["spread"] + DRIFT
        held, jumps[1 + c] = steady * bank.guesses[c, LEVEL] / (1.0 + spread), steady * spread / (1.0 + spread)
        jumps[0] += held
        blend[0] += weights[LEVEL] * held
        blend[1 + c] += weights[LEVEL] * jumps[1 + c]
        for i in range(LAST, LEVEL):
            blend[0] += weights[i] * steady * (1.0 - BANDWIDTHS[i - LAST]) * bank.guesses[c, i]
            blend[1 + c] += weights[i] * steady * BANDWIDTHS[i - LAST]
        for i in range(len(rows) - 2 if bank.variances[c] > 0.0 else 0):
            intercept, slope = lattices.next_offset(bank.lattices, i, c, k)
            rows[i, 0], rows[i, 1 + c] = rows[i, 0] + intercept, slope
            blend[0] += weights[FIRST_LATTICE + i] * intercept
            blend[1 + c] += weights[FIRST_LATTICE + i] * slope


@kernel
def _observe(pool: Pool, k: int, i: int, bandwidth: float, weight: float, row: Array) -> None:
    row[0] += weight * (1.0 - bandwidth) * pool.observed[k, i]
    add_scaled(row[1 + len(pool.d) :][: len(pool.innovation)], weight * bandwidth, pool.steady_offset[k])


@kernel
def _filter(pool: Pool, c: int, taps: Array, weight: float, row: Array) -> None:
    """Taps on signal c, newest first."""
    if len(taps) > 0:
        row[0] += weight * dot(taps[1:], filters.recent(pool.filters, c))
        row[1 + c + (len(pool.innovation) if c >= len(pool.d) else 0)] += weight * taps[0]


@kernel
def _correct(
    law: AffineLaw, pool: Pool, loop: Loop, feedforward: Array, taps: Array, weight: float, row: Array
) -> None:
    """`taps` weigh the features that `pool._describe` lists."""
    m, plain = len(law.rows), pool.true_cost
    multiply(plain.following, loop.sensing.dynamics, plain.plain)
    for k in range(m):
        add_scaled(row, weight * taps[k], law.forecasters[k, -1])
        row[0] += weight * taps[m + k] * (feedforward[k] + row_dot(plain.feedback, k, plain.following))
        add_scaled(row[1 + len(pool.d) :][: len(pool.innovation)], weight * taps[m + k], law.feedback[k])
        for i in range(len(CONTRASTS)):
            add_scaled(row, weight * taps[(2 + i) * m + k], law.forecasters[k, CONTRASTS[i]])
            add_scaled(row, -weight * taps[(2 + i) * m + k], law.forecasters[k, -1])
    at = (2 + len(CONTRASTS)) * m + 1
    row[0] += weight * taps[at - 1]
    for c in range(len(pool.filters.history)):
        lags = pool.disturbance_lags if c < len(pool.d) else pool.forecast_lags
        _filter(pool, c, taps[at : at + lags], weight, row)
        at += lags
