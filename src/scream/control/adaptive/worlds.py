"""Plants that the real one may resemble more than its model does, each in a loop with K."""

import numpy as np

from scream._checks import Array
from scream.models.model import Model
from scream.models.riccati import spectral_radius

# (actuator gain, extra steps of delay, factor on the resonant frequencies).
WORLDS = (
    (1.0, 0, 1.0),
    *((gain, 1, 1.0) for gain in (0.5, 0.7, 1.0, 1.4, 2.0)),
    (0.5, 0, 1.0),
    (2.0, 0, 1.0),
    (1.0, 2, 1.0),
    (1.0, 0, 0.8),
    (1.0, 0, 1.2),
)


def supposed_worlds(model: Model) -> list[tuple[Array, Array]]:
    """For each world, the maps from its state and the offset to its next state, and to x and u. The model is first."""
    longest = max(delay for _, delay, _ in WORLDS)
    own, *others = (_world(model, longest, *world) for world in WORLDS)
    others = [world for world in others if not np.array_equal(world[0], own[0])]  # with no resonance to move
    # K is taken to stabilise the real plant, so a world in which it does not is not the real one.
    return [own, *(world for world in others if spectral_radius(world[0][:, : len(world[0])]) < 1)]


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


def cost_to_go(dynamics: Array, readout: Array, weights: Array, doublings: int) -> Array:
    """Of a state and one offset, over the next 2^doublings steps."""
    power, total = np.pad(dynamics, ((0, dynamics.shape[1] - len(dynamics)), (0, 0))), readout.T @ weights @ readout
    for _ in range(doublings):
        total, power = total + power.T @ total @ power, power @ power
    return total


def _retuned(A: Array, factor: float) -> Array:
    modes, shapes = np.linalg.eig(A)
    ringing = abs(modes.imag) > 1e-3 * abs(modes)
    if factor == 1.0 or not ringing.any():
        return A
    shift = np.where(ringing, modes * np.expm1(1j * (factor - 1) * np.angle(modes)), 0)
    return np.asarray(A + ((shapes * shift) @ np.linalg.pinv(shapes, rcond=1e-14)).real)
