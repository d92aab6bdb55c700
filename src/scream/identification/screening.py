"""Finds what no plant explains, before one is fitted: gaps, wild readings, and the joins between runs.

A reading or a jump is at fault only if it stands out from the signal's own moves, and a regression on the past of the
output and the inputs does not foresee it either. So the answer to a step or to a pulse is kept, however sharp.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

from scream._checks import Array
from scream.identification import regression
from scream.identification.likelihood import Likelihood
from scream.identification.logs import MAX_LOGS, Names, Run, liveliest
from scream.identification.predictor import Log, inverse_root, shifted

Mask = NDArray[np.bool_]

_FILLED = 2  # missing rows in a row; a log is cut at more
_BURST = 10  # wild rows in a row; more are a stretch between two jumps
_USUAL = 0.98  # of the moves. A fault is twice the largest of these, which for Gaussian noise is 6.6 of its deviations
_PAST, _INPUT_PAST = (
    6,
    4,
)  # rows that the regression looks back. Few of the inputs, or it would fit whatever follows a step
_SHORTEST, _AMPLE = 24, 200  # rows of a stretch: too few to fit and to judge; and enough, however long the others are
_SAMPLE = 5000  # rows in which dead times are looked for
_EVIDENCE = 30.0  # of deviance, which a few regressors at the best of many dead times do not gain by chance
_NAMED = 8  # rows in a warning


def repaired(runs: Sequence[Run], names: Names, notes: list[str], *, at_rest: bool = False) -> list[Run]:
    """The stretches between gaps, with short gaps and wild readings filled in. What was done is added to `notes`."""
    pieces = [piece for run in runs for piece in _between(run, _long_gaps(_lost(run)))]
    lost = [run.part(rows) for run in runs if (rows := _lost(run)).any()]
    if lost or len(pieces) > len({run.number for run in runs}):
        ends = [b.part(slice(1)) for a, b in itertools.pairwise(runs) if a.number == b.number]
        causes = [f"readings are missing, or not to be used, in {_rows(lost)}"] * bool(lost) + [
            f"time jumps at {_rows(ends)}"
        ] * bool(ends)
        pieces, kept = _usable(pieces, runs, at_rest)
        notes.append(f"gaps: {', and '.join(causes)}. Up to {_FILLED} rows in a row are filled in, and {kept}")
    found = [_without_wild(run, at_rest) for run in pieces]
    for at, name in enumerate([*names.inputs, *names.outputs]):
        if wild := [run.part(rows[:, at]) for run, (_, rows) in zip(pieces, found, strict=True) if rows[:, at].any()]:
            values = np.concatenate([np.hstack(run.log)[:, at] for run in wild])
            notes.append(
                f"wild readings: {name} is {', '.join([*dict.fromkeys(f'{each:g}' for each in values)][:3])} in "
                f"{_rows(wild)}, which nothing around explains. They are left out of the fit; check the sensor"
            )
    return [run for run, _ in found]


def parted(runs: Sequence[Run], notes: list[str], *, at_rest: bool = False) -> list[Run]:
    """The runs, cut where an output jumps. A stretch in which one then stands still is a sensor's failure."""
    jumps = [_jumps(run.log) for run in runs]
    if not any(rows.any() for rows in jumps):
        return list(runs)
    pieces = []
    for run, rows in zip(runs, jumps, strict=True):
        parts = [run.part(part) for part in np.split(np.arange(len(rows)), np.flatnonzero(rows))]
        pieces += [part for part in parts if np.ptp(part.log.y, axis=0).all() or not rows.any()]
    where = _rows([run.part(rows) for run, rows in zip(runs, jumps, strict=True) if rows.any()])
    try:
        pieces, kept = _usable(pieces, runs, at_rest)
    except ValueError:
        pieces, kept = list(runs), "the stretches between are too short to fit, so the model may be wrong"
    notes.append(
        f"jumps: an output leaps at {where}, which the inputs do not explain. Separate runs may have been joined "
        f"there, or a sensor may have failed. So {kept}"
    )
    return pieces


