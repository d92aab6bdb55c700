"""The function through which Python calls a kernel: a built-in method of its table, in CPython's fast convention."""

import ctypes
import sys
from typing import Any

import numpy as np

from scream._compiler.kinds import BOOL, FLOAT, INT, ArrayOf, Kind, Number, Several, pieces
from scream._compiler.llvm import Builder, Module, result_type, type_of

# Offsets in the structures of NumPy 2's C API, whose layout is part of its stable binary interface.
_HEAD = object.__basicsize__
_DATA, _NDIM, _SHAPE, _DTYPE, _FLAGS = (_HEAD + offset for offset in (0, 8, 16, 40, 48))
_DTYPE_KIND, _DTYPE_ORDER, _DTYPE_SIZE = (_HEAD + offset for offset in (8, 10, 24))
_C_CONTIGUOUS = 1
_FOREIGN_ORDER = ">" if sys.byteorder == "little" else "<"
_DTYPES = {BOOL: ("b", 1), INT: ("i", 8), FLOAT: ("f", 8)}
_FAIL = "ret ptr null"


def check_layout() -> None:
    """Reads an array as the entry does. With other offsets the entry would crash, or give wrong numbers."""

    def read(kind: Any, address: int) -> Any:
        return kind.from_address(address).value

    probe, word, bits = np.zeros((3, 5), complex), ctypes.c_int64, 8 * ctypes.sizeof(ctypes.c_void_p)
    array, dtype = id(probe), id(probe.dtype)
    expected = [
        (word, array + _HEAD - 8, id(np.ndarray)),
        (word, array + _DATA, probe.ctypes.data),
        (ctypes.c_int32, array + _NDIM, 2),
        (word, array + _DTYPE, dtype),
        (ctypes.c_int32, array + _FLAGS, probe.flags.num),
        (ctypes.c_char, dtype + _DTYPE_KIND, b"c"),
        (ctypes.c_char, dtype + _DTYPE_ORDER, b"="),
        (word, dtype + _DTYPE_SIZE, 16),
    ]
    if not (
        sys.implementation.name == "cpython"
        and bits == 64
        and all(read(kind, address) == value for kind, address, value in expected)
        and [read(word, read(word, array + _SHAPE) + 8 * axis) for axis in range(2)] == [3, 5]
    ):
        raise RuntimeError(
            f"the kernels need a 64-bit CPython and the arrays of NumPy 2; this is a {bits}-bit "
            f"{sys.implementation.name} with NumPy {np.__version__}. Install those, or run exported C here"
        )


def add_entry(module: Module, bound: int, free: tuple[Kind, ...]) -> None:
    """Defines "entry". Its `self` is an array of the kernel's address and the `bound` tables' addresses."""
    entry, result = _Entry(module), module.root.result
    count = entry.emit(f"icmp eq i64 %count, {len(free)}")
    entry.require(count, _FAIL, "TypeError", f"the kernel takes {len(free)} arguments, not %lld", "%count")
    table = entry.load("ptr", "%self", _DATA)
    words = [entry.load("ptr", table, 8 * (1 + i)) for i in range(bound)]
    for i, kind in enumerate(free):
        words += entry.unbox(i, kind)
    if any(isinstance(kind, Number) for kind in free):
        entry.require_no_error(_FAIL)
    typed = (f"{type_of(each.kind)} {word}" for each, word in zip(module.root.parameters, words, strict=True))
    results = entry.words_of(result, entry.call(result_type(result), "@kernel", typed))
    if module.checked:
        entry.require_no_error(_FAIL)
    entry.do(f"ret ptr {entry.box(result, results)}")
    module.parts.append("\n".join(["define ptr @entry(ptr %self, ptr %arguments, i64 %count) {", *entry.lines, "}"]))


class _Entry(Builder):
    def unbox(self, position: int, kind: Kind) -> list[str]:
        given = self.load("ptr", "%arguments", 8 * position)
        if kind is FLOAT:
            return [self.external("double", "PyFloat_AsDouble", f"ptr {given}")]
        if kind is INT:
            return [self.external("i64", "PyLong_AsLongLong", f"ptr {given}")]
        if kind is BOOL:
            return [self.emit(f"icmp sgt i32 {self.external('i32', 'PyObject_IsTrue', f'ptr {given}')}, 0")]
        if not (isinstance(kind, ArrayOf) and isinstance(kind.element, Number)):
            raise TypeError(f"a {kind} can only be bound: put it before the other arguments, or in a state")
        refusal = (_FAIL, "TypeError", f"argument {position + 1} of the kernel must be a C-ordered {kind}")
        self.require(self._is_array(given), *refusal)
        dtype, (letter, size) = self.load("ptr", given, _DTYPE), _DTYPES[kind.element]
        contiguous = self.emit(f"and i32 {self.load('i32', given, _FLAGS)}, {_C_CONTIGUOUS}")
        for test in (
            f"eq i32 {self.load('i32', given, _NDIM)}, {kind.ndim}",
            f"ne i32 {contiguous}, 0",
            f"eq i8 {self.load('i8', dtype, _DTYPE_KIND)}, {ord(letter)}",
            f"ne i8 {self.load('i8', dtype, _DTYPE_ORDER)}, {ord(_FOREIGN_ORDER)}",
            f"eq i64 {self.load('i64', dtype, _DTYPE_SIZE)}, {size}",
        ):
            self.require(self.emit(f"icmp {test}"), *refusal)
        shape = self.load("ptr", given, _SHAPE)
        return [self.load("ptr", given, _DATA), *(self.load("i64", shape, 8 * axis) for axis in range(kind.ndim))]

    def _is_array(self, given: str) -> str:
        self.module.declare("@scream_ndarray = external global i8")
        kind = self.load("ptr", given, _HEAD - 8)
        before, (ask, after) = self.block, self.labels(2)
        self.do(f"br i1 {self.emit(f'icmp eq ptr {kind}, @scream_ndarray')}, label %{after}, label %{ask}")
        self.begin(ask)
        derived = self.emit(
            f"icmp ne i32 {self.external('i32', 'PyType_IsSubtype', f'ptr {kind}', 'ptr @scream_ndarray')}, 0"
        )
        self.do(f"br label %{after}")
        self.begin(after)
        return self.emit(f"phi i1 [true, %{before}], [{derived}, %{ask}]")

    def box(self, kind: Kind, words: list[str]) -> str:
        if kind is FLOAT:
            return self.external("ptr", "PyFloat_FromDouble", f"double {words[0]}")
        if kind is INT:
            return self.external("ptr", "PyLong_FromLongLong", f"i64 {words[0]}")
        if kind is BOOL:
            return self.external("ptr", "PyBool_FromLong", f"i64 {self.emit(f'zext i1 {words[0]} to i64')}")
        if not (isinstance(kind, Several) and all(isinstance(part, Number) for part in kind.kinds)):
            raise TypeError(f"a kernel that Python calls can return numbers only, not a {kind}")
        self.module.declare("declare ptr @Py_BuildValue(ptr, ...)")
        items = [f"ptr {self.box(part, [word])}" for part, word in zip(pieces(kind), words, strict=True)]
        layout = self.module.string(f"({'N' * len(items)})" if items else "")
        return self.call("ptr (ptr, ...)", "@Py_BuildValue", [f"ptr {layout}", *items])
