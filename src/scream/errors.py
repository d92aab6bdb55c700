"""The package's own warning and exception. Bad input raises ValueError or TypeError."""

import contextlib
import importlib
import inspect
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from types import ModuleType

# The open `collecting` blocks, innermost first. `warnings.catch_warnings` would mix up those of different threads.
_COLLECTORS: ContextVar[tuple[tuple[list[str], bool], ...]] = ContextVar("collectors", default=())


class ScreamWarning(UserWarning):
    """An assumption failed, or an input was in doubt, and the work carried on."""


class DivergenceError(ArithmeticError):
    """A simulated closed loop grew without bound."""


def warn(message: str) -> None:
    """Issues a ScreamWarning that points at the caller's own code."""
    for messages, silent in _COLLECTORS.get():
        messages.append(message)
        if silent:
            return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("scream."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ScreamWarning, stacklevel=level)


@contextlib.contextmanager
def collecting(*, silent: bool = True) -> Iterator[list[str]]:
    """Yields a list that gathers what this thread gives to `warn`. Unless `silent`, each is issued as well."""
    messages: list[str] = []
    token = _COLLECTORS.set(((messages, silent), *_COLLECTORS.get()))
    try:
        yield messages
    finally:
        _COLLECTORS.reset(token)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports an optional library, or names the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs the '{extra}' extra. Install from the same folder, wheel or URL again, with pip install "
            f'"FOLDER[{extra}]", "FILE.whl[{extra}]" or "scream-control[{extra}] @ git+URL"'
        ) from error
