"""From kernels and one state to the parts of a C file."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from scream._compile import Binding
from scream._compiler import ir
from scream._compiler.kinds import FLOAT, INT, ArrayOf, Kind, Number, Pointer, State, kind_of
from scream._compiler.source import source_of
from scream._compiler.translate import translate
from scream.export.c99 import syntax
from scream.export.c99.data import Data
from scream.export.c99.expressions import TAKEN, Unit
from scream.export.c99.facts import Facts, callees
from scream.export.c99.functions import FunctionWriter
from scream.export.c99.specialise import Specialiser, known
from scream.export.c99.storage import Fixed, Inventory, Storage, mentioned
from scream.export.c99.syntax import INDENT, Names
from scream.export.c99.worst_case import worst_case


@dataclass(frozen=True)
class Reals:
    """An array that C's caller passes. A length of None is passed too, and an `optional` array may be NULL."""

    shape: tuple[int | None, ...]
    optional: bool = False


@dataclass(frozen=True)
class Entry:
    """A public function. Its `arguments` are states, bindings and numbers, which are built in; and `Reals` and
    kinds of number, which become its parameters."""

    name: str
    kernel: Callable[..., Any]
    arguments: tuple[Any, ...]
    about: str


@dataclass
class Program:
    """Lines of C. `ram` is the size of an instance, and `flash` that of the constant data."""

    ram: int
    flash: int
    record_types: list[str] = field(default_factory=list)
    members: list[str] = field(default_factory=list)
    prototypes: list[str] = field(default_factory=list)
    settings: list[str] = field(default_factory=list)
    constants: list[str] = field(default_factory=list)
    starts: list[str] = field(default_factory=list)
    helpers: list[str] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)
    initialisation: list[str] = field(default_factory=list)


class Translation:
    """The `entries`, and all that they call, fitted to `state`. Public names start with `prefix`."""

    def __init__(self, prefix: str, state: Any, entries: Sequence[Entry], *, single: bool) -> None:
        self.prefix, self.entries, inventory = prefix, entries, Inventory(state)
        everything = list(inventory.storages.values())
        fixed, unread = set[Fixed](), set[Storage]()
        while True:  # what one pass removes may leave more arrays unwritten or unread
            facts = self._specialised(Specialiser(inventory, fixed, unread, single=single, expands=False))
            found = set[Fixed](everything).union(facts.fixed_fields) - facts.written
            if found <= fixed and not facts.unread:
                break
            fixed, unread = fixed | found, unread | facts.unread
        facts = self._specialised(Specialiser(inventory, fixed, unread, single=single, expands=True))
        names = Names(TAKEN, prefix)
        self.unit = Unit(facts, Data(prefix, facts, everything, names, single=single), names)
        self.ram = self.unit.data.ram

    def _specialised(self, specialiser: Specialiser) -> Facts:
        self.roots = [_root(specialiser, entry) for entry in self.entries]
        return Facts(self.roots)

    def instructions(self, name: str, cases: Iterable[Mapping[str, int]] = ({},)) -> int:
        """A bound on those that the entry `name` takes on a Cortex-M. Each case gives the values of some flags."""
        root = self.roots[[entry.name for entry in self.entries].index(name)]
        return max(worst_case(self.unit.facts, root, flags) for flags in cases)

    def program(self, guard: Sequence[str] = ()) -> Program:
        """Each public function starts with the lines of `guard`."""
        unit, data = self.unit, self.unit.data
        public = dict(zip(self.roots, self.entries, strict=True))
        for function, nodes in unit.facts.functions.items():
            self._name(function, nodes, public.get(function))
        program = Program(self.ram, data.flash)
        for function in unit.facts.functions:
            writer = FunctionWriter(unit, function, public=function in public)
            if function in public:
                prototype = writer.prototype()
                program.prototypes += [
                    *syntax.comment(public[function].about),
                    *syntax.wrapped(f"{prototype};", ""),
                    "",
                ]
                heading, unused = syntax.wrapped(prototype, ""), [*self._unused(function, writer), *guard]
            else:
                heading, unused = writer.documentation() + syntax.wrapped(f"static {writer.prototype()}", ""), []
            program.functions += [*heading, "{", *unused, *writer.body(), "}", ""]
        return dataclasses.replace(
            program,
            record_types=list(data.record_types()),
            members=list(data.members()),
            settings=list(data.settings()),
            constants=list(data.definitions(data.fixed)),
            starts=list(data.definitions(data.starts)),
            helpers=[*unit.helper_definitions(), *data.copier_definition()],
            initialisation=list(data.initialisation()),
        )

    def _name(self, function: ir.Function, nodes: list[ir.Node], entry: Entry | None) -> None:
        """Names a function, and says whether it needs the instance."""
        unit, module = self.unit, function.source.function.__module__.rpartition(".")[2]
        wish = function.source.name if module.startswith("_") else f"{module}_{function.source.name}"
        unit.functions[function] = f"{self.prefix}_{entry.name}" if entry else unit.names.new(wish)
        needs = [unit.selves[callee] for callee in callees(nodes) if callee in unit.selves]
        if entry or needs or not unit.facts.written.isdisjoint(mentioned(function.body)):
            changes = function in unit.facts.writers or not all(each.startswith("const ") for each in needs)
            unit.selves[function] = f"{'' if changes else 'const '}{self.prefix}_instance *self"

    def _unused(self, function: ir.Function, writer: FunctionWriter) -> list[str]:
        """A public function keeps its parameters even if this controller has no use for them."""
        names = [writer.variables[each] for each in function.parameters if each not in writer.mentions]
        needs = any(callee in self.unit.selves for callee in callees(self.unit.facts.functions[function]))
        if not needs and self.unit.facts.written.isdisjoint(mentioned(function.body)):
            names.insert(0, "self")
        return [f"{INDENT}(void){name};" for name in names]


def _root(specialiser: Specialiser, entry: Entry) -> ir.Function:
    source = source_of(entry.kernel)
    assert source is not None
    kinds = tuple(map(_kind, entry.arguments))
    general, given = translate(source, kinds), list[ir.Expression | None]()
    for argument, kind in zip(entry.arguments, kinds, strict=True):
        if isinstance(argument, Reals):
            pointer = ir.Variable(Pointer(FLOAT), general.parameters[len(given)].name)
            lengths = [None if length is None else ir.Constant(INT, length) for length in argument.shape]
            if argument.optional and lengths[0]:
                given += [None, ir.Operation(INT, "if", (pointer, lengths[0], ir.ZERO)), *lengths[1:]]
            else:
                given += [None, *lengths]
        elif isinstance(argument, Binding) or isinstance(kind, State):
            given.append(known(argument.kind if isinstance(argument, Binding) else kind, argument))  # type: ignore[arg-type]
        else:
            given.append(None if isinstance(argument, Number) else ir.Constant(kind, argument))
    parameters = tuple(each for each, value in zip(general.parameters, given, strict=True) if value is None)
    return dataclasses.replace(specialiser.function(general, tuple(given)), parameters=parameters)


def _kind(argument: Any) -> Kind:
    if isinstance(argument, Reals):
        return ArrayOf(FLOAT, len(argument.shape))
    if isinstance(argument, Binding):
        return argument.kind
    return argument if isinstance(argument, Number) else kind_of(argument, "an argument")
