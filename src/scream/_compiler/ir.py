"""The typed tree that both back ends read. Arrays and tuples are gone from it: each value is one machine word."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from scream._compiler.kinds import BOOL, FLOAT, INT, Kind
from scream._compiler.source import Source


@dataclass(frozen=True)
class Expression:
    kind: Kind


@dataclass(frozen=True)
class Constant(Expression):
    value: Any
    name: str = ""  # of the module's constant that it came from


@dataclass(frozen=True)
class Table(Expression):
    """A pointer to a module's tuple of numbers."""

    values: tuple[Any, ...]
    name: str


@dataclass(frozen=True)
class Variable(Expression):
    name: str  # what the translator makes up has a dot in it

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class Field(Expression):
    """A field of a state. That of an array has several words: the pointer, then each length."""

    state: Expression
    name: str
    word: int = 0


@dataclass(frozen=True)
class Member(Expression):
    record: Expression
    name: str


@dataclass(frozen=True)
class Element(Expression):
    pointer: Expression
    index: Expression


@dataclass(frozen=True)
class Operation(Expression):
    """A name from `MEANINGS`, a function of C's math.h, or one of these.

    "and", "or", "if": evaluate only what they must. "convert": to the operation's kind. "offset": moves a pointer.
    "check": an index, which must lie below the second operand; the third says where it is in the source.
    """

    name: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True)
class Call(Expression):
    callee: "Function | Expression"  # an expression gives a bound kernel
    operands: tuple[Expression, ...]


Place: TypeAlias = Variable | Member | Element


@dataclass(frozen=True)
class Statement:
    line: int


Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True)
class Assign(Statement):
    target: Place
    value: Expression


@dataclass(frozen=True)
class Unpack(Statement):
    """A call whose results go to `targets`, or nowhere if there are none."""

    targets: tuple[Variable, ...]
    call: Call


@dataclass(frozen=True)
class If(Statement):
    test: Expression
    body: Block
    otherwise: Block


@dataclass(frozen=True)
class For(Statement):
    """`stop` is evaluated once. Nothing else sets the counter, or reads it after the loop."""

    counter: Variable
    start: Expression
    stop: Expression
    step: Expression
    rising: Expression  # whether the step is positive
    body: Block


@dataclass(frozen=True)
class While(Statement):
    test: Expression
    body: Block


@dataclass(frozen=True)
class Jump(Statement):
    word: str  # "break" or "continue"


@dataclass(frozen=True)
class Return(Statement):
    values: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Function:
    source: Source
    parameters: tuple[Variable, ...]
    result: Kind
    body: Block
    writes: bool  # whether it changes any array or record


# On numbers of one kind, these operations mean what they do in Python.
MEANINGS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "not": operator.not_,
    "negate": operator.neg,
    "square": lambda value: value * value,
    "abs": abs,
    "min": min,
    "max": max,
    "span": lambda start, stop, length: max(min(stop, length) - start, 0),  # the length of a slice
}
INFINITY = Constant(FLOAT, math.inf)
ZERO, ONE, TRUE = Constant(INT, 0), Constant(INT, 1), Constant(BOOL, True)

Node: TypeAlias = Expression | Statement


def children(node: Node) -> list[Node]:
    found: list[Node] = []
    for part in vars(node).values():
        if isinstance(part, Expression):
            found.append(part)
        elif type(part) is tuple and not isinstance(node, Table):
            found += part
    return found


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Each node and all below it, in the order of the text."""
    stack = list(nodes)[::-1]
    while stack:
        node = stack.pop()
        yield node
        if type(node) is not Variable and type(node) is not Constant:
            stack += children(node)[::-1]


def rebuilt(node: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of `node` in which each expression just below it has been through `change`."""
    changes: dict[str, Any] = {}
    for name, part in vars(node).items():
        if isinstance(part, Expression):
            changes[name] = change(part)
        elif type(part) is tuple and part and isinstance(part[0], Expression):
            changes[name] = tuple(map(change, part))
    return type(node)(**vars(node) | changes)


def writes(nodes: Iterable[Node]) -> bool:
    """Whether running these may change an array or a record."""
    return any(
        (isinstance(node, Assign) and not isinstance(node.target, Variable))
        or (isinstance(node, Call) and (not isinstance(node.callee, Function) or node.callee.writes))
        for node in walk(nodes)
    )


def reads_memory(nodes: Iterable[Node]) -> bool:
    return any(isinstance(node, Member | Element | Call) for node in walk(nodes))


def known(expression: Expression) -> int | None:
    """The value of an integer expression that is made of constants."""
    if isinstance(expression, Constant) and expression.kind is not FLOAT:
        return int(expression.value)
    if isinstance(expression, Operation) and expression.kind is INT and expression.name in MEANINGS:
        values = [known(operand) for operand in expression.operands]
        if None not in values and not (expression.name in ("//", "%") and values[1] == 0):
            return int(MEANINGS[expression.name](*values))
    return None
