"""The points at which a policy wants a round's cost, once that is revealed."""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import dot
from scream._sparse import Sparse, row_dot, sparse
from scream._state import Constant
from scream.models.model import Model


class Probes(NamedTuple):
    """A point is (x - reference, u - u_op), and then the last u if moves cost."""

    nominal: Sparse  # weighs x and u
    moves: Constant  # empty if they are free
    points: Array
    values: Array
    gradients: Array


def probes(model: Model, count: int) -> Probes:
    moves, shape = model.nominal.moves, (count, len(model.costed))
    charged = moves.copy() if moves.any() else np.zeros((0, 0))
    return Probes(sparse(model.nominal.joint), charged, np.zeros(shape), np.zeros(count), np.zeros(shape))


@kernel
def price(probes: Probes, weights: Array) -> None:
    """Prices x and u with these quadratic weights, or with the nominal ones if they are empty."""
    for i in range(len(probes.points)):
        point, probes.values[i] = probes.points[i], 0.0
        for j in range(len(point) - len(probes.moves)):
            half = dot(weights[j], point) if len(weights) > 0 else row_dot(probes.nominal, j, point)
            probes.values[i] += half * point[j]
            probes.gradients[i, j] = 2.0 * half


@kernel
def add_moves(probes: Probes) -> None:
    m = len(probes.moves)
    for i in range(len(probes.points)):
        last = probes.points.shape[1] - m
        action, before = probes.points[i, last - m : last], probes.points[i, last:]
        for k in range(m):
            half = dot(probes.moves[k], action) - dot(probes.moves[k], before)
            probes.values[i] += half * (action[k] - before[k])
            probes.gradients[i, last - m + k] += 2.0 * half
            probes.gradients[i, last + k] = -2.0 * half
