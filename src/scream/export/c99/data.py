"""The declarations of a program's data: constants for flash, and a structure for what changes."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from scream._compiler import ir
from scream._compiler.kinds import BOOL, FLOAT, INT, Number, Record
from scream.export.c99 import syntax
from scream.export.c99.facts import Facts
from scream.export.c99.storage import Storage
from scream.export.c99.syntax import INDENT, Names

Tree = dict[str, Any]  # of storages and further trees


class Data:
    """Names and declares all that the functions use."""

    def __init__(self, prefix: str, facts: Facts, order: Iterable[Storage], names: Names, *, single: bool) -> None:
        self.prefix, self.facts, self.names, self.single = prefix, facts, names, single
        used = [storage for storage in order if storage in facts.used]
        self.changing = [storage for storage in used if storage in facts.written]
        self.fixed = {storage: names.new("_".join(storage.path)) for storage in used if storage not in facts.written}
        started = (each for each in self.changing if not each.scratch and any(each.values.tobytes()))
        self.starts = {storage: names.new("_".join(("start", *storage.path))) for storage in started}
        self.copier = names.new("copy")
        self.records: dict[Record, str] = {}
        for storage in used:
            if isinstance(record := storage.kind.element, Record) and record not in self.records:
                self.records[record] = names.public("_".join((*storage.path[-2:], "fields")))
        named = dict.fromkeys(
            node
            for nodes in facts.functions.values()
            for node in nodes
            if isinstance(node, ir.Table) or (isinstance(node, ir.Constant) and node.name and math.isfinite(node.value))
        )
        self.constants = {constant: names.new(constant.name or "TABLE") for constant in named}

    def type(self, kind: Number | Record, *, wide: bool = True) -> str:
        if isinstance(kind, Record):
            return self.records[kind]
        return {BOOL: "bool", INT: "int64_t" if wide else "int32_t", FLOAT: f"{self.prefix}_real"}[kind]

    def literal(self, kind: Number | Record, value: Any) -> str:
        if isinstance(kind, Record):
            return f"{{{', '.join(self.literal(part, value[name]) for name, part in kind.fields)}}}"
        if kind is FLOAT:
            return syntax.real(float(value), single=self.single)
        return str(int(value)) if kind is INT else "true" if value else "false"

    def array(self, storage: Storage) -> str:
        return self.fixed.get(storage) or f"self->{'.'.join(map(syntax.member, storage.path))}"

    def record_types(self) -> Iterator[str]:
        for record, name in self.records.items():
            yield "typedef struct {"
            yield from (f"{INDENT}{self.type(kind)} {syntax.member(field)};" for field, kind in record.fields)
            yield from (f"}} {name};", "")

    def members(self) -> Iterator[str]:
        """The first and the last hold the export's identity, so an instance that is blank or cut short shows."""
        yield from (f"{INDENT}uint32_t opening;", *self._members(self._tree(), INDENT), f"{INDENT}uint32_t closing;")

    def _members(self, tree: Tree, indent: str) -> Iterator[str]:
        for name, part in tree.items():
            if isinstance(part, Storage):
                yield f"{indent}{self._declarator(part, syntax.member(name))};{_remark(part)}"
            else:
                yield f"{indent}struct {{"
                yield from self._members(part, indent + INDENT)
                yield f"{indent}}} {syntax.member(name)};"

    def _tree(self) -> Tree:
        tree: Tree = {}
        for storage in self.changing:
            branch = tree
            for name in storage.path[:-1]:
                branch = branch.setdefault(name, {})
            branch[storage.path[-1]] = storage
        return tree

    def _declarator(self, storage: Storage, name: str) -> str:
        return f"{self.type(storage.kind.element, wide=storage not in self.facts.narrow)} {name}[{storage.values.size}]"

    def settings(self) -> Iterator[str]:
        for constant, name in self.constants.items():
            if isinstance(constant, ir.Table):
                element = FLOAT if any(isinstance(each, float) for each in constant.values) else INT
                entries = ", ".join(self.literal(element, each) for each in constant.values)
                yield from syntax.wrapped(f"static const {self.type(element)} {name}[] = {{{entries}}};", "")
            else:
                assert isinstance(constant.kind, Number)
                kind = self.type(constant.kind, wide=abs(constant.value) >= 2**31)
                yield f"static const {kind} {name} = {self.literal(constant.kind, constant.value)};"

    def definitions(self, arrays: dict[Storage, str]) -> Iterator[str]:
        for storage, name in arrays.items():
            entries = storage.values.ravel()
            if not entries.dtype.names:  # C fills in the zeros at the end
                entries = entries[: max(len(np.trim_zeros(entries, "b")), 1)]
            try:
                text = ", ".join(self.literal(storage.kind.element, entry) for entry in entries)
            except OverflowError as error:
                raise ValueError(
                    f"the controller holds {error.args[0]:.3g}, in {'.'.join(storage.path)}, which is beyond single "
                    'precision. Use precision="double", or units in which the signals are nearer to 1'
                ) from None
            heading = f"static const {self._declarator(storage, name)} = {{"
            if len(line := f"{heading}{text}}};{_remark(storage)}") <= syntax.WIDTH:
                yield line
            else:
                yield from (heading + _remark(storage), *syntax.wrapped(text, INDENT, ""), "};")

    def copier_definition(self) -> Iterator[str]:
        if self.starts:
            yield "/* GCC 12.2 miscompiles a memcpy of constant integers for AVX-512. `volatile` prevents that. */"
            yield f"static void {self.copier}(void *to, const volatile void *from, size_t size)"
            yield from ("{", f"{INDENT}for (size_t i = 0; i < size; i++) {{")
            yield f"{2 * INDENT}((unsigned char *)to)[i] = ((const volatile unsigned char *)from)[i];"
            yield from (f"{INDENT}}}", "}")

    def initialisation(self) -> Iterator[str]:
        yield f"{INDENT}memset(self, 0, sizeof *self);"
        for storage, name in self.starts.items():
            yield from syntax.wrapped(f"{self.copier}({self.array(storage)}, {name}, sizeof {name});", INDENT)

    @property
    def ram(self) -> int:
        """The size of the structure, where 64-bit numbers are aligned to 8 bytes."""
        return _packed([(4, 4), *map(self._measure, self._tree().values()), (4, 4)])[0]

    @property
    def flash(self) -> int:
        return sum(self._measure(storage)[0] for storage in (*self.fixed, *self.starts))

    def _measure(self, part: Tree | Storage) -> tuple[int, int]:
        """Size and alignment."""
        if not isinstance(part, Storage):
            return _packed(map(self._measure, part.values()))
        sizes = {BOOL: 1, INT: 4 if part in self.facts.narrow else 8, FLOAT: 4 if self.single else 8}
        element = part.kind.element
        kinds = [kind for _, kind in element.fields] if isinstance(element, Record) else [element]
        size, alignment = _packed((sizes[kind], sizes[kind]) for kind in kinds)
        return size * part.values.size, alignment


def _packed(members: Iterable[tuple[int, int]]) -> tuple[int, int]:
    end, strictest = 0, 1
    for size, alignment in members:
        end, strictest = end + -end % alignment + size, max(strictest, alignment)
    return end + -end % strictest, strictest


def _remark(storage: Storage) -> str:
    notes = [" x ".join(map(str, storage.values.shape))] * (storage.values.ndim > 1) + ["scratch"] * storage.scratch
    return f" /* {', '.join(notes)} */" if notes else ""
