"""The kernel of the self-tuning controller: members propose offsets, shadow loops price them, Hedge mixes."""

import math
from typing import NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_rows, assign, clear, dot, flushed, product, quadratic_form
from scream._state import Scalars, scalars
from scream.control.adaptive import correctors, levels, shadows
from scream.control.adaptive.correctors import Correctors
from scream.control.adaptive.forecasters import DESIGNS, Forecasters, forecast, forecasters, predict
from scream.control.adaptive.guard import Guard, apply_offset, guard, watch
from scream.control.adaptive.rescue import follow_shadow, rescue
from scream.control.adaptive.shadows import Shadows
from scream.control.loop import Loop
from scream.learning.hedge import Hedge, centre_losses, hedge, reweigh_self_tuned
from scream.models.model import Model

BANDWIDTHS = (1.0, 0.3, 0.1, 0.03, 0.01)
NAMES = (
    "lqr",
    *(f"corrector(rate={rate:g})" for rate in correctors.RATES),
    *(f"observer(bandwidth={bandwidth:g})" for bandwidth in BANDWIDTHS),
    *(f"forecaster(order={design.order}, window={design.window})" for design in DESIGNS),
)
# Rows of the members. One more shadow loop, after theirs, follows the mixture.
FIRST_CORRECTOR = 1
FIRST_OBSERVER = FIRST_CORRECTOR + len(correctors.RATES)
FIRST_FORECASTER = FIRST_OBSERVER + len(BANDWIDTHS)
MEMBERS = len(NAMES)
BASE, SHORT, LONG = (FIRST_FORECASTER + i for i in (4, 1, 6))  # the forecasters that the correctors build on

LQR_PRIOR = 0.3
SHARE = 1e-3
LAGGED_FEATURES = 12
HISTORY = 2048
LONGEST_HORIZON = 8192


class Pool(NamedTuple):
    meta: Hedge
    forecasters: Forecasters
    correctors: Correctors
    shadows: Shadows
    guard: Guard
    rescue: Scalars
    nominal: Array
    curvature: Array  # S = R + B'PB: an offset that is off by a costs a'Sa
    gain_gap: Array  # K less the LQR gain
    steady_offset: Array
    from_channels: Array
    loudness: Array  # the cost-to-go of a unit of each channel
    bandwidths: Array
    observed: Array  # the observers' offsets
    offsets: Array
    w: Array  # with outliers cut down, as is the next
    d: Array
    history: Array  # a ring of past d, from which a later algorithm can warm-start
    last_feedforward: Array
    scratch: Array
    levels: Scalars
    now: Scalars
    boldness: float
    lagged: int


def pool(model: Model, forecasts: int, du_max: Array) -> Pool:
    (K, P), (size, m), n = model.optimum, model.B.shape, len(model.plant.A)
    closed_loop, from_channels = model.A - model.B @ K, model.channels[1]
    kick, channels = model.G @ from_channels, from_channels.shape[1]
    curvature = model.nominal.R + model.B.T @ P @ model.B
    inverse = np.asarray(np.linalg.inv(curvature), float)
    response, lag = _optimal_response(-inverse @ model.B.T, closed_loop.T, P @ kick, curvature)
    per_reference, steady_offset = model.steady_offsets(K)
    pull = K.T @ model.joint[size:, :n] - model.joint[:size, :n]
    costate = np.asarray(np.linalg.solve(np.eye(size) - closed_loop.T, pull), float)
    lagged = LAGGED_FEATURES // channels * channels
    features = 1 + 5 * m + lagged + 2 * forecasts
    _checks.affordable("the controller", 2 * size * m * features, "Use fewer inputs or forecasts")
    prior = np.array([LQR_PRIOR, *[(1 - LQR_PRIOR) / (MEMBERS - 1)] * (MEMBERS - 1)])
    now = scalars(bend=0.0, nominal_bend=0.0, curvature=1.0, own_cost=0.0, lqr_cost=0.0)
    return Pool(
        meta=hedge(prior),
        forecasters=forecasters(response),
        correctors=correctors.correctors(closed_loop, model.B, inverse, features, lag),
        shadows=shadows.shadows(MEMBERS + 1, P, costate, m),
        guard=guard(model, lag),
        rescue=rescue(model, du_max),
        nominal=model.nominal._joint.copy(),
        curvature=curvature,
        gain_gap=np.hstack([model.K - K, per_reference - model.steady_offsets(model.K)[0]]),
        steady_offset=np.ascontiguousarray(steady_offset),
        from_channels=np.ascontiguousarray(from_channels),
        loudness=(kick * (P @ kick)).sum(axis=0),
        bandwidths=np.array(BANDWIDTHS),
        observed=np.zeros((len(BANDWIDTHS), m)),
        offsets=np.zeros((MEMBERS + 1, m)),
        w=np.zeros(size),
        d=np.zeros(channels),
        history=np.zeros((HISTORY, channels)),
        last_feedforward=np.zeros(m),
        scratch=np.zeros(size + m + channels),
        levels=levels.levels(),
        now=now,
        boldness=lag**-0.25,
        lagged=lagged,
    )


