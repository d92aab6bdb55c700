"""Random kernels mean the same to Python, to LLVM and to a C compiler. SCREAM_KERNEL_SEEDS asks for more of them."""

import ctypes
import os
import random
import runpy
import shutil
from typing import NamedTuple

import numpy as np
import pytest
import targets
from numpy.testing import assert_allclose, assert_array_equal

from scream._checks import Array
from scream._compile import bind
from scream._compiler.kinds import FLOAT, INT
from scream._sparse import Sparse, sparse
from scream._state import Constant, ConstantIndices, Indices, Scalars, scalars
from scream.export.c99.program import Entry, Reals, Translation

HEADING = """
import math
from scream._compile import kernel
from scream._linalg import add_scaled, dot
from scream._sparse import multiply, row_dot

@kernel
def read(s, out):
    for i in range(len(out)):
        out[i] = s.row[i] + 3 * s.matrix.ravel()[i % 12] + s.whole[i % 5] + s.now[0]["count"] + s.now[0]["level"]
"""
INPUTS = [(x, k) for k in (3, -7, 0, 20) for x in (2.5, -1.25, 0.0)]


class Bench(NamedTuple):
    row: Array
    matrix: Array
    whole: Indices
    empty: Array
    table: ConstantIndices
    weights: Constant
    thin: Sparse
    now: Scalars
    size: int
    on: bool


def bench(seed):
    draw = np.random.default_rng(seed)
    arrays = draw.normal(size=21), draw.normal(size=(3, 4)), draw.integers(-9, 9, 5), np.zeros(0)
    thin = sparse(draw.choice([0, 0, 0, 1, -0.5, 0.25], (4, 6)))
    return Bench(
        *arrays, draw.integers(0, 4, 5), draw.normal(size=21), thin, scalars(count=7, level=0.5), 3, seed % 2 > 0
    )


