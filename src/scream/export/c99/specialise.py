"""Fits kernels to one concrete state: sizes and settings become constants, and branches that they rule out go."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scream._compile import Binding
from scream._compiler import ir, values
from scream._compiler.ir import Constant, Expression, Operation
from scream._compiler.kinds import BOOL, FLOAT, INT, Callee, Number, Pointer, State
from scream._compiler.translate import translate
from scream._sparse import Sparse, row_dot, short_row_dot
from scream._state import ByPrecision
from scream.export.c99 import expand
from scream.export.c99.prune import pruned
from scream.export.c99.scopes import is_local_to, mentions_in
from scream.export.c99.storage import Address, Fixed, Inventory, Let, Storage, base, origins

# In single precision, a guard such as 1e-300 becomes the nearest of these.
_SMALLEST, _LARGEST = 1e-30, 1e30
_ROW_PRODUCTS = (row_dot, short_row_dot)


class _Same:
    """Compares by identity, since states hold arrays."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.thing is self.thing

    def __hash__(self) -> int:
        return id(self.thing)


@dataclass(frozen=True)
class Known(Expression):
    """A state, or a bound kernel. None is left in the specialised tree."""

    same: _Same


def known(kind: State | Callee, thing: Any) -> Known:
    return Known(kind, _Same(thing))


class Specialiser:
    """No kernel writes the `fixed` arrays and fields of records, and none reads the `unread` arrays.

    If it `expands`, short loops and small sparse matrices are written out.
    """

    def __init__(
        self, inventory: Inventory, fixed: set[Fixed], unread: set[Storage], *, single: bool, expands: bool
    ) -> None:
        self.inventory, self.fixed, self.unread, self.single, self.expands = inventory, fixed, unread, single, expands
        self._choosers: dict[Known, ir.Function] = {}
        self._made: dict[tuple[ir.Function, tuple[Expression | None, ...]], ir.Function] = {}

    def function(self, general: ir.Function, given: tuple[Expression | None, ...]) -> ir.Function:
        """`general` without the parameters that are `given`, or that it turns out not to need."""
        if (general, given) not in self._made:
            scope = {name: value for name, value in zip(general.parameters, given, strict=True) if value is not None}
            free = tuple(name for name in general.parameters if name not in scope)
            self._made[general, given] = pruned(general, free, _Body(self, general, scope).translated())
        return self._made[general, given]

    def row_dot(self, general: ir.Function, matrix: Known, row: Expression, vector: Expression) -> Expression | None:
        """The product with a matrix whose entries become code, or None if it is too large or may change."""
        sparse: Sparse = matrix.same.thing
        arrays = {self.inventory.storages[id(part)] for part in sparse if isinstance(part, np.ndarray) and part.size}
        large = len(sparse.values) > expand.MOST_ENTRIES or abs(sparse.values).max(initial=0.0) > _LARGEST
        if large or not arrays <= self.fixed or ir.writes([row, vector]):
            return None
        if _is_empty(vector) or not len(sparse.values):
            return Constant(FLOAT, 0.0)
        if isinstance(row, Constant) and 0 <= row.value < len(sparse.starts) - 1:
            return expand.row_sum(sparse, row.value, vector)
        if matrix not in self._choosers:
            self._choosers[matrix] = expand.row_chooser(general, sparse)
        return ir.Call(FLOAT, self._choosers[matrix], (row, vector))


