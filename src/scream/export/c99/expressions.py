"""Specialised expressions as C."""

import enum
from dataclasses import dataclass, field

from scream._compiler import ir, values
from scream._compiler.kinds import BOOL, FLOAT, INT, Kind, Number, Pointer
from scream.export.c99 import syntax
from scream.export.c99.data import Data
from scream.export.c99.facts import Facts
from scream.export.c99.storage import Address, Let
from scream.export.c99.syntax import Names


class Binds(enum.IntEnum):
    """How tightly."""

    CHOICE, OR, AND, BITS, RELATION, SUM, PRODUCT, UNARY, ATOM = range(9)


INFIX = {
    **dict.fromkeys(("+", "-"), Binds.SUM),
    **dict.fromkeys(("*", "/"), Binds.PRODUCT),
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), Binds.BITS),
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), Binds.RELATION),
}
# Operations that C lacks: a name, the parameters, and the result.
HELPERS = {
    "min": ("smaller", "a b", "b < a ? b : a"),
    "max": ("larger", "a b", "b > a ? b : a"),
    "abs": ("magnitude", "a", "a < 0 ? -a : a"),
    "square": ("squared", "a", "a * a"),
    "%": ("modulo", "a b", "b == 0 ? 0 : a % b != 0 && (a < 0) != (b < 0) ? a % b + b : a % b"),
    "//": ("floor_divide", "a b", "b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0))"),
    "span": (
        "slice_length",
        "start stop size",
        "start > stop || start > size ? 0 : (stop < size ? stop : size) - start",
    ),
}
_SUFFIXES = {"int32_t": "_int", "int64_t": "_long", "bool": "_bool"}
TAKEN = syntax.RESERVED | {
    "self",
    *(name + end for name, _, _ in HELPERS.values() for end in ("", *_SUFFIXES.values())),
}


@dataclass
class Unit:
    """What the functions of one C file share."""

    facts: Facts
    data: Data
    names: Names
    functions: dict[ir.Function, str] = field(default_factory=dict)
    selves: dict[ir.Function, str] = field(default_factory=dict)  # the declaration of `self`, where it is needed
    helpers: dict[tuple[str, str], str] = field(default_factory=dict)

    def helper(self, operation: str, kind: str) -> str:
        return self.helpers.setdefault((operation, kind), HELPERS[operation][0] + _SUFFIXES.get(kind, ""))

    def helper_definitions(self) -> list[str]:
        lines = []
        for (operation, kind), name in sorted(self.helpers.items()):
            _, parameters, result = HELPERS[operation]
            heading = f"static inline {kind} {name}({', '.join(f'{kind} {each}' for each in parameters.split())})"
            line = f"{heading} {{ return {result}; }}"
            lines += [line] if len(line) <= syntax.WIDTH else [heading, "{", f"{syntax.INDENT}return {result};", "}"]
        return lines


