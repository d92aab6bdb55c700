"""The steady-state Kalman filter of a plant with sensors."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from scream._checks import Array
from scream.models.plant import Plant
from scream.models.riccati import RiccatiError, gramian, solve_riccati


class FilterError(RiccatiError):
    """That of the dual equation, in the filter's terms."""

    def __str__(self) -> str:
        return {
            "unreachable": f"the state cannot be estimated: no sensor in C sees the mode of A at {self.mode}. "
            "Add a sensor",
            "unseen": f"the Kalman filter would never correct the mode of A at {self.mode}, since no disturbance "
            "drives it. Add a column to E that does",
            "numerical": "the Kalman filter has no accurate solution; make sensor_covariance positive definite",
        }[self.cause]


class SteadyFilter(NamedTuple):
    """Gains on the innovation e = y - C x_predicted, and covariances."""

    L: Array
    J: Array
    spread: Array  # of e
    covariance: Array  # of x_predicted
    process: Array
    sensor: Array


def steady_filter(plant: Plant, variances: Array | None = None) -> SteadyFilter:
    """With `variances`, the channels of the disturbance are that many times as strong as the plant says.

    L is the current estimator's gain: x_filtered = x_predicted + L e, so an action uses this step's
    measurement. (The predictor form's gain is A L.) A filter made for white disturbances is biased under
    slow ones, so costs are judged at x_filtered + J e, which agrees with the sensors exactly and, where
    they can tell the disturbances apart, with the whole state under a constant disturbance.
    """
    A, E, C, spread = plant.A, plant.E, plant.C, plant.disturbance_covariance
    if C is None:
        return SteadyFilter(np.eye(len(A)), 0 * A, E @ E.T, E @ E.T, E @ E.T, 0 * A)
    if spread is None:
        spread = np.diag(_equally_loud(A, E, C)) if plant.sensor_covariance is None else np.eye(E.shape[1])
    if variances is not None:
        spread = spread * np.sqrt(np.outer(variances, variances))
    process = E @ spread @ E.T
    sensor = plant.sensor_covariance
    if sensor is None:
        effect = np.diag(C @ gramian(A.T, process) @ C.T)
        sensor = np.diag(np.where(effect > 0, 0.01 * effect, 1.0))
    try:
        _, P = solve_riccati(A.T, C.T, block_diag(process, sensor))
    except RiccatiError as error:
        raise FilterError(*error.args) from None
    innovation = C @ P @ C.T + sensor
    L = np.asarray(np.linalg.solve(innovation, C @ P).T, float)

    unexplained = np.eye(len(A)) - L @ C
    state_bias = np.linalg.solve(np.eye(len(A)) - unexplained @ A, unexplained @ E)
    innovation_bias = C @ (A @ state_bias + E)
    white = (P @ C.T @ scaled_inverse(C @ P @ C.T) - L) @ innovation
    slow = 1e4  # how much more a constant disturbance counts than the white noise, which breaks ties
    J = (slow * state_bias @ spread @ innovation_bias.T + white) @ scaled_inverse(
        slow * innovation_bias @ spread @ innovation_bias.T + innovation
    )
    return SteadyFilter(L, J, innovation, P, process, sensor)


def _equally_loud(A: Array, E: Array, C: Array) -> Array:
    """Variances with which the channels share the sensors equally, whatever the units of either."""
    if E.shape[1] == 1:
        return np.ones(1)
    effects = np.array([(E * (gramian(A, np.outer(row, row)) @ E)).sum(axis=0) for row in C])
    heard = effects > 1e-20 * effects.max(axis=0) * (effects.max(axis=1) / (effects.max() or 1.0))[:, None]
    # Taking a sensor's and a channel's part out of each logarithm, by least squares, leaves what has no units.
    sensor, channel = np.nonzero(heard)
    design = np.hstack([np.eye(len(C))[sensor], np.eye(E.shape[1])[channel]])
    logs = np.linalg.lstsq(design.T @ design, design.T @ np.log(effects[heard]))[0][len(C) :]
    variances = np.exp(-logs)
    return np.asarray(np.where(heard.any(axis=0), variances, variances.min()))


def scaled_inverse(matrix: Array) -> Array:
    """A pseudo-inverse of a semidefinite matrix that does not depend on the units of its rows."""
    scale = np.sqrt(abs(np.diag(matrix)))
    outer = np.outer(*(np.where(scale > 0, scale, 1.0),) * 2)
    return np.asarray(np.linalg.pinv(matrix / outer, rcond=1e-12, hermitian=True) / outer)
