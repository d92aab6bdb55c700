"""Falls back toward K when the learnt offset may be doing harm.

A wrong model puts the controller's own actions into the recovered disturbance, so the shadow loops cannot
see the harm. But in any supposed world, the effect of our offsets is a known filter of them, and the
measured run less that effect is what plain K would have done there. The guard keeps a few such worlds.
When the offset is near its best on a right model, the run is uncorrelated with every such filter, and each
world finds that the offset helps. When the offset excites the plant, the nearest world finds that it hurts.
"""

import math
from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_product, assign, dot, flushed, product, quadratic_form
from scream._state import Scalars, scalars
from scream.control.adaptive.worlds import cost_to_go, supposed_worlds
from scream.control.loop import FINE, NEWS, Loop, law, limited
from scream.models.model import Model

TOLERANCES = (1.0, 0.2)  # the harm that is put down to chance, over a short and a long window
GROWTH = 1e4  # of the disturbance's energy, without a jump: the sign of an error that no world resembles
BACK_OFF = 0.35  # the part of its authority that the offset gets back after a fallback
RINGING = 0.05  # the part of a world's own cost-to-go that counts at once; more would raise false alarms
STRIKE_MEMORY = 1e4  # steps
STAKE = 0.5  # the cost that offsets may have on its way, as a part of what plain K pays in the short window
STAKE_GROWTH = 1.2  # in each step in which that holds them back


class Guard(NamedTuple):
    dynamics: Array  # (world, state, state + input); world 0 is the model itself
    readouts: Array  # (world, x and u, state + input)
    effects: Array  # (world, state + input): what our offsets have done there, then the latest offset
    would_pay: Array  # (world, window): discounted sums of what plain K would have paid
    would_owe: Array  # (world): the recent peak of the energy that plain K would have stored
    paid: Array  # (window), as are the next two
    forgetting: Array
    tolerances: Array
    stored: Array  # (world, x, x): the price of energy that is in the plant, but not yet paid for
    risks: Array  # (world, effect, effect): what the effects alone would cost over the next 16 steps
    credit: Array  # (world): how far the stake has grown
    misfit: Array  # a quadratic form: the cost-to-go of the part of an innovation that E cannot explain
    visible: Array  # the same for the effect of an action
    point: Array  # the last step's x and u
    scratch: Array
    now: Scalars
    lag: float


def guard(model: Model, lag: float) -> Guard:
    plant, worlds = model.plant, supposed_worlds(model)
    (n, m), size = plant.B.shape, len(worlds[0][0])
    dynamics, readouts = (np.array(matrices) for matrices in zip(*worlds, strict=True))

    P, (to_channels, from_channels) = model.optimum[1], model.channels
    unexplained = model.G - model.G @ from_channels @ to_channels
    direct = unexplained @ plant.B if plant.C is None else np.zeros((model.size, m))
    visible = direct.T @ P @ direct
    if not (np.diag(visible) > 1e-4 * np.diag(plant.B.T @ P[:n, :n] @ plant.B)).all():
        visible[...] = 0.0  # an error in some input's effect would pass for a disturbance
    weights = model.nominal._joint
    now = scalars(
        authority=1.0,
        ceiling=1.0,
        strikes=0.0,
        hold=0,
        heard=0,
        trusted=0.0,
        lately=0.0,
        misfit=0.0,
        visible=0.0,
        refuted=0,
    )
    return Guard(
        dynamics=dynamics,
        readouts=readouts,
        effects=np.zeros((len(worlds), size + m)),
        would_pay=np.zeros((len(worlds), 2)),
        would_owe=np.zeros(len(worlds)),
        paid=np.zeros(2),
        forgetting=1 - 1 / np.array([20 + 2 * lag, 200 + 10 * lag]),
        tolerances=np.array(TOLERANCES),
        stored=np.array([P[:n, :n] + RINGING * cost_to_go(*world, weights, 10)[:n, :n] for world in worlds]),
        risks=np.array([cost_to_go(*world, weights, 4) for world in worlds]),
        credit=np.zeros(len(worlds)),
        misfit=unexplained.T @ P @ unexplained,
        visible=visible,
        point=np.zeros(n + m),
        scratch=np.zeros(size + n + m),
        now=now,
        lag=lag,
    )


@kernel
def watch(guard: Guard, loop: Loop, nominal: Array, peak: float, sudden: bool) -> int:
    """Sets the authority. `peak` is the disturbance's recent peak, and `sudden` says that it has just jumped."""
    now = guard.now[0]
    now["heard"] = now["heard"] + 1 if peak > 0.0 else 0
    now["trusted"] = peak if sudden or now["heard"] < 5 else min(peak, 1.002 * now["trusted"])
    growing = peak > GROWTH * now["trusted"]
    if growing:
        now["trusted"] = peak
    harmful = _compare_worlds(guard, loop, nominal)
    refuted = now["refuted"] = _model_fits(guard, loop)

    now["strikes"] = flushed(now["strikes"] * (1.0 - 1.0 / STRIKE_MEMORY))
    if growing or (harmful and not refuted):
        now["hold"] = 10 + int(guard.lag)
        if now["authority"] > 0.0:
            now["ceiling"], now["authority"] = BACK_OFF * now["authority"], 0.0
            now["strikes"] += 1.0
            return NEWS
    elif now["hold"] > 0:
        now["hold"] -= 1
    else:  # the way back takes about 100 steps after one strike, and 8 times longer after each further one
        now["authority"] = now["ceiling"] = min(1.0, now["ceiling"] + 8.0 ** -now["strikes"] / 12.0)
    return FINE


