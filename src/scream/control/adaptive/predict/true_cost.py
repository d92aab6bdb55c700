"""How the cost that is revealed differs from the nominal one, along the mixture's own loop."""

from typing import NamedTuple

import numpy as np

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import flushed
from scream._sparse import Sparse, multiply, row_dot, sparse
from scream._state import ConstantIndices, Scalars, Scratch, scalars
from scream.control.loop import Loop
from scream.models.model import Model

PLAIN, MIXED = range(2)  # the queries
CURVATURE_MEMORY = 0.98  # some 50 steps: the cost's scale may change, and a step's ratio alone is noisy


class TrueCost(NamedTuple):
    feedback: Sparse  # -K
    costed: ConstantIndices  # where a query point's x and u stand in [z; u]
    plain: Array  # [z; u] in LQR's own loop
    surplus: Scratch  # the gradient, in units of the nominal cost, less the nominal one
    following: Scratch
    now: Scalars


def true_cost(model: Model) -> TrueCost:
    costed, size = model.costed[: sum(model.plant.B.shape)].astype(np.int64), model.size
    now = scalars(bend=0.0, nominal_bend=0.0, curvature=1.0)
    return TrueCost(
        sparse(-model.optimum[0]), costed, np.zeros(len(model.joint)), np.zeros(len(costed)), np.zeros(size), now
    )


@kernel
def compare(cost: TrueCost, loop: Loop) -> None:
    """Sets `surplus`. The true cost is first divided by how many times more curved it is between the queries."""
    now, queries, gap, bend, nominal_bend = cost.now[0], loop.queries, cost.surplus, 0.0, 0.0
    for j in range(len(gap)):
        gap[j] = queries.points[MIXED, j] - queries.points[PLAIN, j]
    for j in range(len(gap)):
        bend += gap[j] * (queries.gradients[MIXED, j] - queries.gradients[PLAIN, j])
        nominal_bend += 2.0 * gap[j] * row_dot(queries.nominal, j, gap)
    if bend > 0.0 and nominal_bend > 1e-12 * abs(queries.values[PLAIN]) / now["curvature"]:
        now["bend"] = CURVATURE_MEMORY * now["bend"] + bend
        now["nominal_bend"] = CURVATURE_MEMORY * now["nominal_bend"] + nominal_bend
        now["curvature"] = min(max(now["bend"] / now["nominal_bend"], 1e-15), 1e15)
    for j in range(len(gap)):
        gap[j] = queries.gradients[MIXED, j] / now["curvature"] - 2.0 * row_dot(
            queries.nominal, j, queries.points[MIXED]
        )


@kernel
def saving(cost: TrueCost, loop: Loop) -> float:
    """What the mixture saved in the last round, in units of the nominal cost."""
    return float((loop.queries.values[PLAIN] - loop.queries.values[MIXED]) / cost.now[0]["curvature"])


@kernel
def follow(cost: TrueCost, loop: Loop, innovation: Array, feedforward: Array) -> None:
    """Moves LQR's own loop on by a step."""
    sensing, size = loop.sensing, len(cost.following)
    multiply(cost.following, sensing.dynamics, cost.plain)
    for i in range(size):
        started = loop.now[0]["steps"] > 0
        cost.plain[i] = flushed(cost.following[i] + row_dot(sensing.G, i, innovation)) if started else sensing.point[i]
    for k in range(len(feedforward)):
        cost.plain[size + k] = feedforward[k] + row_dot(cost.feedback, k, cost.plain)


@kernel
def place(cost: TrueCost, loop: Loop, effects: Array) -> None:
    """Sets the queries. The mixture's effects are the last column of `effects`."""
    points, last = loop.queries.points, effects.shape[1] - 1
    for j in range(len(cost.costed)):
        points[PLAIN, j] = cost.plain[cost.costed[j]] - (loop.reference[j] if j < len(loop.reference) else 0.0)
        points[MIXED, j] = points[PLAIN, j] + effects[cost.costed[j], last]
