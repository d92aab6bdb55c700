"""Calls the user's functions on CasADi's symbols, and differentiates what they give."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from scream._checks import Array
from scream.errors import import_extra
from scream.models import tape

Function = Callable[..., Any]


class Traced:
    """`value` is what `function` gives for the symbols `x`, `u` and `d`. If it takes no d, one is added to it."""

    def __init__(self, name: str, function: Function, x_op: Any, u_op: Any, channels: int | None) -> None:
        self.casadi = casadi = import_extra("casadi", "nonlinear", "NonlinearPlant")
        if not callable(function):
            raise TypeError(
                f"{name} must be a casadi.Function or a function of (x, u, d); got {type(function).__name__}"
            )
        sizes = [np.size(x_op), np.size(u_op), channels]
        if isinstance(function, casadi.Function):
            if function.n_in() not in (2, 3):
                raise ValueError(f"{name} has {function.n_in()} inputs; expected (x, u, d), or (x, u)")
            sizes[: function.n_in()] = map(function.numel_in, range(function.n_in()))
        self.x, self.u = casadi.SX.sym("x", sizes[0]), casadi.SX.sym("u", sizes[1])
        if not _takes_three(casadi, function):
            self.d = casadi.SX.sym("d", sizes[0])
            self.value = self.called(name, function, self.x, self.u, rows=sizes[0]) + self.d
        elif sizes[2] is None:
            self._find_channels(name, function)
        else:
            self.d = casadi.SX.sym("d", sizes[2])
            self.value = self.called(name, function, self.x, self.u, self.d, rows=sizes[0])

    def _find_channels(self, name: str, function: Function) -> None:
        """The most that the function takes, up to one for each state, less the last ones that it leaves unused."""
        n, errors = self.x.numel(), []
        for size in range(n, 0, -1):
            d = self.casadi.SX.sym("d", size)
            try:
                self.value = self.called(name, function, self.x, self.u, d, rows=n)
            except ValueError as error:
                errors.append(error)
                continue
            self.d = d[: 1 + max(np.flatnonzero(self.casadi.which_depends(self.value, d)), default=0)]
            return
        raise ValueError(f"{errors[0]}. If d has more than {n} entries, give disturbances=<how many>") from errors[0]

    def called(self, name: str, function: Function, *symbols: Any, rows: int | None = None) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):
                made = function(*symbols)
                made = self.casadi.vertcat(*made) if isinstance(made, list | tuple | np.ndarray) else made
                column = self.casadi.vec(self.casadi.SX(made))
        except Exception as error:
            sizes = ", ".join(f"{letter} of size {each.numel()}" for letter, each in zip("xud", symbols, strict=False))
            cause = "".join(str(error).strip().splitlines()[-1:]).strip()
            raise ValueError(
                f"{name} failed on CasADi's symbols, with {sizes} ({type(error).__name__}: {cause}). x and u have the "
                "sizes of x_op and u_op. Write x[0], x[1] in place of unpacking x. Use casadi.sin and the like, "
                "casadi.if_else for a branch, and casadi.pw_lin for a table"
            ) from error
        if rows not in (None, column.numel()):
            raise ValueError(f"{name} gives {column.numel()} numbers; expected {rows}, one for each entry of x_op")
        return column

    def function(self, value: Any) -> Any:
        return self.casadi.Function("step", [self.x, self.u, self.d], [value])

    def tape(self, sensors: Function | None) -> Array:
        slopes, planned = self.casadi.jacobian, self.casadi.vertcat(self.x, self.u)
        parts = [self.value, slopes(self.value, planned), slopes(self.value, self.d)]
        if sensors is not None:
            parts += [reading := self.called("sensors", sensors, self.x), slopes(reading, self.x)]
        return tape.record(self.casadi, self.casadi.vertcat(planned, self.d), parts)


def _takes_three(casadi: Any, function: Function) -> bool:
    if isinstance(function, casadi.Function):
        return bool(function.n_in() == 3)
    given = [each for each in inspect.signature(function).parameters.values() if each.kind < each.KEYWORD_ONLY]
    open_ended = any(each.kind is each.VAR_POSITIONAL for each in given)
    return open_ended or any(each.default is each.empty or each.name == "d" for each in given[2:3])