class _Body:
    def __init__(self, owner: Specialiser, function: ir.Function, scope: dict[ir.Variable, Expression]) -> None:
        self.owner, self.function = owner, function
        settings, self.mentions = _census(function)
        self.settings = settings.copy()
        self.replaced: dict[ir.Variable, Expression] = {}
        self.numbers: dict[ir.Variable, Any] = {}  # constant variables, which keep their names in the C
        self.aliases: dict[Expression, Expression] = {}  # likewise, variables that point to the start of an array
        self.block: list[ir.Statement] = []
        self.line, self.serial = function.source.tree.lineno, itertools.count()
        for name, value in scope.items():
            if self.settings[name] == 1:
                self.replaced[name] = value
            else:
                self._assign(name, value)

    def translated(self) -> ir.Block:
        self._extend(self.function.body)
        return tuple(self.block)

    def _refusal(self, problem: str) -> Exception:
        return self.function.source.error(self.line, problem)

    def _nested(self, block: ir.Block) -> ir.Block:
        outer, self.block = self.block, []
        self._extend(block)
        made, self.block = tuple(self.block), outer
        return made

    def _extend(self, block: ir.Block) -> None:
        for statement in block:
            if self.block and isinstance(self.block[-1], ir.Return | ir.Jump):
                return
            self.line = statement.line
            match statement:
                case ir.Assign(target=target, value=value):
                    self._assign(target, self._unwrapped(self._expression(value)))
                case ir.Unpack(targets=targets, call=call):
                    if isinstance(made := self._unwrapped(self._expression(call)), ir.Call):
                        self.block.append(ir.Unpack(self.line, targets, made))
                case ir.If():
                    self._if(statement)
                case ir.For():
                    self._for(statement)
                case ir.While():
                    raise self._refusal("a while loop has no bound, so it cannot be exported; use for and break")
                case _:
                    self.block.append(ir.rebuilt(statement, self._expression))

    def _assign(self, target: ir.Place, value: Expression) -> None:
        if not isinstance(target, ir.Variable):
            target = ir.rebuilt(target, self._expression)
            assert not isinstance(target, ir.Variable)
            if all(origin in self.owner.unread for origin in origins(base(target))):
                target = ir.Variable(value.kind, f"unread..{next(self.serial)}")
            elif ir.writes([value]) and ir.reads_memory(ir.children(target)):
                self.block.append(ir.Assign(self.line, early := self._early(value), value))
                value = early
        elif isinstance(value, Known):
            if self.replaced.setdefault(target, value) != value:
                raise self._refusal(f"{target.name} stands for two states, so it cannot be exported; use two names")
            return
        elif self.settings[target] == 1:
            number = self._number(value)
            unnamed = "." in target.name or target.kind is BOOL
            if _is_empty(value) or (unnamed and (number is not None or isinstance(value, Address))):
                self.replaced[target] = value if number is None else Constant(value.kind, number)
                return
            if number is not None:
                self.numbers[target] = number
            elif isinstance(value, Address):
                self.aliases[target] = value
        self.block.append(ir.Assign(self.line, target, value))

    def _if(self, statement: ir.If) -> None:
        test = self._expression(statement.test)
        if isinstance(test, Constant):
            self._extend(statement.body if test.value else statement.otherwise)
        else:
            made = ir.If(statement.line, test, self._nested(statement.body), self._nested(statement.otherwise))
            self.block.append(made)

    def _for(self, general: ir.For) -> None:
        loop = ir.rebuilt(general, lambda part: part if part is general.counter else self._expression(part))
        start, stop, step, rising = map(self._number, (loop.start, loop.stop, loop.step, loop.rising))
        if None not in (start, stop, rising) and not (start < stop if rising else start > stop):
            return
        loop = dataclasses.replace(loop, body=self._nested(loop.body))
        passes = range(start, stop, step) if self.owner.expands and None not in (start, stop) and step else None
        if passes and expand.is_worth_unrolling(loop.body, len(passes)):
            self._unroll(general, passes)
        elif self.owner.expands and self.function.source.reorder:
            self.block += expand.in_lanes(loop, len(passes) if passes else None)
        else:
            self.block.append(loop)

    def _unroll(self, loop: ir.For, passes: range) -> None:
        """What is set once in the text is now set in each pass. It counts as constant only within one."""
        own = []
        for node in ir.walk(loop.body):
            for target in _targets(node) if isinstance(node, ir.Assign | ir.Unpack) else ():
                assert isinstance(target, ir.Variable)
                if is_local_to(loop, target, self.mentions[target]):
                    own.append(target)
                elif target not in self.replaced and target not in self.numbers:
                    self.settings[target] += 1
        for index in passes:
            self.replaced[loop.counter] = Constant(INT, index)
            self._extend(loop.body)
            for variable in (loop.counter, *own):
                for table in (self.replaced, self.numbers, self.aliases):
                    table.pop(variable, None)

    def _in_order(
        self, operands: Sequence[Expression], use: Callable[[tuple[Expression, ...]], Expression]
    ) -> Expression:
        """C leaves the order of operands open, so those whose order matters are evaluated beforehand."""
        if len(operands) < 2 or not ir.writes(operands):
            return use(tuple(operands))
        reading = [i for i, operand in enumerate(operands) if ir.reads_memory([operand])]
        early = {i: self._early(operands[i]) for i in reading[:-1]}
        result = use(tuple(early.get(i, operand) for i, operand in enumerate(operands)))
        for i, variable in reversed(early.items()):
            result = Let(result.kind, variable, operands[i], result)
        return result

    def _early(self, value: Expression) -> ir.Variable:
        return ir.Variable(value.kind, f"early..{next(self.serial)}")

    def _unwrapped(self, value: Expression) -> Expression:
        """Turns what is evaluated beforehand into statements."""
        while isinstance(value, Let):
            self.block.append(ir.Assign(self.line, value.variable, value.value))
            value = value.body
        return value

    def _number(self, expression: Expression) -> Any:
        """The value of a specialised expression, or None if it is not constant."""
        if isinstance(expression, Constant):
            return expression.value
        if isinstance(expression, ir.Variable):
            return self.numbers.get(expression)
        if isinstance(expression, Operation) and (expression.name in ir.MEANINGS or expression.name == "convert"):
            operands = [self._number(operand) for operand in expression.operands]
            if None in operands or (expression.name in ("/", "//", "%") and operands[1] == 0):
                return None
            if expression.name == "convert":
                return (
                    float(operands[0])
                    if expression.kind is FLOAT
                    else int(operands[0])
                    if abs(operands[0]) < 2**63
                    else None
                )
            return ir.MEANINGS[expression.name](*operands)
        return None

    def _resolved(self, expression: Expression) -> Expression:
        number = self._number(expression)
        return expression if number is None else Constant(expression.kind, number)

    def _expression(self, expression: Expression) -> Expression:
        match expression:
            case ir.Variable():
                return self.replaced.get(expression, expression)
            case Constant(value=value, name=name) if expression.kind is FLOAT and self.owner.single:
                return Constant(FLOAT, _for_single(value), name)
            case ir.Field():
                return self._field(expression)
            case ir.Element() | ir.Member():
                return self._load(ir.rebuilt(expression, self._expression))
            case ir.Call():
                return self._call(expression)
            case Operation(name="and" | "or" | "if"):
                return self._branching(expression)
            case Operation(name=name, operands=operands):
                parts = [self._expression(each) for each in operands]
                return self._in_order(parts, lambda ready: self._simplified(Operation(expression.kind, name, ready)))
        return expression

    def _field(self, field: ir.Field) -> Expression:
        state = self._expression(field.state)
        if not isinstance(state, Known):
            raise self._refusal("which state this is must be known when it is exported")
        part = getattr(state.same.thing, field.name)
        if isinstance(field.kind, State):
            return known(field.kind, part)
        if not isinstance(part, np.ndarray):
            name = "_".join((*self.owner.inventory.paths[id(state.same.thing)][-1:], field.name))
            if isinstance(part, ByPrecision) and self.owner.single:
                part = part.single
            return Constant(field.kind, np.asarray(part).item(), name.upper())
        if field.word:
            return Constant(INT, part.shape[field.word - 1])
        return Address(field.kind, self.owner.inventory.storages.get(id(part)))

    def _load(self, place: ir.Element | ir.Member) -> Expression:
        pointer = self.aliases.get(base(place), base(place))
        if _is_empty(pointer):  # never reached
            return values.convert(ir.ZERO, place.kind)
        if isinstance(pointer, Address) and pointer.storage in self.owner.fixed and place.kind is FLOAT:
            assert pointer.storage
            entries = pointer.storage.values.ravel()
            if (
                isinstance(place, ir.Element)
                and abs(entries[0]) in (0, np.inf)
                and (entries == entries[0]).all()
                and not ir.writes([place])
            ):
                return Constant(FLOAT, float(entries[0]))  # an option that is not in use
        if isinstance(pointer, Address) and pointer.storage and place.kind is not FLOAT:
            entries, fixed = pointer.storage.values.ravel(), self.owner.fixed
            if isinstance(place, ir.Member) and (pointer.kind, place.name) in fixed:
                return Constant(place.kind, entries[place.name][0].item())
            index = self._number(place.index) if isinstance(place, ir.Element) else None
            if pointer.storage in fixed and index is not None and 0 <= index < len(entries):
                return Constant(place.kind, entries[index].item())
        return place

    def _branching(self, operation: Operation) -> Expression:
        name, test = operation.name, self._expression(operation.operands[0])
        if isinstance(test, Constant):
            if name == "if":
                return self._expression(operation.operands[1 if test.value else 2])
            return self._expression(operation.operands[1]) if bool(test.value) == (name == "and") else test
        branches = [self._expression(each) for each in operation.operands[1:]]
        if name != "if" and isinstance(last := branches[0], Constant):
            if bool(last.value) == (name == "and"):
                return test
            if not ir.writes([test]):
                return last
        if name == "if" and branches[0] == branches[1] and not ir.writes([test]):
            return branches[0]
        return Operation(operation.kind, name, (test, *branches))

    def _simplified(self, operation: Operation) -> Expression:
        name, first, last = operation.name, operation.operands[0], operation.operands[-1]
        number = self._number(operation)
        anonymous = all(isinstance(each, Constant) and not each.name for each in operation.operands)
        if number is not None and (operation.kind is BOOL or name == "span" or (anonymous and operation.kind is INT)):
            return Constant(operation.kind, number)
        if name == "offset":
            if isinstance(first, Operation) and first.name == "offset":
                return values.offset(first.operands[0], values.plus(first.operands[1], last))
            return first if _is_empty(first) else values.offset(first, last)
        if name == "convert":
            match first:
                case Operation(name="convert", operands=(Operation(name="floor" | "ceil" | "rint") as whole,)) if (
                    operation.kind is FLOAT
                ):
                    return whole
            return values.convert(first, operation.kind)
        if operation.kind is INT and name in ("+", "*") and not ir.writes([operation]):
            return (values.plus if name == "+" else values.times)(first, last)
        return first if name == "-" and last == ir.ZERO else operation

    def _call(self, call: ir.Call) -> Expression:
        callee, operands = call.callee, [self._expression(each) for each in call.operands]
        if isinstance(callee, Expression):
            bound = self._expression(callee)
            if not isinstance(bound, Known):
                raise self._refusal("which kernel this is must be known when it is exported")
            binding: Binding = bound.same.thing
            callee = translate(binding.source, binding.kinds)
            operands[:0] = (known(*pair) for pair in zip(binding.kinds, binding.bound, strict=False))  # type: ignore[arg-type]
        if self.owner.expands and callee.source.function in _ROW_PRODUCTS and isinstance(matrix := operands[0], Known):
            written = self.owner.row_dot(callee, matrix, self._resolved(operands[1]), operands[2])
            if written is not None:
                return written
        given, empty = list[Expression | None](), False
        for parameter, operand in zip(callee.parameters, operands, strict=True):
            is_length = "." in parameter.name and parameter.kind is INT
            empty = empty if is_length else _is_empty(operand)
            expanded = self.owner.expands and (is_length or operand == ir.ZERO)
            operand = self._resolved(operand) if expanded else operand
            settled = isinstance(operand, Constant) and (empty or expanded or operand.kind is BOOL)
            given.append(operand if settled or isinstance(operand, Known) or _is_empty(operand) else None)
        made = self.owner.function(callee, tuple(given))
        passed = dict(zip(callee.parameters, operands, strict=True))
        if ir.writes(operand for parameter, operand in passed.items() if parameter not in made.parameters):
            raise self._refusal("an argument that is not needed changes the state; give it a name first")
        match made.body:
            case (ir.Return(values=(Constant() as constant,)),) if isinstance(call.kind, Number):
                return constant
        return self._in_order([passed[each] for each in made.parameters], lambda ready: ir.Call(call.kind, made, ready))


@functools.cache
def _census(function: ir.Function) -> tuple[Counter[Expression], Counter[ir.Variable]]:
    """How often each variable is set, and mentioned."""
    setting = (node for node in ir.walk(function.body) if isinstance(node, ir.Assign | ir.Unpack | ir.For))
    settings = Counter[Expression]([*function.parameters, *(each for node in setting for each in _targets(node))])
    return settings, mentions_in(function.body) + Counter(function.parameters)


def _targets(statement: ir.Assign | ir.Unpack | ir.For) -> tuple[Expression, ...]:
    if isinstance(statement, ir.Assign):
        return (statement.target,) if isinstance(statement.target, ir.Variable) else ()
    return statement.targets if isinstance(statement, ir.Unpack) else (statement.counter,)


def _is_empty(expression: Expression) -> bool:
    return isinstance(expression.kind, Pointer) and isinstance(expression, Address) and expression.storage is None


def _for_single(value: float) -> float:
    if isinstance(value, ByPrecision):
        return value.single
    if value == 0 or not np.isfinite(value):
        return value
    return float(np.copysign(np.clip(abs(value), _SMALLEST, _LARGEST), value))
