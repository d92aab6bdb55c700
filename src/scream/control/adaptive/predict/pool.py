"""Scream's pool: members propose offsets, shadow loops price them, and Hedge mixes them."""

from typing import NamedTuple

import numpy as np

from scream import _checks
from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_scaled, assign, clear, dot, flushed
from scream._state import ByPrecision, Constant, Scalars, Scratch, scalars
from scream.control.adaptive.predict import correctors, filters, forecasts, labels, levels, shadows, true_cost
from scream.control.adaptive.predict.correctors import Correctors
from scream.control.adaptive.predict.filters import Filters
from scream.control.adaptive.predict.forecasts import BANDWIDTHS, Forecasts
from scream.control.adaptive.predict.labels import Labels
from scream.control.adaptive.predict.lattices import Design
from scream.control.adaptive.predict.shadows import Shadows
from scream.control.adaptive.predict.true_cost import TrueCost
from scream.control.loop import Loop
from scream.learning.hedge import Hedge, centre_losses, hedge, reweigh_by_variance
from scream.models.anticipation import Anticipation
from scream.models.model import Model

# From quick and coarse to slow and fine. Hedge cannot reach an order and a window that none is near.
DESIGNS = (
    Design(2, 30, 0.0, 16),
    Design(4, 100, 0.0, 16),
    Design(8, 500, 0.0, 16),
    Design(32, 70, 0.0, 16),
    Design(32, 500, 0.0, 8),
    Design(128, 300, 0.0, 4),
    Design(512, 5000, 1.0, 1),
)
LEAN_DESIGNS = (Design(32, 70, 0.0, 4), Design(512, 2000, 1.0, 4))
FAMILIES = {
    "lqr": ["lqr"],
    "filters": [f"filter(rate={rate:g})" for rate in filters.RATES],
    "observers": [f"observer(bandwidth={bandwidth:g})" for bandwidth in BANDWIDTHS],
    "forecasters": [f"forecaster(order={design.order}, window={design.window})" for design in DESIGNS] + ["jumps"],
    "blend": ["blend"],
    "correctors": [f"corrector(window={window})" for window in correctors.WINDOWS],
}
NAMES = tuple(name for family in FAMILIES.values() for name in family)
# The column at which each family starts. One more, after the members', is the mixture's.
LQR, FILTERS, OBSERVERS, FORECASTERS, BLEND, CORRECTORS = (NAMES.index(family[0]) for family in FAMILIES.values())
MIXTURE = len(NAMES)
CONTRASTS = (1, 6)  # the designs, of a short and a long memory, whose offsets are features for the correctors

LQR_PRIOR, BLEND_PRIOR = 0.1, 0.2  # with more on the blend, Hedge is slow to leave it on a plant of another gain
BOLDNESS = 0.5  # Hedge's rate, over the spread of the losses; with more, it chases a wrong model's false savings
LAG_TAIL = 0.1  # of the energy of the ideal offset's response, beyond the lag: the rest hardly delays a loss
LAG_POWER = -0.25  # a loss that is spread over many steps is less news in each
SHARE = 3e-4  # of the weight returns to the prior in each step, so that a member that was long bad can come back
FORGETTING = 0.99  # of the variance that sets Hedge's rate, so that the rate recovers soon after a burst
OVERSHOOT = 1.5  # times its recent peak: the most that a forecast may reach, since one of a clean signal can be wild
LEAN_BANDWIDTH = 0.03  # of the one observer in a lean pool: slow, since nothing can switch it off
LEAN_TAIL, LEAN_SPAN = 1e-3, 256  # of the response's energy, left out beyond so many steps to keep the gains fresh
LAGGED_DISTURBANCES = 12  # features, over all channels: a corrector's step grows with their square
LAGGED_FORECASTS = 64  # the same, for measured signals, which need enough to span an acoustic path
MOST_STAGES, SURE_ORDER = 4096, 32  # bound a step's time: of one design over all channels, and each one's least order
ROUND_OFF = ByPrecision(1e-22, 1e-11)  # of the state's energy: a channel with less is silent


class Loudness(NamedTuple):
    """The energy of a unit of each, in terms of the cost, so that quantities of any units can be summed."""

    states: Constant
    readings: Constant
    channels: Constant


