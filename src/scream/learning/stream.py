"""A built-in loss as kernels see it."""

from typing import Any, NamedTuple

from scream._checks import Array
from scream._compile import call, kernel
from scream._linalg import dot
from scream._state import Constant, Scratch
from scream.learning.links import link
from scream.learning.pool import Members


class Stream(NamedTuple):
    kind: int
    parameter: float
    gain: float  # on the outcome of a decision that is held
    features: Constant
    targets: Constant
    gradient: Scratch


@kernel
def value_at(stream: Stream, t: int, point: Array) -> float:
    value, _ = link(stream.kind, stream.parameter, stream.gain * dot(stream.features[t], point), stream.targets[t])
    return value


@kernel
def gradient_at(stream: Stream, t: int, point: Array, gradient: Array) -> None:
    row = stream.features[t]
    _, slope = link(stream.kind, stream.parameter, stream.gain * dot(row, point), stream.targets[t])
    for j in range(len(row)):
        gradient[j] = slope * stream.gain * row[j]


@kernel
def gradient_round(members: Members, stream: Stream, learn: Any, t: int) -> int:
    """Round t, for a learner that takes the gradient at its decision."""
    gradient_at(stream, t, members.decision, stream.gradient)
    return int(call(learn, stream.gradient))
