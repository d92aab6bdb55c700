"""What C must be told and Python never says: which pointers are const, and which integers need 64 bits."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from scream._compiler import ir
from scream._compiler.kinds import FLOAT, INT, Kind, Pointer
from scream.export.c99.storage import Let, Storage, base, mentioned, origins

Slot: TypeAlias = Storage | tuple[ir.Function, ir.Variable | int]  # an integer numbers a function's results
_NARROW = 2**31


@dataclass(frozen=True)
class _Result(ir.Expression):
    """One of the several that a function gives."""

    callee: ir.Function
    position: int


class Facts:
    """About `roots` and all that they call, which `functions` lists with callees first."""

    def __init__(self, roots: Iterable[ir.Function]) -> None:
        self.functions: dict[ir.Function, list[ir.Node]] = {}
        for root in roots:
            self._add(root)
        self.writers: set[ir.Function] = set()  # those that write an array, or take a pointer through which to
        self.changed = self._changed()
        self.written = {slot for slot in self.changed if isinstance(slot, Storage)}
        every = [node for nodes in self.functions.values() for node in nodes]
        self.used = Counter(storage for function in self.functions for storage in mentioned(function.body))
        stored = (node.target for node in every if isinstance(node, ir.Assign) and not self._restates(node))
        self.fixed_fields = _fields(every) - _fields(stored)
        self.unread = set(self.used) - set(self.used - self._direct(stores_only=True))
        # A table of indices that is never passed on can be as narrow as its values.
        private = set(self.used) - set(self.used - self._direct(stores_only=False)) - self.written
        self.narrow = {each for each in private if each.kind == Pointer(INT) and np.abs(each.values).max() < _NARROW}
        self.wide: set[Slot] = set()
        flows = [flow for flow in self._flows() if flow[2].kind is INT]
        flows = [flow for flow in flows if isinstance(flow[2], _Result) or not _is_length(flow[0])]
        while found := {to for to, owner, value in flows if to not in self.wide and self.is_wide(owner, value)}:
            self.wide |= found

    def _restates(self, store: ir.Assign) -> bool:
        """Whether it gives a field the value that it has at the export, such as a flag that only Python raises."""
        target, value = store.target, store.value
        if not (isinstance(target, ir.Member) and isinstance(value, ir.Constant)):
            return False
        records = (each.values for each in self.used if each.values.dtype.names and each.kind == target.record.kind)
        return all((each[target.name] == value.value).all() for each in records)

    def _add(self, function: ir.Function) -> None:
        if function not in self.functions:
            nodes = list(ir.walk(function.body))
            for callee in callees(nodes):
                self._add(callee)
            self.functions[function] = nodes

    def _flows(self) -> Iterator[tuple[Slot, ir.Function, ir.Expression]]:
        """Each slot with a value that it is given, and the function in which that value is computed."""
        for function, nodes in self.functions.items():
            for node in nodes:
                if isinstance(node, ir.Assign) and isinstance(node.target, ir.Variable):
                    yield (function, node.target), function, node.value
                elif isinstance(node, Let):
                    yield (function, node.variable), function, node.value
                elif isinstance(node, ir.For):
                    yield (function, node.counter), function, node.start
                elif isinstance(node, ir.Return):
                    yield from (((function, i), function, value) for i, value in enumerate(node.values))
                elif isinstance(node, ir.Unpack) and isinstance(callee := node.call.callee, ir.Function):
                    for i, each in enumerate(node.targets):
                        if each.kind is INT:  # it comes through a pointer, so both sides need one type
                            yield (function, each), function, _Result(INT, callee, i)
                            yield (callee, i), function, each
                elif isinstance(node, ir.Call) and isinstance(node.callee, ir.Function):
                    for parameter, operand in zip(node.callee.parameters, node.operands, strict=True):
                        yield (node.callee, parameter), function, operand

    def _changed(self) -> set[Slot]:
        """The pointers that are written through, and their arrays. A record that is returned counts as written."""
        changed: set[Slot] = {(function, 0) for function in self.functions if isinstance(function.result, Pointer)}
        tied: list[set[Slot]] = []  # a returned array comes through a pointer to a pointer, whose types must be equal
        for function, nodes in self.functions.items():
            for node in nodes:
                if isinstance(node, ir.Assign) and not isinstance(node.target, ir.Variable):
                    changed.update(self._written_through(function, base(node.target)))
                elif isinstance(node, ir.Unpack) and isinstance(callee := node.call.callee, ir.Function):
                    pointers = ((i, each) for i, each in enumerate(node.targets) if isinstance(each.kind, Pointer))
                    tied += ({(function, each), (callee, i)} for i, each in pointers)
        flows, count = [flow for flow in self._flows() if isinstance(flow[2].kind, Pointer)], -1
        while count < (count := len(changed)):
            changed.update(*[pair for pair in tied if pair & changed])
            for slot, owner, value in flows:
                if slot in changed:
                    changed.update(self._written_through(owner, value))
        return changed

    def _written_through(self, function: ir.Function, pointer: ir.Expression) -> Iterator[Slot]:
        for origin in origins(pointer):
            if isinstance(origin, Storage):
                self.writers.add(function)
            yield origin if isinstance(origin, Storage) else (function, origin)

    def _direct(self, *, stores_only: bool) -> Counter[Storage]:
        """How often each array is indexed under its own name."""
        count = Counter[Storage]()
        for nodes in self.functions.values():
            for node in nodes:
                place = (node.target if isinstance(node, ir.Assign) else None) if stores_only else node
                if isinstance(place, ir.Member | ir.Element) and len(found := list(origins(base(place)))) == 1:
                    count.update(each for each in found if isinstance(each, Storage))
        return count

    def is_wide(self, function: ir.Function, value: ir.Expression) -> bool:
        """Whether an integer may pass 2^31. One that a state holds may be a count of steps, and so may."""
        match value:
            case ir.Constant(value=number):
                return bool(abs(number) >= _NARROW)
            case ir.Variable():
                return (function, value) in self.wide
            case ir.Element(pointer=pointer):
                return isinstance(pointer, ir.Table) or not self.narrow.issuperset(origins(pointer))
            case ir.Call(callee=ir.Function() as callee):
                return (callee, 0) in self.wide
            case _Result(callee=callee, position=position):
                return (callee, position) in self.wide
            case Let(body=body):
                return self.is_wide(function, body)
            case ir.Operation(name="span"):
                return False
            case ir.Operation(name="%", operands=(_, divisor)):
                return self.is_wide(function, divisor)
            case ir.Operation(name="convert", operands=(operand,)):
                return operand.kind is FLOAT
            case ir.Operation(name=name, operands=operands):
                return name == "<<" or any(each.kind is INT and self.is_wide(function, each) for each in operands)
        return True


def callees(nodes: Iterable[ir.Node]) -> Iterator[ir.Function]:
    return (node.callee for node in nodes if isinstance(node, ir.Call) and isinstance(node.callee, ir.Function))


def _fields(nodes: Iterable[ir.Node]) -> set[tuple[Kind, str]]:
    return {(node.record.kind, node.name) for node in nodes if isinstance(node, ir.Member)}


def _is_length(slot: Slot) -> bool:
    variable = None if isinstance(slot, Storage) else slot[1]
    return isinstance(variable, ir.Variable) and variable.name.endswith((".len", ".cols"))
