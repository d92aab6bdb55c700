"""From transfer functions with dead time to a minimal discrete state-space system."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag, expm, matrix_balance

from scream import _checks
from scream._checks import MAX_DIMENSION, Array
from scream.models.lyapunov import lyapunov_root

_WHOLE = 1e-9  # of a step: a dead time this near to a whole number of steps is that number
_NEGLIGIBLE = 1e-11  # a Hankel singular value below this share of the system's size is round-off
_DISCOUNTS = (1e-6, 1e-4, 1e-2, 0.3)  # per step: the time scales on which an unstable system's states are looked for


class Realisation(NamedTuple):
    """x' = A x + B v and y = C x + D v, where v is the input of `delay` steps ago. D is zero unless `delay` is."""

    A: Array
    B: Array
    C: Array
    D: Array
    delay: int


class _Path(NamedTuple):
    """From one input to one output: x' = A x + sum_k drive[k] u_{t-k}, y = C x + sum_k direct[k] u_{t-k}."""

    A: Array
    C: Array
    drive: dict[int, Array]
    direct: dict[int, float]


def realise(
    numerator: Any, denominator: Any, *, dt: float, dead_time: ArrayLike = 0.0, discrete: bool = False
) -> Realisation:
    """The minimal, balanced system that a transfer function is when its input is held for `dt` at a time.

    A pole that a zero cancels is dropped, even an unstable one. A constant gain has no states.

    Args:
        numerator, denominator: coefficients, highest power first, of s or, if `discrete`, of z. For several inputs
            or outputs, nested lists [output][input] of them; one list of coefficients is shared by every entry.
        dead_time: in the units of `dt`; one number, one for each input, or a matrix [output][input]. Part of a
            step is exact for a continuous system, and costs a state. A discrete system takes only whole steps.

    >>> system = realise([2], [5, 1], dt=1, dead_time=3)
    >>> system.A.round(4), (system.C @ system.B).round(4), system.delay
    (array([[0.8187]]), array([[0.3625]]), 3)
    """
    dt = _checks.number("dt", dt)
    tops, bottoms = _polynomials("numerator", numerator), _polynomials("denominator", denominator)
    if tops.shape != bottoms.shape and 1 not in (tops.size, bottoms.size):
        raise ValueError(
            f"numerator has {tops.shape} entries (outputs, inputs) and denominator has {bottoms.shape}; "
            "expected the same, or one polynomial for all entries"
        )
    tops, bottoms = np.broadcast_arrays(tops, bottoms)
    steps = _dead_steps(dead_time, dt, tops.shape, discrete)
    paths = {}
    for i, j in np.ndindex(tops.shape):
        where = f" from input {j + 1} to output {i + 1}" if tops.size > 1 else ""
        (top, bottom), late = _proper(tops[i, j], bottoms[i, j], where), float(steps[i, j])
        if len(top):
            paths[i, j] = _discrete_path(top, bottom, int(late)) if discrete else _held_path(top, bottom, late, dt)
    if not paths:
        raise ValueError("numerator is zero, so no input moves any output; check its coefficients")
    A, B, C, D, delay = _assemble(paths, *tops.shape)
    return Realisation(*minimal(A, B, C), D, delay)


def minimal(A: Array, B: Array, C: Array) -> tuple[Array, Array, Array]:
    """The same discrete system in balanced states, less those that no input reaches or no output sees.

    Gramians exist only for a stable system, so any other is discounted. A mode may be invisible on one time scale
    and plain on another, so the discount that shows the most states is taken.
    """
    if not len(A):
        return A, B, C
    radius = float(abs(np.linalg.eigvals(A)).max())
    shrinks = [max(radius, 1.0) * (1 + discount) for discount in _DISCOUNTS]
    best: tuple[tuple[int, float], Array, Array] | None = None
    for shrink in [1.0] if radius < 1 - _DISCOUNTS[0] else shrinks:
        sizes, into, back = _balance(A / shrink, B, C)
        merit = len(sizes), float(sizes[-1] / sizes[0]) if len(sizes) else 0.0
        if best is None or merit > best[0]:
            best = merit, into, back
    assert best is not None
    _, into, back = best
    return into @ A @ back, into @ B, C @ back


def _balance(A: Array, B: Array, C: Array) -> tuple[Array, Array, Array]:
    """The Hankel singular values above round-off, and the maps into and out of their states."""
    # Each input and output is scaled to count alike, so that their units decide nothing.
    seen = lyapunov_root(A, C).total.T
    reached = lyapunov_root(A.T, (B / _lengths(seen.T @ B)).T).total.T
    seen = lyapunov_root(A, (C.T / _lengths(reached.T @ C.T)).T).total.T
    left, sizes, right = np.linalg.svd(seen.T @ reached, full_matrices=False)
    kept = sizes > _NEGLIGIBLE * np.linalg.norm(seen, axis=1) @ np.linalg.norm(reached, axis=1)
    root = np.sqrt(sizes[kept])
    return sizes[kept], (seen @ left[:, kept] / root).T, reached @ right[kept].T / root


def _lengths(columns: Array) -> Array:
    lengths = np.linalg.norm(columns, axis=0)
    return np.where(lengths > 0, lengths, 1.0)


