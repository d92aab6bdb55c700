"""Falls back toward K when the learnt offset may be doing harm.

A wrong model puts the controller's own actions into the recovered disturbance, so the shadow loops cannot
see the harm. But in any supposed world, the effect of our offsets is a known filter of them, and the
measured run less that effect is what plain K would have done there. The guard keeps a few such worlds.
When the offset is near its best on a right model, the run is uncorrelated with every such filter, and each
world finds that the offset helps. When the offset excites the plant, the nearest world finds that it hurts.
"""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import Scalars, kernel, scalars
from scream._linalg import add_product, assign, dot, flushed, product, quadratic_form
from scream.control.loop import FINE, NEWS, Loop, limited
from scream.control.model import Model
from scream.control.riccati import spectral_radius

# The supposed worlds: (actuator gain, extra steps of delay, factor on the resonant frequencies).
WORLDS = (
    (1.0, 0, 1.0),
    *((gain, 1, 1.0) for gain in (0.5, 0.7, 1.0, 1.4, 2.0)),
    (0.5, 0, 1.0),
    (2.0, 0, 1.0),
    (1.0, 2, 1.0),
    (1.0, 0, 0.8),
    (1.0, 0, 1.2),
)
TOLERANCES = (1.0, 0.2)  # the harm that is put down to chance, over a short and a long window
GROWTH = 1e4  # of the disturbance's energy, without a jump: the sign of an error that no world resembles
BACK_OFF = 0.35  # the part of its authority that the offset gets back after a fallback
RINGING = 0.05  # the part of a world's own cost-to-go that counts at once; more would raise false alarms
STRIKE_MEMORY = 1e4  # steps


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
    misfit: Array  # a quadratic form: the cost-to-go of the part of an innovation that E cannot explain
    visible: Array  # the same for the effect of an action
    point: Array  # the last step's x and u
    scratch: Array
    now: Scalars
    lag: float


def guard(model: Model, lag: float) -> Guard:
    plant, longest = model.plant, max(world[1] for world in WORLDS)
    (n, m), worlds = plant.B.shape, [_world(model, longest, *world) for world in WORLDS]
    size = len(worlds[0][0])
    # K is taken to stabilise the real plant, so a world in which it does not is not the real one.
    worlds[1:] = [world for world in worlds[1:] if spectral_radius(world[0][:, :size]) < 1]
    dynamics, readouts = (np.array(matrices) for matrices in zip(*worlds, strict=True))

    P, (to_channels, from_channels) = model.optimum[1], model.channels
    unexplained = model.G - model.G @ from_channels @ to_channels
    direct = unexplained @ plant.B if plant.C is None else np.zeros((model.size, m))
    visible = direct.T @ P @ direct
    if not (np.diag(visible) > 1e-4 * np.diag(plant.B.T @ P[:n, :n] @ plant.B)).all():
        visible[...] = 0.0  # an error in some input's effect would pass for a disturbance
    weights = model.nominal._joint
    now = scalars(
        authority=1.0, ceiling=1.0, strikes=0.0, hold=0, heard=0, trusted=0.0, lately=0.0, misfit=0.0, visible=0.0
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
        stored=np.array([(P[:n, :n] + RINGING * _cost_to_go(*world, weights)[:n, :n]) for world in worlds]),
        misfit=unexplained.T @ P @ unexplained,
        visible=visible,
        point=np.zeros(n + m),
        scratch=np.zeros(size + n + m),
        now=now,
        lag=lag,
    )


def _world(model: Model, longest: int, gain: float, delay: int, tuning: float) -> tuple[Array, Array]:
    """The loop of K around a supposed plant. Its state is x, the past actions and, with sensors, z."""
    plant = model.plant
    (n, m), sensed = plant.B.shape, plant.C is not None
    slots = plant.delay + longest
    rows = np.eye(n + slots * m + model.size * sensed + m)
    x, past, z, offset = np.split(rows, [n, n + slots * m, len(rows) - m])
    if not sensed:
        z = np.vstack([x, past[len(past) - plant.delay * m :]])
    u = offset - model.K @ z
    actions = np.vstack([past, u])  # oldest first
    acting = (longest - delay) * m
    following = [_retuned(plant.A, tuning) @ x + gain * plant.B @ actions[acting : acting + m], actions[m:]]
    if plant.C is not None:
        predicted = model.A @ z + model.B @ u
        following.append(predicted + model.G @ plant.C @ (following[0] - predicted[:n]))
    return np.vstack(following), np.vstack([z[:n], u])


