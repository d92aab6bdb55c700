"""The types that kernels know. A kind says nothing of sizes, so one compilation serves every plant."""

import enum
import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np


class Number(enum.IntEnum):
    """In order of promotion."""

    BOOL = 1
    INT = 2
    FLOAT = 3

    def __str__(self) -> str:
        return self.name.lower()


BOOL, INT, FLOAT = Number
_ELEMENTS = {np.dtype(np.bool_): BOOL, np.dtype(np.int64): INT, np.dtype(np.float64): FLOAT}


@dataclass(frozen=True)
class Record:
    """What `scalars` holds: named numbers of eight bytes each."""

    fields: tuple[tuple[str, Number], ...]

    def __str__(self) -> str:
        return "record"

    def __hash__(self) -> int:
        return len(self.fields)


@dataclass(frozen=True)
class Pointer:
    """To an array's entries, or to the one record that indexing an array of them gives."""

    element: Number | Record

    def __str__(self) -> str:
        return str(self.element)


@dataclass(frozen=True)
class ArrayOf:
    """A C-ordered array or view, which travels as a pointer and its lengths."""

    element: Number | Record
    ndim: int

    def __str__(self) -> str:
        return f"{self.ndim}-D array of {self.element}"


@dataclass(frozen=True)
class State:
    """A named tuple, which travels as the address of a table of its fields."""

    name: str
    fields: tuple[tuple[str, "Kind"], ...]

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash((self.name, len(self.fields)))  # that of all the fields would take a third of an export's time

    @functools.cached_property
    def offsets(self) -> dict[str, int]:
        """The word of the table at which each field starts."""
        starts = np.cumsum([0, *(words(kind) for _, kind in self.fields)]).tolist()
        return dict(zip(dict(self.fields), starts, strict=False))


@dataclass(frozen=True)
class Callee:
    """A bound kernel. Its table holds the address of its code, then those of the tables that are bound to it."""

    bound: int
    free: tuple["Kind", ...]
    result: "Kind"

    def __str__(self) -> str:
        return "bound kernel"


@dataclass(frozen=True)
class Several:
    """A tuple. None is the empty one."""

    kinds: tuple["Kind", ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.kinds))})" if self.kinds else "None"


Kind: TypeAlias = Number | Pointer | ArrayOf | State | Callee | Several
NOTHING = Several(())


def kind_of(value: Any, name: str) -> Kind:
    """The kind of a Python value, which `name` stands for in errors."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        owner = type(value).__name__
        parts = zip(value._fields, value, strict=True)
        return State(owner, tuple((field, kind_of(part, f"{owner}.{field}")) for field, part in parts))
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous or not value.ndim:
            raise TypeError(f"{name} must be a C-ordered array with at least one axis")
        if value.dtype.names:
            fields = tuple((field, _element(value.dtype[field], name)) for field in value.dtype.names)
            if all(kind is not BOOL for _, kind in fields):
                return ArrayOf(Record(fields), value.ndim)
        return ArrayOf(_element(value.dtype, name), value.ndim)
    for kind, classes in ((BOOL, (bool, np.bool_)), (INT, (int, np.integer)), (FLOAT, (float, np.floating))):
        if isinstance(value, classes):
            return kind
    raise TypeError(f"{name} is a {type(value).__name__}; kernels take numbers, arrays and named tuples of them")


def _element(dtype: np.dtype[Any], name: str) -> Number:
    if dtype not in _ELEMENTS:
        raise TypeError(f"{name} holds {dtype}; kernels take float64, int64 and bool, and records made by `scalars`")
    return _ELEMENTS[dtype]


def pieces(kind: Kind) -> list[Kind]:
    """The machine words that a value of this kind travels as."""
    if isinstance(kind, ArrayOf):
        return [Pointer(kind.element), *[INT] * kind.ndim]
    if isinstance(kind, Several):
        return [piece for part in kind.kinds for piece in pieces(part)]
    return [kind]


def words(kind: Kind) -> int:
    """The room that a field takes in its state's table."""
    return sum(words(part) for _, part in kind.fields) if isinstance(kind, State) else len(pieces(kind))


def common(first: Kind, second: Kind) -> Kind | None:
    """The kind that can hold either, if there is one."""
    if isinstance(first, Number) and isinstance(second, Number):
        return max(first, second)
    if isinstance(first, Several) and isinstance(second, Several) and len(first.kinds) == len(second.kinds):
        parts = [kind for kind in map(common, first.kinds, second.kinds) if kind is not None]
        return Several(tuple(parts)) if len(parts) == len(first.kinds) else None
    return first if first == second else None
