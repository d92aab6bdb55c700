"""Turns arguments into float64 arrays and numbers, or says what is wrong with them."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scream._labels import by_name as by_name
from scream._state import ByPrecision

Array: TypeAlias = NDArray[np.float64]

FLOAT = np.dtype(np.float64)
LARGEST = ByPrecision(1e100, 1e15)  # signals stay below this, so that their squares and products are finite
MAX_ROWS = 20_000_000
MAX_DIMENSION = 1100  # states, inputs, outputs or disturbance channels
MAX_MEMORY = 100_000
MAX_ENTRIES = 200_000_000  # of any one array: 1.6 GB


def array(name: str, value: ArrayLike, *, infinite: bool = False) -> Array:
    """A new, C-ordered, finite float64 copy of `value`."""
    if _is_masked(value):
        raise ValueError(f"{name} has masked entries; expected a number in each. Fill them, or leave those rows out")
    try:
        raw = np.asarray(value)
        if raw.dtype.kind not in "biufO" or value is None:
            raise TypeError
        affordable(name, raw.size)
        result = np.array(raw, dtype=FLOAT, order="C")
    except TooLarge:
        raise
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must be real numbers, in rows of equal length; got {_glimpse(value)}") from None
    bad = np.isnan(result) if infinite else ~(abs(result) <= LARGEST)
    if bad.any():
        index = [int(i) for i in np.argwhere(np.atleast_1d(bad))[0]]
        found = np.atleast_1d(result)[tuple(index)]
        raise ValueError(
            f"{name}{index} is {found}; expected a finite number, at most {LARGEST:g} in size. "
            "Correct or remove that entry"
        )
    return result


def vector(
    name: str,
    value: ArrayLike,
    size: int | None = None,
    *,
    fill: bool = False,
    infinite: bool = False,
    names: Sequence[str] = (),
) -> Array:
    """A 1-D array; a single row or column will do. With `fill`, one number stands for every entry.

    Labelled entries are put in the order of `names`.
    """
    result = array(name, by_name(value, names, name), infinite=infinite)
    if fill and result.ndim == 0 and size is not None:
        return np.full(size, float(result))
    flat = result.ndim <= 1 or (result.ndim == 2 and 1 in result.shape)
    if not flat or result.size == 0 or size not in (None, result.size):
        expected = "a vector with at least one entry" if size is None else f"shape ({size},)"
        raise ValueError(f"{name} has shape {result.shape}; expected {expected}")
    return result.reshape(-1)


def signal(name: str, value: ArrayLike, shape: tuple[int], names: Sequence[str] = ()) -> Array:
    """`vector` for a hot loop: an array that kernels can read as it is passes through, values unchecked."""
    if type(value) is np.ndarray and value.dtype is FLOAT and value.shape == shape and value.strides == (8,):
        return value
    return vector(name, value, shape[0], names=names)


def matrix(name: str, value: ArrayLike, rows: int | None = None, columns: int | None = None) -> Array:
    """A 2-D array. A 1-D one is read as a column if it fits, and otherwise as a row."""
    result = array(name, value)
    given = result.shape
    if result.ndim < 2:
        as_column = rows in (None, result.size) and columns in (None, 1)
        result = result.reshape((-1, 1) if as_column else (1, -1))
    fits = result.ndim == 2 and rows in (None, result.shape[0]) and columns in (None, result.shape[1])
    if not fits or result.size == 0:
        expected = ", ".join("any" if size is None else str(size) for size in (rows, columns))
        raise ValueError(f"{name} has shape {given}; expected a non-empty matrix of shape ({expected})")
    return result


def series(
    name: str, value: ArrayLike, width: int | None = None, steps: int | None = None, *, names: Sequence[str] = ()
) -> Array:
    """A signal with one row a step. Labelled columns are put in the order of `names`."""
    rows(name, value)
    try:
        return matrix(name, by_name(value, names, name), steps, width)
    except ValueError as error:
        if "has shape" in str(error):
            raise ValueError(f"{error}, with one row a step") from None
        raise


def rows(name: str, value: Any) -> int:
    """The length of a signal's first axis, refused past the limit. Nothing is copied."""
    try:
        length = len(value)
    except TypeError:
        return 1
    if length > MAX_ROWS:
        raise TooLarge(f"{name} has {length:,} rows; the limit is {MAX_ROWS:,}. Run it in pieces")
    return length


