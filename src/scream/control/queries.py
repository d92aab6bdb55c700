"""The query points, at which a policy wants a round's cost, once that is revealed."""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import dot
from scream._sparse import Sparse, row_dot, sparse
from scream._state import Constant
from scream.models.model import Model


class Queries(NamedTuple):
    """A point is (x - reference, u - u_op), and then the last u if moves cost."""

    nominal: Sparse  # weighs x and u
    moves: Constant  # empty if they are free
    points: Array
    values: Array
    gradients: Array


def queries(model: Model, count: int) -> Queries:
    moves, shape = model.nominal.moves, (count, len(model.costed))
    charged = moves.copy() if moves.any() else np.zeros((0, 0))
    return Queries(sparse(model.nominal.joint), charged, np.zeros(shape), np.zeros(count), np.zeros(shape))


@kernel
def price(queries: Queries, weights: Array) -> None:
    """Prices x and u with these quadratic weights, or with the nominal ones if they are empty."""
    for i in range(len(queries.points)):
        point, queries.values[i] = queries.points[i], 0.0
        for j in range(len(point) - len(queries.moves)):
            half = dot(weights[j], point) if len(weights) > 0 else row_dot(queries.nominal, j, point)
            queries.values[i] += half * point[j]
            queries.gradients[i, j] = 2.0 * half


@kernel
def add_moves(queries: Queries) -> None:
    m = len(queries.moves)
    for i in range(len(queries.points)):
        last = queries.points.shape[1] - m
        action, before = queries.points[i, last - m : last], queries.points[i, last:]
        for k in range(m):
            half = dot(queries.moves[k], action) - dot(queries.moves[k], before)
            queries.values[i] += half * (action[k] - before[k])
            queries.gradients[i, last - m + k] += 2.0 * half
            queries.gradients[i, last + k] = -2.0 * half
