"""The host's back end: the typed tree as the text of LLVM's intermediate language."""

import functools
import itertools
import struct
from collections.abc import Iterable, Sequence

from scream._compiler import ir
from scream._compiler.kinds import BOOL, FLOAT, INT, Callee, Kind, Number, Pointer, Record, State, pieces, words

_TYPES: dict[Kind, str] = {BOOL: "i1", INT: "i64", FLOAT: "double"}
_INTEGER = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "ashr"}
_FLOATING = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_RELATIONS = {
    "<": ("slt", "olt"),
    "<=": ("sle", "ole"),
    ">": ("sgt", "ogt"),
    ">=": ("sge", "oge"),
    "==": ("eq", "oeq"),
    "!=": ("ne", "une"),
}
_MANY_LOOPS = 150  # in a module, past which its compilation takes a second, and is worth shortening
_INTRINSICS = {"sqrt", "exp", "log", "pow", "floor", "ceil", "rint", "copysign", "fabs", "sin", "cos"}

# Arrays of different elements never overlap, nor do they overlap a record. !0 is the empty node.
_CLASSES = (*map(str, Number), "record")
_METADATA = ["!{}", '!{!"kernels"}']
for _name in _CLASSES:
    _METADATA += [f'!{{!"{_name}", !1}}', f"!{{!{len(_METADATA)}, !{len(_METADATA)}, i64 0}}"]

# Python's // and %, which round down. Like NumPy's, they give 0 for a divisor of 0, and never trap.
_DIVISION = """
define internal i64 @"%"(i64 %a, i64 %b) {
  %trivial = icmp eq i64 %b, 0
  %opposite = icmp eq i64 %b, -1
  %either = or i1 %trivial, %opposite
  %divisor = select i1 %either, i64 1, i64 %b
  %rest = srem i64 %a, %divisor
  %signs = xor i64 %rest, %divisor
  %differ = icmp slt i64 %signs, 0
  %some = icmp ne i64 %rest, 0
  %wrong = and i1 %differ, %some
  %moved = add i64 %rest, %divisor
  %result = select i1 %wrong, i64 %moved, i64 %rest
  ret i64 %result
}
define internal i64 @"//"(i64 %a, i64 %b) {
  %trivial = icmp eq i64 %b, 0
  %opposite = icmp eq i64 %b, -1
  %either = or i1 %trivial, %opposite
  br i1 %either, label %product, label %quotient
product:
  %times = mul i64 %a, %b
  ret i64 %times
quotient:
  %near = sdiv i64 %a, %b
  %rest = srem i64 %a, %b
  %signs = xor i64 %rest, %b
  %differ = icmp slt i64 %signs, 0
  %some = icmp ne i64 %rest, 0
  %wrong = and i1 %differ, %some
  %down = sext i1 %wrong to i64
  %result = add i64 %near, %down
  ret i64 %result
}
"""


def type_of(kind: Kind) -> str:
    return _TYPES.get(kind, "ptr") if isinstance(kind, Number) else "ptr"


def result_type(kind: Kind) -> str:
    types = [type_of(piece) for piece in pieces(kind)]
    return "void" if not types else types[0] if len(types) == 1 else f"{{{', '.join(types)}}}"


def _literal(kind: Kind, value: float) -> str:
    return f"0x{struct.pack('>d', value).hex()}" if kind is FLOAT else str(int(value))


