"""The front end: a kernel's statements, typed for the kinds of its arguments."""

import ast
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence

from scream._compiler import ir, values
from scream._compiler.expressions import SYMBOLS, Expressions
from scream._compiler.ir import Constant, Expression
from scream._compiler.kinds import BOOL, FLOAT, INT, NOTHING, Kind, Number, common
from scream._compiler.source import KernelError, Source
from scream._compiler.values import Static, Unsupported, Value, View, flatten, integer, kind_of_value, truth

_ANNOTATIONS = {"bool": BOOL, "int": INT, "float": FLOAT}


def translate(source: Source, kinds: tuple[Kind, ...], *, checked: bool = False) -> ir.Function:
    """`checked` tests every index. A number is promoted to the type with which its parameter is annotated."""
    parameters = _parameters(source)
    if len(parameters) != len(kinds):
        raise source.error(source.tree.lineno, f"{len(parameters)} arguments are needed, and {len(kinds)} were given")
    return _translated(source, tuple(map(_as_annotated, kinds, (each.annotation for each in parameters))), checked)


@functools.cache
def _translated(source: Source, kinds: tuple[Kind, ...], checked: bool) -> ir.Function:
    return _Translator(source, checked=checked).function(kinds)


def _parameters(source: Source) -> list[ast.arg]:
    given = source.tree.args
    if given.vararg or given.kwarg:
        raise source.error(source.tree.lineno, "each parameter must be named")
    return [*given.posonlyargs, *given.args, *given.kwonlyargs]


def _as_annotated(kind: Kind, annotation: ast.expr | None) -> Kind:
    if isinstance(kind, Number) and isinstance(annotation, ast.Name):
        return max(kind, _ANNOTATIONS.get(annotation.id, kind))
    return kind