def _cost_to_go(dynamics: Array, readout: Array, weights: Array) -> Array:
    """Over the next 1,024 steps."""
    power, seen = dynamics[:, : len(dynamics)], readout[:, : len(dynamics)]
    total = seen.T @ weights @ seen
    for _ in range(10):
        total, power = total + power.T @ total @ power, power @ power
    return total


def _retuned(A: Array, factor: float) -> Array:
    modes, shapes = np.linalg.eig(A)
    ringing = abs(modes.imag) > 1e-3 * abs(modes)
    if factor == 1.0 or not ringing.any():
        return A
    shift = np.where(ringing, modes * np.expm1(1j * (factor - 1) * np.angle(modes)), 0)
    return np.asarray(A + ((shapes * shift) @ np.linalg.pinv(shapes, rcond=1e-14)).real)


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
    refuted = _model_fits(guard, loop)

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
    """Prices the last step in every world, and says whether plain K has done clearly better in any.

    Harm that the model itself shows does not count: Hedge deals with that, or the true cost asks for it.
    """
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
    without, moved = guard.scratch[size:], guard.scratch[:size]
    for i in range(len(guard.effects)):
        assign(without, point)
        add_product(without, -1.0, guard.readouts[i], guard.effects[i])
        would_pay = quadratic_form(nominal, without)
        owed, would_owe = quadratic_form(guard.stored[i], point[:n]), quadratic_form(guard.stored[i], without[:n])
        guard.would_owe[i] = flushed(max(release * 0.9 * guard.would_owe[i], would_owe))
        for j in range(len(guard.paid)):
            guard.would_pay[i, j] = flushed(release * guard.forgetting[j] * guard.would_pay[i, j] + would_pay)
            tolerance = 1.0 + unripe + guard.tolerances[j] / (1.0 + min(2.0 * now["strikes"], 1.5))
            ours, on_model = guard.paid[j], guard.would_pay[0, j]
            if ours > on_model > 0.0:
                ours = on_model * max(0.5, on_model / ours)
            theirs = guard.would_pay[i, j]
            if j == 0:  # one instant's stored energy is too noisy for the long window's tolerance
                ours, theirs = ours + owed, theirs + guard.would_owe[i]
            else:  # and that tolerance needs its window filled
                tolerance += 20.0 / (1 + now["heard"])
            harmful |= ours > tolerance * abs(theirs) + 1e-150
        product(moved, guard.dynamics[i], guard.effects[i])
        for j in range(size):
            guard.effects[i, j] = flushed(moved[j])
    for j in range(n):
        point[j] = loop.state[j] - loop.reference[j]
    return harmful


@kernel
def _model_fits(guard: Guard, loop: Loop) -> bool:
    """Whether the actions' effects are seen to be within 1% of the model's, which refutes the other worlds."""
    now, fading, action = guard.now[0], guard.forgetting[0], guard.point[len(loop.reference) :]
    now["misfit"] = flushed(fading * now["misfit"] + quadratic_form(guard.misfit, loop.innovation))
    now["visible"] = flushed(fading * now["visible"] + quadratic_form(guard.visible, action))
    return bool(abs(now["misfit"]) < 1e-4 * now["visible"])


@kernel
def record_offset(guard: Guard, loop: Loop) -> None:
    """Notes how much of the offset gets through the actuator's limits."""
    size = guard.dynamics.shape[1]
    for k in range(len(loop.action)):
        plain = loop.actuator.rest[k] + loop.feedforward[k] - dot(loop.K[k], loop.state)
        ours = limited(loop.actuator, k, plain + loop.offset[k], loop.action[k])
        for i in range(len(guard.effects)):
            guard.effects[i, size + k] = ours - limited(loop.actuator, k, plain, loop.action[k])
