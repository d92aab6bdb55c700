"""A kernel's text, and the names that it can see."""

import ast
import builtins
import functools
import linecache
from collections.abc import Callable
from typing import Any


class KernelError(TypeError):
    """A kernel uses something outside the subset of Python that can be compiled."""


class Source:
    """The text is read as the kernel is defined, so a later edit of the file cannot put the two out of step."""

    def __init__(self, function: Callable[..., Any], *, reorder: bool) -> None:
        self.function, self.reorder, self.name = function, reorder, function.__name__
        self.path = function.__code__.co_filename
        linecache.checkcache(self.path)
        self.lines = linecache.getlines(self.path, function.__globals__)

    @functools.cached_property
    def tree(self) -> ast.FunctionDef:
        found = _definitions("".join(self.lines)).get(self.function.__code__.co_firstlineno)
        if found is None or found.name != self.name:
            raise KernelError(f"the source of the kernel {self.name} is not in {self.path}; install the .py files")
        return found

    def lookup(self, name: str) -> Any:
        """What a name that is not a local variable stands for. KeyError if nothing."""
        code, cells = self.function.__code__, self.function.__closure__ or ()
        if name in code.co_freevars:
            return cells[code.co_freevars.index(name)].cell_contents
        scope = self.function.__globals__
        return scope[name] if name in scope else vars(builtins)[name]

    def error(self, line: int, problem: str) -> KernelError:
        return KernelError(
            f"{self.path}:{line}: in the kernel {self.name}, {problem}\n    {self.lines[line - 1].strip()}"
        )


def mark(function: Callable[..., Any], *, reorder: bool) -> None:
    vars(function)["source"] = Source(function, reorder=reorder)


def source_of(function: object) -> Source | None:
    found = getattr(function, "source", None)
    return found if isinstance(found, Source) else None


def call(bound: Callable[..., Any], *arguments: Any) -> Any:
    """Inside a kernel, calls a kernel that `bind` made, and that was passed in as an argument."""
    return bound(*arguments)


@functools.cache
def _definitions(text: str) -> dict[int, ast.FunctionDef]:
    """A file's functions, by the line on which each starts."""
    found, waiting = {}, list[ast.AST](ast.parse(text).body)
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.FunctionDef):
            found[min([node.lineno, *(part.lineno for part in node.decorator_list)])] = node
        if isinstance(node, ast.stmt):
            waiting += getattr(node, "body", []) + getattr(node, "orelse", [])
    return found