class Writer:
    """Every value stays small, and every index in bounds."""

    def __init__(self, seed):
        self.random, self.callees, self.serial = random.Random(seed), [], 0

    def pick(self, *options):
        return self.random.choice(options)()

    def one(self, *texts):
        return self.random.choice(texts)

    def integer(self, depth=2):
        if depth == 0:
            return self.one(
                *self.integers, *self.integers[-1:] * 3, "s.size", "len(s.empty)", "s.now[0]['count']", "-2", "0", "1"
            )
        a, b = self.integer(depth - 1), self.integer(self.random.randrange(depth))
        return self.pick(
            lambda: a,
            lambda: f"({a} {self.one(*'+-&|^')} {b})",
            lambda: f"({a} * {b} % 23)",
            lambda: f"({a} {self.one('//', '%')} {self.one(f'({b} or 3)', '-4', '5')})",
            lambda: f"{self.one('min', 'max')}({a}, {b})",
            lambda: f"({a} if {self.truth(depth - 1)} else {b})",
            lambda: f"s.{self.one('whole', 'table')}[{a} % 5]",
            lambda: f"len({self.view(depth - 1)})",
            lambda: f"int({self.truth(depth - 1)})",
        )

    def view(self, depth):
        start, stop = (f"abs({self.integer(depth)})" for _ in range(2))
        return self.one(f"s.row[{start}:]", f"s.row[{start}:{stop}]", f"s.matrix[{start} % 3]", "s.row", "s.empty")

    def real(self, depth=2):
        if depth == 0:
            return self.one(*self.reals, "s.now[0]['level']", "0.5", "-3.0")
        a, b, i = self.real(depth - 1), self.real(self.random.randrange(depth)), self.integer(depth - 1)
        return self.pick(
            lambda: f"({a} {self.one(*'+-*')} {b})",
            lambda: f"({a} / (1.0 + abs({b})) + {i})",
            lambda: f"{self.one('min', 'max')}({a}, {b})",
            lambda: f"({a} if {self.truth(depth - 1)} else {b})",
            lambda: self.one(f"s.row[{i} % 21]", f"s.matrix[{i} % 3, -1]", f"s.weights[{i} % 21]"),
            lambda: f"dot({self.view(depth - 1)}, s.weights)",
            lambda: f"row_dot(s.thin, {i} % 4, s.row[2:])",
            lambda: f"{self.one(*self.callees)}(s, {a}, {i})" if self.callees and depth > 1 else a,
        )

    def truth(self, depth):
        """Floats meet only a threshold that no round-off will cross."""
        relation = f"({self.integer(depth)} {self.one('<', '<=', '==', '!=', '>')} {self.integer(0)})"
        if depth == 0:
            return self.one(relation, relation, "s.on", f"({self.real(0)} > 0.1234567)")
        return self.one(relation, f"(not {relation})", f"({relation} {self.one('and', 'or')} {self.truth(depth - 1)})")

    def block(self, depth, looping):
        known = list(self.integers), list(self.reals)
        lines = [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, looping)]
        self.integers, self.reals = known
        return [f"    {line}" for line in lines]

    def statement(self, depth, looping):
        self.serial += 1
        name, i, real = f"v{self.serial}", self.integer(1), f"math.atan({self.real()})"
        kind = self.random.randrange(13 if depth else 8)
        if kind == 0:
            self.integers.append(name)
            return [f"{name} = {i}"]
        if kind == 1:
            self.reals.append(name)
            return [f"{name} = {real}"]
        if kind == 2:
            return [
                f"{self.one('n', 'k', f's.whole[{i} % 5]', 's.now[0][' + repr('count') + ']')} = {self.integer()} % 19"
            ]
        if kind == 3:
            return [f"{self.one('a', 'x', f's.row[{i} % 21]', 's.now[0][' + repr('level') + ']')} = {real}"]
        if kind == 4:
            return [self.one(f"a += {i}", f"a, s.row[{i} % 21] = s.row[0], {real}", f"n, k = k, {i} % 7")]
        if kind == 5:
            return [f"{name} = {self.view(1)}", self.one(f"add_scaled({name}, 0.125, s.weights)", f"a += len({name})")]
        if kind == 6:
            return [
                self.one("multiply(s.matrix[1], s.thin, s.row)", f"multiply(s.matrix[0, :2], s.thin, s.row, {i} % 3)")
            ]
        if kind == 7:
            return [f"if {self.truth(1)}:", f"    {self.one('break', 'continue') if looping else f'return {real}'}"]
        if kind < 10:
            return [f"if {self.truth(1)}:", *self.block(depth - 1, looping), "else:", *self.block(depth - 1, looping)]
        ends = self.one("s.size", "1", "2", "0", f"{i} % 5", "3, -1, -2", f"s.table[{i} % 5], 4")
        once = f"w{self.serial}"  # set in one pass, and read in later ones
        self.integers.append(name)
        body = self.block(depth - 1, looping=True)
        self.integers.remove(name)
        carried = [f"    if {name} == 0:", f"        {once} = {name} + 5", f"    a += {once}"] * (
            ends in ("2", "s.size")
        )
        return [f"for {name} in range({ends}):", *carried, *body]

    def kernel(self, name, depth):
        self.integers, self.reals = ["k", "n"], ["x", "a"]
        body = [line for _ in range(2) for line in self.block(depth, looping=False)]
        self.callees += [name] * (depth < 2)
        heading = ["@kernel", f"def {name}(s, x: float, k: int) -> float:", "    n, a = 1, 0.25"]
        return "\n".join([*heading, *body, "    return a + n + x + k", ""])


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("seed", range(int(os.environ.get("SCREAM_KERNEL_SEEDS", "8"))))
def test_python_llvm_and_c_agree(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("SCREAM_CACHE_DIR", str(tmp_path))
    writer = Writer(seed)
    (tmp_path / "made.py").write_text("\n".join([HEADING, writer.kernel("inner", 1), writer.kernel("run", 3)]))
    made, interpreted, compiled, state = runpy.run_path(str(tmp_path / "made.py")), *(bench(seed) for _ in range(3))
    expected = [made["run"](interpreted, x, k) for x, k in INPUTS]

    run = bind(made["run"], compiled, 0.0, 0)
    assert_allclose([run(x, k) for x, k in INPUTS], expected, rtol=1e-7, atol=1e-7)
    assert_array_equal(compiled.whole, interpreted.whole)
    assert_allclose(compiled.row, interpreted.row, atol=1e-7)

    entries = [
        Entry("run", made["run"], (state, FLOAT, INT), ""),
        Entry("read", made["read"], (state, Reals((21,))), ""),
    ]
    library, instance = targets.bare(tmp_path, Translation("t", state, entries, single=False).program())
    assert_allclose([library.t_run(instance, ctypes.c_double(x), k) for x, k in INPUTS], expected, rtol=1e-7, atol=1e-7)
    ours, theirs = np.zeros((2, 21))
    library.t_read(instance, ctypes.c_void_p(ours.ctypes.data))
    made["read"](interpreted, theirs)
    assert_allclose(ours, theirs, atol=1e-6)
