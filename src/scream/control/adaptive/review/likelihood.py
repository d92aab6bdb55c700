"""How likely a record is under plants near a given one.

Those plants are (A + T C, B, delay), for any T, B and delay: all plants of that order, in coordinates that keep the
meaning of the readings, and so of the cost. Run through the given plant's filter, their residuals are linear in T and
B. The disturbance in those is soaked up by an autoregression; without one, a fit in closed loop finds the inverse of
the controller. One triangular factor of the lagged signals then gives every plant's likelihood.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import lapack

from scream._checks import Array
from scream._stateful import replaced
from scream.control.adaptive.review.record import FORESEEN, READINGS, SURPRISES, TOLD, Log
from scream.models.model import Model
from scream.models.plant import Plant, sensors

ORDER, LAGGED = 24, 32  # of the autoregression; and the most lags over all readings, and over all signals
FORESIGHT = 8  # lags of the pool's forecasts, which let the disturbance have zeros as well as poles
DELAYS = 8  # steps, either side of the plant's
MOST_STATES, MOST_PARAMETERS = 10, 64  # past these, only the gains and the delay are fitted
LEAD_IN = 20  # steps, for the filter to forget where it began
LEVELLING = 61  # steps, over which the disturbance's size is measured, so that a burst counts as much as a lull
FLOOR = 1e-12  # of a reading's power: what no plant is asked to explain


class Family(NamedTuple):
    """The parameters `centre + basis @ b`, with b of unit variance before the data."""

    centre: Array
    basis: Array


class Form:
    """The residual of parameters t is the sum over lags and signals of `(fixed - t @ free) * signal`.

    The parameters are T's, and then B's; those of B act `delay` steps late.
    """

    def __init__(self, model: Model, delays: range | None = None) -> None:
        plant, C = model.plant, sensors(model.plant)
        (n, m), p = plant.B.shape, len(C)
        self.model, self.order = model, min(ORDER, max(LAGGED // p, 3))
        reach = min(DELAYS, self.order // 2)
        self.delays = delays or range(max(plant.delay - reach, 0), plant.delay + reach + 1)
        gain = plant.A @ model.filter.L
        self._loop = plant.A - gain @ C
        self.whole = n <= MOST_STATES or plant.C is None  # whether the filter is short enough to be a polynomial
        if self.whole:
            self._poles = np.ones(1) if plant.C is None else np.poly(self._loop)
            terms = [np.eye(n)]
            for coefficient in self._poles[1:-1]:
                terms.append(self._loop @ terms[-1] + coefficient * np.eye(n))
            # (state, signal, reading, lag, signal)
            spread = np.einsum("lpi,st->isplt", C @ np.array(terms), np.eye(p + m))
            on_readings = np.pad(spread[:, :p], [(0, 0)] * 3 + [(1, 0), (0, 0)]).reshape(n * p, p, -1, p + m)
            on_actions = np.pad(spread[:, p:], [(0, 0)] * 3 + [(0, 1), (0, 0)]).reshape(n * m, p, -1, p + m)
            self.fixed = -np.tensordot(gain.ravel(), on_readings, 1)
            self.fixed[:, : len(self._poles), :p] += np.eye(p)[:, None] * self._poles[:, None]
            self.own = np.append(np.zeros(n * p), plant.B.ravel())
        else:  # the signals are the residual with no input, and the response to each input
            self._inputs = np.hstack([gain, plant.B])
            self.fixed, on_readings = np.eye(p, p * (1 + m))[:, None], np.zeros((0, p, 1, p * (1 + m)))
            on_actions, self.own = np.eye(p * (1 + m))[p:].reshape(m, p, 1, -1), np.ones(m)
        self.free, self.split = np.concatenate([on_readings, on_actions]), len(on_readings)

    def plant(self, parameters: Array, delay: int) -> Plant:
        plant = self.model.plant
        if not self.whole:
            return replaced(plant, B=plant.B * parameters, delay=delay)
        moved = parameters[: self.split].reshape(len(plant.A), -1) @ sensors(plant)
        return replaced(plant, A=plant.A + moved, B=parameters[self.split :].reshape(plant.B.shape), delay=delay)

    def parameters(self, other: Plant) -> Array:
        """Those of a plant from which the given one was learnt."""
        plant = self.model.plant
        if not self.whole:
            return np.asarray((other.B * plant.B).sum(axis=0) / (plant.B**2).sum(axis=0))
        return np.append((other.A - plant.A) @ np.linalg.pinv(sensors(plant)), other.B)

    def families(self) -> list[Family]:
        """The gains of the inputs, and then everything."""
        plant, scales = self.model.plant, self.model.scales
        if not self.whole:
            return [Family(self.own, np.eye(len(self.own)))]
        gains = np.array([np.append(np.zeros(self.split), plant.B * row) for row in np.eye(len(plant.inputs))]).T
        readings = np.linalg.norm(sensors(plant) / scales, axis=1)
        pushes = np.linalg.norm(scales[:, None] * plant.B, axis=0)
        sizes = np.append(np.outer(1 / scales, 1 / readings), np.outer(1 / scales, pushes))
        return [Family(self.own, gains), *[Family(self.own, np.diag(sizes))] * (len(sizes) <= MOST_PARAMETERS)]

    def signals(self, log: Log) -> Array:
        late = np.pad(log.actions, ((self.delays[0], 0), (0, 0)))[: len(log.actions)]
        raw, C = np.hstack([log.sensed[:, READINGS], late]), sensors(self.model.plant)
        if self.whole:
            return np.asarray(lapack.dtbtrs(np.repeat(self._poles[:, None], len(raw), axis=1), raw, uplo="L")[0])
        response, power = self._inputs[None], self._loop
        while len(response) < len(raw) and abs(response[-1]).max() > 1e-12 * abs(response).max():
            response, power = np.concatenate([response, power @ response]), power @ power
        spectra = np.fft.rfft(C @ response, 2 * len(raw), axis=0) * np.fft.rfft(raw, 2 * len(raw), axis=0)[:, None]
        parts = np.fft.irfft(spectra, axis=0)[: len(raw)].transpose(0, 2, 1)
        unexplained = raw[:, : len(C)] - np.pad(parts[:-1, : len(C)].sum(axis=1), ((1, 0), (0, 0)))
        return np.hstack([unexplained, parts[:, len(C) :].reshape(len(raw), -1)])


class Score(NamedTuple):
    deviance: float  # -2 log likelihood
    errors: Array  # whitened, and of unit covariance
    jacobian: Array  # of those, with what the autoregression could take over projected out
    whitening: Array  # (lag, reading, reading)


class Window:
    """The last rows of a log."""

    def __init__(self, form: Form, root: Array, rows: int, start: int, floor: Array, probed: int, known: int) -> None:
        self.form, self.rows, self.start, self.probed, self._floor = form, rows, start, probed, floor
        signals, lags = form.fixed.shape[2], form.fixed.shape[1] + len(form.delays) + form.order - 1
        lagged, self._known, self._probes = np.split(root, [lags * signals, lags * signals + known], axis=1)
        self._lagged = lagged.reshape(len(root), lags, signals)
        self._fixed, self._free = self._columns(form.fixed[None], 0)[..., 0], self._columns(form.free[: form.split], 0)
        self._pushed = self._columns(form.free[form.split :], len(form.delays) - 1)

    def _columns(self, taps: Array, more: int) -> Array:
        """(row, lag, reading, parameter)."""
        lagged = sliding_window_view(self._lagged, taps.shape[2], axis=1)[:, : self.form.order + 1 + more]
        return np.asarray(np.tensordot(lagged, taps, ((2, 3), (3, 2))).swapaxes(2, 3))

    def regression(self, family: Family, delay: int) -> tuple[Array, Array]:
        """The lagged residuals at the family's centre, and what a unit of each coordinate takes off them."""
        late = delay - self.form.delays[0]
        free = np.concatenate([self._free, self._pushed[:, late : late + self.form.order + 1]], axis=3)
        return self._fixed - free @ family.centre, free @ family.basis

    def correlation(self, errors: Array, patterns: Array) -> float:
        """How much of these whitened errors is the probe's part of the `patterns`, in standard deviations of chance.

        No disturbance can foresee the probe, so under the true plant there is no more than chance.
        """
        if not self.probed:
            return 0.0
        basis, rows, freedom = np.linalg.qr(self._probes)[0].T, len(self._probes), patterns.shape[1]
        heard, expected = (
            (basis @ errors.reshape(rows, -1)).ravel(),
            (basis @ patterns.reshape(rows, -1)).reshape(-1, freedom),
        )
        return float((np.square(np.linalg.qr(expected)[0].T @ heard).sum() - freedom) / np.sqrt(2 * freedom))

    def unexplained(self, residuals: Array, delay: int) -> float:
        """How much better these residuals are predicted if any response to the inputs may be added, beyond chance."""
        (rows, _, p), nothing = residuals.shape, np.zeros((*residuals.shape, 1))
        inputs = self._lagged[:, : delay - self.form.delays[0] + FORESIGHT, p:].reshape(rows, -1)
        freer = self.score(residuals, nothing, np.hstack([self._known, inputs]))
        return float(self.score(residuals, nothing).deviance - freer.deviance - 3 * inputs.shape[1] * p)

    def score(self, residuals: Array, slopes: Array, known: Array | None = None) -> Score:
        (rows, lags, p), known = residuals.shape, self._known if known is None else known
        basis, upper = np.linalg.qr(np.hstack([known, residuals[:, 1:].reshape(rows, -1)]))
        explained = basis.T @ residuals[:, 0]
        errors = residuals[:, 0] - basis @ explained
        coefficients = lapack.dtrtrs(upper, explained)[0][known.shape[1] :]
        root = _triangle(errors / np.sqrt(self.rows), np.sqrt(self._floor)).T
        scaling = np.linalg.inv(root).T
        whitening = np.vstack([np.eye(p), -coefficients]) @ scaling
        jacobian = (whitening.T @ slopes.reshape(rows, lags * p, -1)).reshape(rows, -1)
        jacobian = (jacobian - basis @ (basis.T @ jacobian)).reshape(rows * p, -1)
        return Score(2 * self.rows * np.log(abs(np.diag(root))).sum(), (errors @ scaling).ravel(), jacobian, whitening)


