"""From logs, or an experiment on a live plant, to a Plant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import threadpool_limits

from scream import _checks
from scream._checks import Array
from scream.errors import warn
from scream.identification import plants, screening, stiction, uncertainty
from scream.identification.doubts import Evidence, doubts, of_valves
from scream.identification.estimation import estimate
from scream.identification.likelihood import Likelihood
from scream.identification.logs import (
    MAX_LOG_ROWS,
    MAX_LOGS,
    Names,
    Run,
    Units,
    check_movement,
    from_rest,
    joined,
    read_log,
    read_logs,
)
from scream.identification.predictor import Log, Predictor, effects, inverse_root, shifted
from scream.identification.search import Progress, largest_order
from scream.models.plant import Plant

MAX_ORDER = 30
_LEAST_ROWS = 16  # to fit, in each of several logs
_LASTING = 3.0  # a mode that changes by less than e to this power over a log neither settles nor runs away in it


@dataclass(frozen=True, repr=False)
class Identification:
    """A fitted `plant`, how well it does on rows that it was not fitted to, and how far to trust it.

    A fit is 100 (1 - |error| / |output - its mean|), one for each output. It is that of a free-running simulation,
    unless the plant needs feedback (`simulated` is then false, and it predicts one step ahead). Replayed with the
    logged `inputs`, the `disturbance` makes the plant reproduce the logged `outputs`.

    Attributes:
        split: how many rows were fitted. With one log, they are the first.
        possible_plants: others that explain the logs nearly as well, for `AutoScreamControl`'s budget.
        warnings: what is in doubt, and what experiment would settle it.
        dead_times: by output and input, in the units of dt. The least is the plant's `delay`, and the rest are states.
        feedback: whether the inputs were seen to answer the outputs.
        held_out: for each row of the logs, which stand one after another, whether it was kept for judging.
        rows: and which log it is from, counted from 0, with its row there: by a frame's index, or else from 0.
        dead_band, stiction: of each input's valve, if it was seen to stick. `inputs` then has the valve's position.
    """

    plant: Plant
    fit: Array
    training_fit: Array
    split: int
    simulated: bool
    inputs: Array
    outputs: Array
    predictions: Array
    disturbance: Array
    possible_plants: tuple[Plant, ...] = ()
    warnings: tuple[str, ...] = ()
    dead_times: Array = field(default_factory=lambda: np.zeros((0, 0)))
    feedback: bool = False
    held_out: NDArray[np.bool_] | None = None
    rows: NDArray[np.int64] = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    dead_band: Array = field(default_factory=lambda: np.zeros(0))
    stiction: Array = field(default_factory=lambda: np.zeros(0))

    def validate(self, inputs: ArrayLike, outputs: ArrayLike, *, time: ArrayLike | None = None) -> tuple[Array, Array]:
        """The fit on another log, and the simulated outputs, less any gaps. Only first states are estimated from it."""
        plant, spread, names = self.plant, self.outputs.std(axis=0), Names(self.plant.inputs, self.plant.outputs)
        notes = list[str]()
        runs = screening.repaired(read_log(inputs, outputs, time, plant.dt, names)[0], names, notes)
        runs = screening.parted(_behind(runs, self.dead_band, self.stiction), notes)
        _checks.count("the number of rows", min(len(run.rows) for run in runs), least=plant.delay + 2)
        for note in notes:
            warn(note)
        errors = [self._errors(run.log, spread) for run in runs]
        fit = _fit(np.vstack([run.log.y[plant.delay :] for run in runs]), np.vstack(errors), spread)
        padded = (np.pad(each, ((plant.delay, 0), (0, 0))) for each in errors)
        return fit, np.vstack([run.log.y - each for run, each in zip(runs, padded, strict=True)])

    def _errors(self, whole: Log, spread: Array) -> Array:
        plant = self.plant
        predictor = plants.predictor_of(plant, simulated=self.simulated)
        log = Log(whole.u - plant.u_op, whole.y - plant.y_op).delayed(predictor.delays).rows(plant.delay)
        errors, gram, slope = predictor.errors([log]) / spread, np.zeros(plant.A.shape), np.zeros(len(plant.A))
        for rows, effect in effects(predictor.F, predictor.C / spread[:, None], np.zeros((len(errors), 0))):
            free = effect.reshape(-1, len(gram))
            gram, slope = gram + free.T @ free, slope + free.T @ errors[rows].ravel()
        root = inverse_root(gram)
        return predictor._replace(starts=(root @ (root.T @ slope))[None]).errors([log])

    def __repr__(self) -> str:
        doubted = f", {len(self.warnings)} warning{'s' * (len(self.warnings) > 1)}" if self.warnings else ""
        return f"Identification({self.plant!r}, fit={self.fit.round(1).tolist()}{doubted})"


def identify(
    inputs: ArrayLike | Sequence[ArrayLike],
    outputs: ArrayLike | Sequence[ArrayLike],
    *,
    dt: float | None = None,
    time: ArrayLike | Sequence[ArrayLike] | None = None,
    order: int | None = None,
    full_state: bool = False,
    holdout: float = 0.3,
    inputs_before: ArrayLike | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Identification:
    """Fits a state-space model, with its dead time and operating point, to a log with one row a sample.

    Row t holds the output measured at t, and the input applied from t on. The model has no direct feedthrough. The
    plant may be unstable, and the loop closed, if something other than the feedback moves the inputs too. Whatever is
    in doubt is issued as a ScreamWarning, and kept in the result's `warnings`.

    Args:
        inputs, outputs: for several logs, a list of each. Every log has its own first state and offset.
            NaN is a missing reading. A log is cut at gaps and at jumps, and its wild readings are left out.
        dt, time: the sampling period (1 by default), or the time stamps, which may be slightly uneven.
        order: the number of states. By default, as many as the log supports.
        full_state: the outputs are the whole state, and the plant is given no sensors.
        holdout: the last part of each log, kept for judging the fit.
        inputs_before: for a test that was stepped as the log began: the inputs under which the plant was at rest.
        progress: called with what is being done, how much of it is, and the most that there may be.

    >>> from scipy.signal import lfilter
    >>> u = np.random.default_rng(0).normal(size=400)
    >>> plant = identify(u, 20 + lfilter([0, 0, 0, 0.5], [1, -0.8], u)).plant
    >>> plant.A.round(3), plant.B.round(3), plant.delay
    (array([[0.8]]), array([[0.5]]), 2)
    """
    runs, dt, names = read_logs(inputs, outputs, time, dt)
    (m, p), at_rest, notes = map(len, names), inputs_before is not None, list[str]()
    before = None
    if inputs_before is not None:
        before = _checks.vector("inputs_before", inputs_before, m, fill=True, names=names.inputs)
    if full_state and order not in (None, p):
        raise ValueError(f"order = {order} does not go with full_state, which makes it {p}; leave order out")
    order = p if full_state else order if order is None else _checks.count("order", order, least=p, most=MAX_ORDER)
    holdout = _checks.number("holdout", holdout, most=0.9)

    def checked(runs: list[Run]) -> tuple[list[Log], list[int], Units]:
        logs = [run.log if before is None else from_rest(run.log, before) for run in runs]
        splits = _splits(logs, holdout, order or p)
        check_movement(training := [log.rows(0, split) for log, split in zip(logs, splits, strict=True)], names)
        return logs, splits, Units.of(training)

    with threadpool_limits(1):  # the matrices are small, and BLAS's threads would spend their time waiting
        runs = screening.repaired(runs, names, notes, at_rest=at_rest)
        logs, splits, _ = checked(runs)
        dead_band, slip = stiction.find(logs)
        spans = [
            np.ptp(stiction.positions(log, dead_band, slip).u[:n], axis=0) for log, n in zip(logs, splits, strict=True)
        ]
        dead_band, slip = np.array([dead_band, slip]) * np.any(
            spans, axis=0
        )  # one that never moves leaves nothing to fit
        runs = screening.parted(_behind(runs, dead_band, slip), notes, at_rest=at_rest)
        model = _identify(_Job(*checked(runs), names, dt, order, full_state, at_rest), progress or _silent)
    rows = (np.pad(run.rows, (int(at_rest), 0), "edge") for run in runs)
    model = replace(
        model,
        warnings=(*notes, *of_valves(names.inputs, dead_band, slip), *model.warnings),
        rows=np.vstack(
            [np.insert(each[:, None], 0, max(run.number - 1, 0), 1) for run, each in zip(runs, rows, strict=True)]
        ),
        dead_band=dead_band,
        stiction=slip,
    )
    for message in model.warnings:
        warn(message)
    return model


def check_sizes(*, logs: int, order: int | None) -> None:
    """Refuses what is too large, before any file is read."""
    _checks.count("the number of logs", logs, most=MAX_LOGS)
    _checks.count("order", 1 if order is None else order, most=MAX_ORDER)


def excite(
    apply: Callable[[Array], ArrayLike],
    *,
    steps: int,
    amplitude: ArrayLike,
    u_op: ArrayLike = 0.0,
    hold: int = 1,
    feedback: Callable[[Array], ArrayLike] | None = None,
    seed: int = 0,
) -> tuple[Array, Array]:
    """Drives a live plant with a random binary signal, and returns the inputs and outputs for `identify`.

    Args:
        apply: applies an action for one step, and returns the measurement that follows.
        amplitude: for each input, how far it swings either side of `u_op`.
        hold: the steps for which each level is held; about a fifth of the plant's time constant.
        feedback: a function of the measurement, added to the action, if the plant needs stabilising.
    """
    swing = _checks.vector("amplitude", amplitude)
    centre = _checks.vector("u_op", u_op, len(swing), fill=True)
    steps, hold = _checks.count("steps", steps, most=MAX_LOG_ROWS), _checks.count("hold", hold, most=MAX_LOG_ROWS)
    levels = np.random.default_rng(seed).choice([-1.0, 1.0], (steps // hold + 1, len(swing)))
    inputs = centre + swing * levels[np.arange(steps) // hold]
    outputs = [_checks.vector("the first measurement", apply(centre.copy()))]
    for t, action in enumerate(inputs):
        if feedback is not None:
            action += _checks.vector("the feedback", feedback(outputs[-1].copy()), len(swing))
        outputs.append(_checks.vector(f"the measurement after step {t}", apply(action.copy()), len(outputs[0])))
    return inputs, np.array(outputs[:-1])


class _Job(NamedTuple):
    logs: list[Log]
    splits: list[int]  # how many rows of each are fitted
    units: Units
    names: Names
    dt: float
    order: int | None
    full_state: bool
    at_rest: bool  # by the user's word


def _silent(*_: Any) -> None:
    pass


def _behind(runs: list[Run], dead_band: Array, slip: Array) -> list[Run]:
    return [run._replace(log=stiction.positions(run.log, dead_band, slip)) for run in runs]


def _splits(logs: list[Log], holdout: float, order: int) -> list[int]:
    splits, signals = [round(len(log.y) * (1 - holdout)) for log in logs], logs[0].u.shape[1] + logs[0].y.shape[1]
    for i, (log, split) in enumerate(zip(logs, splits, strict=True)):
        if largest_order(sum(splits), signals) < order or split < _LEAST_ROWS or len(log.y) - split < 2:
            raise ValueError(
                f"{'the log' if len(logs) == 1 else f'log {i + 1}'} is too short: {split} rows to fit and "
                f"{len(log.y) - split} to judge. Log for longer, or lower order"
            )
    return splits


def _identify(job: _Job, progress: Progress) -> Identification:
    logs = [job.units.scaled(log) for log in job.logs]
    training = [log.rows(0, split) for log, split in zip(logs, job.splits, strict=True)]
    found = estimate(training, job.order, job.at_rest, progress)
    data, chosen, lags = found.data, found.chosen, found.lags
    logs = [log.advanced(lags) for log in logs]
    training = [log.rows(0, split - max(lags)) for log, split in zip(logs, job.splits, strict=True)]

    progress("measuring the uncertainty", 0, 1)
    feedback, answered = uncertainty.feedback(data, found.best, lags)
    simulated = chosen.growth(max(len(log.y) for log in logs)) < (-_LASTING if feedback else _LASTING)
    shaped = plants.Shaped.of(chosen, lags)
    noise = shaped.noise(data, full_state=job.full_state)
    judged = Likelihood(training, at_rest=data.at_rest).levelled(shaped.plant if simulated else shaped.filtering(noise))
    plant = plants.physical(shaped, judged.offsets[0], noise, job.units, job.names, job.dt)
    others = [plants.Shaped.of(each, lags, found.best.predictor) for each in found.alternatives()]

    skipped = data.skipped(chosen.delays)
    errors, residual = _replayed(shaped, judged, logs, skipped)
    held_out = np.concatenate([np.arange(len(log.y)) >= split for log, split in zip(logs, job.splits, strict=True)])
    fitted = ~held_out & np.concatenate([np.arange(len(log.y)) >= skipped for log in logs])
    u, y = joined(job.logs)
    errors, spread = errors * job.units.y_spread, y.std(axis=0)
    fit, training_fit = (_fit(y[rows], errors[rows], spread) for rows in (held_out, fitted))
    evidence = Evidence(
        names=job.names,
        pace=uncertainty.pace(data) * job.dt,
        spread=found.spread,
        feedback=answered,
        fit=fit,
        errors=(_rms(errors[fitted]) / spread, _rms(errors[held_out]) / spread),
        missed=np.zeros(len(fit)) if simulated else uncertainty.missed(data, found.best),
        tested=any(np.ptp(log.u[split - 1 :], axis=0).any() for log, split in zip(logs, job.splits, strict=True)),
        orders=(chosen.order, found.best.predictor.order),
    )
    return Identification(
        plant,
        fit,
        training_fit,
        split=sum(job.splits),
        simulated=simulated,
        inputs=u,
        outputs=y,
        predictions=y - errors,
        disturbance=residual * job.units.y_spread,
        possible_plants=tuple(plants.variant(plant, other, job.units) for other in others),
        warnings=doubts(evidence),
        dead_times=job.dt * np.add.outer(lags, chosen.delays),
        feedback=feedback,
        held_out=held_out,
    )


def _replayed(shaped: plants.Shaped, judged: Predictor, logs: list[Log], skipped: int) -> tuple[Array, Array]:
    """The errors and the residual over the whole of the logs. Both are zero in the rows that a dead time skips."""
    errors, residuals, blank = [], [], np.zeros((skipped, len(judged.C)))
    for i, whole in enumerate(logs):
        log = whole.delayed(judged.delays).rows(skipped)
        errors += [blank, shifted(log.y - judged.states(log, i) @ judged.C.T, shaped.lags)]
        residuals += [blank, shaped.residual(log, judged.offsets[i], judged.starts[i])]
    return np.vstack(errors), np.vstack(residuals)


def _rms(errors: Array) -> Array:
    return np.asarray(np.sqrt((errors**2).mean(axis=0)))


def _fit(measured: Array, errors: Array, usual_spread: Array) -> Array:
    """An output that never moves in these rows is judged against its usual spread."""
    return np.asarray(100 * (1 - _rms(errors) / np.where(np.ptp(measured, axis=0), measured.std(axis=0), usual_spread)))
