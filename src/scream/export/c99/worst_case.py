"""The instructions on the longest path through a function, on a Cortex-M with hardware for its precision.

The code is run on what is known at the export: each integer is an interval, and no real number is known. Where a test
could go either way the dearer way counts. A loop whose bound is unknown runs until it would leave an array.
The prices are those of GCC at -O2, rounded up; tests/test_board.py holds the count above an emulator's.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from scream._compiler import ir
from scream._compiler.kinds import FLOAT, INT, Pointer
from scream.export.c99.facts import Facts, callees
from scream.export.c99.storage import Address, Choice, Let, Storage

CALL, LOOP, PASS, BRANCH, SWITCH = 4.0, 3.0, 2.0, 1.0, 4.0
REAL_PRICES = {"min": 4, "max": 4, "sqrt": 5, "copysign": 4, "exp": 90, "log": 90, "pow": 260, "floor": 30, "rint": 30}
OTHER_FUNCTION = 200  # of math.h
WIDE_DIVISION, WIDE_CONVERSION = 80, 50
_PLAIN = ("+", "-", "*", "/", "negate", "abs", "square")
_ONE_BY_ONE = 64  # passes of a loop; in a longer one each counts as the dearest


class Range(NamedTuple):
    least: float
    most: float


class Place(NamedTuple):
    storage: Storage
    offset: Range


Value: TypeAlias = Range | Place | None
ANY, EITHER = Range(-math.inf, math.inf), Range(0, 1)


@dataclass
class _Path:
    """All the ways to one point in a function. `known` has variables, and the integers in records."""

    cost: float
    known: dict[Any, Value]

    def copy(self) -> "_Path":
        return _Path(self.cost, dict(self.known))


class _Impossible(Exception):
    """No run takes this path."""


def worst_case(facts: Facts, function: ir.Function, flags: Mapping[str, int]) -> int:
    """For calls in which the records' fields named in `flags` have those values wherever they are read.

    So a flag that is 0 is never raised, and work that it rules out is not added to the work that would raise it.
    """
    return math.ceil(_Counter(facts, flags).call(function, (None,) * len(function.parameters), {}).cost)


class _Counter:
    def __init__(self, facts: Facts, flags: Mapping[str, int]) -> None:
        self.facts, self.flags, self.calls = facts, flags, dict[Any, _Path]()
        self.longest = max((storage.values.size for storage in facts.used), default=1)
        self.fields: dict[ir.Function, set[str]] = {}  # that each function may read or write
        for function, nodes in facts.functions.items():
            own = {node.name for node in nodes if isinstance(node, ir.Member) and node.kind is INT}
            self.fields[function] = own.union(*(self.fields[callee] for callee in callees(nodes)))

    def call(self, function: ir.Function, arguments: tuple[Value, ...], known: dict[Any, Value]) -> _Path:
        """The result's words are known by their positions."""
        fields = {key: value for key, value in known.items() if type(key) is tuple and key[1] in self.fields[function]}
        key = function, arguments, frozenset(fields.items())
        if key not in self.calls:
            run, start = _Run(self, function), fields | dict(zip(function.parameters, arguments, strict=True))
            end = _joined([run.block(function.body, _Path(0.0, start)), *run.exits["return"]])
            if end is None:
                raise _Impossible
            self.calls[key] = end
        return self.calls[key]


