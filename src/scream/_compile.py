"""How kernels are declared, bound to their state, and called. docs/kernels.md describes their subset of Python.

State is a named tuple of arrays, which kernels update in place. Unpacking fifty arrays at each call would take
longer than a step, so their addresses and shapes are written once into a table, and kernels get its address.
"""

import contextlib
import functools
import os
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from scream._compiler import ir, machine
from scream._compiler.entry import add_entry
from scream._compiler.kinds import Callee, Kind, Number, kind_of
from scream._compiler.llvm import Module
from scream._compiler.source import Source, mark, source_of
from scream._compiler.source import call as call
from scream._compiler.translate import translate

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Marks `function` for compilation. Kernels call it by name, and Python reaches its machine code through `bind`."""
    mark(function, reorder=False)
    return function


def reduction(function: F) -> F:
    """A kernel whose sum may be reordered, so that it vectorises. NaN and infinity still propagate."""
    mark(function, reorder=True)
    return function


class Binding(np.ndarray[Any, Any]):
    """The `__self__` of a bound kernel: the address of its code, then those of its tables, which it keeps alive."""

    source: Source
    bound: tuple[Any, ...]  # states, and the bindings of other kernels
    kinds: tuple[Kind, ...]  # of all the arguments
    kind: Callee
    tables: list[np.ndarray[Any, Any]]


def bind(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """The machine code of a kernel, with the state tuples and bound kernels that lead `arguments` bound to it.

    The other arguments are examples of what it will be called with. A call checks their types, but not their sizes.
    """
    source = source_of(function)
    if source is None:
        raise TypeError(f"{function.__name__} is not a kernel; mark it with @kernel")
    given = [each.__self__ if isinstance(each, types.BuiltinFunctionType) else each for each in arguments]
    kinds = tuple(
        each.kind if isinstance(each, Binding) else kind_of(each, f"argument {i} of {source.name}")
        for i, each in enumerate(given, 1)
    )
    count = next((i for i, each in enumerate(given) if not isinstance(each, tuple | Binding)), len(given))
    code, kind = _compiled(source, kinds, count, os.environ.get("SCREAM_CHECK_BOUNDS", "0") not in ("", "0"))
    tables = [each if isinstance(each, Binding) else np.array([*_words(each)], np.int64) for each in given[:count]]
    binding = np.array([code.address, *(table.ctypes.data for table in tables)], np.int64).view(Binding)
    binding.source, binding.bound, binding.kinds = source, tuple(given[:count]), kinds
    binding.kind, binding.tables = kind, tables
    return code.function(binding)


def binding_of(bound: Callable[..., Any]) -> Binding:
    return cast(Binding, cast(types.BuiltinFunctionType, bound).__self__)


@functools.cache
def _compiled(source: Source, kinds: tuple[Kind, ...], bound: int, checked: bool) -> tuple[machine.Code, Callee]:
    function = translate(source, kinds, checked=checked)
    free = tuple(_free_kinds(function, kinds, bound))
    module = Module(function, checked=checked)
    add_entry(module, bound, free)
    return machine.Code(source.name, module.text()), Callee(bound, free, function.result)


def _free_kinds(function: ir.Function, kinds: tuple[Kind, ...], bound: int) -> Iterator[Kind]:
    """The kernel may hold a number as a wider kind than the example's."""
    numbers = (each.kind for each in function.parameters if isinstance(each.kind, Number) and "." not in each.name)
    return (next(numbers) if isinstance(kind, Number) else kind for kind in kinds[bound:])


def _words(state: Any) -> Iterator[int]:
    for name, value in zip(state._fields, state, strict=True):
        if isinstance(value, tuple):
            yield from _words(value)
        elif isinstance(value, np.ndarray):
            if not value.flags.writeable:
                raise TypeError(f"{type(state).__name__}.{name} must be a writable array")
            yield from (value.ctypes.data, *value.shape)
        else:
            yield int(np.float64(value).view(np.int64)) if isinstance(value, float | np.floating) else int(value)


@contextlib.contextmanager
def on_compiling(notify: Callable[[], None]) -> Iterator[None]:
    """Within this context, `notify` is called once if a kernel is not in the cache."""
    once = functools.cache(notify)
    machine.LISTENERS.append(once)
    try:
        yield
    finally:
        machine.LISTENERS.remove(once)
