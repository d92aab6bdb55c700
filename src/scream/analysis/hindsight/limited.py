"""The cheapest run of all under limits and prices: one quadratic program over the whole record."""

from typing import Any

import numpy as np
from scipy import sparse

from scream._checks import Array
from scream._state import Indices
from scream.analysis.hindsight.solving import cvxpy, minimise
from scream.models.limits import Actuator
from scream.simulation.account import Account
from scream.simulation.runs import Simulation, charged_run
from scream.simulation.varying import felt, stages

MAX_ENTRIES = 1_000_000  # of the program's banded matrix: about half a minute


def clairvoyant_within(books: Account, actuator: Actuator, like: Simulation) -> Simulation:
    """Knows all of `like.disturbance`, and keeps the limits. `like` is any good run: it shows the signals' sizes."""
    plant, d = books.plant, like.disturbance
    plants, at = stages(plant, len(d))
    steps, (size, m), n = len(d), plant.B.shape, len(books.model.A)
    if steps * (size + m * (1 + max(each.delay for each in plants))) ** 2 > MAX_ENTRIES:
        raise ValueError("the run is too large to be solved under its limits")
    cp, worth = cvxpy(), float(abs(like.costs).mean()) or 1.0
    x_sizes, u_sizes = _sizes(like.states - plant.x_op), _sizes(like.actions - plant.u_op)
    x, u = cp.Variable((steps + 1, size)), cp.Variable((steps, m))  # less the operating point, in those sizes
    sent = np.arange(steps) - np.array([each.delay for each in plants])[at]
    acting = sparse.csr_array((1.0 * (sent >= 0), (np.arange(steps), np.maximum(sent, 0))), (steps, steps)) @ u
    A = np.array([each.A for each in plants]) * x_sizes / x_sizes[:, None]
    B = np.array([each.B for each in plants]) * u_sizes / x_sizes[:, None]
    constraints = [x[0] == 0, x[1:] == _times(A, at, x[:-1]) + _times(B, at, acting) + felt(plant, d) / x_sizes]
    first = (books.first_action - plant.u_op) / u_sizes
    moves = u - cp.vstack([first[None], u[:-1]])
    constraints += _within(u, *((bound - plant.u_op) / u_sizes for bound in (actuator.lowest, actuator.highest)))
    constraints += _within(moves, -actuator.fastest / u_sizes, actuator.fastest / u_sizes)

    errors = cp.hstack([x[:-1, :n] - books.targets[:steps] / x_sizes[:n], u])
    joint, moving = (np.array([getattr(each, name) for each in books.costs]) / worth for name in ("joint", "moves"))
    terms = _squares(errors, joint, books.cost_at, np.append(x_sizes[:n], u_sizes))
    terms += _squares(moves, moving, books.cost_at, u_sizes)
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
    return charged_run(books, states[:-1], actions, states[-1], d, like.cost)


def _sizes(rows: Array) -> Array:
    sizes = np.sqrt(np.square(rows).mean(axis=0))
    return np.where(sizes > 0, sizes, sizes.max() or 1.0)


def _times(matrices: Array, at: Indices, rows: Any) -> Any:
    """Each row times the matrix of its step."""
    if len(matrices) == 1:
        return rows @ matrices[0].T
    cp, blocks = cvxpy(), sparse.bsr_array((matrices[at], np.arange(len(at)), np.arange(len(at) + 1))).tocsr()
    blocks.eliminate_zeros()
    return cp.reshape(blocks @ cp.vec(rows, order="C"), (len(at), matrices.shape[1]), order="C")


def _squares(rows: Any, weights: Array, at: Indices, sizes: Array) -> list[Any]:
    values, vectors = np.linalg.eigh(weights * np.outer(sizes, sizes))
    values[values <= 1e-14 * values.max()] = 0.0
    roots = (vectors * np.sqrt(values)[:, None]).transpose(0, 2, 1)[:, values.any(axis=0)]
    return [cvxpy().sum_squares(_times(roots, at, rows))] if roots.size else []


def _within(rows: Any, lowest: Array, highest: Array) -> list[Any]:
    low, high = (np.broadcast_to(bound, rows.shape) for bound in (lowest, highest))
    below, above = np.isfinite(low), np.isfinite(high)
    return [
        *([rows[below] >= low[below]] if below.any() else []),
        *([rows[above] <= high[above]] if above.any() else []),
    ]