class Printer:
    """Of the expressions in one function."""

    def __init__(self, unit: Unit, function: ir.Function, variables: dict[ir.Variable, str]) -> None:
        self.unit, self.data, self.function, self.variables = unit, unit.data, function, variables

    def is_wide(self, expression: ir.Expression) -> bool:
        return expression.kind is INT and self.unit.facts.is_wide(self.function, expression)

    def text(self, expression: ir.Expression, least: Binds = Binds.CHOICE) -> str:
        text, binds = self._printed(expression)
        return text if binds >= least else f"({text})"

    def stored(self, expression: ir.Expression, *, wide: bool, least: Binds = Binds.CHOICE) -> str:
        """For a place that is `wide` or not. An index or a length is known to fit, and the cast says so."""
        if self.is_wide(expression) and not wide:
            return f"(int32_t){self.text(expression, Binds.UNARY)}"
        return self.text(expression, least)

    def call(self, call: ir.Call, *results: str) -> str:
        callee = call.callee
        assert isinstance(callee, ir.Function)
        pairs = zip(callee.parameters, call.operands, strict=True)
        arguments = [self.stored(operand, wide=(callee, name) in self.unit.facts.wide) for name, operand in pairs]
        arguments = ["self"] * (callee in self.unit.selves) + [*arguments, *results]
        return f"{self.unit.functions[callee]}({', '.join(arguments)})"

    def _printed(self, expression: ir.Expression) -> tuple[str, Binds]:
        match expression:
            case ir.Variable():
                return self.variables[expression], Binds.ATOM
            case ir.Constant() | ir.Table() if expression in self.data.constants:
                return self.data.constants[expression], Binds.ATOM
            case ir.Constant(kind=Number() as kind, value=value):
                text = self.data.literal(kind, value)
                return text, Binds.UNARY if text.startswith("-") else Binds.ATOM
            case Address(storage=storage):
                return self.data.array(storage) if storage else "NULL", Binds.ATOM
            case ir.Element(pointer=ir.Operation(name="offset", operands=(pointer, start)), index=index):
                if isinstance(start, ir.Constant) and isinstance(index, ir.Constant) and not start.name + index.name:
                    start, index = ir.Constant(INT, start.value + index.value), ir.ZERO
                return self._printed(ir.Element(expression.kind, pointer, values.plus(start, index)))
            case ir.Element(pointer=pointer, index=index):
                return f"{self.text(pointer, Binds.ATOM)}[{self.text(index)}]", Binds.ATOM
            case ir.Member(record=ir.Operation(name="offset", operands=(pointer, index)), name=name):
                return f"{self.text(pointer, Binds.ATOM)}[{self.text(index)}].{syntax.member(name)}", Binds.ATOM
            case ir.Member(record=record, name=name):
                return f"{self.text(record, Binds.ATOM)}->{syntax.member(name)}", Binds.ATOM
            case Let(variable=variable, value=value, body=body):
                return f"({self.text(variable)} = {self.text(value)}, {self.text(body)})", Binds.ATOM
            case ir.Call():
                return self.call(expression), Binds.ATOM
            case ir.Operation():
                return self._operation(expression)
        raise AssertionError(expression)

    def _operation(self, operation: ir.Operation) -> tuple[str, Binds]:
        name, kind, operands = operation.name, operation.kind, operation.operands
        first, last = operands[0], operands[-1]
        if name in INFIX:
            # Compilers ask for brackets within relations and bit operations, even where C needs none.
            binds = INFIX[name]
            left = {Binds.BITS: Binds.UNARY, Binds.RELATION: Binds.SUM}.get(binds, binds)
            right = Binds(max(left, binds + 1))
            widen = "(int64_t)" * (name == "<<")
            return f"{widen}{self._operand(first, left)} {name} {self._operand(last, right)}", binds
        match name:
            case "and" | "or":
                binds, symbol = (Binds.AND, "&&") if name == "and" else (Binds.OR, "||")
                parts = (self.text(each, binds if _is(each, name) else Binds.RELATION) for each in operands)
                return f" {symbol} ".join(parts), binds
            case "if":
                test, chosen = (self.text(each, Binds.OR) for each in operands[:2])
                return f"{test} ? {chosen} : {self.text(last)}", Binds.CHOICE
            case "not" | "negate":
                return f"{'!' if name == 'not' else '-'}{self.text(first, Binds.ATOM)}", Binds.UNARY
            case "offset":
                return f"{self.text(first, Binds.SUM)} + {self.text(last, Binds.PRODUCT)}", Binds.SUM
            case "convert" if (first.kind, kind) == (BOOL, INT):
                return self._printed(first)
            case "convert":
                return f"({self._type(kind, wide=True)}){self.text(first, Binds.UNARY)}", Binds.UNARY
        arguments = ", ".join(map(self.text, operands))
        if name in HELPERS and (name, kind) != ("abs", FLOAT):
            wide = any(map(self.is_wide, operands))
            text = f"{self.unit.helper(name, self._type(kind, wide=wide))}({arguments})"
            return (f"(int32_t){text}", Binds.UNARY) if wide and not self.is_wide(operation) else (text, Binds.ATOM)
        return f"{'fabs' if name == 'abs' else name}{'f' * self.data.single}({arguments})", Binds.ATOM

    def _operand(self, operand: ir.Expression, least: Binds) -> str:
        text = self.text(operand, least)
        return f"({text})" if text.startswith("!") else text

    def _type(self, kind: Kind, *, wide: bool) -> str:
        assert isinstance(kind, Number)
        return self.data.type(kind, wide=wide)

    def declaration(self, kind: Kind, slot: ir.Variable | int, name: str) -> str:
        """Of a variable, or of the function's result number `slot`."""
        if not isinstance(kind, Pointer):
            return f"{self._type(kind, wide=(self.function, slot) in self.unit.facts.wide)} {name}"
        const = "" if (self.function, slot) in self.unit.facts.changed else "const "
        return f"{const}{self.data.type(kind.element)} *{name}"


def _is(expression: ir.Expression, name: str) -> bool:
    return isinstance(expression, ir.Operation) and expression.name == name