class Module:
    """A kernel, under the name "kernel", and all that it calls. `checked` code stops at the first bad index."""

    def __init__(self, root: ir.Function, *, checked: bool) -> None:
        self.checked, self.root = checked, root
        self.names: dict[ir.Function, str] = {}
        self.parts: list[str] = [_DIVISION]
        self.globals: dict[str, str] = {}
        self.metadata = list(_METADATA)
        self.name(root)

    def name(self, function: ir.Function) -> str:
        if function not in self.names:
            self.names[function] = (
                "@kernel" if function is self.root else f'@"{function.source.name}.{len(self.names)}"'
            )
            self.parts.append(_Function(self, function).text())
        return self.names[function]

    def constant(self, initialiser: str) -> str:
        definition = f" = private unnamed_addr constant {initialiser}"
        return self.globals.setdefault(definition, f"@constant.{len(self.globals)}")

    def string(self, text: str) -> str:
        data = text.encode() + b"\0"
        return self.constant(f'[{len(data)} x i8] c"' + "".join(f"\\{byte:02x}" for byte in data) + '"')

    def loop(self, function: ir.Function) -> str:
        """A loop's own node. Only kernels that call no other loops get vector instructions: the loops of the rest
        run over a few inputs or channels, where those are slower, and they took a third of the compilation."""
        name = f"!{len(self.metadata)}"
        hints = [f'!{{!"llvm.loop.interleave.count", i32 {1 + function.source.reorder}}}']
        if _calls_loops(function):
            hints.append('!{!"llvm.loop.vectorize.width", i32 1}')
        self.metadata.append(f"distinct !{{{name}, {', '.join(hints)}}}")
        return name

    def declare(self, declaration: str) -> None:
        self.globals.setdefault(declaration, "")

    def text(self) -> str:
        heading = [name + definition for definition, name in self.globals.items()]
        return "\n".join([*heading, *self.parts, *(f"!{i} = {node}" for i, node in enumerate(self.metadata))])


class Builder:
    """The instructions of one function. Values are the text of their names."""

    def __init__(self, module: Module) -> None:
        self.module, self.lines, self.serial, self.block = module, list[str](), itertools.count(), "start"

    def emit(self, instruction: str) -> str:
        name = f"%v{next(self.serial)}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def labels(self, count: int) -> list[str]:
        return [f"b{next(self.serial)}" for _ in range(count)]

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def call(self, result: str, function: str, arguments: Iterable[str]) -> str:
        instruction = f"call {result} {function}({', '.join(arguments)})"
        if result != "void":
            return self.emit(instruction)
        self.do(instruction)
        return ""

    def external(self, result: str, name: str, *arguments: str) -> str:
        """Calls a function from outside. Each argument is a type and a value."""
        self.module.declare(f"declare {result} @{name}({', '.join(each.split()[0] for each in arguments)})")
        return self.call(result, f"@{name}", arguments)

    def load(self, kind: str, base: str, offset: int, flags: str = "") -> str:
        address = self.emit(f"getelementptr inbounds i8, ptr {base}, i64 {offset}")
        return self.emit(f"load {kind}, ptr {address}{flags}")

    def words_of(self, kind: Kind, result: str) -> list[str]:
        """The words in what a call returned."""
        count = len(pieces(kind))
        if count < 2:
            return [result] * count
        return [self.emit(f"extractvalue {result_type(kind)} {result}, {i}") for i in range(count)]

    def require(self, test: str, leave: str, error: str = "", message: str = "", *numbers: str) -> None:
        """Unless `test` holds, raises Python's `error`, if there is one, and ends with the instruction `leave`."""
        fine, failed = self.labels(2)
        self.do(f"br i1 {test}, label %{fine}, label %{failed}")
        self.begin(failed)
        if error:
            self.module.declare(f"@PyExc_{error} = external global ptr")
            self.module.declare("declare ptr @PyErr_Format(ptr, ptr, ...) cold")
            exception = self.emit(f"load ptr, ptr @PyExc_{error}")
            arguments = [f"ptr {exception}", f"ptr {self.module.string(message)}", *(f"i64 {n}" for n in numbers)]
            self.call("ptr (ptr, ptr, ...)", "@PyErr_Format", arguments)
        self.do(leave)
        self.begin(fine)

    def require_no_error(self, leave: str) -> None:
        self.require(self.emit(f"icmp eq ptr {self.external('ptr', 'PyErr_Occurred')}, null"), leave)