def square(name: str, value: ArrayLike, size: int | None = None) -> Array:
    result = matrix(name, value, size, size)
    if result.shape[0] != result.shape[1]:
        raise ValueError(f"{name} has shape {np.shape(value)}; expected a square matrix")
    count(f"the size of {name}", len(result), most=MAX_DIMENSION)
    return result


def semidefinite(name: str, value: ArrayLike, size: int | None = None, *, definite: bool = False) -> Array:
    """A symmetric positive (semi)definite matrix, judged with its diagonal scaled to one."""
    result = square(name, value, size)
    diagonal = abs(np.diag(result))
    scale = np.sqrt(np.where(diagonal > 0, diagonal, diagonal.max() or 1.0))
    scaled = result / np.outer(scale, scale)
    # Single-precision input carries round-off of about 1e-7.
    if abs(scaled - scaled.T).max() > 1e-6:
        raise ValueError(f"{name} is not symmetric; each entry must equal its mirror across the diagonal")
    least = np.linalg.eigvalsh((scaled + scaled.T) / 2)[0]
    if least < -1e-6 or (definite and least < 1e-14):
        kind = "definite" if definite else "semidefinite"
        raise ValueError(
            f"{name} must be positive {kind}, but is {'indefinite' if least < -1e-6 else 'singular'}: its "
            f"least eigenvalue is {np.linalg.eigvalsh(result)[0]:.3g}. Raise its diagonal"
        )
    return (result + result.T) / 2


def full_or_diagonal(name: str, value: ArrayLike, size: int | None = None) -> Array:
    """A semidefinite matrix, given whole or by its diagonal."""
    given = array(name, value)
    if given.ndim != 2:
        diagonal = vector(name, given, size, fill=True)
        count(f"the size of {name}", len(diagonal), most=MAX_DIMENSION)
        given = np.diag(diagonal)
    return frozen(semidefinite(name, given, size))


def number(name: str, value: Any, *, zero: bool = False, most: float = math.inf) -> float:
    """A finite number above zero (or at zero, if `zero`), and at most `most`."""
    real = isinstance(value, numbers.Real) or (isinstance(value, np.ndarray) and value.ndim == 0)
    result = float(value) if real and not isinstance(value, bool) else math.nan
    if not (math.isfinite(result) and (result > 0 or (zero and result == 0)) and result <= most):
        expected = ("at least 0" if zero else "above 0") + (f" and at most {most:g}" if most < math.inf else "")
        raise ValueError(f"{name} must be a finite number {expected}; got {_glimpse(value)}")
    return result


def count(name: str, value: Any, *, least: int = 1, most: float = math.inf) -> int:
    whole = isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value).is_integer()
    if not whole or not least <= value <= most:
        expected = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise ValueError(f"{name} must be a whole number {expected}; got {_glimpse(value)}")
    return int(value)


def instance(name: str, value: object, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, such as {example}; got {type(value).__name__}")


class TooLarge(ValueError):
    """A job past the stated limits."""


def affordable(what: str, entries: int, remedy: str = "Make it smaller") -> None:
    if entries > MAX_ENTRIES:
        raise TooLarge(f"{what} would hold {entries:,} numbers; the limit is {MAX_ENTRIES:,}. {remedy}")


def frozen(value: Array) -> Array:
    value.flags.writeable = False
    return value


def _is_masked(value: Any) -> bool:
    """Looks into lists too, since NumPy drops the masks of the arrays in them."""
    if not isinstance(value, list | tuple):
        return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))
    nested = any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in set(map(type, value)))
    return nested and any(map(_is_masked, value))


def _glimpse(value: object) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else text[:57] + "..."
