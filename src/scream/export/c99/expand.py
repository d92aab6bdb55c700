"""Trades flash for speed. Compilers for small cores do little of this at -O2, and none may reorder a sum."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from scream._compiler import ir, values
from scream._compiler.ir import Constant, Expression, Operation
from scream._compiler.kinds import FLOAT, INT, NOTHING, Pointer
from scream._sparse import Sparse
from scream.export.c99.storage import Choice

MOST_ENTRIES = 1024  # of a sparse matrix that is written out as code
MOST_NODES = 320  # of a loop that is written out
LANES = 8  # partial sums in a long reduction: enough to fill the vector registers and hide an addition's latency


def row_sum(matrix: Sparse, i: int, vector: Expression) -> Expression:
    terms = list[Expression]()
    for at in range(matrix.starts[i], matrix.starts[i + 1]):
        entry, value = ir.Element(FLOAT, vector, Constant(INT, int(matrix.columns[at]))), float(matrix.values[at])
        terms.append(entry if value == 1 else Operation(FLOAT, "*", (Constant(FLOAT, value), entry)))
    return functools.reduce(_plus, terms) if terms else Constant(FLOAT, 0.0)


def row_chooser(general: ir.Function, matrix: Sparse) -> ir.Function:
    """`row_dot` for this matrix, as a switch over its rows."""
    row, vector = ir.Variable(INT, "i"), ir.Variable(Pointer(FLOAT), "vector")
    sums = tuple(row_sum(matrix, i, vector) for i in range(len(matrix.starts) - 1))
    body = (ir.Return(general.source.tree.lineno, (Choice(FLOAT, row, sums),)),)
    return dataclasses.replace(general, parameters=(row, vector), body=body)


def is_worth_unrolling(body: ir.Block, passes: int) -> bool:
    """Rows of a sparse matrix gain most, since their index then chooses no more."""
    nodes = list(ir.walk(body))
    callees = [node.callee for node in nodes if isinstance(node, ir.Call) and isinstance(node.callee, ir.Function)]
    chooses = any(
        isinstance(node, Choice) for callee in callees if callee.result != NOTHING for node in _results(callee)
    )
    most = MOST_NODES * (8 if chooses and not any(isinstance(node, ir.For) for node in nodes) else 1)
    return not _jumps(body) and (passes == 1 or passes * len(nodes) <= most)


def _results(function: ir.Function) -> Sequence[Expression]:
    return function.body[0].values if isinstance(function.body[0], ir.Return) else ()


def _jumps(block: ir.Block) -> bool:
    return any(
        isinstance(each, ir.Jump) or (isinstance(each, ir.If) and _jumps(each.body + each.otherwise)) for each in block
    )


def in_lanes(loop: ir.For, count: int | None) -> ir.Block:
    """A loop that only adds to a number, as several sums side by side. Any other loop stays as it is."""
    match loop.body:
        case (ir.Assign(target=ir.Variable() as total, value=Operation(name="+", operands=(same, term))),) if (
            same == total
            and total.kind is FLOAT
            and total not in ir.walk([term])
            and not ir.writes([term])
            and not ir.reads_memory([loop.stop])
            and (loop.start, loop.step) == (ir.ZERO, ir.ONE)
            and (count is None or count >= 2 * LANES)
        ):
            pass
        case _:
            return (loop,)
    line, counter = loop.line, loop.counter
    lanes = [ir.Variable(FLOAT, f"lane{i}..{line}") for i in range(LANES)]
    whole = Operation(INT, "&", (loop.stop, Constant(INT, -LANES))) if count is None else Constant(INT, count & -LANES)
    terms = (_replaced(term, counter, values.plus(counter, Constant(INT, i))) for i in range(LANES))
    sums = tuple(ir.Assign(line, lane, _plus(lane, each)) for lane, each in zip(lanes, terms, strict=True))
    wide: ir.Block = (
        *(ir.Assign(line, lane, Constant(FLOAT, 0.0)) for lane in lanes),
        dataclasses.replace(loop, stop=whole, step=Constant(INT, LANES), body=sums),
        ir.Assign(line, total, _plus(total, _paired(lanes))),
    )
    return (*wide, *[dataclasses.replace(loop, start=whole)] * (count is None or count % LANES > 0))


def _plus(left: Expression, right: Expression) -> Expression:
    return Operation(FLOAT, "+", (left, right))


def _paired(terms: Sequence[Expression]) -> Expression:
    return terms[0] if len(terms) == 1 else _plus(_paired(terms[::2]), _paired(terms[1::2]))


def _replaced(node: Expression, old: Expression, new: Expression) -> Any:
    return new if node == old else ir.rebuilt(node, lambda part: _replaced(part, old, new))