class _Function(Builder):
    def __init__(self, module: Module, function: ir.Function) -> None:
        super().__init__(module)
        self.function, self.result = function, result_type(function.result)
        self.leave = "ret void" if self.result == "void" else f"ret {self.result} zeroinitializer"
        self.flags = " reassoc contract" if function.source.reorder else ""
        self.slots: dict[str, str] = {}
        self.loops: list[dict[str, str]] = []

    def text(self) -> str:
        parameters = []
        for i, parameter in enumerate(self.function.parameters):
            known = f" dereferenceable({8 * words(parameter.kind)})" if isinstance(parameter.kind, State) else ""
            parameters.append(f"{type_of(parameter.kind)}{known.replace(' dereferenceable(0)', '')} %a{i}")
            self._store(parameter, f"%a{i}")
        self._block(self.function.body)
        linkage = "" if self.function is self.module.root else "internal "
        # Most vectors are short, so the widest registers would stay unused.
        attributes = 'nounwind "prefer-vector-width"="256"'
        # The entry from Python and other kernels must reach one copy of the root, so that their numbers are equal.
        # A reduction, or a kernel with several loops, would only be optimised again in each caller.
        if not linkage or _loops(self.function) > 1 or self.function.source.reorder:
            attributes += " noinline"
        # An outer kernel's time is spent in those that it calls.
        if _loops(self.function) > 1 and _calls_loops(self.function) and _loops(self.module.root) > _MANY_LOOPS:
            attributes += " optsize"
        heading = f"define {linkage}{self.result} {self.module.names[self.function]}({', '.join(parameters)})"
        slots = [
            f'  %"{name}.slot" = alloca {kind}\n  store {kind} zeroinitializer, ptr %"{name}.slot"'
            for name, kind in self.slots.items()
        ]
        return "\n".join([f"{heading} {attributes} {{", "start:", *slots, *self.lines, f"  {self.leave}", "}"])

    def _block(self, block: ir.Block) -> None:
        for statement in block:
            match statement:
                case ir.Assign(target=target, value=value):
                    self._store(target, self._value(value))
                case ir.Unpack(targets=targets, call=made):
                    for variable, word in zip(targets, self.words_of(made.kind, self._value(made)), strict=False):
                        self._store(variable, word)
                case ir.If(test=test, body=body, otherwise=otherwise):
                    yes, no, after = self.labels(3)
                    self.do(f"br i1 {self._value(test)}, label %{yes}, label %{no}")
                    for label, branch in ((yes, body), (no, otherwise)):
                        self.begin(label)
                        self._block(branch)
                        self.do(f"br label %{after}")
                    self.begin(after)
                case ir.For() | ir.While():
                    self._loop(statement)
                case ir.Jump(word=word):
                    self._end(f"br label %{self.loops[-1][word]}")
                case ir.Return(values=values):
                    self._return(values)

    def _end(self, instruction: str) -> None:
        self.do(instruction)
        self.begin(*self.labels(1))

    def _return(self, values: Sequence[ir.Expression]) -> None:
        result = self._value(values[0]) if len(values) == 1 else "poison" if values else ""
        if len(values) > 1:
            for i, value in enumerate(values):
                result = self.emit(f"insertvalue {self.result} {result}, {self._typed(value)}, {i}")
        self._end(f"ret {self.result} {result}")

    def _loop(self, loop: ir.For | ir.While) -> None:
        head, body, latch, after = self.labels(4)
        if isinstance(loop, ir.For):
            start, stop, step, rising = map(self._value, (loop.start, loop.stop, loop.step, loop.rising))
            self._store(loop.counter, start)
        self.do(f"br label %{head}")
        self.begin(head)
        if isinstance(loop, ir.For):
            counter = self._value(loop.counter)
            below, above = (self.emit(f"icmp {relation} i64 {counter}, {stop}") for relation in ("slt", "sgt"))
            test = self.emit(f"select i1 {rising}, i1 {below}, i1 {above}")
        else:
            test = self._value(loop.test)
        self.do(f"br i1 {test}, label %{body}, label %{after}")
        self.begin(body)
        self.loops.append({"break": after, "continue": latch})
        self._block(loop.body)
        self.loops.pop()
        self.do(f"br label %{latch}")
        self.begin(latch)
        if isinstance(loop, ir.For):
            self._store(loop.counter, self.emit(f"add nsw i64 {counter}, {step}"))
        self.do(f"br label %{head}, !llvm.loop {self.module.loop(self.function)}")
        self.begin(after)

    def _address(self, place: ir.Place) -> tuple[str, str, str]:
        """Where a value lives, the type that it has there, and what may overlap it."""
        kind = type_of(place.kind)
        if isinstance(place, ir.Variable):
            self.slots[place.name] = kind
            return f'%"{place.name}.slot"', kind, ""
        if isinstance(place, ir.Member):
            assert isinstance(place.record.kind, Pointer)
            record = place.record.kind.element
            assert isinstance(record, Record)
            base, index = self._value(place.record), str(list(dict(record.fields)).index(place.name))
        else:
            base, index, kind = self._value(place.pointer), self._value(place.index), _stored(place.kind)
        tag = 3 + 2 * _CLASSES.index("record" if isinstance(place, ir.Member) else str(place.kind))
        return self.emit(f"getelementptr inbounds {kind}, ptr {base}, i64 {index}"), kind, f", !tbaa !{tag}"

    def _store(self, place: ir.Place, value: str) -> None:
        address, kind, tag = self._address(place)
        self.do(f"store {kind} {self.emit(f'zext i1 {value} to i8') if kind == 'i8' else value}, ptr {address}{tag}")

    def _typed(self, expression: ir.Expression) -> str:
        return f"{type_of(expression.kind)} {self._value(expression)}"

    def _value(self, expression: ir.Expression) -> str:
        match expression:
            case ir.Variable() | ir.Member() | ir.Element():
                address, kind, tag = self._address(expression)
                loaded = self.emit(f"load {kind}, ptr {address}{tag}")
                return self.emit(f"icmp ne i8 {loaded}, 0") if kind == "i8" else loaded
            case ir.Constant(value=value):
                return _literal(expression.kind, value)
            case ir.Table(kind=Pointer(element=Number() as element), values=values):
                entries = ", ".join(f"{type_of(element)} {_literal(element, value)}" for value in values)
                return self.module.constant(f"[{len(values)} x {type_of(element)}] [{entries}]")
            case ir.Field():
                return self._field(expression)
            case ir.Call():
                return self._call(expression)
            case ir.Operation(name="and" | "or" | "if"):
                return self._branching(expression)
            case ir.Operation():
                return self._operation(expression, [self._value(operand) for operand in expression.operands])
        raise AssertionError(expression)

    def _field(self, field: ir.Field) -> str:
        assert isinstance(field.state.kind, State)
        table, offset = self._value(field.state), 8 * (field.state.kind.offsets[field.name] + field.word)
        if isinstance(field.kind, State):
            return self.emit(f"getelementptr inbounds i8, ptr {table}, i64 {offset}")
        word = self.load("i64" if field.kind is BOOL else type_of(field.kind), table, offset, ", !invariant.load !0")
        return self.emit(f"icmp ne i64 {word}, 0") if field.kind is BOOL else word

    def _call(self, made: ir.Call) -> str:
        if isinstance(made.callee, ir.Function):
            code, bound = self.module.name(made.callee), []
        else:
            assert isinstance(made.callee.kind, Callee)
            table = self._value(made.callee)
            code, *bound = (self.load("ptr", table, 8 * i) for i in range(1 + made.callee.kind.bound))
        result = self.call(
            result_type(made.kind), code, [*(f"ptr {each}" for each in bound), *map(self._typed, made.operands)]
        )
        if self.module.checked:
            self.require_no_error(self.leave)
        return result

    def _branching(self, operation: ir.Operation) -> str:
        test, *branches = operation.operands
        if operation.name != "if":
            branches = [branches[0], ir.Constant(BOOL, False)] if operation.name == "and" else [ir.TRUE, branches[0]]
        *labels, after = self.labels(3)
        self.do(f"br i1 {self._value(test)}, label %{labels[0]}, label %{labels[1]}")
        arrivals = []
        for label, branch in zip(labels, branches, strict=True):
            self.begin(label)
            arrivals.append(f"[{self._value(branch)}, %{self.block}]")
            self.do(f"br label %{after}")
        self.begin(after)
        return self.emit(f"phi {type_of(operation.kind)} {', '.join(arrivals)}")

    def _operation(self, operation: ir.Operation, operands: list[str]) -> str:
        name, given = operation.name, operation.operands[0].kind
        kind, floating, first = type_of(given), given is FLOAT, operands[0]
        if name in _RELATIONS:
            return self.emit(
                f"{'fcmp' if floating else 'icmp'} {_RELATIONS[name][floating]} {kind} {', '.join(operands)}"
            )
        if name in ("square", *(_FLOATING if floating else _INTEGER)):
            name = "*" if name == "square" else name
            code = _FLOATING[name] + self.flags if floating else _INTEGER[name] + " nsw" * (name in "+-*")
            return self.emit(f"{code} {kind} {first}, {operands[-1]}")
        match name:
            case "//" | "%":
                return self.call("i64", f'@"{name}"', (f"i64 {operand}" for operand in operands))
            case "not":
                return self.emit(f"xor i1 {first}, true")
            case "negate":
                return self.emit(f"fneg double {first}" if floating else f"sub i64 0, {first}")
            case "min" | "max":  # as in Python, the first operand stays unless the second beats it
                relation = _RELATIONS["<" if name == "min" else ">"][floating].replace(
                    "s", "u" if given is BOOL else "s"
                )
                beaten = self.emit(f"{'fcmp' if floating else 'icmp'} {relation} {kind} {operands[1]}, {first}")
                return self.emit(f"select i1 {beaten}, {kind} {operands[1]}, {kind} {first}")
            case "abs" if not floating:
                return self.external("i64", "llvm.abs.i64", f"i64 {first}", "i1 false")
            case "span":
                stop = self.external("i64", "llvm.smin.i64", f"i64 {operands[1]}", f"i64 {operands[2]}")
                return self.external(
                    "i64", "llvm.smax.i64", f"i64 {self.emit(f'sub nsw i64 {stop}, {first}')}", "i64 0"
                )
            case "offset":
                assert isinstance(given, Pointer)
                return self.emit(f"getelementptr {_stored(given.element)}, ptr {first}, i64 {operands[1]}")
            case "convert" if floating:
                return self.external("i64", "llvm.fptosi.sat.i64.f64", f"double {first}")
            case "convert":
                code = "sitofp" if given is INT else "uitofp" if operation.kind is FLOAT else "zext"
                return self.emit(f"{code} {kind} {first} to {type_of(operation.kind)}")
            case "check":
                place = operation.operands[2]
                assert isinstance(place, ir.Constant)
                message = f"{place.name.replace('%', '%%')}: index %lld is outside an axis of length %lld"
                self.require(
                    self.emit(f"icmp ult i64 {first}, {operands[1]}"), self.leave, "IndexError", message, *operands[:2]
                )
                return first
        name = "fabs" if name == "abs" else name
        return self.external(
            "double", f"llvm.{name}.f64" if name in _INTRINSICS else name, *(f"double {x}" for x in operands)
        )


def _stored(kind: Kind | Record) -> str:
    if isinstance(kind, Record):
        return f"[{len(kind.fields)} x i64]"
    return "i8" if kind is BOOL else type_of(kind)


@functools.cache
def _callees(function: ir.Function) -> list[ir.Function]:
    calls = (node for node in ir.walk(function.body) if isinstance(node, ir.Call))
    return [call.callee for call in calls if isinstance(call.callee, ir.Function)]


def _calls_loops(function: ir.Function) -> bool:
    return any(_loops(callee) or callee.source.reorder for callee in _callees(function))


@functools.cache
def _loops(function: ir.Function) -> int:
    """How many loops a kernel has, with those of the kernels that it calls, but for reductions."""
    own = sum(isinstance(node, ir.For | ir.While) for node in ir.walk(function.body))
    return own + sum(_loops(callee) for callee in _callees(function) if not callee.source.reorder)
