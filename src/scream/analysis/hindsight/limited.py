"""The cheapest run of all under limits and prices: one quadratic program over the whole record."""

from typing import Any

import numpy as np
from scipy import sparse

from scream._checks import Array
from scream.analysis.hindsight.solving import cvxpy, minimise
from scream.models.costs import QuadraticCost
from scream.models.limits import Actuator
from scream.simulation.account import Account
from scream.simulation.runs import Simulation, charged_run

MAX_ENTRIES = 1_000_000  # of the program's banded matrix: about half a minute


def clairvoyant_within(books: Account, actuator: Actuator, like: Simulation) -> Simulation:
    """Knows all of `like.disturbance`, and keeps the limits. `like` is any good run: it shows the signals' sizes."""
    plant, (cost,), d = books.plant, books.costs, like.disturbance
    assert isinstance(cost, QuadraticCost)
    steps, (size, m), n = len(d), plant.B.shape, len(books.model.A)
    if steps * (size + m * (1 + plant.delay)) ** 2 > MAX_ENTRIES:
        raise ValueError("the run is too large to be solved under its limits")
    cp, worth = cvxpy(), float(abs(like.costs).mean()) or 1.0
    x_sizes, u_sizes = _sizes(like.states - plant.x_op), _sizes(like.actions - plant.u_op)
    x, u = cp.Variable((steps + 1, size)), cp.Variable((steps, m))  # less the operating point, in those sizes
    acting = sparse.eye_array(steps, k=-min(plant.delay, steps)) @ u
    A, B, E = (each / x_sizes[:, None] for each in (plant.A * x_sizes, plant.B * u_sizes, plant.E))
    constraints = [x[0] == 0, x[1:] == x[:-1] @ A.T + acting @ B.T + d @ E.T]
    first = (books.first_action - plant.u_op) / u_sizes
    moves = u - cp.vstack([first[None], u[:-1]])
    constraints += _within(u, *((bound - plant.u_op) / u_sizes for bound in (actuator.lowest, actuator.highest)))
    constraints += _within(moves, -actuator.fastest / u_sizes, actuator.fastest / u_sizes)

    errors = cp.hstack([x[:-1, :n] - books.targets[:steps] / x_sizes[:n], u])
    terms = _squares(errors, cost.joint / worth, np.append(x_sizes[:n], u_sizes))
    terms += _squares(moves, cost.moves / worth, u_sizes)
    if "price" in books.signals:
        terms.append(cp.sum(cp.multiply(books.signals["price"][:steps] * u_sizes / worth, u)))
    for zone in books.zones:
        priced = zone.weights > 0
        scale, excess = np.sqrt(zone.weights[priced] / worth), cp.Variable((steps, priced.sum()))
        bounds = ((bound[:steps] - zone.origin)[:, priced] * scale for bound in (zone.lowest, zone.highest))
        constraints += _within(x[:-1] @ ((zone.readout[priced] * x_sizes).T * scale) - excess, *bounds)
        terms.append(cp.sum_squares(excess))
    minimise(sum(terms), constraints)

    # An unstable plant would blow up the solver's round-off, so its states are taken as they are, and not replayed.
    states = plant.x_op + x.value * x_sizes
    actions = np.clip(plant.u_op + u.value * u_sizes, actuator.lowest, actuator.highest)
    return charged_run(books, states[:-1], actions, states[-1], d, cost)


def _sizes(rows: Array) -> Array:
    sizes = np.sqrt(np.square(rows).mean(axis=0))
    return np.where(sizes > 0, sizes, sizes.max() or 1.0)


def _squares(rows: Any, weights: Array, sizes: Array) -> list[Any]:
    values, vectors = np.linalg.eigh(weights * np.outer(sizes, sizes))
    kept = values > 1e-14 * values.max()
    return [cvxpy().sum_squares(rows @ (vectors[:, kept] * np.sqrt(values[kept])))] if kept.any() else []


def _within(rows: Any, lowest: Array, highest: Array) -> list[Any]:
    low, high = (np.broadcast_to(bound, rows.shape) for bound in (lowest, highest))
    below, above = np.isfinite(low), np.isfinite(high)
    return [
        *([rows[below] >= low[below]] if below.any() else []),
        *([rows[above] <= high[above]] if above.any() else []),
    ]