@kernel
def _compare_worlds(guard: Guard, loop: Loop, nominal: Array) -> bool:
    """Prices the last step in every world, and says whether plain K has done clearly better in any."""
    now, n, size, point = guard.now[0], len(loop.reference), guard.dynamics.shape[1], guard.point
    for k in range(len(loop.action)):
        point[n + k] = loop.action[k] - loop.actuator.rest[k]
    paid, harmful = quadratic_form(nominal, point), False
    # After a wild transient the sums would blind the guard for long, so they are let go faster.
    now["lately"] = flushed(max(0.8 * now["lately"], paid))
    release = 0.1 if guard.paid[-1] > 1e8 * now["lately"] else 1.0
    for j in range(len(guard.paid)):
        guard.paid[j] = flushed(release * guard.forgetting[j] * guard.paid[j] + paid)
    unripe = 2.0 * guard.lag / (1 + now["heard"])  # at first, offsets have been paid for but have not yet paid off
    without, moved, excused = guard.scratch[size:], guard.scratch[:size], 1.0
    for i in range(len(guard.effects)):
        assign(without, point)
        add_product(without, -1.0, guard.readouts[i], guard.effects[i])
        would_pay = quadratic_form(nominal, without)
        product(moved, guard.dynamics[i], guard.effects[i])
        for j in range(size):
            guard.effects[i, j] = flushed(moved[j])
        for j in range(n):
            without[j] = loop.state[j] - loop.reference[j]
        owed = quadratic_form(guard.stored[i], without[:n])
        add_product(without[:n], -1.0, guard.readouts[i, :n], guard.effects[i])
        would_owe = quadratic_form(guard.stored[i], without[:n])
        guard.would_owe[i] = flushed(max(release * 0.9 * guard.would_owe[i], would_owe))
        if i == 0 and owed > 0.0:
            excused = _beyond_the_model(owed, guard.would_owe[0]) / owed
        for j in range(len(guard.paid)):
            guard.would_pay[i, j] = flushed(release * guard.forgetting[j] * guard.would_pay[i, j] + would_pay)
            tolerance = 1.0 + unripe + guard.tolerances[j] / (1.0 + min(2.0 * now["strikes"], 1.5))
            ours, theirs = _beyond_the_model(guard.paid[j], guard.would_pay[0, j]), guard.would_pay[i, j]
            if j == 0:  # one instant's stored energy is too noisy for the long window's tolerance
                ours, theirs = ours + excused * owed, theirs + guard.would_owe[i]
            else:  # and that tolerance needs its window filled
                tolerance += 20.0 / (1 + now["heard"])
            harmful |= ours > tolerance * abs(theirs) + 1e-150
    for j in range(n):
        point[j] = loop.state[j] - loop.reference[j]
    return harmful


@kernel
def _beyond_the_model(ours: float, on_model: float) -> float:
    """Our cost, less the harm that the model itself shows: Hedge deals with that, or the true cost asks for it."""
    return on_model * max(0.5, on_model / ours) if ours > on_model >= 0.0 else ours


@kernel
def _model_fits(guard: Guard, loop: Loop) -> bool:
    """Whether the actions' effects are seen to be within 1% of the model's, which refutes the other worlds."""
    now, fading, action = guard.now[0], guard.forgetting[0], guard.point[len(loop.reference) :]
    now["misfit"] = flushed(fading * now["misfit"] + quadratic_form(guard.misfit, loop.innovation))
    now["visible"] = flushed(fading * now["visible"] + quadratic_form(guard.visible, action))
    return bool(abs(now["misfit"]) < 1e-4 * now["visible"])


@kernel
def apply_offset(guard: Guard, loop: Loop, wanted: Array) -> None:
    """Sets the offset, and notes how much of it gets through the actuator's limits."""
    now, size = guard.now[0], guard.dynamics.shape[1]
    part = now["authority"]
    for i in range(1, 0 if now["refuted"] else len(guard.risks)):
        part = _affordable_part(guard, i, wanted, part)
    for k in range(len(loop.action)):
        loop.offset[k] = part * wanted[k]
        plain = law(loop, k, loop.state, 0.0)
        ours = limited(loop.actuator, k, plain + loop.offset[k], loop.action[k])
        for i in range(len(guard.effects)):
            guard.effects[i, size + k] = ours - limited(loop.actuator, k, plain, loop.action[k])


@kernel
def _affordable_part(guard: Guard, i: int, wanted: Array, part: float) -> float:
    """Harm shows only some steps after its cause, so what the offsets stake in world i may only grow slowly."""
    size, risks = guard.dynamics.shape[1], guard.risks[i]
    effects, committed, cross, own = guard.effects[i, :size], 0.0, 0.0, 0.0
    for j in range(size):
        committed += effects[j] * dot(effects, risks[j])
    for k in range(len(wanted)):
        cross += wanted[k] * dot(effects, risks[size + k])
        own += wanted[k] * dot(wanted, risks[size + k, size:])
    risk = committed + part * (2.0 * cross + part * own)
    stake = STAKE * (1.0 + guard.credit[i]) * abs(guard.would_pay[i, 0] + guard.would_owe[i])
    if guard.now[0]["authority"] == 0.0:
        guard.credit[i] = 0.0
    elif 3.0 * risk > stake > 0.0:  # room is made in advance, so that a steady run is not held back
        guard.credit[i] = min((STAKE_GROWTH if risk > stake else 1.02) * (1.0 + guard.credit[i]) - 1.0, 1e12)
    else:
        guard.credit[i] = flushed(0.999 * guard.credit[i])
    if risk <= stake or stake == 0.0 or own <= 0.0:
        return part
    safest = -cross / own
    return float(min(max(safest + math.sqrt(max(safest * safest + (stake - committed) / own, 0.0)), 0.0), part))
