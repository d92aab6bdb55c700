"""Removes what has no effect: above all, the lengths of arrays that nobody asks for."""

import dataclasses
from collections.abc import Iterator

from scream._compiler import ir


def pruned(general: ir.Function, parameters: tuple[ir.Variable, ...], body: ir.Block) -> ir.Function:
    while (smaller := tuple(_kept(body, _needed(body)))) != body:
        body = smaller
    if body and body[-1] == ir.Return(body[-1].line, ()):
        body = body[:-1]
    used = {node for node in ir.walk(body) if isinstance(node, ir.Variable)}
    parameters = tuple(each for each in parameters if each in used)
    return dataclasses.replace(general, parameters=parameters, body=body, writes=ir.writes(body))


def _needed(body: ir.Block) -> set[ir.Variable]:
    sources: dict[ir.Variable | None, set[ir.Variable]] = {None: set()}
    for node in ir.walk(body):
        if isinstance(node, ir.Statement):
            target, parts = None, [part for part in ir.children(node) if isinstance(part, ir.Expression)]
            if isinstance(node, ir.Assign) and isinstance(node.target, ir.Variable):
                target, parts = None if ir.writes([node.value]) else node.target, [node.value]
            elif isinstance(node, ir.Unpack):
                parts = [node.call]
            sources.setdefault(target, set()).update(each for each in ir.walk(parts) if isinstance(each, ir.Variable))
    needed, waiting = set[ir.Variable](), list(sources[None])
    while waiting:
        if (variable := waiting.pop()) not in needed:
            needed.add(variable)
            waiting += sources.get(variable, ())
    return needed


def _kept(block: ir.Block, needed: set[ir.Variable]) -> Iterator[ir.Statement]:
    for statement in block:
        match statement:
            case ir.Assign(target=ir.Variable() as target, value=value) if target not in needed:
                if ir.writes([value]):
                    yield _for_its_effect(statement.line, value)
            case ir.Assign(target=target, value=value) if target == value:
                pass
            case ir.Unpack(targets=targets, call=call) if needed.isdisjoint(targets) and not ir.writes([call]):
                pass
            case ir.If(test=test):
                body, otherwise = tuple(_kept(statement.body, needed)), tuple(_kept(statement.otherwise, needed))
                if body or otherwise or ir.writes([test]):
                    yield ir.If(statement.line, test, body, otherwise)
            case ir.For():
                body = tuple(_kept(statement.body, needed))
                if body or ir.writes([statement.start, statement.stop]):
                    yield dataclasses.replace(statement, body=body)
            case _:
                yield statement


def _for_its_effect(line: int, value: ir.Expression) -> ir.Statement:
    return ir.Unpack(line, (), value) if isinstance(value, ir.Call) else ir.If(line, value, (), ())