class Pool(NamedTuple):
    meta: Hedge
    forecasts: Forecasts
    labels: Labels
    correctors: Correctors
    filters: Filters
    shadows: Shadows
    true_cost: TrueCost
    reach: Constant  # (input, channel): the largest offset that a disturbance of unit peak can call for
    steady_offset: Constant
    from_channels: Constant
    loudness: Loudness
    peaks: Array  # (channel): of the disturbance, lately
    observed: Array  # (input, bandwidth): the observers' offsets
    offsets: Array  # (input, member)
    history: Array  # a ring of past d, from which a later algorithm can warm-start
    innovation: Scratch  # with outliers cut down, as is the next
    d: Scratch
    losses: Scratch
    levels: Scalars
    now: Scalars
    boldness: float
    lag: float  # the steps ahead that hold 90% of the ideal offset's response
    disturbance_lags: int
    forecast_lags: int
    mixing: int  # without it the mixture is the blend, and the other members take no time
    labelling: int  # whether the labels are kept even so


def pool(model: Model, signals: int, order: int, *, lean: bool = False, previews: bool = False) -> Pool:
    """`signals` is the number of the user's measured signals, and `order` the longest that an autoregression may be."""
    (n, m), from_channels = model.plant.B.shape, model.channels[1]
    kick, (p, channels) = model.G @ from_channels, from_channels.shape
    ideal = Anticipation(model, kick)
    response, book = ideal.whole(), labels.labels(model)
    lag, wait, steady = float(ideal.span(response, LAG_TAIL)), book.pending.shape[1], ideal.tails(response)[:, 0]
    longest = min(order, max(SURE_ORDER, MOST_STAGES // channels))
    mixing = not lean or signals > 0  # only the other members can use signals
    designs = [design._replace(order=min(design.order, longest)) for design in (DESIGNS if mixing else LEAN_DESIGNS)]
    bank = filters.filters(m, channels, signals, n, wait)
    lags = min(LAGGED_DISTURBANCES // channels, bank.taps.shape[3]), max(2, LAGGED_FORECASTS // max(signals, 1))
    features = 1 + (2 + len(CONTRASTS)) * m + lags[0] * channels + lags[1] * signals
    _checks.affordable("the controller", features * max(features, wait), "Use fewer inputs or forecasts")
    prior = np.full(MIXTURE, (1 - LQR_PRIOR - BLEND_PRIOR) / (MIXTURE - 2))
    prior[[LQR, BLEND]] = LQR_PRIOR, BLEND_PRIOR
    weights = model.scales**2
    return Pool(
        meta=hedge(prior if mixing else np.eye(MIXTURE)[BLEND]),
        forecasts=forecasts.forecasts(
            designs, response if mixing else _shortened(ideal, response, steady), steady, lean=not mixing
        ),
        labels=book,
        correctors=correctors.correctors(m, features, wait),
        filters=bank,
        shadows=shadows.shadows(model, MIXTURE + 1),
        true_cost=true_cost.true_cost(model),
        reach=np.ascontiguousarray(abs(response).sum(axis=1).T + abs(steady - response.sum(axis=1)).T),
        peaks=np.zeros(channels),
        steady_offset=np.ascontiguousarray(model.steady(model.optimum[0], model.G)),
        from_channels=np.ascontiguousarray(from_channels),
        loudness=Loudness(weights, weights @ model.G[:n] ** 2, weights @ kick[:n] ** 2),
        observed=np.zeros((m, len(BANDWIDTHS))),
        offsets=np.zeros((m, MIXTURE + 1)),
        history=np.zeros((4 * order, channels)),
        innovation=np.zeros(p),
        d=np.zeros(channels),
        losses=np.zeros(MIXTURE + 1),
        levels=levels.levels(),
        now=scalars(unit=0.0, ripe=0),
        boldness=BOLDNESS * lag**LAG_POWER,
        lag=lag,
        disturbance_lags=lags[0],
        forecast_lags=lags[1],
        mixing=int(mixing),
        labelling=int(previews),
    )


def _shortened(ideal: Anticipation, response: Array, steady: Array) -> Array:
    """A lean pool folds four steps of the response at a time, so it leaves out a faint tail, but for its sum."""
    short = response[:, : max(ideal.span(response, LEAN_TAIL), LEAN_SPAN)].copy()
    later = short[:, short.shape[1] // 2 :]
    later += (steady - short.sum(axis=1))[:, None] / later.shape[1] * (short.shape != response.shape)
    return short


@kernel
def predict(pool: Pool, loop: Loop, feedforward: Array, learning: bool) -> None:
    """Learns from the last round if `learning`, and sets every member's offset, and the mixture's."""
    _admit(pool, loop, learning)
    surplus = pool.true_cost.surplus[: len(pool.true_cost.surplus) if learning and loop.now[0]["priced"] else 0]
    if pool.mixing:
        _mix(pool, loop, feedforward, surplus, learning)
    else:
        forecasts.hear(pool.forecasts, pool.d, learning and pool.levels[0]["peak"] > 0.0)
        _follow_blend(pool, loop, feedforward, surplus, learning)
    for c in range(len(pool.d)):
        most = OVERSHOOT * pool.peaks[c]
        loop.sensing.bridge.expected[c] = min(max(forecasts.next_value(pool.forecasts, c), -most), most)


@kernel
def _follow_blend(pool: Pool, loop: Loop, feedforward: Array, surplus: Array, learning: bool) -> None:
    """One observer meets what the channels leave out. The mixture's shadow runs only to price another cost."""
    bank, priced = pool.forecasts, loop.now[0]["priced"]
    if priced:
        _price(pool, loop, surplus)
    if pool.labelling:
        labels.gather(pool.labels, pool.innovation, surplus)
        pool.now[0]["ripe"] = learning and loop.now[0]["steps"] >= pool.labels.pending.shape[1]
    for k in range(len(pool.offsets)):
        left, most = dot(pool.steady_offset[k], pool.innovation), OVERSHOOT * dot(pool.reach[k], pool.peaks)
        for c in range(len(pool.d)):
            left -= bank.steady[c, k] * pool.d[c]
        pool.observed[k, 0] = flushed(pool.observed[k, 0] + LEAN_BANDWIDTH * (left - pool.observed[k, 0]))
        pool.offsets[k, MIXTURE] = min(max(bank.blend[k], -most), most) + pool.observed[k, 0]
    if priced:
        true_cost.follow(pool.true_cost, loop, pool.innovation, feedforward)
        shadows.act(pool.shadows, pool.offsets)
        true_cost.place(pool.true_cost, loop, pool.shadows.effects)


@kernel
def _mix(pool: Pool, loop: Loop, feedforward: Array, surplus: Array, learning: bool) -> None:
    now, heard = pool.now[0], learning and pool.levels[0]["peak"] > 0.0
    _price(pool, loop, surplus)
    labels.gather(pool.labels, pool.innovation, surplus)
    filters.listen(pool.filters, pool.d, loop.forecast)
    features = pool.correctors.features[loop.now[0]["steps"] % len(pool.correctors.features)]
    now["ripe"] = learning and now["unit"] > 0.0 and loop.now[0]["steps"] >= len(pool.correctors.features)
    if now["ripe"]:
        correctors.teach(pool.correctors, features, pool.labels.ripe)
        filters.descend(pool.filters, pool.labels.ripe)
    if learning:
        _reweigh(pool)
    forecasts.hear(pool.forecasts, pool.d, heard)
    true_cost.follow(pool.true_cost, loop, pool.innovation, feedforward)
    _describe(pool, features)
    _propose(pool, features, len(loop.forecast) == 0 and not loop.now[0]["priced"])
    shadows.act(pool.shadows, pool.offsets)
    true_cost.place(pool.true_cost, loop, pool.shadows.effects)


@kernel
def forget_taps(pool: Pool) -> None:
    """A filter that learnt from a runaway would keep it up, so it starts again."""
    if pool.mixing:
        clear(pool.filters.taps.ravel())


@kernel
def trace(pool: Pool, paths: Array) -> None:
    """The disturbances to come, as (channel, step ahead)."""
    forecasts.trace(pool.forecasts, paths)
    for c in range(len(paths)):
        most = OVERSHOOT * pool.peaks[c]
        for step in range(paths.shape[1]):
            paths[c, step] = min(max(paths[c, step], -most), most)


@kernel
def _admit(pool: Pool, loop: Loop, learning: bool) -> None:
    """Sets the disturbance that the members see."""
    sensing, loudness, p = loop.sensing, pool.loudness, len(pool.innovation)
    energy = reach = 0.0
    for i in range(p):
        energy += loudness.readings[i] * sensing.innovation[i] ** 2
        reach += loudness.readings[i] * sensing.y_op[i] ** 2
    for i in range(len(loudness.states)):
        reach += loudness.states[i] * sensing.point[i] ** 2
    shrink = levels.admit(pool.levels, energy if energy > ROUND_OFF * reach else 0.0) if learning else 1.0
    for i in range(p):
        pool.innovation[i] = shrink * sensing.innovation[i]
    for c in range(len(pool.d)):
        audible = sensing.d[c] ** 2 * loudness.channels[c] > ROUND_OFF * (reach + energy)
        pool.d[c] = pool.history[loop.now[0]["steps"] % len(pool.history), c] = (
            shrink * sensing.d[c] if audible else 0.0
        )
        pool.peaks[c] = flushed(max(levels.PEAK_DECAY * pool.peaks[c], abs(pool.d[c]) * sensing.now[0]["measured"]))


@kernel
def _price(pool: Pool, loop: Loop, surplus: Array) -> None:
    """The members' losses in the last round, and the unit that they are measured in."""
    now, size, cost = pool.now[0], pool.levels[0]["peak"], pool.true_cost
    clear(pool.losses)
    if len(surplus) > 0:
        true_cost.compare(cost, loop)
        size += abs(loop.queries.values[true_cost.PLAIN]) / cost.now[0]["curvature"]
        for j in range(len(surplus)):
            add_scaled(pool.losses, surplus[j], pool.shadows.effects[cost.costed[j]])
    now["unit"] = flushed(max(levels.PEAK_DECAY * now["unit"], size))
    shadows.advance(pool.shadows, pool.offsets, pool.innovation, pool.losses)


@kernel
def _reweigh(pool: Pool) -> None:
    meta, now = pool.meta, pool.now[0]
    if now["unit"] > 0.0:
        for i in range(MIXTURE):
            meta.losses[i] = min(max((pool.losses[i] - pool.losses[MIXTURE]) / now["unit"], -1e15), 1e15)
        centre_losses(meta)
        reweigh_by_variance(meta, pool.boldness, 1e-24, SHARE, FORGETTING)  # round-off moves nothing


@kernel
def _describe(pool: Pool, features: Array) -> None:
    """For each input the blend's offset, its contrasts and LQR's own action; 1; the last disturbances and signals."""
    bank, m, plain = pool.forecasts, len(pool.offsets), pool.true_cost.plain
    for k in range(m):
        features[k], features[m + k] = bank.blend[k], plain[len(plain) - m + k]
        for i in range(len(CONTRASTS)):
            features[(2 + i) * m + k] = bank.offsets[k, CONTRASTS[i]] - bank.blend[k]
    at = (2 + len(CONTRASTS)) * m + 1
    features[at - 1] = 1.0
    for c in range(len(pool.filters.history)):
        lags = pool.disturbance_lags if c < len(pool.d) else pool.forecast_lags
        assign(features[at : at + lags], filters.recent(pool.filters, c))
        at += lags


@kernel
def _propose(pool: Pool, features: Array, blind: bool) -> None:
    """The observers see the whole innovation, so they also meet a disturbance that E leaves out.

    A model of a clean signal answers a surprise with a wild forecast. So no offset that rests on the past disturbance
    alone, as all do if the pool is `blind` to other signals and costs, goes beyond what its peak can call for.
    """
    bank = pool.forecasts
    for k in range(len(pool.offsets)):
        offsets, observed, steady = pool.offsets[k], pool.observed[k], dot(pool.steady_offset[k], pool.innovation)
        for i in range(FILTERS, OBSERVERS):
            offsets[i] = filters.output(pool.filters, i - FILTERS, k, 0)
        for i in range(len(observed)):
            offsets[OBSERVERS + i] = observed[i] = flushed(observed[i] + BANDWIDTHS[i] * (steady - observed[i]))
        assign(offsets[FORECASTERS:BLEND], bank.offsets[k])
        offsets[BLEND] = bank.blend[k]
        for i in range(CORRECTORS, MIXTURE):
            offsets[i] = bank.blend[k] + correctors.correction(pool.correctors, i - CORRECTORS, k, features)
        most = OVERSHOOT * dot(pool.reach[k], pool.peaks)
        for i in range(FORECASTERS, MIXTURE if blind else CORRECTORS):
            offsets[i] = min(max(offsets[i], -most), most)
        offsets[MIXTURE] = dot(pool.meta.weights, offsets)
