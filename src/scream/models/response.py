"""The response of a linear system to a whole signal."""

import numpy as np

from scream._checks import Array
from scream._compile import bind, kernel
from scream._linalg import add_rows, flushed


def response(A: Array, start: Array, drive: Array) -> Array:
    """x_0 = `start` and x_{t+1} = A x_t + drive_t, for vectors or for matrices x. One row longer than `drive`."""
    states = np.empty((len(drive) + 1, *start.shape))
    states[0], states[1:] = start, drive
    arguments = np.array(A, order="C"), states.reshape(len(states), len(A), -1)
    bind(_accumulate, *arguments)(*arguments)
    return states


@kernel
def _accumulate(A: Array, states: Array) -> None:
    for t in range(1, len(states)):
        for i in range(len(A)):
            row = states[t, i]
            add_rows(row, 1.0, A[i], states[t - 1])
            for j in range(len(row)):
                row[j] = flushed(row[j])
