"""What the learners' kernels share: a pool of members, one row each, whose weighted mean is the decision."""

import math
from typing import NamedTuple

from scream._checks import Array
from scream._compile import kernel
from scream._linalg import add_rows, assign, clear, distance, dot
from scream._state import ByPrecision, Scalars, scalars
from scream.errors import warn

FINE, REFUSED, OFF_ASSUMPTIONS = range(3)

LENIENCE = ByPrecision(1e-9, 1e-5)  # a gradient that meets its bound exactly may pass it by round-off


class Members(NamedTuple):
    """The arrays of a learner's state that others may read."""

    decision: Array
    weights: Array
    points: Array
    now: Scalars  # has "rounds"


class Promises(NamedTuple):
    """What a regret bound assumes of the stream. A breach is reported, and changes nothing else."""

    horizon: float
    gradient_bound: float
    dual_norm: float  # the order of the norm in which gradients are measured


def promises(horizon: int | None = None, gradient_bound: float | None = None, norm: float = 2.0) -> Promises:
    dual = math.inf if norm == 1 else 1 / (1 - 1 / norm)
    return Promises(float(horizon or math.inf), gradient_bound or math.inf, dual)


def clock() -> Scalars:
    return scalars(rounds=0, large_gradient_at=0)


@kernel
def charge(losses: Array, gradient: Array, points: Array, switching_weight: float, moves: Array) -> None:
    """The surrogate loss (7) of every member."""
    for i in range(len(points)):
        losses[i] = dot(gradient, points[i]) + switching_weight * moves[i]


@kernel
def settle(points: Array, proposals: Array, moves: Array, norm: float) -> None:
    """Moves the members to their proposals, and notes how far each went. Spoils the proposals."""
    for i in range(len(points)):
        point, proposal = points[i], proposals[i]
        if norm == 2.0:
            moves[i] = distance(proposal, point)
            assign(point, proposal)
        else:
            for j in range(len(point)):
                move = proposal[j] - point[j]
                point[j] = proposal[j]
                proposal[j] = move
            moves[i] = length(proposal, norm)


@kernel
def mix(decision: Array, weights: Array, points: Array) -> None:
    clear(decision)
    add_rows(decision, 1.0, weights, points)


@kernel
def length(values: Array, norm: float) -> float:
    """The norm of order `norm`."""
    if norm == 2.0:
        return math.sqrt(dot(values, values))
    total = largest = 0.0
    for value in values:
        total += abs(value)
        largest = max(largest, abs(value))
    if norm == 1.0:
        return total
    if norm == math.inf or largest == 0.0:
        return largest
    total = 0.0
    for value in values:
        total += (abs(value) / largest) ** norm
    return float(largest * total ** (1.0 / norm))


@kernel
def check_promises(promised: Promises, clock: Scalars, gradient: Array) -> int:
    """Flags the first round past the horizon, and the first with a gradient above its bound."""
    now = clock[0]
    watching = promised.gradient_bound < math.inf and now["large_gradient_at"] == 0
    if watching and length(gradient, promised.dual_norm) > promised.gradient_bound * (1.0 + LENIENCE):
        now["large_gradient_at"] = now["rounds"]
        return OFF_ASSUMPTIONS
    return OFF_ASSUMPTIONS if now["rounds"] == promised.horizon + 1 else FINE


def report_promises(promised: Promises, clock: Scalars) -> None:
    """Warns of what `check_promises` has just flagged."""
    now = clock[0]
    if now["rounds"] == promised.horizon + 1:
        warn(
            f"running past the horizon of {promised.horizon:,.0f} rounds. Learning goes on, but the regret bound "
            "no longer holds: raise horizon, or use the self-tuning algorithm"
        )
    if now["rounds"] == now["large_gradient_at"]:
        warn(
            f"the gradient of round {now['rounds']:,} is above its bound of {promised.gradient_bound:.4g}. Learning "
            "goes on, but the regret bound no longer holds: raise the bound, or use the self-tuning algorithm"
        )
