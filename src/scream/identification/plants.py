"""From a fitted predictor to a Plant in the log's units, whose first states are its outputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag, null_space

from scream._checks import Array
from scream.identification.likelihood import Likelihood
from scream.identification.logs import Names, Units
from scream.identification.predictor import Log, Predictor
from scream.models.plant import Plant
from scream.models.response import response
from scream.models.riccati import solve_riccati, spectral_radius

# The sensors' noise over the disturbance, in variance. The largest is a limit, since a filter made for a quiet log
# would stop listening to its sensors.
_NOISE_RATIOS = (0.01, 0.1, 1.0, 10.0, 100.0)


class Noise(NamedTuple):
    variances: Array  # of the disturbance
    ratio: float  # of the sensors' variances to those; 0 for a plant without sensors


class Shaped(NamedTuple):
    """A plant alone, with C = [I 0], in the fit's units. Its disturbance enters by E, with C E = I."""

    plant: Predictor
    E: Array
    lags: tuple[int, ...]  # the outputs' own dead times, which follow it

    @classmethod
    def of(cls, predictor: Predictor, lags: tuple[int, ...], like: Predictor | None = None) -> "Shaped":
        """The hidden states are those of `like`, a predictor near this one."""
        plant = predictor.plant()
        p, n = plant.C.shape
        if np.linalg.matrix_rank(plant.C, 1e-8 * abs(plant.C).max()) < p:
            raise ValueError("some outputs are copies of one another, so they cannot all be states. Leave one out")
        C = (like or predictor).plant().C
        plant = plant.in_basis(np.vstack([plant.C, np.linalg.norm(C, 2) * null_space(C).T]))._replace(C=np.eye(p, n))
        # The gain of a filter that trusts the sensors fully, so that its innovations reproduce the log.
        return cls(plant, _filter_gain(plant.A, np.eye(n), np.zeros((p, p))) if n > p else np.eye(n), lags)

    def noise(self, data: Likelihood, *, full_state: bool) -> Noise:
        """That for which the Kalman filter predicts the logs best. A plant whose states are all read needs none."""
        p, n = self.plant.C.shape
        trusting = data.judge(data.levelled(self.filtering(Noise(np.ones(p), 0.0))))
        queued = len(set(self.plant.delays)) > 1 or any(self.lags)
        ratios = (0.0,) if (full_state or n == p) and not queued else _NOISE_RATIOS
        choices = [Noise(np.diag(trusting.covariance), ratio) for ratio in ratios]
        return min(choices, key=lambda noise: data.judge(data.levelled(self.filtering(noise))).deviance)

    def filtering(self, noise: Noise) -> Predictor:
        process, sensor = self.E * noise.variances @ self.E.T, np.diag(noise.ratio * noise.variances)
        return self.plant._replace(K=self.plant.A @ _filter_gain(self.plant.A, process, sensor))

    def residual(self, log: Log, offset: Array, start: Array) -> Array:
        """The disturbance under which the plant gives the logged outputs from the logged inputs."""
        A, B, C, *_ = self.plant
        drive, kept = log.u[:-1] @ B.T + offset, np.eye(len(A)) - self.E @ C
        x = response(kept @ A, kept @ start + self.E @ log.y[0], drive @ kept.T + log.y[1:] @ self.E.T)
        return log.y[1:] - (x[:-1] @ A.T + drive) @ C.T

    def matrices(self, units: Units, order: int = 0) -> dict[str, Any]:
        """A, B, E and the delay, in the log's units. Idle states make up the `order`, if it is more than it has."""
        A, B, C, *_ = self.plant
        scale = np.pad(units.y_spread, (0, len(A) - len(C)), constant_values=1.0)[:, None]
        A, B = _with_queues(scale * A / scale.T, scale * B / units.u_spread, self.plant.delays)
        E = np.pad(scale * self.E / units.y_spread, ((0, len(A) - len(scale)), (0, 0)))
        A, B, E = _with_lags(A, B, E, self.lags)
        size = max(order, len(A))
        B, E = (np.pad(part, ((0, size - len(part)), (0, 0))) for part in (B, E))
        return {"A": np.pad(A, (0, size - len(A))), "B": B, "E": E, "delay": min(self.plant.delays)}


