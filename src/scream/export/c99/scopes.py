"""Where a variable lives."""

from collections import Counter

from scream._compiler import ir


def mentions_in(block: ir.Block) -> Counter[ir.Variable]:
    return Counter(node for node in ir.walk(block) if isinstance(node, ir.Variable))


def is_local_to(statement: ir.Statement, variable: ir.Variable, mentions: int) -> bool:
    """Whether one of the statement's blocks has every mention, and no value is carried from pass to pass."""
    if isinstance(statement, ir.If):
        return any(mentions_in(block)[variable] == mentions for block in (statement.body, statement.otherwise))
    return (
        isinstance(statement, ir.For)
        and mentions_in(statement.body)[variable] == mentions
        and _set_first(statement.body, variable)
    )


def _set_first(block: ir.Block, variable: ir.Variable) -> bool:
    """Whether the variable is always set before it is read in this block."""
    first, *rest = (statement for statement in block if variable in mentions_in((statement,)))
    if isinstance(first, ir.Assign):
        return first.target == variable and mentions_in((first,))[variable] == 1
    if isinstance(first, ir.If | ir.For) and not rest:
        blocks = (first.body, first.otherwise) if isinstance(first, ir.If) else (first.body,)
        count = mentions_in((first,))[variable]
        return any(mentions_in(each)[variable] == count and _set_first(each, variable) for each in blocks)
    return isinstance(first, ir.Unpack) and variable in first.targets
