"""From what the user passes to checked logs on an even grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scream import _checks
from scream._checks import Array
from scream._labels import by_name
from scream.identification.predictor import Log

MAX_SIGNALS, MAX_LOGS, MAX_LOG_ROWS = 20, 30, 2_000_000
LONGEST_GAP = 3.5  # usual steps: two lost samples are filled in, and a log is cut at more
_DRIFT = 0.05  # of a step: how far the end of a grid with a rounded period may be from the stamps
_SAME_PERIOD = 0.02  # logs whose periods differ by less than this share are put on the first one's grid


class Names(NamedTuple):
    inputs: Sequence[str]
    outputs: Sequence[str]


class Run(NamedTuple):
    """A stretch of a log with no gap in its times. NaN stands for a missing reading."""

    log: Log
    rows: NDArray[np.int64]  # the user's number for each row: a frame's index, or else its place from 0
    number: int = 0  # of the log, from 1, if there are several

    def part(self, rows: Any) -> "Run":
        return Run(Log(self.log.u[rows], self.log.y[rows]), self.rows[rows], self.number)


class Units(NamedTuple):
    """The means and spreads that the fit takes out, so that the signals' units decide nothing."""

    u_mean: Array
    u_spread: Array
    y_mean: Array
    y_spread: Array

    @classmethod
    def of(cls, logs: Sequence[Log]) -> "Units":
        u, y = joined(logs)
        return cls(u.mean(axis=0), input_spread(u), y.mean(axis=0), y.std(axis=0))

    def scaled(self, log: Log) -> Log:
        return Log((log.u - self.u_mean) / self.u_spread, (log.y - self.y_mean) / self.y_spread)


def joined(logs: Sequence[Log]) -> Log:
    return Log(np.vstack([log.u for log in logs]), np.vstack([log.y for log in logs]))


def read_logs(inputs: Any, outputs: Any, time: Any, dt: float | None) -> tuple[list[Run], float, Names]:
    """One log or several, their period, and the signals' names."""
    if not _several(inputs) and not _several(outputs):
        runs, period = read_log(inputs, outputs, time, dt)
        return runs, period, _names(inputs, outputs, runs[0].log)
    count = _checks.count("the number of logs", len(inputs if _several(inputs) else outputs), most=MAX_LOGS)
    for name, value in {"inputs": inputs, "outputs": outputs, "time": time}.items():
        if value is not None and not (_several(value) and len(value) == count):
            raise ValueError(
                f"{name} must be a list of {count} logs, like the other signals. "
                "For several channels of one log, pass one array with a column for each"
            )
    _checks.count("the number of rows", sum(map(len, inputs)), most=MAX_LOG_ROWS)
    runs, names = [], None
    for i, (u, y, stamps) in enumerate(zip(inputs, outputs, time or [None] * count, strict=True)):
        try:
            parts, own = read_log(u, y, stamps, dt, names)
            if names is None:
                period, names = own, _names(u, y, parts[0].log)
            elif abs(own / period - 1) > _SAME_PERIOD:
                raise ValueError(f"its step is {own:.4g}, and the first log's is {period:.4g}. Set dt to resample both")
            parts = parts if own == period else read_log(u, y, stamps, period, names)[0]
            runs += [run._replace(number=(i + 1) * (count > 1)) for run in parts]
        except ValueError as error:
            raise ValueError(f"log {i + 1}: {error}") from None
    assert names is not None
    return runs, period, names


def read_log(
    inputs: ArrayLike, outputs: ArrayLike, time: ArrayLike | None, dt: float | None, names: Names | None = None
) -> tuple[list[Run], float]:
    """The signals on an even grid, cut where time has a gap or starts again; and the grid's period."""
    known = names or Names((), ())
    _checks.count("the number of rows", _checks.rows("inputs", inputs), least=2, most=MAX_LOG_ROWS)
    u = _with_gaps("inputs", inputs, known.inputs)
    y = _with_gaps("outputs", outputs, known.outputs, len(u))
    _checks.count("the number of inputs and outputs", u.shape[1] + y.shape[1], most=MAX_SIGNALS)
    index = getattr(outputs, "index", None)
    is_numbered = getattr(index, "dtype", np.dtype(object)).kind in "iu"
    whole = Run(Log(u, y), np.asarray(index if is_numbered else range(len(u)), np.int64))
    if time is None:
        return [whole], 1.0 if dt is None else _checks.number("dt", dt)
    stamps = _checks.vector("time", time, len(u))
    if (counts := np.asarray(time).ravel()).dtype.kind in "iu":  # nanoseconds have more digits than a float
        stamps = (counts.astype(np.int64) - counts[:1].astype(np.int64)).astype(float)
    gaps = np.diff(stamps)
    usual = float(np.median(gaps))
    for i in np.flatnonzero((gaps <= 0) & ((gaps >= -LONGEST_GAP * usual) | (usual <= 0)))[:1]:
        raise ValueError(
            f"time goes from {stamps[i]:.10g} to {stamps[i + 1]:.10g} at row {whole.rows[i + 1]}, where the usual step "
            f"is {usual:.4g}; expected rising stamps. Sort the rows, and give each time one"
        )
    mean = float(gaps[(gaps > 0) & (gaps < 1.5 * usual)].mean())
    rounded = float(f"{mean:.3g}")  # most likely the intended period, unless the grid would drift off the stamps
    found = rounded if abs(rounded - mean) * len(gaps) < _DRIFT * mean else mean
    period = found if dt is None else _checks.number("dt", dt)
    is_cut = (gaps < 0) | (gaps > LONGEST_GAP * max(usual, period))
    _checks.count(
        "the log's length in steps of dt", int(gaps[~is_cut].sum() / period + 1.25), least=2, most=MAX_LOG_ROWS
    )
    runs = []
    for rows in np.split(np.arange(len(u)), np.flatnonzero(is_cut) + 1):
        own = stamps[rows]
        grid = own[0] + period * np.arange(int((own[-1] - own[0]) / period + 1.25))
        run = whole.part(rows[np.searchsorted(own, grid + min(period, found) / 2, side="right") - 1])  # inputs are held
        between = np.column_stack([np.interp(grid, own, column) for column in y[rows].T])
        runs.append(run._replace(log=Log(run.log.u, np.where(np.isnan(between), run.log.y, between))))
    return runs, period