class _Translator(Expressions):
    """Each variable has one kind, the widest that it is given. A pass that widens one is done again."""

    def __init__(self, source: Source, *, checked: bool) -> None:
        super().__init__(source, checked=checked)
        self.result: Kind | None = None
        self.widened = True
        self.counters = _pure_counters(source.tree) - {each.arg for each in _parameters(source)}

    def specialised(self, source: Source, kinds: tuple[Kind, ...]) -> ir.Function:
        try:
            return translate(source, kinds, checked=self.checked)
        except RecursionError:
            raise Unsupported("kernels cannot be recursive, since a stack without a bound cannot be exported") from None
        except KernelError as error:
            error.add_note(f"called from {self.source.path}:{self.line}")
            raise

    def function(self, kinds: tuple[Kind, ...]) -> ir.Function:
        tree, names = self.source.tree, [each.arg for each in _parameters(self.source)]
        self.kinds = dict(zip(names, kinds, strict=True))
        while self.widened:
            self.widened, self.serial = False, itertools.count()
            body = self._block(tree.body)
        result = self.result or NOTHING
        if result != NOTHING and not _always_returns(body):
            raise self.source.error(tree.end_lineno or tree.lineno, "the end is reached without a return")
        parameters = tuple(each for name in names for each in values.variables(name, self.kinds[name]))
        return ir.Function(self.source, parameters, result, body, ir.writes(body))

    def _block(self, nodes: Sequence[ast.stmt], first: Callable[[], None] = lambda: None) -> ir.Block:
        outer, self.block = self.block, []
        first()
        for node in nodes:
            self.line = node.lineno
            try:
                self._statement(node)
            except Unsupported as problem:
                raise self.source.error(node.lineno, str(problem)) from None
        block, self.block = tuple(self.block), outer
        return block

    def _statement(self, node: ast.stmt) -> None:
        line = node.lineno
        match node:
            case ast.Pass() | ast.Expr(value=ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value=expression):
                if isinstance(made := self.value(expression), ir.Call):
                    self.block.append(ir.Unpack(line, (), made))
                elif ir.writes(flatten(made)):
                    raise Unsupported("this value is not used")
            case ast.Assign(targets=targets, value=expression):
                self._assign(targets, self.value(expression))
            case ast.AnnAssign(target=target, annotation=annotation, value=ast.expr() as expression):
                value = self.value(expression)
                if isinstance(value, Expression):
                    value = values.convert(value, _as_annotated(value.kind, annotation))
                self._assign([target], value)
            case ast.AugAssign(target=target, op=op, value=expression) if type(op) in SYMBOLS:
                current = values.repeatable(values.number(self.value(target)))
                self._assign([target], values.binary(SYMBOLS[type(op)], current, self.value(expression)))
            case ast.If(test=test, body=body, orelse=otherwise):
                made = truth(self.value(test))
                self._add(ir.If(line, made, self._block(body), self._block(otherwise)))
            case ast.While(test=test, body=body, orelse=[]):
                made = truth(self.lazy(test))
                self._add(ir.While(line, made, self._block(body)))
            case ast.For(orelse=[]):
                self._for(node)
            case ast.Break() | ast.Continue():
                self._add(ir.Jump(line, type(node).__name__.lower()))
            case ast.Return(value=expression):
                self._return(() if expression is None else self.value(expression))
            case ast.For() | ast.While():
                raise Unsupported("a loop cannot have an else")
            case _:
                raise Unsupported("this statement is outside the subset of Python that kernels use")

    def _add(self, statement: ir.Statement) -> None:
        self.block.append(statement)

    def _return(self, value: Value) -> None:
        kind = _as_annotated(kind_of_value(value), self.source.tree.returns)
        self.result = self._widen(self.result, kind, "the result")
        self._add(ir.Return(self.line, flatten(value, self.result)))

    def _widen(self, before: Kind | None, kind: Kind, what: str) -> Kind:
        wider = kind if before is None else common(before, kind)
        if wider is None:
            raise Unsupported(f"{what} is a {kind} here, but a {before} elsewhere")
        self.widened |= before not in (None, wider)
        return wider

    def _assign(self, targets: Sequence[ast.expr], value: Value) -> None:
        if len(targets) > 1 and not isinstance(value, Constant):
            value = values.assemble(kind_of_value(value), (self._kept(word, "shared") for word in flatten(value)))
        for target in targets:
            self._store(self._pairs(target, value))

    def _kept(self, word: Expression, hint: str) -> Expression:
        if isinstance(word, Constant):
            return word
        (variable,) = self.temporary(hint, word.kind)
        self._add(ir.Assign(self.line, variable, word))
        return variable

    def _pairs(self, target: ast.expr, value: Value) -> list[tuple[ir.Place, Expression]]:
        """Each word of `value`, and where it goes."""
        if isinstance(target, ast.Tuple | ast.List):
            parts = self.parts(value)
            if len(parts) != len(target.elts):
                raise Unsupported(f"{len(parts)} values cannot be unpacked into {len(target.elts)}")
            return [pair for both in zip(target.elts, parts, strict=True) for pair in self._pairs(*both)]
        if isinstance(target, ast.Name):
            if target.id == "_":
                return list(zip(self.temporary("unused", kind_of_value(value)), flatten(value), strict=True))
            kind = self.kinds[target.id] = self._widen(self.kinds.get(target.id), kind_of_value(value), target.id)
            return list(zip(values.variables(target.id, kind), flatten(value, kind), strict=True))
        place = self.value(target)
        if isinstance(place, ir.Member | ir.Element) and not isinstance(getattr(place, "pointer", None), ir.Table):
            return [(place, values.convert(values.number(value), place.kind))]
        if isinstance(place, View) and isinstance(target, ast.Subscript) and not isinstance(value, View):
            self._fill(place, values.number(value))
            return []
        raise Unsupported("only a variable, an array's entry or a record's field can be set; copy arrays with `assign`")

    def _fill(self, array: View, value: Expression) -> None:
        if not isinstance(array.element, Number):
            raise Unsupported("records are set one field at a time")
        (counter,), value = self.temporary("i", INT), self._kept(values.convert(value, array.element), "fill")
        store = ir.Assign(self.line, ir.Element(array.element, self._kept(array.pointer, "filled"), counter), value)
        self._add(ir.For(self.line, counter, ir.ZERO, array.size, ir.ONE, ir.TRUE, (store,)))

    def _store(self, pairs: list[tuple[ir.Place, Expression]]) -> None:
        """Python evaluates the whole right side first. A word is kept aside only if that makes a difference."""
        waiting: list[tuple[ir.Place, Expression]] = []
        for i, (place, word) in enumerate(pairs):
            later = [each for _, each in pairs[i + 1 :]]
            if isinstance(place, ir.Variable):
                clashes = place in ir.walk([*later, *(each for each, _ in waiting)])
            else:
                clashes = ir.reads_memory(later) or bool(waiting)
            if clashes:
                waiting.append((place, self._kept(word, "next")))
            else:
                self._add(ir.Assign(self.line, place, word))
        self.block += [ir.Assign(self.line, place, word) for place, word in waiting]

    def _for(self, node: ast.For) -> None:
        line, function, arguments = node.lineno, None, []
        if isinstance(node.iter, ast.Call) and isinstance(callee := self.value(node.iter.func), Static):
            function, arguments = callee.thing, node.iter.args
        if function is range and 1 <= len(arguments) <= 3:
            ends = [integer(self.value(argument)) for argument in arguments]
            start, stop, step = (ir.ZERO, ends[0], ir.ONE) if len(ends) == 1 else (*ends, ir.ONE)[:3]
            item: Callable[[Expression], Value] = lambda index: index  # noqa: E731
        else:
            start, step, (stop, item) = ir.ZERO, ir.ONE, self._items(node.iter, node)
        if (constant := ir.known(step)) is None:
            step = self._kept(step, "step")
        rising = values.compare(">", step, ir.ZERO) if constant is None else Constant(BOOL, constant > 0)

        name = node.target.id if isinstance(node.target, ast.Name) else None
        if function is range and name in self.counters and self.kinds.setdefault(name, INT) is INT:
            counter, body = ir.Variable(INT, name), self._block(node.body)
        else:
            (counter,) = self.temporary("i", INT)
            body = self._block(node.body, lambda: self._assign([node.target], item(counter)))
        self._add(ir.For(line, counter, start, stop, step, rising, body))

    def _items(self, node: ast.expr, loop: ast.For) -> tuple[Expression, Callable[[Expression], Value]]:
        """How many items an array, or `enumerate` of one, has, and the item at an index."""
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "enumerate" and len(node.args) == 1:
            count, item = self._items(node.args[0], loop)
            return count, lambda index: (index, item(index))
        array = values.concrete(self.value(node))
        if not isinstance(array, View):
            raise Unsupported("a loop runs over a range, an array, or enumerate of an array")
        stored = {each.id for each in ast.walk(loop) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        steady = isinstance(node, ast.Name) and node.id not in stored
        pointer, count, *rest = (word if steady else self._kept(word, "items") for word in flatten(array))
        row = View(pointer, tuple(rest))
        if not rest:
            return count, row.entry
        return count, lambda index: dataclasses.replace(
            row, pointer=values.offset(pointer, values.times(index, row.size))
        )


def _pure_counters(tree: ast.FunctionDef) -> set[str]:
    """The names that only `for` sets, and that are read only inside such a loop."""
    counters, spoilt = set(), {"_"}

    def visit(node: ast.AST, active: frozenset[str]) -> None:
        if isinstance(node, ast.For) and isinstance(node.target, ast.Name):
            name = node.target.id
            counters.add(name)
            if name in active or not ast.unparse(node.iter).startswith("range("):
                spoilt.add(name)
            visit(node.iter, active)
            for statement in node.body:
                visit(statement, active | {name})
        elif isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store) or node.id not in active:
                spoilt.add(node.id)
        else:
            for child in ast.iter_child_nodes(node):
                visit(child, active)

    visit(tree, frozenset())
    return counters - spoilt


def _always_returns(block: ir.Block) -> bool:
    match block[-1] if block else None:
        case ir.Return():
            return True
        case ir.If(body=body, otherwise=otherwise):
            return _always_returns(body) and _always_returns(otherwise)
        case ir.While(test=Constant(value=True), body=body):
            return not _breaks(body)
    return False


def _breaks(block: ir.Block) -> bool:
    return any(
        statement.word == "break" if isinstance(statement, ir.Jump) else _breaks(statement.body + statement.otherwise)
        for statement in block
        if isinstance(statement, ir.Jump | ir.If)
    )