def _optimal_response(readout: Array, decay: Array, effect: Array, curvature: Array) -> tuple[Array, float]:
    """The best offset's dependence on d_{t+j}, as (channel, j, input), and the lag that holds 90% of it."""
    blocks = [readout @ effect]
    longest = min(LONGEST_HORIZON, max(len(decay) + 16, 2_000_000 // blocks[0].size))
    while len(blocks) < longest:
        effect = decay @ effect
        effect[abs(effect) < 1e-250] = 0.0
        blocks.append(readout @ effect)
        if len(blocks) > 2 * len(decay) and len(blocks) % 32 == 0:
            peak = abs(np.array(blocks)).max(axis=0)
            if (abs(np.array(blocks[-32:])) <= 1e-4 * peak).all():
                break
    response = np.array(blocks).transpose(2, 0, 1)
    energy = np.einsum("cjk,kl,cjl->cj", response, curvature, response, optimize=True)
    energy = (energy / np.maximum(energy.sum(axis=1, keepdims=True), 1e-300)).sum(axis=0)
    remaining = energy[::-1].cumsum()[::-1]
    horizon, lag = (max(1, int((remaining > part * remaining[0]).sum())) for part in (1e-6, 0.1))
    return response[:, :horizon], float(lag)


@kernel
def respond(loop: Loop, pool: Pool) -> int:
    now, level = pool.now[0], pool.levels[0]
    shrink = _cut_outliers(pool, loop)
    # Nothing is learnt from a sample that was made up, or from total silence.
    learning = loop.now[0]["measured"] and level["paid"] > 0.0
    if learning:
        _estimate_curvature(pool, loop)
        _teach_correctors(pool, loop)
    correctors.advance(pool.correctors)
    shadows.advance(pool.shadows, loop, pool.w, 100.0 * level["reach"])
    now["lqr_cost"] += loop.probes.values[0]
    now["own_cost"] += loop.probes.values[MEMBERS]
    if learning:
        _reweigh(pool, loop)
    heard = loop.now[0]["measured"] and level["peak"] > 0.0
    forecast(pool.forecasters, pool.d, heard, level["fade"], pool.offsets[FIRST_FORECASTER:MEMBERS])
    _observe(pool, loop, shrink)
    _correct(pool, loop)
    _mix(pool, loop)
    shadows.act(pool.shadows, loop, pool.offsets)
    status = watch(pool.guard, loop, pool.nominal, level["peak"], level["sudden"] > 0)
    apply_offset(pool.guard, loop, pool.offsets[MEMBERS])
    follow_shadow(pool.rescue, pool.shadows, loop)
    return status


@kernel
def _cut_outliers(pool: Pool, loop: Loop) -> float:
    """Sets the disturbance that the members see, and returns the factor by which it was cut."""
    P, level = pool.shadows.P, pool.levels[0]
    shrink = levels.admit(pool.levels, max(quadratic_form(P, loop.w), 0.0), quadratic_form(pool.curvature, loop.offset))
    for j in range(len(pool.w)):
        pool.w[j] = shrink * loop.w[j]
    reach = level["peak"] + quadratic_form(P, loop.state)
    for c in range(len(pool.d)):
        value = shrink * loop.d[c]
        audible = value * value * pool.loudness[c] > 1e-22 * reach  # a silent channel holds round-off
        pool.d[c] = pool.history[loop.now[0]["steps"] % HISTORY, c] = value if audible else 0.0
    paid = abs(loop.probes.values[0]) / pool.now[0]["curvature"] + max(quadratic_form(P, pool.w), 0.0)
    levels.follow(pool.levels, paid, reach)
    return shrink


@kernel
def _estimate_curvature(pool: Pool, loop: Loop) -> None:
    """How many times more curved the true cost is than the nominal one, between LQR's loop and the correctors'."""
    now, probes, gap = pool.now[0], loop.probes, pool.scratch[: len(pool.nominal)]
    bend = nominal_bend = 0.0
    for i in range(FIRST_CORRECTOR, FIRST_OBSERVER):
        for j in range(len(gap)):
            gap[j] = probes.points[i, j] - probes.points[0, j]
            bend += gap[j] * (probes.gradients[i, j] - probes.gradients[0, j])
        nominal_bend += 2.0 * quadratic_form(pool.nominal, gap)
    if nominal_bend > 1e-12 * pool.levels[0]["paid"] and bend > 0.0:
        now["bend"] = 0.98 * now["bend"] + bend / pool.levels[0]["paid"]
        now["nominal_bend"] = 0.98 * now["nominal_bend"] + nominal_bend / pool.levels[0]["paid"]
        now["curvature"] = min(max(now["bend"] / now["nominal_bend"], 1e-30), 1e30)


@kernel
def _teach_correctors(pool: Pool, loop: Loop) -> None:
    n, in_state = len(loop.reference), pool.scratch[: len(loop.state)]
    for i in range(FIRST_CORRECTOR, FIRST_OBSERVER):
        if pool.shadows.saturated[i]:  # the gradient would be that of an action not taken, and wind up
            _scale(pool.correctors.coefficients[i - FIRST_CORRECTOR], 0.99)
            continue
        in_action = loop.probes.gradients[i, n:]
        for j in range(len(in_state)):
            in_state[j] = loop.probes.gradients[i, j] if j < n else 0.0
            for k in range(len(in_action)):
                in_state[j] -= in_action[k] * (loop.K[k, j] - pool.gain_gap[k, j])
        correctors.descend(pool.correctors, i - FIRST_CORRECTOR, in_state, in_action, pool.now[0]["curvature"])


@kernel
def _reweigh(pool: Pool, loop: Loop) -> None:
    """A member's loss is its stage cost plus the rise of its cost-to-go, which credits an offset sooner."""
    now, unit = pool.now[0], pool.levels[0]["paid"]
    for i in range(MEMBERS):
        pool.meta.losses[i] = (loop.probes.values[i] / now["curvature"] + pool.shadows.gains[i]) / unit
    centre_losses(pool.meta)
    reweigh_self_tuned(pool.meta, pool.boldness, 1e-24, SHARE)  # differences at round-off level move nothing


@kernel
def _observe(pool: Pool, loop: Loop, shrink: float) -> None:
    """The observers see the whole innovation, so they also remove an offset that a wrong model leaves."""
    for k in range(len(loop.action)):
        steady = shrink * dot(pool.steady_offset[k], loop.innovation)
        for i in range(len(pool.observed)):
            pool.observed[i, k] = flushed(pool.observed[i, k] + pool.bandwidths[i] * (steady - pool.observed[i, k]))
            pool.offsets[FIRST_OBSERVER + i, k] = pool.observed[i, k]
    guess = pool.scratch[: len(pool.d)]
    for c in range(len(guess)):
        guess[c] = predict(pool.forecasters, BASE - FIRST_FORECASTER, c)
    product(loop.expected, pool.from_channels, guess)


@kernel
def _correct(pool: Pool, loop: Loop) -> None:
    """Features: 1; five signals for each input; the last disturbances; the last two forecasts."""
    bank, m, channels = pool.correctors, len(loop.action), len(pool.d)
    features, offsets = bank.features, pool.offsets
    features[0] = 1.0
    for k in range(m):
        features[1 + k] = offsets[BASE, k]
        features[1 + m + k] = offsets[SHORT, k] - offsets[BASE, k]
        features[1 + 2 * m + k] = offsets[LONG, k] - offsets[BASE, k]
        features[1 + 3 * m + k] = loop.feedforward[k] - dot(loop.K[k], pool.shadows.states[0])
        features[1 + 4 * m + k] = loop.feedforward[k] - pool.last_feedforward[k]
    assign(pool.last_feedforward, loop.feedforward)
    lagged, ahead = features[1 + 5 * m :], features[1 + 5 * m + pool.lagged :]
    for j in range(pool.lagged - 1, -1, -1):
        lagged[j] = lagged[j - channels] if j >= channels else pool.d[j]
    for j in range(len(loop.forecast)):
        ahead[len(loop.forecast) + j], ahead[j] = ahead[j], loop.forecast[j]
    correctors.whiten(bank, pool.levels[0]["fade"])
    for i in range(len(bank.coefficients)):
        for k in range(m):
            correction = dot(features, bank.coefficients[i, k * len(features) :])
            offsets[FIRST_CORRECTOR + i, k] = offsets[BASE, k] + correction


@kernel
def _mix(pool: Pool, loop: Loop) -> None:
    """Bounds each offset, restates it around the user's own gain, throttles it, and mixes."""
    offsets, size, bound = pool.offsets, len(loop.state), 10.0 * pool.levels[0]["paid"]
    for i in range(1, MEMBERS):
        energy = quadratic_form(pool.curvature, offsets[i])
        if not energy <= bound:
            shrink = math.sqrt(bound / energy) if energy < math.inf else 0.0
            _scale(offsets[i], shrink)
            if i < FIRST_OBSERVER:
                _scale(pool.correctors.coefficients[i - FIRST_CORRECTOR], shrink)
        for k in range(offsets.shape[1]):
            gap = pool.gain_gap[k]
            offsets[i, k] += dot(pool.shadows.states[i], gap) + dot(loop.reference, gap[size:])
            offsets[i, k] *= pool.shadows.throttles[i]
    clear(offsets[MEMBERS])
    add_rows(offsets[MEMBERS], 1.0, pool.meta.weights, offsets)


@kernel
def _scale(values: Array, factor: float) -> None:
    for j in range(len(values)):
        values[j] = flushed(factor * values[j]) if factor > 0.0 else 0.0
