"""What linear regression can find: first guesses at a predictor, and at dead times.

Once a predictor's own dynamics F and C are fixed, its predictions are linear in all else.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from scream._checks import Array
from scream.identification.likelihood import MAX_DELAY, Likelihood
from scream.identification.predictor import Log, Predictor, effects, inverse_root, stabilised

_PAST = 30  # rows that a subspace estimate looks back
_SHORT_PAST = 6  # likewise for a dead time: few enough that the window must sit on the response


def completed(data: Likelihood, F: Array, C: Array, delays: tuple[int, ...], weight: Array) -> Predictor:
    """The best predictor with the dynamics F and C, in which the inputs may drive every state."""
    logs, n, m = _aligned(data, delays), len(F), len(delays)
    X = np.vstack([part.reshape(-1, part.shape[2]) for part in _regressors(logs, F, weight @ C, data.at_rest)])
    root = inverse_root(X.T @ X)
    found = (root @ (root.T @ (X.T @ np.vstack([log.y @ weight.T for log in logs]).ravel()))).reshape(-1, n)
    B, K, levels = np.split(found, [m, m + len(C)])
    if data.at_rest:  # the offsets follow from the first states
        levels = np.array([log.y[0] for log in data.logs]).repeat(2, axis=0) @ np.linalg.pinv(C).T
    return Predictor(F + K.T @ C, B.T, C, K.T, levels[0::2], levels[1::2], delays, n)


def best_delays(data: Likelihood, F: Array, C: Array, delays: tuple[int, ...], weight: Array) -> tuple[int, ...]:
    """The dead times with which a predictor of the dynamics F and C does best, found one input at a time."""
    logs, found, n, seen = _logs(data), list(delays), len(F), weight @ C
    targets = [(log.y @ weight.T)[:, :, None] for log in logs]
    X = _regressors([log.delayed(found) for log in logs], F, seen, data.at_rest)
    for j in range(len(found)):
        moves = [_effects(F, seen, log.u[:, [j]] - log.u[0, j])[:, :, 0] for log in logs]
        own = slice(j * n, (j + 1) * n)
        losses = _losses([np.delete(part, own, axis=2) for part in X], targets, moves, _reach(data))
        found[j] = int((losses + 2 * np.log1p(np.arange(len(losses)))).argmin())
        for part, move in zip(X, moves, strict=True):
            part[:, :, own] = _later(move, found[j])
    return data.permitted(found)


def first_delays(data: Likelihood) -> tuple[int, ...]:
    """Dead times with no model: the longest with which a short autoregression does about as well as with any."""
    logs, m = _logs(data), data.logs[0].u.shape[1]
    found, past = [0] * m, lookback(logs, _SHORT_PAST)
    for j in [*range(m)] * min(m, 2):
        others, moves = [], []
        for i, log in enumerate(logs):
            signals = np.hstack([np.delete(log.delayed(found).u, j, axis=1), log.y])
            others.append(np.hstack([windows(signals, past), _marker(len(log.y) - past, i, len(logs))])[:, None])
            moves.append(windows(log.u[:, [j]] - log.u[0, j], past)[:, None])
        losses = _losses(others, [log.y[past:, None] for log in logs], moves, _reach(data))
        good = np.flatnonzero(losses <= losses.min() + 2 * np.log(data.rows))
        found[j] = int(good[good < good[0] + past][-1])
    return data.permitted(found)


class Subspace:
    """Predictor-based subspace identification (Chiuso's PBSID), which holds under feedback.

    A long autoregression says what the past implies for the coming outputs. The main directions of that are the state.
    """

    def __init__(self, data: Likelihood, delays: tuple[int, ...], order: int) -> None:
        self._logs = _aligned(data, delays)
        p, m, past = len(data.usual_step), len(delays), lookback(self._logs, _PAST)
        self._past = past = max(past, -(-order // p))
        self._logs = [log for log in self._logs if len(log.y) > past + 1] or self._logs  # others show no state's move
        pasts = [windows(np.hstack(log), past) for log in self._logs]
        pasts = [part - part.mean(axis=0) for part in pasts]
        Z, y = np.vstack(pasts), np.vstack([log.y[past:] for log in self._logs])
        gram = Z.T @ Z
        root = inverse_root(gram, 1e-11)
        taps = (root @ (root.T @ (Z.T @ y))).T
        ahead = np.vstack([np.pad(taps, ((0, 0), (k * (m + p), 0)))[:, : taps.shape[1]] for k in range(past)])
        directions = np.linalg.svd(Z @ ahead.T, full_matrices=False)[2][:order]
        self._states = [part @ (directions @ ahead).T for part in pasts]

    def dynamics(self, order: int) -> tuple[Array, Array]:
        """F and C."""
        now, then, y = [], [], []
        for log, states in zip(self._logs, self._states, strict=True):
            signals = np.hstack(log)[self._past : -1]
            now.append(np.hstack([states[:-1, :order], signals - signals.mean(axis=0)]))
            then.append(states[1:, :order])
            y.append(log.y[self._past : -1])
        known = np.vstack(now)
        F = np.linalg.lstsq(known, np.vstack(then))[0][:order].T
        C = np.linalg.lstsq(known[:, :order], np.vstack(y))[0].T
        return stabilised(F, max(len(log.y) for log in self._logs)), C


def _logs(data: Likelihood) -> list[Log]:
    """Logs that start at rest become departures from it, after enough rows of it to look back on."""
    if not data.at_rest:
        return data.logs
    return [Log(*(np.pad(signal - signal[0], ((_PAST, 0), (0, 0))) for signal in log)) for log in data.logs]


def _aligned(data: Likelihood, delays: tuple[int, ...]) -> list[Log]:
    return [log.delayed(delays).rows(data.skipped(delays)) for log in _logs(data)]


def _effects(F: Array, C: Array, signals: Array) -> Array:
    return np.concatenate([effect for _, effect in effects(F, C, signals)])


def _regressors(logs: Sequence[Log], F: Array, C: Array, at_rest: bool) -> list[Array]:
    """For each log, by row and output: the effects of B, of K, and unless at rest of each offset and first state."""
    parts = []
    for i, log in enumerate(logs):
        effect = _effects(F, C, np.column_stack([log.u, log.y, np.ones(len(log.y))]))
        part = np.zeros((*effect.shape[:2], effect.shape[2] + 2 * len(logs) - 2, len(F)))
        shared = effect.shape[2] - 2
        part[:, :, :shared], part[:, :, shared + 2 * i : shared + 2 * i + 2] = np.split(effect, [shared], axis=2)
        parts.append((part[:, :, :shared] if at_rest else part).reshape(*part.shape[:2], -1))
    return parts


def _losses(others: list[Array], targets: list[Array], moves: list[Array], most: int) -> Array:
    """The deviance of regressing `targets` on `others` and on `moves` shifted by 0 to `most` rows.

    Each list has an array for each log, by row, output and column. All shifts come from one Fourier transform.
    """
    X, Y = (np.concatenate(parts).reshape(-1, parts[0].shape[2]) for parts in (others, targets))
    root = inverse_root(X.T @ X)
    left = Y - X @ (root @ (root.T @ (X.T @ Y)))
    width = moves[0].shape[2]
    cross, own = np.zeros((most + 1, X.shape[1] + Y.shape[1], width)), np.zeros((most + 1, width, width))
    edges = np.cumsum([part.shape[0] * part.shape[1] for part in others])
    for part, rest, move in zip(others, np.split(left, edges[:-1]), moves, strict=True):
        both = np.concatenate([part, rest.reshape(*part.shape[:2], -1)], axis=2)
        size = fft.next_fast_len(len(move) + most, real=True)
        spectrum = fft.rfft(both, size, axis=0).transpose(0, 2, 1) @ fft.rfft(move, size, axis=0).conj()
        cross += fft.irfft(spectrum, size, axis=0)[: most + 1]
        own += np.cumsum(move.transpose(0, 2, 1) @ move, axis=0)[::-1][: most + 1]
    shared, pull = root.T @ cross[:, : X.shape[1]], cross[:, X.shape[1] :]
    ridge = np.diag(1e-10 * np.diag(own[0]) + 1e-100)
    gain = pull @ np.linalg.solve(own + ridge - shared.transpose(0, 2, 1) @ shared, pull.transpose(0, 2, 1))
    before = (left**2).sum(axis=0) + 1e-12 * (Y**2).sum(axis=0)
    after = np.maximum(before - gain.diagonal(axis1=1, axis2=2), 1e-9 * before)
    return np.asarray(len(Y) * np.log(after).sum(axis=1))


def _reach(data: Likelihood) -> int:
    return data.permitted([MAX_DELAY] * data.logs[0].u.shape[1])[0]


def lookback(logs: Sequence[Log], most: int) -> int:
    """As many rows as leave six equations to each unknown."""
    width, lengths = logs[0].u.shape[1] + logs[0].y.shape[1], [len(log.y) for log in logs]
    return max(1, min(most, sum(lengths) // (6 * width), min(lengths) // 4))


def windows(signals: Array, past: int) -> Array:
    """For each row from `past` on, the rows before it side by side, oldest first."""
    return sliding_window_view(signals[:-1], past, axis=0).transpose(0, 2, 1).reshape(len(signals) - past, -1)


def _marker(rows: int, which: int, count: int) -> Array:
    return np.tile(np.eye(count)[which], (rows, 1))


def _later(signal: Array, rows: int) -> Array:
    return np.concatenate([np.zeros((rows, *signal.shape[1:])), signal[: len(signal) - rows]])