def physical(shaped: Shaped, offset: Array, noise: Noise, units: Units, names: Names, dt: float) -> Plant:
    (A, B, C, *_), matrices = shaped.plant, shaped.matrices(units)
    (p, n), size = C.shape, len(matrices["A"])
    rest = np.linalg.lstsq(np.hstack([A - np.eye(n), B]), -offset)[0]  # the equilibrium nearest the log's mean
    u_op, extra = units.u_mean + units.u_spread * rest[n:], np.array(shaped.plant.delays) - matrices["delay"]
    y_op = units.y_mean + units.y_spread * rest[:p]
    sensors: dict[str, Any] = {}
    if noise.ratio:
        variances = noise.variances * units.y_spread**2
        sensors = {"C": np.eye(p, size), "outputs": names.outputs}
        sensors |= {"disturbance_covariance": variances, "sensor_covariance": noise.ratio * variances}
    return Plant(
        **matrices,
        dt=dt,
        x_op=np.concatenate([y_op, rest[p:n], u_op.repeat(extra), y_op.repeat(shaped.lags)]),
        u_op=u_op,
        inputs=names.inputs,
        states=[*names.outputs, *(f"hidden{i + 1}" for i in range(size - p))],
        disturbances=[f"residual of {name}" for name in names.outputs],
        **sensors,
    )


def variant(model: Plant, shaped: Shaped, units: Units) -> Plant:
    """Another plant with the model's inputs, readings and operating point."""
    matrices, n = shaped.matrices(units, len(model.A)), len(model.A)
    extra, sensors = len(matrices["A"]) - n, dict[str, Any]()
    if model.C is not None:
        sensors = {"C": np.pad(model.C, ((0, 0), (0, extra))), "outputs": model.outputs}
        sensors |= {
            "disturbance_covariance": model.disturbance_covariance,
            "sensor_covariance": model.sensor_covariance,
        }
    return Plant(
        **matrices,
        dt=model.dt,
        x_op=np.pad(model.x_op, (0, extra)),
        u_op=model.u_op,
        inputs=model.inputs,
        states=[*model.states, *(f"unmodelled{i + 1}" for i in range(extra))],
        disturbances=model.disturbances,
        **sensors,
    )


def steady_gain(plant: Plant) -> Array:
    """By output and input. It is NaN if the plant does not settle."""
    settles = spectral_radius(plant.A) < 1
    gain = np.linalg.solve(np.eye(len(plant.A)) - plant.A, plant.B) if settles else np.nan * plant.B
    return np.asarray(gain[: len(plant.y_op)], float)


def predictor_of(plant: Plant, *, simulated: bool) -> Predictor:
    """For deviations from the operating point: the plant running free, or else corrected by each reading."""
    n, p = len(plant.A), len(plant.y_op)
    gain = np.eye(n, p)
    if plant.disturbance_covariance is not None and plant.sensor_covariance is not None:
        gain = _filter_gain(plant.A, plant.E @ plant.disturbance_covariance @ plant.E.T, plant.sensor_covariance)
    K, blank = np.zeros((n, p)) if simulated else plant.A @ gain, np.zeros((1, n))
    return Predictor(plant.A, plant.B, np.eye(p, n), K, blank, blank, (plant.delay,) * len(plant.u_op), n)


def _filter_gain(A: Array, process: Array, sensor: Array) -> Array:
    """Of the Kalman filter for a plant whose first states are measured."""
    C = np.eye(len(sensor), len(A))
    P = solve_riccati(A.T, C.T, block_diag(process, sensor))[1]
    return np.asarray(P @ C.T @ np.linalg.inv(C @ P @ C.T + sensor))


def _with_queues(A: Array, B: Array, delays: Sequence[int]) -> tuple[Array, Array]:
    """A plant has one dead time, so an input that is later than the rest waits in states of its own."""
    extra = [delay - min(delays) for delay in delays]
    n = len(A)
    A, B = np.pad(A, (0, sum(extra))), np.pad(B, ((0, sum(extra)), (0, 0)))
    for j in np.flatnonzero(extra):
        queue = n + sum(extra[:j]) + np.arange(extra[j])
        A[:, queue[-1]], B[:, j] = B[:, j], 0.0
        B[queue[0], j], A[queue[1:], queue[:-1]] = 1.0, 1.0
    return A, B


def _with_lags(A: Array, B: Array, E: Array, lags: Sequence[int]) -> tuple[Array, Array, Array]:
    """A late output passes along a line of states, whose end then takes its place among the first states."""
    n, order = len(A), np.arange(len(A) + sum(lags))
    A = np.pad(A, (0, sum(lags)))
    for i in np.flatnonzero(lags).tolist():
        line = n + sum(lags[:i]) + np.arange(lags[i])
        A[line, [i, *line[:-1]]] = 1.0
        order[[i, line[-1]]] = line[-1], i
    B, E = (np.pad(part, ((0, sum(lags)), (0, 0)))[order] for part in (B, E))
    return A[np.ix_(order, order)], B, E
