"""The functions of Python, `math` and NumPy that kernels may call."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from scream._compiler import ir
from scream._compiler.ir import Constant
from scream._compiler.kinds import BOOL, FLOAT, INT, Number
from scream._compiler.values import (
    Static,
    Unsupported,
    Value,
    View,
    compare,
    convert,
    number,
    operate,
    repeatable,
)

_OF_ONE = "sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh erf erfc".split()  # noqa: SIM905
_OF_TWO = ("pow", "hypot", "atan2", "copysign")


def _length(value: Value) -> Value:
    if isinstance(value, View):
        return value.shape[0]
    if isinstance(value, tuple):
        return Constant(INT, len(value))
    if isinstance(value, Static) and isinstance(value.thing, tuple):
        return Constant(INT, len(value.thing))
    raise Unsupported("len takes an array or a tuple")


def _extreme(name: str) -> Callable[..., Value]:
    return lambda first, second, *rest: functools.reduce(
        lambda best, each: operate(name, best, each, least=BOOL), (second, *rest), first
    )


def _cast(kind: Number) -> Callable[..., Value]:
    return lambda value: convert(number(value), kind)


def _of_one(name: str, result: Number = FLOAT) -> Callable[..., Value]:
    return lambda value: convert(operate(name, value, least=FLOAT), result)


def _of_two(name: str) -> Callable[..., Value]:
    return lambda first, second: operate(name, first, second, least=FLOAT)


def _magnitude_is(relation: str) -> Callable[..., Value]:
    return lambda value: compare(relation, operate("abs", value, least=FLOAT), ir.INFINITY)


def _is_nan(value: Value) -> Value:
    return ir.Operation(BOOL, "not", (compare("<=", repeatable(number(value)), ir.INFINITY),))


FUNCTIONS: dict[Any, Callable[..., Value]] = {
    len: _length,
    abs: lambda value: operate("abs", value),
    min: _extreme("min"),
    max: _extreme("max"),
    bool: _cast(BOOL),
    **dict.fromkeys((int, np.int64, np.uint64), _cast(INT)),
    **dict.fromkeys((float, np.float64), _cast(FLOAT)),
    round: _of_one("rint", INT),
    math.floor: _of_one("floor", INT),
    math.ceil: _of_one("ceil", INT),
    math.fabs: _of_one("abs"),
    math.isnan: _is_nan,
    math.isinf: _magnitude_is("=="),
    math.isfinite: _magnitude_is("<"),
    **{getattr(math, name): _of_one(name) for name in _OF_ONE},
    **{getattr(math, name): _of_two(name) for name in _OF_TWO},
}
