"""How kernels are compiled, cached and called.

State is a named tuple of arrays, which kernels update in place. Kernels are built without Numba's
allocator: they cannot allocate, and pay for no reference counts.
"""

import contextlib
import functools
import hashlib
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from scream._reference import Table, callee_table, state_table

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_FOUNDATIONS = ("_checks.py", "_compile.py", "_reference.py", "_state.py")


def kernel(function: F) -> F:
    """Compiles `function` for other kernels to call. Python reaches it through `bind`."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def reduction(function: F) -> F:
    """A kernel whose sum may be reordered, so that it vectorises. NaN and infinity still propagate."""
    return cast(F, numba.njit(no_cpython_wrapper=True, fastmath={"reassoc", "contract"}, **_OPTIONS)(function))


def bind(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """The machine code of a kernel, with the state tuples and bound kernels that lead `arguments` bound to it.

    The other arguments are examples of what it will be called with. It checks no types, which is what
    makes it quick to call: pass only arrays that are known to match.
    """
    fixed = [_table(argument) for argument in arguments if isinstance(argument, tuple | functools.partial)]
    free = tuple(map(numba.typeof, arguments[len(fixed) :]))
    signature = (*(table.type for table in fixed), *free)
    dispatcher = _dispatcher(function, signature)
    bound = functools.partial(dispatcher.compile(signature), *(table.address for table in fixed))
    vars(bound)["table"] = callee_table(dispatcher.overloads[signature], fixed, free)
    return bound


def _table(argument: Any) -> Table:
    return state_table(argument) if isinstance(argument, tuple) else cast(Table, argument.table)


@functools.cache
def _dispatcher(function: Any, signature: tuple[Any, ...]) -> Any:
    source = function.py_func
    copy = types.FunctionType(source.__code__, source.__globals__)
    # Numba names cache files after the function. With this name, an edit to a callee in another file
    # cannot be missed, and processes that compile different signatures never write the same file.
    tag = hashlib.sha256(_kernel_sources() + repr(signature).encode()).hexdigest()[:16]
    copy.__qualname__ = f"{source.__qualname__}_{tag}"
    dispatcher = numba.njit(**_OPTIONS)(copy)
    with contextlib.suppress(RuntimeError):  # no folder is writable: compile at every start
        dispatcher.enable_caching()
    return dispatcher


@functools.cache
def _kernel_sources() -> bytes:
    """The files that define kernels, and the foundations that they rest on."""
    package = Path(__file__).parent
    texts = {path: path.read_bytes() for path in sorted(package.rglob("*.py"))}
    return b"".join(text for path, text in texts.items() if b"@kernel" in text or path.name in _FOUNDATIONS)


def on_compiling(notify: Callable[[], None]) -> contextlib.AbstractContextManager[object]:
    """Within this context, `notify` is called once if a kernel is not in the cache."""
    once = functools.cache(notify)

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            once()

        def on_end(self, _: object) -> None:
            pass

    return cast(contextlib.AbstractContextManager[object], event.install_listener("numba:compile", Listener()))
