"""Translates the expressions of one kernel."""

import ast
import functools
import inspect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from pathlib import Path

from scream._compiler import ir, values
from scream._compiler.ir import Constant, Expression, Operation
from scream._compiler.kinds import BOOL, INT, Callee, Kind, Number, Pointer, Record, State, common, pieces
from scream._compiler.library import FUNCTIONS
from scream._compiler.source import Source, call, source_of
from scream._compiler.values import (
    Static,
    Unsupported,
    Value,
    View,
    assemble,
    flatten,
    integer,
    kind_of_value,
    number,
    repeatable,
    truth,
)

SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_UNBOUNDED = Constant(INT, 2**62)


class Expressions(ABC):
    def __init__(self, source: Source, *, checked: bool) -> None:
        self.source, self.checked, self.line = source, checked, source.tree.lineno
        self.locals = {*source.function.__code__.co_varnames}
        self.kinds: dict[str, Kind] = {}
        self.block: list[ir.Statement] = []
        self.serial = itertools.count()

    @abstractmethod
    def specialised(self, source: Source, kinds: tuple[Kind, ...]) -> ir.Function:
        """Another kernel, translated for these arguments."""

    def temporary(self, hint: str, kind: Kind) -> tuple[ir.Variable, ...]:
        return values.variables(f"{hint}..{next(self.serial)}", kind)

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=int() | float() | None as constant):
                return values.from_python(constant, "")
            case ast.Name(id=name):
                return self._name(name)
            case ast.Tuple(elts=parts):
                return tuple(map(self.value, parts))
            case ast.Attribute(value=owner, attr=name):
                return self._attribute(self.value(owner), name)
            case ast.Subscript(value=owner, slice=index):
                return self.subscript(self.value(owner), index)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in SYMBOLS:
                return values.binary(SYMBOLS[type(op)], self.value(left), self.value(right))
            case ast.UnaryOp(op=op, operand=operand):
                return self._unary(op, number(self.value(operand)))
            case ast.BoolOp(op=op, values=[first, *rest]):
                operands = [number(self.value(first)), *(number(self.lazy(each)) for each in rest)]
                return _logical("and" if isinstance(op, ast.And) else "or", operands)
            case ast.Compare():
                return self._comparison(node)
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return _choice(truth(self.value(test)), self.lazy(body), self.lazy(otherwise))
            case ast.Call():
                return self._call(node)
        raise Unsupported(f"`{ast.unparse(node)}` is outside the subset of Python that kernels use")

    def lazy(self, node: ast.expr) -> Value:
        """An expression that is not always evaluated, and so cannot have statements put before it."""
        before = len(self.block)
        value = self.value(node)
        if len(self.block) > before:
            raise Unsupported("a kernel that returns a tuple or an array cannot be called here; use an if statement")
        return value

    def _name(self, name: str) -> Value:
        if name in self.kinds:
            return assemble(self.kinds[name], iter(values.variables(name, self.kinds[name])))
        if name in self.locals:
            raise Unsupported(f"{name} is used before it is set")
        try:
            return values.from_python(self.source.lookup(name), name)
        except KeyError:
            raise Unsupported(f"{name} is not defined") from None

    def _attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Static):
            if not hasattr(owner.thing, name):
                raise Unsupported(f"{owner.name} has no {name}")
            label = name if inspect.ismodule(owner.thing) else f"{owner.name}_{name}"
            return values.from_python(getattr(owner.thing, name), label)
        if isinstance(owner, View) and name in ("shape", "size"):
            return owner.shape if name == "shape" else owner.size
        if isinstance(owner, Expression) and isinstance(owner.kind, State) and name in owner.kind.offsets:
            kind = dict(owner.kind.fields)[name]
            return assemble(kind, (ir.Field(piece, owner, name, word) for word, piece in enumerate(pieces(kind))))
        raise Unsupported(f"a {kind_of_value(owner)} has no {name}")

    def _unary(self, op: ast.unaryop, operand: Expression) -> Expression:
        if isinstance(op, ast.Not):
            return (
                Operation(BOOL, "not", (operand,)) if operand.kind is BOOL else values.compare("==", operand, ir.ZERO)
            )
        if isinstance(op, ast.Invert):
            return values.binary("-", Constant(INT, -1), integer(operand))
        if isinstance(op, ast.UAdd):
            return operand
        if isinstance(operand, Constant) and not operand.name:
            return Constant(max(INT, operand.kind), -operand.value)  # type: ignore[type-var]
        return values.operate("negate", operand)

    def _comparison(self, node: ast.Compare) -> Expression:
        left, tests = self.value(node.left), list[Expression]()
        for op, comparator in zip(node.ops, node.comparators, strict=True):
            if tests:
                repeatable(number(left))
            right = self.lazy(comparator) if tests else self.value(comparator)
            if isinstance(op, ast.In | ast.NotIn):
                member = repeatable(number(left))
                found = _logical("or", [values.compare("==", member, each) for each in self.parts(right)])
                tests.append(found if isinstance(op, ast.In) else Operation(BOOL, "not", (found,)))
            elif type(op) in SYMBOLS:
                tests.append(values.compare(SYMBOLS[type(op)], left, right))
            else:
                raise Unsupported("`is` means nothing here; an array that is absent is an empty one")
            left = right
        return _logical("and", tests)

    def parts(self, value: Value) -> tuple[Value, ...]:
        if isinstance(value, Static) and isinstance(value.thing, tuple):
            return tuple(values.from_python(each, f"{value.name}_{i}") for i, each in enumerate(value.thing))
        if not isinstance(value, tuple):
            raise Unsupported(f"a tuple is needed, not a {kind_of_value(value)}")
        return value

    def subscript(self, owner: Value, index: ast.expr) -> Value:
        if isinstance(owner, View):
            return self._view(owner, index.elts if isinstance(index, ast.Tuple) else [index])
        if isinstance(owner, Expression) and isinstance(owner.kind, Pointer) and isinstance(owner.kind.element, Record):
            fields = dict(owner.kind.element.fields)
            if not (isinstance(index, ast.Constant) and isinstance(index.value, str) and index.value in fields):
                raise Unsupported(f"the record has no field {ast.unparse(index)}; it has {', '.join(fields)}")
            return ir.Member(fields[index.value], owner, index.value)
        parts = self.parts(owner)
        if isinstance(index, ast.Slice):
            ends = (None if end is None else self._position(end) for end in (index.lower, index.upper, index.step))
            return parts[slice(*ends)]
        if isinstance(owner, Static) and ir.known(integer(self.value(index))) is None:
            return self.subscript(values.concrete(owner), index)
        position = self._position(index)
        if not -len(parts) <= position < len(parts):
            raise Unsupported(f"there is no entry {position} among {len(parts)}")
        return parts[position]

    def _position(self, node: ast.expr) -> int:
        position = ir.known(integer(self.value(node)))
        if position is None:
            raise Unsupported("a tuple's index must be a constant")
        return position

    def _view(self, array: View, indices: Sequence[ast.expr]) -> Value:
        if any(isinstance(index, ast.Constant) and isinstance(index.value, str) for index in indices):
            raise Unsupported('only one record has named fields: write now[0]["name"]')
        if len(indices) > len(array.shape):
            raise Unsupported(f"{len(indices)} indices are too many for a {kind_of_value(array)}")
        while indices and ast.dump(indices[-1]) == "Slice()":
            indices = indices[:-1]
        position: Expression = ir.ZERO
        shape = array.shape[len(indices) :]
        for axis, (index, length) in enumerate(zip(indices, array.shape, strict=False)):
            if not isinstance(index, ast.Slice):
                start = self._within(self._from_end(index, length), length)
            elif axis == len(indices) - 1 and index.step is None:
                start, count = self._slice(index, length)
                shape = (count, *shape)
            else:
                raise Unsupported("a view must be contiguous: only its last index may be a slice, and without a step")
            position = values.plus(values.times(position, length), start)
        if not shape:
            return array.entry(position)
        stride = View(array.pointer, array.shape[len(indices) :]).size
        return View(values.offset(array.pointer, values.times(repeatable(position), stride)), shape)

    def _from_end(self, node: ast.expr, length: Expression) -> Expression:
        """Only a constant counts from the end. Testing each computed index would slow every loop."""
        index = integer(self.value(node))
        constant = ir.known(index)
        if constant is not None and constant < 0:
            return Operation(INT, "-", (length, Constant(INT, -constant)))
        if constant is None and isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            raise Unsupported("only a constant index counts from the end; write len(array) - k")
        return index

    def _slice(self, index: ast.Slice, length: Expression) -> tuple[Expression, Expression]:
        def bound(node: ast.expr | None, absent: Expression) -> Expression:
            if node is None:
                return absent
            place = repeatable(self._from_end(node, length))
            if (ir.known(integer(self.value(node))) or 0) < 0:
                return Operation(INT, "max", (place, ir.ZERO))
            return self._within(place, _UNBOUNDED)

        start = bound(index.lower, ir.ZERO)
        return start, Operation(INT, "span", (start, bound(index.upper, length), length))

    def _within(self, index: Expression, length: Expression) -> Expression:
        if not self.checked:
            return index
        place = Constant(INT, 0, f"{Path(self.source.path).name}:{self.line}, in the kernel {self.source.name}")
        return Operation(INT, "check", (index, length, place))

    def _call(self, node: ast.Call) -> Value:
        if isinstance(node.func, ast.Attribute) and node.func.attr in ("reshape", "ravel"):
            return self._reshaped(self.value(node.func.value), [self.value(argument) for argument in node.args])
        function = self.value(node.func)
        if not isinstance(function, Static):
            raise Unsupported("a bound kernel is called as call(kernel, ...)")
        arguments = [self.value(argument) for argument in node.args]
        keywords = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        if source := source_of(function.thing):
            ordered = _matched(function, function.thing, arguments, keywords)
            callee = self.specialised(source, tuple(map(kind_of_value, ordered)))
            words = zip(flatten(tuple(ordered)), callee.parameters, strict=True)
            return self._result(ir.Call(callee.result, callee, tuple(values.convert(w, p.kind) for w, p in words)))
        if function.thing is call and arguments and not keywords:
            return self._call_bound(*arguments)
        if not isinstance(function.thing, Hashable) or function.thing not in FUNCTIONS:
            raise Unsupported(f"{function.name} is not a kernel, nor one of the functions that kernels may call")
        _matched(function, FUNCTIONS[function.thing], arguments, keywords)
        return FUNCTIONS[function.thing](*arguments)

    def _reshaped(self, array: Value, shape: list[Value]) -> View:
        if not isinstance(array, View):
            raise Unsupported("only an array can be reshaped")
        lengths = tuple(repeatable(integer(word)) for word in flatten(tuple(shape)))
        if any((ir.known(length) or 0) < 0 for length in lengths):
            raise Unsupported("reshape needs every length; for one axis use ravel()")
        view = View(array.pointer, lengths or (array.size,))
        room = self._within(view.size, values.plus(array.size, ir.ONE))
        return (
            View(values.offset(view.pointer, values.binary("-", room, view.size)), view.shape) if self.checked else view
        )

    def _call_bound(self, callee: Value, *arguments: Value) -> Value:
        if not (isinstance(callee, Expression) and isinstance(kind := callee.kind, Callee)):
            raise Unsupported("the first argument of call must be a kernel that `bind` made")
        given = tuple(map(kind_of_value, arguments))
        if len(given) != len(kind.free) or tuple(map(common, given, kind.free)) != kind.free:
            wanted, got = (", ".join(map(str, kinds)) for kinds in (kind.free, given))
            raise Unsupported(f"the bound kernel takes ({wanted}), not ({got})")
        words = tuple(word for pair in zip(arguments, kind.free, strict=True) for word in flatten(*pair))
        return self._result(ir.Call(kind.result, callee, words))

    def _result(self, made: ir.Call) -> Value:
        if isinstance(made.kind, Number):
            return made
        results = self.temporary("result", made.kind)
        self.block.append(ir.Unpack(self.line, results, made))
        return assemble(made.kind, iter(results))


