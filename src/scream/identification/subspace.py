"""Fits x' = A x + B u + c, y = C x to a log: a subspace estimate, refined on the simulation error."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import least_squares

from scream._checks import Array
from scream.models.response import response
from scream.models.riccati import spectral_radius

_SEARCH_ROWS = 5000  # the nonlinear search sees at most this many rows; the last, linear fit sees them all


class Fit(NamedTuple):
    A: Array
    B: Array  # its last column is the constant c
    C: Array
    start: Array

    def states(self, u: Array) -> Array:
        return response(self.A, self.start, with_constant(u)[:-1] @ self.B.T)

    def mimics_a_disturbance(self, u: Array) -> bool:
        """Whether some mode lasts through the log, and yet the inputs hardly move it: a hum or a drift."""
        modes, shapes = np.linalg.eig(self.A)
        lasting = np.linalg.pinv(shapes)[abs(modes) > 0.05 ** (1 / len(u))].T
        driven = response(self.A, np.zeros(len(self.A)), u[:-1] @ self.B[:, :-1].T)
        return bool(((driven @ lasting).std(axis=0) < 0.2 * ((self.states(u) - driven) @ lasting).std(axis=0)).any())


def with_constant(u: Array) -> Array:
    return np.column_stack([u, np.ones(len(u))])


def fit_order(u: Array, y: Array, order: int) -> Fit:
    """Refines the best of three subspace estimates, which look a short, a middling and a long way ahead."""
    first = _liveliest(u)
    u_part, y_part = u[first : first + _SEARCH_ROWS], y[first : first + _SEARCH_ROWS]
    longest = max(order + 1, min(60, len(u_part) // (6 * (u.shape[1] + y.shape[1]))))
    starts = [_subspace(u_part, y_part, order, rows) for rows in {min(longest, k * order + 4) for k in (1, 4, 30)}]
    starts.sort(key=lambda pair: float((_linear_part(pair[0], pair[1], u_part, y_part)[1] ** 2).sum()))
    return _linear_part(*_refine(*starts[0], u_part, y_part), u, y)[0]


def _liveliest(u: Array) -> int:
    """Where the stretch of the log starts in which the inputs move most."""
    starts = range(0, max(len(u) - _SEARCH_ROWS, 0) + 1, _SEARCH_ROWS // 2)
    return max(starts, key=lambda start: float(u[start : start + _SEARCH_ROWS].std(axis=0).min()))


def _subspace(u: Array, y: Array, order: int, rows: int) -> tuple[Array, Array]:
    """A and C by past-output MOESP: the part of the future that the past explains spans the observability matrix."""
    p = y.shape[1]
    inputs, outputs = (sliding_window_view(signal, 2 * rows, axis=0).transpose(0, 2, 1) for signal in (u, y))
    blocks = [
        part.reshape(len(part), -1)
        for part in (inputs[:, rows:], inputs[:, :rows], outputs[:, :rows], outputs[:, rows:])
    ]
    future_inputs = with_constant(blocks[0])
    past, future = (
        part - future_inputs @ np.linalg.lstsq(future_inputs, part)[0] for part in (np.hstack(blocks[1:3]), blocks[3])
    )
    explained = past @ np.linalg.lstsq(past, future)[0]
    observability = np.linalg.svd(explained, full_matrices=False)[2][:order].T
    return _marginally_stable(np.linalg.lstsq(observability[:-p], observability[p:])[0]), observability[:p]


def _marginally_stable(A: Array) -> Array:
    return A / max(1.0, spectral_radius(A))


def _refine(A: Array, C: Array, u: Array, y: Array) -> tuple[Array, Array]:
    """Variable projection. With one output, A + L C reaches every model, so only L is searched."""
    (p, n), single = C.shape, len(C) == 1

    def unpack(change: Array) -> tuple[Array, Array]:
        if single:
            return _marginally_stable(A + change[:, None] * C / np.linalg.norm(C)), C
        return _marginally_stable(A + change[: n * n].reshape(n, n)), C + change[n * n :].reshape(p, n)

    def errors(change: Array) -> Array:
        return _linear_part(*unpack(change), u, y)[1]

    # The search stops when its budget is spent. That is safe: the fit is then judged on held-out rows.
    size = n if single else n * (n + p)
    found = least_squares(errors, np.zeros(size), x_scale=0.01, max_nfev=max(5, min(60, 600 // size)), ftol=1e-5)
    return unpack(found.x)


def _linear_part(A: Array, C: Array, u: Array, y: Array) -> tuple[Fit, Array]:
    """Given A and C, the output is linear in B, c and the first state."""
    n, inputs = len(A), with_constant(u)
    sensitivity, factor = np.eye(n, n * (1 + inputs.shape[1])), np.zeros((0, n * (1 + inputs.shape[1]) + 1))
    for first in range(0, len(u), _SEARCH_ROWS):
        part = np.pad(inputs[first : first + _SEARCH_ROWS], ((0, 0), (1, 0)))
        states = response(A, sensitivity, np.einsum("ij,tk->tikj", np.eye(n), part).reshape(len(part), n, -1))
        design, sensitivity = (C @ states[:-1]).reshape(-1, states.shape[2]), states[-1]
        rows = np.column_stack([design, y[first : first + _SEARCH_ROWS].ravel()])
        factor = np.asarray(np.linalg.qr(np.vstack([factor, rows]), mode="r"))
    lengths = np.maximum(np.linalg.norm(factor[:, :-1], axis=0), 1e-300)
    solution = (np.linalg.lstsq(factor[:, :-1] / lengths, factor[:, -1], rcond=1e-10)[0] / lengths).reshape(-1, n)
    fit = Fit(A, solution[1:].T, C, solution[0])
    return fit, (fit.states(u) @ C.T - y).ravel()
