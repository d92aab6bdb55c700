"""A specialised kernel as a C function, with the names and comments that it has in Python."""

import ast
import contextlib
import tokenize
from collections import Counter
from collections.abc import Iterator

from scream._compiler import ir
from scream._compiler.kinds import BOOL, INT, Number, Pointer, pieces
from scream._compiler.source import Source
from scream.export.c99 import syntax
from scream.export.c99.expressions import Binds, Printer, Unit
from scream.export.c99.scopes import is_local_to, mentions_in
from scream.export.c99.storage import Choice
from scream.export.c99.syntax import INDENT

_COMPOUND = ("+", "-", "*", "/", "&", "|", "^")


class FunctionWriter:
    def __init__(self, unit: Unit, function: ir.Function, *, public: bool) -> None:
        self.unit, self.function, self.results, self.public = unit, function, pieces(function.result), public
        self.mentions = mentions_in(function.body)
        self.names = unit.names.inner()
        own = sorted([*function.parameters, *self.mentions], key=lambda variable: ".." in variable.name)
        self.variables = {
            variable: self.names.new(variable.name.split("..")[0] + _axis(variable)) for variable in dict.fromkeys(own)
        }
        self.outputs = (
            [self.names.new(f"out{i}") for i in range(len(self.results))] if not self._returns_directly else []
        )
        self.printer = Printer(unit, function, self.variables)
        self.declared = {
            *function.parameters,
            *(node.counter for node in ir.walk(function.body) if isinstance(node, ir.For)),
        }
        self.settings = Counter(node.target for node in ir.walk(function.body) if isinstance(node, ir.Assign))
        self.remarks = _remarks(function.source)

    @property
    def _returns_directly(self) -> bool:
        return isinstance(self.function.result, Number)

    def prototype(self) -> str:
        function, printer = self.function, self.printer
        parameters = [self.unit.selves[function]] if function in self.unit.selves else []
        parameters += [printer.declaration(each.kind, each, self.variables[each]) for each in function.parameters]
        for i, (kind, name) in enumerate(zip(self.results, self.outputs, strict=False)):
            parameters.append(printer.declaration(kind, i, f"*{name}"))
        call = f"{self.unit.functions[function]}({', '.join(parameters) or 'void'})"
        if self.public and function.result is INT:  # it returns a small code
            return f"int {call}"
        return printer.declaration(function.result, 0, call) if self._returns_directly else f"void {call}"

    def body(self) -> list[str]:
        return list(self._block(self.function.body, INDENT))

    def documentation(self) -> list[str]:
        text = ast.get_docstring(self.function.source.tree)
        return syntax.comment(text) if text else []

    def _block(self, block: ir.Block, indent: str) -> Iterator[str]:
        """A variable is declared in the innermost block that has all of its mentions, where it is first set."""
        inside = [mentions_in((statement,)) for statement in block]
        total = Counter(each for mentions in inside for each in mentions.elements())
        for statement, mentions in zip(block, inside, strict=True):
            if remark := self.remarks.pop(statement.line, None):
                yield from syntax.comment(remark, indent)
            new = [each for each in mentions if each not in self.declared and total[each] == self.mentions[each]]
            heading = ""
            for variable in new:
                declaration = self.printer.declaration(variable.kind, variable, self.variables[variable])
                if isinstance(statement, ir.Assign) and statement.target == variable and mentions[variable] == 1:
                    fixed = self.settings[variable] == 1 and isinstance(variable.kind, Number)
                    heading = "const " * fixed + declaration
                elif is_local_to(statement, variable, self.mentions[variable]):
                    continue
                else:
                    zero = "NULL" if isinstance(variable.kind, Pointer) else "false" if variable.kind is BOOL else "0"
                    yield f"{indent}{declaration} = {zero};"
                self.declared.add(variable)
            yield from self._statement(statement, indent, heading)

    def _gives_wide(self, result: int) -> bool:
        return not self.public and (self.function, result) in self.unit.facts.wide

    def _statement(self, statement: ir.Statement, indent: str, declaration: str) -> Iterator[str]:
        text, stored, is_wide = self.printer.text, self.printer.stored, self.printer.is_wide
        match statement:
            case ir.Assign(target=target, value=ir.Operation(name=name, operands=(left, right))) if (
                left == target and name in _COMPOUND and is_wide(right) <= is_wide(target)
            ):
                yield from syntax.wrapped(f"{text(target)} {name}= {text(right)};", indent)
            case ir.Assign(target=target, value=value):
                yield from syntax.wrapped(
                    f"{declaration or text(target)} = {stored(value, wide=is_wide(target))};", indent
                )
            case ir.Unpack(targets=targets, call=call):
                yield from syntax.wrapped(
                    f"{self.printer.call(call, *(f'&{text(each)}' for each in targets))};", indent
                )
            case ir.If():
                yield from self._if(statement, indent, "if")
                yield f"{indent}}}"
            case ir.For():
                yield from syntax.wrapped(f"for ({self._range(statement)}) {{", indent)
                yield from self._block(statement.body, indent + INDENT)
                yield f"{indent}}}"
            case ir.Jump(word=word):
                yield f"{indent}{word};"
            case ir.Return(values=(Choice(index=index, options=options),)):
                yield f"{indent}switch ({text(index)}) {{"
                for i, option in enumerate(options):
                    if not isinstance(option, ir.Constant):
                        yield from syntax.wrapped(f"case {i}: return {text(option)};", indent)
                yield from (f"{indent}default: return 0;", f"{indent}}}")
            case ir.Return(values=(value,)) if self._returns_directly:
                yield from syntax.wrapped(f"return {stored(value, wide=self._gives_wide(0))};", indent)
            case ir.Return(values=values):
                for i, (name, value) in enumerate(zip(self.outputs, values, strict=True)):
                    yield from syntax.wrapped(f"*{name} = {stored(value, wide=self._gives_wide(i))};", indent)
                if statement is not self.function.body[-1]:
                    yield f"{indent}return;"

    def _if(self, statement: ir.If, indent: str, opening: str) -> Iterator[str]:
        test, body, otherwise = statement.test, statement.body, statement.otherwise
        if otherwise and not body:
            test, body, otherwise = ir.Operation(BOOL, "not", (test,)), otherwise, ()
        yield from syntax.wrapped(f"{opening} ({self.printer.text(test)}) {{", indent)
        yield from self._block(body, indent + INDENT)
        match otherwise:
            case (ir.If() as chained,) if all(
                each in self.declared or is_local_to(chained, each, self.mentions[each])
                for each in mentions_in(otherwise)
            ):
                yield from self._if(chained, indent, "} else if")
            case (_, *_):
                yield f"{indent}}} else {{"
                yield from self._block(otherwise, indent + INDENT)

    def _range(self, loop: ir.For) -> str:
        printer, counter = self.printer, self.variables[loop.counter]
        wide = printer.is_wide(loop.counter)
        start, stop = printer.text(loop.start), printer.stored(loop.stop, wide=wide, least=Binds.SUM)
        changed = {node.target for node in ir.walk(loop.body) if isinstance(node, ir.Assign)}
        if ir.reads_memory([loop.stop]) or not changed.isdisjoint(ir.walk([loop.stop])):
            end = self.names.inner().new(f"{counter}_end")
            start, stop = f"{start}, {end} = {stop}", end
        if isinstance(loop.rising, ir.Constant):
            test = f"{counter} {'<' if loop.rising.value else '>'} {stop}"
        else:
            test = f"{printer.text(loop.rising)} ? {counter} < {stop} : {counter} > {stop}"
        step = {"1": "++", "-1": "--"}.get(text := printer.stored(loop.step, wide=wide), f" += {text}")
        return f"{printer.declaration(INT, loop.counter, counter)} = {start}; {test}; {counter}{step}"


def _axis(variable: ir.Variable) -> str:
    """What follows the serial number in the name of a temporary array's length."""
    return "".join(variable.name.partition("..")[2].partition(".")[1:]) if ".." in variable.name else ""


def _remarks(source: Source) -> dict[int, str]:
    """The kernel's comments, by the line of code that each is about."""
    first, remarks, waiting = source.tree.lineno, dict[int, str](), list[str]()
    lines = iter(source.lines[first - 1 : source.tree.end_lineno])
    with contextlib.suppress(tokenize.TokenError):
        for token in tokenize.generate_tokens(lines.__next__):
            if token.type == tokenize.COMMENT and not token.string.startswith(("# type:", "# noqa")):
                waiting.append(token.string.lstrip("# "))
            elif (
                token.type != tokenize.NL
                and token.type != tokenize.INDENT
                and token.type != tokenize.DEDENT
                and waiting
            ):
                remarks[first + token.start[0] - 1], waiting = " ".join(waiting), []
    return remarks
