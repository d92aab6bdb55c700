"""The package's own warning and exception. Bad input raises ValueError or TypeError."""

import importlib
import sys
import warnings
from types import ModuleType


class ScreamWarning(UserWarning):
    """An assumption failed while running, and the algorithm carried on."""


class DivergenceError(ArithmeticError):
    """A simulated closed loop grew without bound."""


def warn(message: str) -> None:
    """Issues a ScreamWarning that points at the caller's own code."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("scream."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ScreamWarning, stacklevel=level)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports an optional library, or names the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs the '{extra}' extra. In the project's folder, run: pip install \".[{extra}]\""
        ) from error
