"""How the best offset depends on what is to come.

With the LQR gain, C = A - BK and S = R + B'PB, any run costs what the clairvoyant's does plus the sum of
|a_t - a*_t|^2 in the norm of S, where a is the offset from -K z (Foster and Simchowitz, 2020). For a signal s that
adds `kick @ s` to z' and 2 [z; u]' `slope @ s` to the cost, a*_t is the sum over j of response[j] s_{t+j}.
"""

import itertools

import numpy as np

from scream._checks import Array
from scream._compile import bind, kernel
from scream._linalg import dot, flushed
from scream._sparse import Sparse, multiply, sparse
from scream.models.model import Model

LONGEST = 8192  # steps of a response
_MOST_ENTRIES = 2_000_000
_SPARSE = 0.05  # A is multiplied as a sparse matrix if less than this share of it is not zero, as in a delay line


class Anticipation:
    """Responses have the shape (signal's width, steps ahead, inputs)."""

    def __init__(self, model: Model, kick: Array, slope: Array | None = None) -> None:
        (K, P), size = model.optimum, model.size
        slope = np.zeros((len(model.joint), kick.shape[1])) if slope is None else slope
        inverse = np.asarray(np.linalg.inv(model.curvature), float)
        self._model, self._decay = model, (model.A - model.B @ K).T
        self._readout = -inverse @ model.B.T
        self._first = self._readout @ P @ kick - inverse @ slope[size:]
        self._costate = self._decay @ (P @ kick) + slope[:size] - K.T @ slope[size:]

    def response(self, steps: int) -> Array:
        A, B, K = self._model.A, self._model.B, self._model.optimum[0]
        readouts = np.zeros((max(steps - 1, 0), *self._readout.shape))
        readouts[:1] = self._readout
        if np.count_nonzero(A) < _SPARSE * A.size:
            bind(_follow, sparse(A), np.zeros((1, 1)), np.zeros((1, 1)), readouts)(
                np.array(B, order="C"), np.array(K, order="C"), readouts
            )
        else:
            for before, readout in itertools.pairwise(readouts):
                readout[:] = before @ A.T - (before @ K.T) @ B.T
                readout[abs(readout) < 1e-150] = 0.0  # subnormal numbers are slow
        blocks = (readouts.reshape(-1, len(A)) @ self._costate).reshape(len(readouts), *self._first.shape)
        return np.ascontiguousarray(np.concatenate([self._first[None], blocks]).transpose(2, 0, 1))

    def tails(self, response: Array) -> Array:
        """Entry j is the sum of the whole response from step j on: what a row that holds from then on is worth."""
        settled = np.linalg.solve(np.eye(len(self._decay)) - self._decay, self._costate)
        whole = (self._first + self._readout @ settled).T
        return np.asarray(whole[:, None] - np.cumsum(response, axis=1) + response)

    def whole(self) -> Array:
        """The response, for as long as it holds a millionth of its energy."""
        longest = min(LONGEST, max(len(self._decay) + 16, _MOST_ENTRIES // self._first.size))
        steps = min(longest, 2 * len(self._decay) + 64)
        while self.span(response := self.response(steps), 1e-8) > steps - len(self._decay) - 16 and steps < longest:
            steps = min(2 * steps, longest)
        return np.ascontiguousarray(response[:, : self.span(response, 1e-6)])

    def span(self, response: Array, part: float) -> int:
        """The number of steps after which only `part` of the response's energy is left."""
        energy = ((response @ self._model.curvature) * response).sum(axis=2)
        energy = (energy / np.maximum(energy.sum(axis=1, keepdims=True), 1e-300)).sum(axis=0)
        remaining = energy[::-1].cumsum()[::-1]
        return max(1, int((remaining > part * remaining[0]).sum()))


@kernel
def _follow(A: Sparse, B: Array, K: Array, readouts: Array) -> None:
    """Fills in each step's rows: those of the step before, through the closed loop."""
    for step in range(1, len(readouts)):
        for k in range(len(K)):
            before, row = readouts[step - 1, k], readouts[step, k]
            multiply(row, A, before)
            for other in range(len(K)):
                action = dot(K[other], before)
                for i in range(len(row)):
                    row[i] = flushed(row[i] - action * B[i, other])