def windows(form: Form, log: Log, lengths: Sequence[int], since: int) -> Iterator[Window]:
    """One for each of the rising `lengths` that adds rows. None reaches back past step `since`."""
    signals, first = form.signals(log), log.stop - len(log.probes)
    lags = form.fixed.shape[1] + len(form.delays) + form.order - 1
    if len(signals) <= lags + LEAD_IN:
        return
    # What the pool or a preview foretold is free to every plant, or an action that holds it would seem to cause it.
    p, foretold = len(form.fixed), (log.sensed[:, FORESEEN], log.sensed[:, TOLD], log.signals)
    counts = max(FORESIGHT // p, 1), 1, LAGGED // max(log.signals.shape[1], 1)
    known = np.hstack(
        [np.ones((len(signals) - lags + 1, 1)), *(_lagged(*each, lags) for each in zip(foretold, counts, strict=True))]
    )
    known, probes = known[:, known.any(axis=0)], _lagged(log.probes, form.delays[-1] + FORESIGHT, lags, form.delays[0])
    table = np.hstack([_lagged(signals, lags, lags), known, probes if probes.any() else probes[:, :0]])
    steps = first + np.arange(lags - 1, len(signals))
    usable = sliding_window_view(log.complete, lags).all(axis=1) & (steps >= max(since, first + LEAD_IN) + lags)
    # Readings that stand still may only be too coarse to show the motion.
    usable &= np.ptp(sliding_window_view(log.sensed[:, READINGS], lags, axis=0), axis=2).any(axis=1)
    weights = _weights(log)[lags - 1 :]
    root, stop, rows = np.zeros((0, table.shape[1])), log.stop, 0
    for length in lengths:
        chosen = usable & (steps >= log.stop - length) & (steps < stop)
        if chosen.sum() < max(rows // 4, 1):
            continue
        root, rows = _triangle(root, table[chosen] * weights[chosen, None]), rows + chosen.sum()
        stop, sizes = steps[chosen][0], np.linalg.norm(root, axis=0)
        if rows >= 2 * (form.order * len(form.fixed) + known.shape[1]):
            taken = slice(stop - first, None)
            noise = FLOOR * log.sensed[taken, READINGS] ** 2 + log.rounding**2 / 12
            floor = np.diag(weights[stop - steps[0] :] ** 2 @ noise / len(noise) + 1e-100)
            ridged = _triangle(root, np.diag(1e-10 * sizes + 1e-100))
            yield Window(
                form, ridged, int(rows), int(stop), floor, int(log.probes[taken].any(axis=1).sum()), known.shape[1]
            )


def _triangle(root: Array, rows: Array) -> Array:
    return np.asarray(np.linalg.qr(np.vstack([root, rows]), mode="r"))


def _lagged(signals: Array, count: int, lags: int, first: int = 0) -> Array:
    """For each step that has `lags` rows behind it: the signals from `first` steps before, to just short of `count`."""
    late = np.pad(signals, ((first, 0), (0, 0)))[: len(signals)]
    behind = sliding_window_view(late, lags, axis=0)[:, :, ::-1][:, :, : count - first]
    return behind.swapaxes(1, 2).reshape(len(behind), behind.shape[1] * behind.shape[2])


def _weights(log: Log) -> Array:
    surprises = log.sensed[:, SURPRISES] ** 2
    usual = np.quantile(surprises, 0.75, axis=0) + 0.01 * surprises.mean(axis=0)  # a reading may seldom surprise at all
    energy = (surprises / (usual + 1e-200)).mean(axis=1)
    level = np.convolve(np.pad(energy, LEVELLING // 2, mode="reflect"), np.ones(LEVELLING) / LEVELLING, "valid")
    return np.asarray(1 / np.sqrt(level + np.quantile(level, 0.25) + 1e-100))