def _polynomials(name: str, value: Any) -> Any:
    """A matrix [output][input] of objects, each a vector of coefficients."""

    def nested(item: Any) -> bool:
        return isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim > 0)

    def holds_lists(item: Any) -> bool:
        return nested(item) and any(map(nested, item))

    rows = [row if holds_lists(row) else [row] for row in value] if holds_lists(value) else [[value]]
    if len({len(row) for row in rows}) > 1:
        raise ValueError(f"{name} has rows of {[len(row) for row in rows]} entries; expected one for each input in all")
    table = np.empty((len(rows), len(rows[0])), dtype=object)
    for i, j in np.ndindex(table.shape):
        table[i, j] = _checks.vector(f"{name}[{i}][{j}]" if table.size > 1 else name, rows[i][j])
    return table


def _dead_steps(dead_time: ArrayLike, dt: float, shape: tuple[int, ...], discrete: bool) -> Array:
    given = _checks.array("dead_time", dead_time)
    if given.shape not in ((), shape[1:], shape):
        raise ValueError(
            f"dead_time has shape {given.shape}; expected a number, one for each input {shape[1:]}, "
            f"or one for each output and input {shape}"
        )
    if (given < 0).any():
        raise ValueError(f"dead_time must be at least 0; got {given.min():g}")
    steps = np.broadcast_to(given / dt, shape)
    whole = abs(steps - steps.round()) <= _WHOLE * np.maximum(steps, 1)
    if discrete and not whole.all():
        raise ValueError(
            f"dead_time is {steps[~whole][0]:.6g} steps of dt = {dt:g}, and a discrete system says nothing of what "
            "happens between steps. Round it, or give the continuous system"
        )
    return np.where(whole, steps.round(), steps)


def _proper(top: Array, bottom: Array, where: str) -> tuple[Array, Array]:
    """Without leading zeros, and with a monic denominator."""
    top, bottom = np.trim_zeros(top, "f"), np.trim_zeros(bottom, "f")
    if not len(bottom):
        raise ValueError(f"the denominator{where} is zero; check its coefficients")
    if len(top) > len(bottom):
        raise ValueError(
            f"the transfer function{where} has a numerator of degree {len(top) - 1} over a denominator of degree "
            f"{len(bottom) - 1}, so its output would lead its input. Give the highest power first, or add a fast pole"
        )
    return top / bottom[0], bottom / bottom[0]


def _companion(top: Array, bottom: Array) -> tuple[Array, Array, Array, float]:
    n = _checks.count("the degree of the denominator", len(bottom) - 1, least=0, most=MAX_DIMENSION)
    top = np.pad(top, (n + 1 - len(top), 0))
    A = np.eye(n, k=-1)
    A[:1] = -bottom[1:]
    scale = matrix_balance(A, permute=False, separate=True)[1][0] if n else np.ones(0)
    return A * scale / scale[:, None], np.eye(1, n)[0] / scale, (top[1:] - top[0] * bottom[1:]) * scale, float(top[0])


def _discrete_path(top: Array, bottom: Array, steps: int) -> _Path:
    # Poles at zero are dead time, as far as the numerator's degree allows.
    late = min(len(bottom) - len(np.trim_zeros(bottom, "b")), len(bottom) - len(top))
    A, b, c, d = _companion(top, bottom[: len(bottom) - late])
    return _Path(A, c, {steps + late: b} if len(A) else {}, {steps + late: d} if d else {})


def _held_path(top: Array, bottom: Array, steps: float, dt: float) -> _Path:
    """With part of a step of dead time, the older input acts for that part and the newer one for the rest."""
    powers = dt ** np.arange(len(bottom))  # time in steps, so that its unit decides nothing
    A, b, c, d = _companion(top * powers[len(bottom) - len(top) :], bottom * powers)
    n, whole = len(A), math.floor(steps)

    def held(span: float) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            both = expm(span * np.vstack([np.column_stack([A, b]), np.zeros(n + 1)]))
        if not (abs(both) <= _checks.LARGEST).all():
            raise ValueError(f"the system overflows within one step of dt = {dt:g}; check its time unit, or shorten dt")
        return both[:n, :n], both[:n, n]

    (first, older), (then, newer) = held(steps - whole), held(1 - steps + whole)
    drive = {whole: newer} | ({whole + 1: then @ older} if steps > whole else {})
    return _Path(then @ first, c, drive if n else {}, {math.ceil(steps): d} if d else {})


def _assemble(paths: dict[tuple[int, int], _Path], p: int, m: int) -> Realisation:
    """The paths side by side. The dead time that they share is kept apart, and past inputs are states for the rest."""
    soonest = [lag for path in paths.values() for lag in (*path.drive, *(k - 1 for k in path.direct))]
    delay = max(0, min(soonest))
    queues = [0] * m
    for (_, j), path in paths.items():
        queues[j] = max(queues[j], max((*path.drive, *path.direct)) - delay)
    own = sum(len(path.A) for path in paths.values())
    n = _checks.count(
        "the number of states, with one for each step by which dead times differ,",
        own + sum(queues),
        least=0,
        most=4 * MAX_DIMENSION,  # before those that the entries share are merged
    )

    def column(j: int, lag: int) -> int:
        return n + j if lag == delay else own + sum(queues[:j]) + lag - delay - 1

    system, first = np.zeros((n + p, n + m)), 0
    system[:own, :own] = block_diag(*(path.A for path in paths.values()))
    for (i, j), path in paths.items():
        states = slice(first, first + len(path.A))
        system[n + i, states], first = path.C, states.stop
        for lag, drive in path.drive.items():
            system[states, column(j, lag)] = drive
        for lag, direct in path.direct.items():
            system[n + i, column(j, lag)] = direct
    for j, length in enumerate(queues):
        for lag in range(delay, delay + length):
            system[column(j, lag + 1), column(j, lag)] = 1.0
    return Realisation(system[:n, :n], system[:n, n:], system[n:, :n], system[n:, n:], delay)