class _Run:
    def __init__(self, counter: _Counter, function: ir.Function) -> None:
        self.counter, self.function = counter, function
        self.exits: dict[str, list[_Path]] = {"return": [], "break": [], "continue": []}

    def block(self, block: ir.Block, path: _Path | None) -> _Path | None:
        try:
            for statement in block:
                if path is not None:
                    path = self._statement(statement, path)
        except _Impossible:
            return None
        return path

    def _statement(self, statement: ir.Statement, path: _Path) -> _Path | None:
        match statement:
            case ir.Assign(target=target, value=expression):
                self._store(target, self._value(expression, path), path)
            case ir.Unpack(targets=targets, call=call):
                results = self._call(call, path)
                path.known |= {target: results.get(i) for i, target in enumerate(targets)}
            case ir.If(test=test, body=body, otherwise=otherwise):
                least, most = self._range(test, path)
                path.cost += BRANCH * (least != most) * (1 + bool(otherwise))
                ways = [body] * bool(most) + [otherwise] * (not least)
                return _joined([self.block(way, path.copy()) for way in ways])
            case ir.For():
                return self._loop(statement, path)
            case ir.Jump(word=word):
                self.exits[word].append(path)
                return None
            case ir.Return(values=values):
                path.known |= dict(enumerate([self._value(each, path) for each in values]))
                self.exits["return"].append(path)
                return None
        return path

    def _store(self, target: ir.Place, value: Value, path: _Path) -> None:
        if isinstance(target, ir.Variable):
            path.known[target] = value
            return
        path.cost += self._is_wide(target)
        place = self._place(target, path)
        if isinstance(target, ir.Member) and target.kind is INT:
            if self.counter.flags.get(target.name) == 0 and value == Range(1, 1):
                raise _Impossible
            if place and place.storage.values.size == 1:
                path.known[place.storage, target.name] = value
            else:
                _forget(path, {target.name})

    def _loop(self, loop: ir.For, path: _Path) -> _Path | None:
        start, stop, step = (self._range(each, path) for each in (loop.start, loop.stop, loop.step))
        path.cost += LOOP
        stride, rising = int(max(step.least, -step.most, 1)), step.most > 0
        low, high = (start.least, stop.most - 1) if step.least > 0 else (stop.least + 1, start.most)
        low, bounded = (low if low > -math.inf else 0), high < math.inf
        indices = range(int(low), int(high if bounded else self.counter.longest) + 1, stride)
        outer, ends, now = self.exits, list[_Path | None](), path.copy()
        self.exits = {"return": [], "break": [], "continue": []}
        exact = start.least == start.most and step.least == step.most and (rising or bounded)
        short_cut = bounded and len(indices) > (2 if _is_plain(loop) else _ONE_BY_ONE)
        if short_cut or not exact:
            self._forget_changes(loop, now)
        if short_cut:
            before = now.cost
            after = self._pass(loop, Range(low, high), now)
            earlier = (len(indices) - 1) * (after.cost - before) if after else 0.0
            for each in filter(None, [after, *self.exits["break"], *self.exits["return"]]):
                each.cost += earlier
            ends = [path, after]
        else:
            for index in range(int(start.most), int(low) - 1, -stride) if exact and not rising else indices:
                if not exact or (index >= stop.least if rising else index <= stop.most):
                    ends = [_joined([*ends, now.copy()])]
                following = self._pass(loop, Range(index, index), now.copy())
                if following is None:
                    break
                now = following
                if not exact:
                    self._forget_changes(loop, now)
            ends.append(now)
        outer["return"] += self.exits["return"]
        ends, self.exits = ends + list(self.exits["break"]), outer
        return _joined(ends)

    def _pass(self, loop: ir.For, index: Range, path: _Path) -> _Path | None:
        path.known[loop.counter] = index
        path.cost += PASS
        self.exits["continue"] = []
        return _joined([self.block(loop.body, path), *self.exits["continue"]])

    def _forget_changes(self, loop: ir.For, path: _Path) -> None:
        names = set[str]()
        for node in ir.walk(loop.body):
            if isinstance(node, ir.Assign | ir.Unpack):
                for target in (node.target,) if isinstance(node, ir.Assign) else node.targets:
                    path.known.pop(target, None)
                    names |= {target.name} if isinstance(target, ir.Member) else set()
            elif isinstance(node, ir.Call) and isinstance(node.callee, ir.Function) and node.callee.writes:
                names |= self.counter.fields[node.callee]
        _forget(path, names)

    def _is_wide(self, expression: ir.Expression) -> bool:
        return expression.kind is INT and self.counter.facts.is_wide(self.function, expression)

    def _range(self, expression: ir.Expression, path: _Path) -> Range:
        value = self._value(expression, path)
        return value if isinstance(value, Range) else ANY if expression.kind is INT else EITHER

    def _value(self, expression: ir.Expression, path: _Path) -> Value:
        match expression:
            case ir.Variable():
                return path.known.get(expression)
            case ir.Constant(value=value):
                path.cost += 0.5 * (expression.kind is FLOAT)  # one in a loop stays in a register
                return None if expression.kind is FLOAT else Range(value, value)
            case ir.Element() | ir.Member():
                return self._load(expression, path)
            case ir.Operation(name="and" | "or" | "if"):
                return self._branching(expression, path)
            case ir.Operation():
                return self._operation(expression, path)
            case ir.Call():
                return self._call(expression, path).get(0)
            case Address(storage=storage):
                return Place(storage, Range(0, 0)) if storage else None
            case Let(variable=variable, value=value, body=body):
                path.known[variable] = self._value(value, path)
                return self._value(body, path)
            case Choice(index=index, options=options):
                least, most = self._range(index, path)
                ways = [_Path(0.0, path.known) for _ in options[int(max(least, 0)) : int(min(most + 1, len(options)))]]
                for way, option in zip(ways, options[int(max(least, 0)) :], strict=False):
                    self._value(option, way)
                path.cost += SWITCH + max((way.cost for way in ways), default=0.0)
        return None

    def _place(self, target: ir.Element | ir.Member, path: _Path) -> Place | None:
        path.cost += 1
        if isinstance(target, ir.Member):
            pointer = self._value(target.record, path)
            return pointer if isinstance(pointer, Place) else None
        pointer, index = self._value(target.pointer, path), self._range(target.index, path)
        if not isinstance(pointer, Place):
            return None
        place = _moved(pointer, index)
        if place.offset.least >= place.storage.values.size:
            raise _Impossible
        return place

    def _load(self, target: ir.Element | ir.Member, path: _Path) -> Value:
        place = self._place(target, path)
        if isinstance(target, ir.Member) and target.name in self.counter.flags:
            return Range(self.counter.flags[target.name], self.counter.flags[target.name])
        if place is None or target.kind is FLOAT:
            return None
        storage, (least, most) = place
        if isinstance(target, ir.Member):
            return path.known.get((storage, target.name))
        if storage in self.counter.facts.written:
            return None
        entries = storage.values.ravel()[int(max(least, 0)) : int(min(max(most, 0) + 1, storage.values.size))]
        return Range(int(np.min(entries)), int(np.max(entries)))

    def _call(self, call: ir.Call, path: _Path) -> dict[Any, Value]:
        callee = call.callee
        assert isinstance(callee, ir.Function)
        end = self.counter.call(callee, tuple(self._value(each, path) for each in call.operands), path.known)
        path.cost += end.cost + (CALL + len(call.operands)) * (len(self.counter.facts.functions[callee]) > 30)
        _forget(path, self.counter.fields[callee])
        path.known |= {key: value for key, value in end.known.items() if type(key) is tuple}
        return end.known

    def _branching(self, operation: ir.Operation, path: _Path) -> Value:
        first, *options = operation.operands
        if operation.name != "if":
            options = [options[0], ir.ZERO] if operation.name == "and" else [ir.ONE, options[0]]
        (least, most), ways, found = self._range(first, path), list[_Path](), list[Value]()
        for option in options[not most : 2 - bool(least)]:
            way = path.copy()
            try:
                found.append(self._value(option, way))
                ways.append(way)
            except _Impossible:
                continue
        if (joined := _joined(ways)) is None:
            raise _Impossible
        path.cost, path.known = joined.cost + BRANCH * (least != most) * (1 + (operation.name == "if")), joined.known
        return functools.reduce(_either, found)

    def _operation(self, operation: ir.Operation, path: _Path) -> Value:
        name, first, last = operation.name, operation.operands[0], operation.operands[-1]
        if isinstance(operation.kind, Pointer):
            pointer, by = self._value(first, path), self._range(last, path)
            path.cost += 1
            return _moved(pointer, by) if isinstance(pointer, Place) else None
        if first.kind is FLOAT:
            for operand in operation.operands:
                self._value(operand, path)
            path.cost += _real_price(operation)
            return None
        ranges, wide = [self._range(each, path) for each in operation.operands], self._is_wide(first)
        if operation.kind is FLOAT:
            path.cost += WIDE_CONVERSION if wide else 2
            return None
        if name in ("//", "%"):
            path.cost += WIDE_DIVISION if wide or self._is_wide(last) else 8
        elif name not in "+-" or not isinstance(last, ir.Constant):  # a constant goes into the address
            path.cost += {"span": 4, "min": 3, "max": 3}.get(name, 0.5 if name in "+-*" else 1) * (1 + wide)
        return _integer(name, *ranges)


