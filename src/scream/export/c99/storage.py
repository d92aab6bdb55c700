"""The arrays of one concrete state, as the specialised tree refers to them."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from scream._compiler import ir
from scream._compiler.kinds import ArrayOf, Kind, Pointer, kind_of
from scream._state import roles


@dataclass(frozen=True, eq=False)
class Storage:
    path: tuple[str, ...]
    values: np.ndarray[Any, Any]
    scratch: bool

    @functools.cached_property
    def kind(self) -> Pointer:
        array = kind_of(self.values, ".".join(self.path))
        assert isinstance(array, ArrayOf)
        return Pointer(array.element)


Fixed: TypeAlias = Storage | tuple[Kind, str]  # an array, or a field in all records of one kind


@dataclass(frozen=True)
class Address(ir.Expression):
    """A pointer to the start of an array. An empty array has no storage."""

    storage: Storage | None


@dataclass(frozen=True)
class Let(ir.Expression):
    """Sets `variable` to `value`, and only then evaluates `body`."""

    variable: ir.Variable
    value: ir.Expression
    body: ir.Expression


@dataclass(frozen=True)
class Choice(ir.Expression):
    """`options[index]`, as all that a function returns. The only constant among them is 0."""

    index: ir.Expression
    options: tuple[ir.Expression, ...]


class Inventory:
    """Every array and every tuple below `root`, found by identity. What is shared takes its first path."""

    def __init__(self, root: Any) -> None:
        self.paths: dict[int, tuple[str, ...]] = {}
        self.storages: dict[int, Storage] = {}
        self._add(root, ())

    def _add(self, state: Any, path: tuple[str, ...]) -> None:
        self.paths.setdefault(id(state), path)
        for name, role in roles(state.__class__).items():
            part = getattr(state, name)
            if isinstance(part, tuple):
                self._add(part, (*path, name))
            elif isinstance(part, np.ndarray) and part.size:
                self.storages.setdefault(id(part), Storage((*path, name), part, role == "scratch"))


def origins(pointer: ir.Expression) -> Iterator[ir.Variable | Storage]:
    """The variables and arrays that a pointer is computed from."""
    if isinstance(pointer, ir.Operation):
        for operand in pointer.operands[1:] if pointer.name == "if" else pointer.operands[:1]:
            yield from origins(operand)
    elif isinstance(pointer, ir.Variable):
        yield pointer
    elif isinstance(pointer, Address) and pointer.storage:
        yield pointer.storage


def base(place: ir.Member | ir.Element) -> ir.Expression:
    return place.record if isinstance(place, ir.Member) else place.pointer


def mentioned(nodes: Iterable[ir.Node]) -> Iterator[Storage]:
    """Each mention of an array."""
    return (node.storage for node in ir.walk(nodes) if isinstance(node, Address) and node.storage)