def _usable(pieces: Sequence[Run], whole: Sequence[Run], at_rest: bool) -> tuple[list[Run], str]:
    """The longest pieces, and what to say of them. A short one would limit the dead times that can be found."""
    if at_rest:  # which only the start of each log is
        pieces = [
            run for run in pieces if any(run.number == each.number and run.rows[0] == each.rows[0] for each in whole)
        ]
        pieces = list({run.number: run for run in reversed(pieces)}.values())[::-1]
    lengths = np.array([len(run.rows) for run in pieces], int)
    least = max(_SHORTEST, min(lengths.max(initial=0) // 10, _AMPLE))
    kept = [pieces[i] for i in sorted(np.argsort(-lengths, kind="stable")[:MAX_LOGS]) if lengths[i] >= least]
    if not kept:
        raise ValueError(
            f"the log has no {_SHORTEST} rows in a row without a gap. If readings are only rarer than the rows, fill "
            "them in (--interpolate), or set a longer dt"
        )
    share = f"{sum(len(run.rows) for run in kept):,} of {sum(len(run.rows) for run in whole):,} rows"
    return kept, f"{share} are used" + f", in {len(kept)} stretches that have their own offsets" * (len(kept) > 1)


def _lost(run: Run) -> Mask:
    return np.asarray(np.isnan(np.hstack(run.log)).any(axis=1))


def _long_gaps(lost: Mask) -> Mask:
    """The lost rows that are too many in a row, or at an end."""
    padded = np.pad(lost, _FILLED, constant_values=True)
    return np.asarray(ndimage.binary_opening(padded, np.ones(_FILLED + 1, bool))[_FILLED:-_FILLED])


def _between(run: Run, gaps: Mask) -> Iterator[Run]:
    return (run.part(rows) for rows in _stretches(~gaps))


def _stretches(rows: Mask) -> list[slice]:
    return [slice(*ends) for ends in np.flatnonzero(np.diff(rows, prepend=False, append=False)).reshape(-1, 2)]


def _without_wild(run: Run, at_rest: bool) -> tuple[Run, Mask]:
    """The run with its missing and wild readings filled in; and which were wild, of the inputs and then the outputs."""
    signals, m = np.hstack(run.log), run.log.u.shape[1]
    lost, wild = np.isnan(signals), np.zeros(signals.shape, bool)
    u, y = np.hsplit(_bridged(signals, lost, m), [m])
    odd = np.column_stack(
        [_bursts(each, 0.0) for each in u.T] + [_bursts(each, _far(np.diff(each), 0.0)) for each in y.T]
    )
    calm_u, calm_y = np.hsplit(_bridged(signals, lost | odd, m), [m])
    for i in np.flatnonzero(odd[:, m:].any(axis=0)):
        # A wild reading would pass for a late answer. But if only pulses move the output, their answers are bursts.
        is_driven = _deviance(calm_u, calm_y[:, i]) < _deviance(0 * u, calm_y[:, i]) - _EVIDENCE
        delays = _delays(calm_u, calm_y[:, i]) if is_driven or not odd[:, :m].any() else _delays(u, y[:, i])
        errors = _regressed(u, y[:, i], delays)[0]
        for rows in _stretches(odd[:, m + i]):
            is_foreseen = abs(errors[rows]).max() < abs(y[rows, i] - calm_y[rows, i]).max() / 2
            is_start = at_rest or odd[: rows.stop, :m].any()  # of a step test, before which nothing is known
            wild[rows, m + i] = not (is_foreseen if rows.start >= _PAST else is_start)
    y = _bridged(signals, lost | wild, m)[:, m:]
    for j in np.flatnonzero(odd[:, :m].any(axis=0)):  # an input's burst is wild if the outputs do better without it
        other = np.where(np.arange(m) == j, calm_u, u)
        if sum(_deviance(other, column) - _deviance(u, column) for column in y.T) < -_EVIDENCE:
            u, wild[:, j] = other, odd[:, j]
    for i in np.flatnonzero((lost | wild)[:, m:].any(axis=0)):
        y[:, i] = _likeliest(u, y[:, i], (lost | wild)[:, m + i])
    return run._replace(log=Log(u, y)), wild & ~lost


def _bursts(signal: Array, least: float) -> Mask:
    """The few rows in which a signal leaps far from its neighbours, and back."""
    middle = ndimage.median_filter(signal, 2 * _BURST + 1, mode="mirror")
    away = abs(signal - middle)
    far = max(5 * np.quantile(away, 0.8), 2 * np.quantile(abs(np.diff(middle)), _USUAL), least)
    found, moves = np.zeros(len(signal), bool), np.diff(signal, prepend=middle[0], append=middle[-1])
    usual = _far(moves, _USUAL)
    for rows in _stretches(away > far):
        around, is_at_an_end = moves[rows.start : rows.stop + 1], rows.start == 0 or rows.stop == len(signal)
        if min(around.max(), -around.min()) > (0.8 if is_at_an_end else 0.5) * (size := away[rows].max()):
            leaps = rows.start + np.flatnonzero(abs(around) > min(size / 2, max(far, usual)))
            found[leaps[0] : leaps[-1]] = True
    return found


def _jumps(log: Log) -> Mask:
    """The rows in which an output leaps, far and unforeseen."""
    found, steps = np.zeros(len(log.y), bool), np.diff(log.u, axis=0, prepend=log.u[:1])
    for y in log.y.T:
        moves = np.diff(y, prepend=y[0])
        if (leaps := abs(moves) > (far := _far(moves, _USUAL))).any():
            errors = _regressed(log.u, y, _delays(log.u, y))[0]
            left = moves - steps @ np.linalg.lstsq(steps, moves)[0]  # it may answer an input within its own row
            found |= leaps & (abs(errors) > np.maximum(far, abs(moves) / 2)) & (abs(left) > abs(moves) / 4)
    return found


def _far(moves: Array, usual: float) -> float:
    """Twice the largest of the `usual` share of the moves, and more than a sensor with coarse steps makes."""
    sizes = abs(moves)
    return float(max(2 * np.quantile(sizes, usual, method="lower"), 3 * sizes[sizes > 0].min(initial=sizes.max())))


def _bridged(signals: Array, unknown: Mask, held: int) -> Array:
    """With straight lines across the `unknown` entries. The first columns are `held` instead."""
    found, rows = signals.copy(), np.arange(len(signals))
    for at in np.flatnonzero(unknown.any(axis=0) & ~unknown.all(axis=0)):
        known = np.flatnonzero(~unknown[:, at])
        last = known[np.maximum(np.searchsorted(known, rows, "right") - 1, 0)]
        found[:, at] = signals[last, at] if at < held else np.interp(rows, known, signals[known, at])
    return found


def _delays(u: Array, y: Array) -> tuple[int, ...]:
    scaled = Log(*((each - each.mean(axis=0)) / (each.std(axis=0) + 1e-300) for each in (u, y[:, None])))
    return regression.first_delays(Likelihood(liveliest([scaled], _SAMPLE)))


def _regressed(u: Array, y: Array, delays: Sequence[int], ignored: Mask | None = None) -> tuple[Array, Array]:
    """The errors of an output's regression on the past, which are 0 in the first rows; and its taps on its own past."""
    past = [shifted(y[:, None], [lag]) for lag in range(1, _PAST + 1)]
    past += [shifted(u, [max(delay - 1, 0) + lag for delay in delays]) for lag in range(1, _INPUT_PAST + 1)]
    past += [shifted(u, [lag] * len(delays)) for lag in (1, 2)]  # even steps may make a whole period seem a dead time
    X, fitted = np.hstack(past), (np.arange(len(y)) >= _PAST) & (True if ignored is None else ~ignored)
    X, target = X - X[fitted].mean(axis=0), y - y[fitted].mean()
    root = inverse_root(X[fitted].T @ X[fitted])
    taps = root @ (root.T @ (X[fitted].T @ target[fitted]))
    return np.where(np.arange(len(y)) >= _PAST, target - X @ taps, 0.0), taps[:_PAST]


def _deviance(u: Array, y: Array) -> float:
    return float(len(y) * np.log((_regressed(u, y, _delays(u, y))[0] ** 2).mean() + 1e-12 * y.var() + 1e-300))


def _likeliest(u: Array, y: Array, unknown: Mask) -> Array:
    """With the `unknown` readings that make the regression's errors least. Its first rows keep their straight lines."""
    touched = np.convolve(unknown | _jumps(Log(u, y[:, None])), np.ones(_PAST + 1))[: len(y)] > 0
    errors, taps = _regressed(u, y, _delays(u, y), touched if touched.mean() < 0.8 else None)
    rows = np.flatnonzero(unknown[_PAST:]) + _PAST
    effect = sparse.diags_array([1.0, *-taps], offsets=-np.arange(_PAST + 1), shape=(len(y), len(y))).tocsc()[:, rows]
    found = y.copy()
    found[rows] -= spsolve((effect.T @ effect).tocsc(), effect.T @ errors) if len(rows) else 0.0
    return found


def _rows(parts: Sequence[Run]) -> str:
    """Such as "rows 3, 8 and 2 more"."""
    rows = [
        f"{row}{f' of log {run.number}' * bool(run.number)}" for run in parts for row in np.unique(run.rows)[:_NAMED]
    ]
    more = sum(len(np.unique(run.rows)) for run in parts) - len(rows[:_NAMED])
    return f"row{'s' * (len(rows) > 1)} {', '.join(rows[:_NAMED])}" + f" and {more:,} more" * bool(more)