def _real_price(operation: ir.Operation) -> float:
    name = operation.name
    if operation.kind is not FLOAT:
        return WIDE_CONVERSION if name == "convert" else 2
    if name in ("+", "-") and any(isinstance(each, ir.Operation) and each.name == "*" for each in operation.operands):
        return 0.25  # it is fused with the product, but may need a move
    return 1 if name in _PLAIN else REAL_PRICES.get(name, OTHER_FUNCTION)


def _integer(name: str, a: Range, b: Range = ANY, c: Range = ANY) -> Range | None:
    operands = [each for each in (a, b, c) if each is not ANY]
    match name:
        case "convert":
            return a
        case "not":
            return Range(not a.most, not a.least)
        case "span":
            most = min(b.most, c.most) - max(a.least, 0)
            return Range(max(min(b.least, c.least) - a.most, 0), max(most, 0))
        case "+" | "min" | "max":
            return Range(*map(ir.MEANINGS[name], a, b))
        case "-":
            return Range(a.least - b.most, a.most - b.least)
        case "<" | "<=" | ">" | ">=":
            ends = ir.MEANINGS[name](a.least, b.most), ir.MEANINGS[name](a.most, b.least)
            return Range(min(ends), max(ends))
        case "==" | "!=" if a.most < b.least or b.most < a.least:
            return Range(name == "!=", name == "!=")
        case "%" if b.least > 0 and not (a.least == a.most and b.least == b.most):
            return Range(0, b.most - 1)
        case "&" if min(a.least, b.least) >= 0 and max(a.most, b.most) <= 1:
            return Range(min(a.least, b.least), min(a.most, b.most))
        case "&" if a.least >= 0 and b.least == b.most < 0:
            return Range(0, a.most if a.most == math.inf else int(a.most) & int(b.most))
    finite = len(operands) == 2 and all(map(math.isfinite, (*a, *b))) and not (name in ("//", "%") and b.least <= 0)
    if finite and (name in ("*", "//") or (a.least == a.most and b.least == b.most)):
        corners = [ir.MEANINGS[name](int(x), int(y)) for x, y in itertools.product(a, b)]
        return Range(min(corners), max(corners))
    return None


def _is_plain(loop: ir.For) -> bool:
    """Whether every pass costs about the same."""
    return not any(
        isinstance(node, ir.For | Choice) or (isinstance(node, ir.Call) and any(x.kind is INT for x in node.operands))
        for node in ir.walk(loop.body)
    )


def _moved(pointer: Place, by: Range) -> Place:
    return Place(pointer.storage, Range(pointer.offset.least + by.least, pointer.offset.most + by.most))


def _forget(path: _Path, names: set[str]) -> None:
    if names:
        path.known = {key: value for key, value in path.known.items() if type(key) is not tuple or key[1] not in names}


def _either(first: Value, second: Value) -> Value:
    if isinstance(first, Range) and isinstance(second, Range):
        return Range(min(first.least, second.least), max(first.most, second.most))
    return first if first == second else None


def _joined(paths: Iterable[_Path | None]) -> _Path | None:
    return functools.reduce(_met, found) if (found := [path for path in paths if path]) else None


def _met(first: _Path, second: _Path) -> _Path:
    known = {key: _either(value, second.known.get(key)) for key, value in first.known.items()}
    return _Path(max(first.cost, second.cost), known)