def _with_gaps(name: str, signal: Any, names: Sequence[str], rows: int | None = None) -> Array:
    """A checked signal, in which NaN or a mask may stand for a missing reading."""
    ordered = by_name(signal, names, name)
    try:
        values = np.ma.filled(np.ma.asarray(ordered).astype(float, casting="same_kind"), np.nan)
    except (TypeError, ValueError):
        return _checks.series(name, ordered, len(names) or None, rows)
    checked = _checks.series(name, np.where(np.isnan(values), 0.0, values), len(names) or None, rows)
    return np.where(np.isnan(values).reshape(checked.shape), np.nan, checked)


def from_rest(log: Log, inputs: Array) -> Log:
    """The log, after a row in which the plant rests at its first outputs under `inputs`."""
    return joined([Log(inputs[None], log.y[:1]), log])


def starts_held(log: Log) -> bool:
    """Whether the inputs begin as a step test's do: held, or stepped at once and then held."""
    return bool((log.u[:2] == log.u[1:3]).any(axis=0).all())


def input_spread(u: Array) -> Array:
    """How far the inputs move. A step soon after the start has a small standard deviation, and is no small move."""
    return np.asarray(np.maximum(u.std(axis=0), np.ptp(u, axis=0) / 4))


def check_movement(logs: Sequence[Log], names: Names) -> None:
    """Refuses signals of which the logs can say nothing. Each has its own offset, so only moves within one count."""
    rows = sum(len(log.y) for log in logs)
    moves = joined([Log(log.u - log.u.mean(axis=0), log.y - log.y.mean(axis=0)) for log in logs])
    for kind, labels, signal, first in zip(("input", "output"), names, moves, logs[0], strict=True):
        for name, column, level in zip(labels, signal.T, first[0], strict=True):
            if np.ptp(column) <= 1e-12 * abs(level):
                step = ". If it was stepped as the log began, give its earlier value in inputs_before (--inputs-before)"
                raise ValueError(
                    f"the {kind} {name} never moves in the {rows} rows that are fitted (it stays at {level:g}), so "
                    f"they say nothing of it. Leave it out, or log a test in which it varies{step * (kind == 'input')}"
                )
    faults = "always move together, so their effects cannot be told apart", "are copies, so they cannot all be states"
    for kind, labels, signal, fault in zip(Names._fields, names, moves, faults, strict=True):
        _, strengths, directions = np.linalg.svd(signal / signal.std(axis=0), full_matrices=False)
        if strengths[-1] < 1e-6 * strengths[0]:
            together = " and ".join(name for name, part in zip(labels, directions[-1], strict=True) if abs(part) > 0.05)
            raise ValueError(f"the {kind} {together} {fault}. Leave one out")


def liveliest(logs: Sequence[Log], rows: int, *, at_rest: bool = False) -> list[Log]:
    """At most about so many rows in all: of each log, the start if `at_rest`, or else where the inputs move most."""
    share, parts = rows / sum(len(log.y) for log in logs), []
    for log in logs:
        length = min(len(log.y), max(round(share * len(log.y)), rows // len(logs)))
        starts = [0] if at_rest else [*range(0, len(log.y) - length, length // 4), len(log.y) - length]
        first = max(starts, key=lambda at: np.log(log.u[at : at + length].std(axis=0) + 1e-3).sum())
        parts.append(log.rows(first, first + length))
    return parts


def _several(signal: Any) -> bool:
    """Whether this is a list of logs. No row of one log is as long as a log is."""
    listed = isinstance(signal, list | tuple) and len(signal) > 0
    return listed and _checks.rows("a log", signal[0]) > MAX_SIGNALS and not isinstance(signal[0], str)


def _names(inputs: Any, outputs: Any, log: Log) -> Names:
    def of(signal: Any, letter: str, size: int) -> list[str]:
        given = getattr(signal, "columns", [signal.name] if getattr(signal, "name", None) else None)
        return [f"{letter}{i + 1}" for i in range(size)] if given is None else [str(name) for name in given]

    return Names(of(inputs, "u", log.u.shape[1]), of(outputs, "y", log.y.shape[1]))