def _matched(function: Static, model: object, arguments: list[Value], keywords: dict[str, Value]) -> list[Value]:
    """The arguments in the order of `model`'s parameters, with its defaults."""
    assert callable(model)
    try:
        matched = _signature(model).bind(*arguments, **keywords)
    except TypeError as error:
        raise Unsupported(f"{function.name} cannot take these arguments: {error}") from None
    return [
        matched.arguments[name] if name in matched.arguments else values.from_python(parameter.default, "")
        for name, parameter in matched.signature.parameters.items()
    ]


_signature = functools.cache(inspect.signature)


def _logical(name: str, operands: list[Expression]) -> Expression:
    """Among numbers the result is one of the operands, as in Python. With a bool among them, it is a bool."""
    first, *rest = operands
    if not rest:
        return first
    if any(operand.kind is BOOL for operand in operands):
        return functools.reduce(lambda left, right: Operation(BOOL, name, (left, right)), map(truth, operands))
    first, later = values.promoted(repeatable(first), _logical(name, rest))
    return Operation(first.kind, "if", (truth(first), *((later, first) if name == "and" else (first, later))))


def _choice(test: Expression, body: Value, otherwise: Value) -> Value:
    kind = common(kind_of_value(body), kind_of_value(otherwise))
    if kind is None:
        raise Unsupported(f"one branch is a {kind_of_value(body)}, and the other a {kind_of_value(otherwise)}")
    if len(pieces(kind)) > 1:
        repeatable(test)
    pairs = zip(flatten(body, kind), flatten(otherwise, kind), strict=True)
    return assemble(kind, (Operation(first.kind, "if", (test, first, second)) for first, second in pairs))
