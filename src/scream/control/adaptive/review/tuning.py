"""The PID that suits a plant best, under the disturbances and set points that were recorded."""

import numpy as np

from scream._checks import Array
from scream._stateful import replaced
from scream.control.adaptive.protect.uncertainty import closed_loop
from scream.control.adaptive.review.record import PERIOD, READINGS, REFERENCES, Log
from scream.models.laws import PID, realised
from scream.models.model import Model
from scream.models.plant import sensors
from scream.models.riccati import spectral_radius

PEAK_SENSITIVITY = 1.7  # it assures a gain margin of 2.4 and a phase margin of 34 degrees
_OCTAVES = 0.5 ** np.arange(10, 0, -1)  # frequencies below those of the record, in cycles over its length
_SHRINKS = (1.0, 0.3, 0.1, 0.01)  # of the base's gains, until the loop is stable


def best_pid(model: Model, base: PID, log: Log, since: int) -> PID | None:
    """A gain that is 0 in `base` stays so. The record is taken as one period of a signal that repeats."""
    from scipy.optimize import minimize  # it is slow to import, and seldom needed

    plant, first = model.plant, max(since - log.stop + len(log.probes), 0)
    (n, m), p, steps = plant.B.shape, len(plant.y_op), len(log.probes) - first
    if steps < PERIOD:
        return None
    bins = np.append(_OCTAVES, np.arange(1, steps // 2 + 1))[:, None, None]
    z = np.exp(2j * np.pi * bins / steps)
    states = np.linalg.solve(z * np.eye(n) - plant.A, plant.B) * z**-plant.delay
    G, taper = sensors(plant) @ states, np.hanning(steps)[:, None]

    def spectrum(rows: Array) -> np.ndarray:
        found = np.fft.rfft(taper * (rows[first:] - rows[first:].mean(axis=0)), axis=0)[1:, :, None]
        return np.pad(found, ((len(_OCTAVES), 0), (0, 0), (0, 0)))

    # The action of row t was applied at step t - 1.
    load, wanted = (
        spectrum(log.sensed[:, READINGS]) - G @ (z * spectrum(log.actions)),
        spectrum(log.sensed[:, REFERENCES]),
    )
    # A short record may hold no lasting load, and so make an integral seem useless. Each input also meets one step.
    lasting = G * log.actions[first:].std(axis=0) * np.sqrt((taper**2).mean() * np.minimum(bins, 1)) / (1 - 1 / z)
    load, wanted = np.concatenate([load, lasting], axis=2), np.pad(wanted, ((0, 0), (0, 0), (0, m)))
    reading = np.linalg.pinv(sensors(plant))
    Qy, gains = (
        reading.T @ model.nominal.Q @ reading,
        np.array([np.broadcast_to(each, m) for each in (base.kp, base.ki, base.kd)]),
    )

    def tuned(logs: Array) -> PID:
        scaled = gains.copy()
        scaled[gains != 0] *= np.exp(logs)
        return replaced(base, kp=scaled[0], ki=scaled[1], kd=scaled[2])

    def loss(logs: Array) -> float:
        law = realised(tuned(np.clip(logs, -9, 9)), plant)
        if spectral_radius(closed_loop(model, law, plant)) >= 1:
            return np.inf
        s = len(law.dynamics)
        answer = law.output[:, s:] + law.output[:, :s] @ np.linalg.solve(
            z * np.eye(s) - law.dynamics[:, :s], law.dynamics[:, s:]
        )
        sensitivity = np.linalg.inv(np.eye(m) - answer[:, :, :p] @ G)
        u = sensitivity @ answer @ np.concatenate([load, wanted], axis=1)
        error, weights = G @ u + load - wanted, model.nominal.R + abs(1 - 1 / z) ** 2 * model.nominal.moves
        paid = (error.conj() * (Qy @ error)).real.sum() + (u.conj() * (weights @ u)).real.sum()
        peak = abs(sensitivity.diagonal(axis1=1, axis2=2)).max()
        return float(np.log(paid + 1e-300) + 30 * max(peak / PEAK_SENSITIVITY - 1, 0))

    start = min((np.full(np.count_nonzero(gains), np.log(each)) for each in _SHRINKS), key=loss)
    if not np.isfinite(loss(start)):
        return None
    simplex = np.vstack([start, start - 0.5 * np.eye(len(start))])
    found = minimize(
        loss, start, method="Nelder-Mead", options={"initial_simplex": simplex, "xatol": 0.01, "fatol": 1e-3}
    )
    return tuned(np.clip(found.x, -9, 9))
