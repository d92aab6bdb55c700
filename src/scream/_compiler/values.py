"""What a Python expression stands for while it is translated, and the arithmetic on such values."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from scream._compiler import ir
from scream._compiler.ir import Constant, Expression, Operation
from scream._compiler.kinds import BOOL, FLOAT, INT, ArrayOf, Kind, Number, Pointer, Record, Several, kind_of, pieces


class Unsupported(Exception):
    """Raised without a place; the translator adds the file and the line."""


@dataclass(frozen=True)
class View:
    pointer: Expression
    shape: tuple[Expression, ...]

    @property
    def element(self) -> Number | Record:
        assert isinstance(self.pointer.kind, Pointer)
        return self.pointer.kind.element

    @property
    def size(self) -> Expression:
        return functools.reduce(times, (ir.ONE, *self.shape))

    def entry(self, position: Expression) -> Expression:
        """The entry at a position of the flattened array. A record stays where it is, behind a pointer."""
        if isinstance(self.element, Record):
            return offset(self.pointer, position)
        return ir.Element(self.element, self.pointer, position)


@dataclass(frozen=True)
class Static:
    """A module, a function or some other object that is known when the kernel is compiled."""

    thing: Any
    name: str


Value: TypeAlias = "Expression | View | Static | tuple[Value, ...]"
_AXES = ("len", "cols")


def from_python(thing: Any, name: str) -> Value:
    if isinstance(thing, int | float | np.number | np.bool_):
        kind = kind_of(thing, name)
        return Constant(kind, thing if isinstance(thing, float) else np.asarray(thing).item(), name)
    return () if thing is None else Static(thing, name)


def concrete(value: Value) -> Value:
    """`value`, with a module's tuple of numbers turned into a read-only array."""
    if not isinstance(value, Static):
        return value
    if isinstance(value.thing, tuple) and value.thing and all(isinstance(each, int | float) for each in value.thing):
        element = FLOAT if any(isinstance(each, float) for each in value.thing) else INT
        return View(ir.Table(Pointer(element), value.thing, value.name), (Constant(INT, len(value.thing)),))
    raise Unsupported(f"{value.name} is a {type(value.thing).__name__}; put arrays in the state, and pass that in")


def kind_of_value(value: Value) -> Kind:
    value = concrete(value)
    if isinstance(value, View):
        return ArrayOf(value.element, len(value.shape))
    if isinstance(value, tuple):
        return Several(tuple(map(kind_of_value, value)))
    assert isinstance(value, Expression)
    return value.kind


def flatten(value: Value, kind: Kind | None = None) -> tuple[Expression, ...]:
    """The words of `value`, converted to those of `kind` if that is given."""
    value = concrete(value)
    if kind is not None:
        return tuple(map(convert, flatten(value), pieces(kind)))
    if isinstance(value, View):
        return (value.pointer, *value.shape)
    if isinstance(value, tuple):
        return tuple(word for part in value for word in flatten(part))
    assert isinstance(value, Expression)
    return (value,)


def assemble(kind: Kind, words: Iterator[Expression]) -> Value:
    """The inverse of `flatten`."""
    if isinstance(kind, ArrayOf):
        return View(next(words), tuple(next(words) for _ in range(kind.ndim)))
    if isinstance(kind, Several):
        return tuple(assemble(part, words) for part in kind.kinds)
    return next(words)


def variables(name: str, kind: Kind) -> tuple[ir.Variable, ...]:
    """The variables that hold a value of this kind."""
    if isinstance(kind, ArrayOf):
        axes = (_AXES[axis] if axis < len(_AXES) else f"dim{axis}" for axis in range(kind.ndim))
        return (ir.Variable(Pointer(kind.element), name), *(ir.Variable(INT, f"{name}.{axis}") for axis in axes))
    if isinstance(kind, Several):
        return tuple(each for i, part in enumerate(kind.kinds) for each in variables(f"{name}.{i}", part))
    return (ir.Variable(kind, name),)


def number(value: Value) -> Expression:
    if isinstance(value, Expression) and isinstance(value.kind, Number):
        return value
    raise Unsupported(f"a number is needed, not a {kind_of_value(value)}; work on arrays with a loop")


def integer(value: Value) -> Expression:
    if number(value).kind is FLOAT:
        raise Unsupported("an integer is needed, not a float; a variable that is a float anywhere is one everywhere")
    return convert(number(value), INT)


def truth(value: Value) -> Expression:
    return convert(number(value), BOOL)


def convert(value: Expression, kind: Kind) -> Expression:
    if value.kind == kind:
        return value
    if isinstance(value, Constant) and not value.name:
        return Constant(
            kind, float(value.value) if kind is FLOAT else bool(value.value) if kind is BOOL else int(value.value)
        )
    if kind is BOOL:
        return Operation(BOOL, "!=", (value, convert(ir.ZERO, value.kind)))
    return Operation(kind, "convert", (value,))


def promoted(*values: Value, least: Number = BOOL) -> tuple[Expression, ...]:
    numbers = [number(value) for value in values]
    kind = max(least, *(each.kind for each in numbers if isinstance(each.kind, Number)))
    return tuple(convert(each, kind) for each in numbers)


def operate(name: str, *values: Value, least: Number = INT) -> Expression:
    """An operation whose result is of its operands' kind."""
    operands = promoted(*values, least=least)
    return Operation(operands[0].kind, name, operands)


def compare(name: str, left: Value, right: Value) -> Expression:
    return Operation(BOOL, name, promoted(left, right, least=INT))


def repeatable(value: Expression) -> Expression:
    """Guards an expression that the translation evaluates more than once."""
    if ir.writes([value]):
        raise Unsupported("a kernel that changes its arguments cannot be called here; give its result a name first")
    return value


def plus(left: Expression, right: Expression) -> Expression:
    return right if left == ir.ZERO else left if right == ir.ZERO else Operation(INT, "+", (left, right))


def times(left: Expression, right: Expression) -> Expression:
    if ir.ZERO in (left, right):
        return ir.ZERO
    return right if left == ir.ONE else left if right == ir.ONE else Operation(INT, "*", (left, right))


def offset(pointer: Expression, by: Expression) -> Expression:
    return pointer if by == ir.ZERO else Operation(pointer.kind, "offset", (pointer, by))


def binary(name: str, left: Value, right: Value) -> Expression:
    if name == "**":
        return _power(number(left), number(right))
    if name in ("&", "|", "^", "<<", ">>"):
        integer(left), integer(right)
        return operate(name, left, right, least=INT if name in ("<<", ">>") else BOOL)
    result = operate(name, left, right, least=FLOAT if name == "/" else INT)
    if name in ("//", "%") and result.kind is FLOAT:
        raise Unsupported(f"{name} takes integers only; write it with math.floor")
    return result


def _power(base: Expression, exponent: Expression) -> Expression:
    if isinstance(exponent, Constant) and exponent.value == 2:
        return operate("square", promoted(base, exponent)[0])
    power = operate("pow", base, exponent, least=FLOAT)
    whole = FLOAT not in (base.kind, exponent.kind) and (ir.known(exponent) or 0) >= 0
    return convert(power, INT) if whole else power
