"""Kernels mean what they do in Python: as machine code, and as C. The interpreter is the judge."""

import copy
import ctypes
import math
import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
import targets
from numpy.testing import assert_allclose, assert_array_equal

from scream._checks import Array
from scream._compile import bind, binding_of, call, kernel, reduction
from scream._compiler import entry as layout
from scream._compiler.kinds import FLOAT, INT
from scream._compiler.source import KernelError
from scream._linalg import assign
from scream._state import Indices, Scalars, scalars
from scream.export.c99.program import Entry, Reals, Translation

WEIGHTS = (0.5, -2.0, 3.0)
LOW, HIGH = range(2)


class Inner(NamedTuple):
    gain: float
    on: bool
    cube: Array


class Bench(NamedTuple):
    inner: Inner
    row: Array
    matrix: Array
    empty: Array
    indices: Indices
    flags: Array
    now: Scalars
    records: Scalars


def bench():
    random = np.random.default_rng(0)
    inner = Inner(1.5, True, random.normal(size=(2, 3, 4)))
    arrays = random.normal(size=6), random.normal(size=(3, 4)), np.zeros(0), np.array([2, 0, 1]), np.zeros(3, bool)
    return Bench(inner, *arrays, scalars(count=2**40, level=0.5), scalars(hits=0, last=0.0).repeat(3))


@kernel
def division(state: Bench, x: float, k: int) -> float:
    now = state.now[0]
    now["count"] += k
    whole = k // 3 + 10 * (k % 3) + 100 * (k // -2) + 1000 * (k % -4) + now["count"] % 7 + now["count"] // 2**38
    return whole + k / 4 + int(x) + math.floor(x) + math.ceil(x) + round(x) + k**2 + 2 ** abs(k) + x**3


@kernel
def logic(state: Bench, x: float, k: int) -> float:
    state.flags[k % 3] = not k or (x > 0 and state.inner.on)
    found = (-1 < k <= 2) + 2 * (k in (LOW, HIGH, -3)) + 4 * state.flags[0] + 8 * (k not in (2, 3))
    seen = x > 1
    seen |= k < 0
    return found + (k or 7) + (k and 5) + (k & 6) + (k ^ 3) + (abs(k) << 2) + (abs(k) >> 1) + ~k + seen


@kernel
def extremes(state: Bench, x: float, k: int) -> float:
    nan = math.inf - math.inf * abs(1 + x * x)
    kept = min(x, nan) + max(x, nan) + math.isnan(max(nan, x)) + math.isinf(-math.inf * x) + math.isfinite(x)
    return kept + max(k, x, 0) + min(k, 1) + abs(k) + math.copysign(x, k) + math.hypot(x, k) + math.log1p(abs(x))


@kernel
def views(state: Bench, x: float, k: int) -> float:
    row, matrix, cube, k = state.row, state.matrix, state.inner.cube, abs(k)
    lengths = len(row[k:]) + 10 * len(row[2 : k + 3]) + 100 * len(row[k:2]) + len(row[-2:]) + len(row[:-9])
    matrix[1:][1, 2:][0] += x
    cube[1, 2, 1:3] = x
    chosen = row if k > 1 else matrix[-1]
    chosen = chosen[1:]
    total = chosen[-1] + cube[1].ravel()[9] + row.reshape(2, 3)[1, 1] + cube.size + row[state.indices[k % 3]]
    for i, line in enumerate(matrix[:k]):
        for entry in line:
            total += i * entry
    return lengths + total + WEIGHTS[k % 3] + WEIGHTS[-1] + (state.empty[0] if len(state.empty) else 0)


@kernel
def loops(state: Bench, x: float, k: int) -> float:
    total, stop, i = 0, abs(k) + 2, -1
    for i in range(stop):
        stop -= 1
        if i == 1:
            continue
        if i > 4:
            break
        total += x * i
    for j in range(5, -5, -k or 4):
        j *= 2
        total += j
    for row in range(3):
        if row == 0:
            carried = 1.0
        carried += x
        state.row[row] = carried
    return total + i + stop


@kernel
def _ends(values: Array, count: int = 2) -> tuple[Array, float, int]:
    return values[:count], values[-1], count


@kernel
def assignments(state: Bench, x: float, k: int) -> float:
    row, i = state.row, abs(k) % 5
    row[0], row[i] = row[i], row[0]
    i, row[i] = i + 1, x
    a, b = x, float(k)
    a, b = b, a + b
    first = row[2] = state.now[0]["level"] = a - b
    head, last, count = _ends(row, count=3)
    head[1] += last
    _, _, default = _ends(state.matrix[0])
    record = state.records[i % 3]
    record["hits"], record["last"] = record["hits"] + 1, x
    return a + b + first + count + default + state.records[1]["hits"] + len(head)


@kernel
def _bump(state: Bench) -> float:
    state.row[0] += 1.0
    return state.row[0]


@kernel
def order(state: Bench, x: float, k: int) -> float:
    state.row[0] += _bump(state)
    passed = k > 0 and state.row[0] - _bump(state) < 0
    return state.row[0] * 10 + _bump(state) * 100 + state.row[0] + max(_bump(state), state.row[0] - 5) + passed


@reduction
def reordered(state: Bench, x: float, k: int) -> float:
    total = 0.0
    values = state.inner.cube.ravel()[abs(k) :]
    for i in range(len(values)):
        total += x * values[i]
    return total * state.inner.gain


@kernel
def _read(state: Bench, out: Array) -> None:
    assign(out, state.row)


@kernel
def _through(state: Bench, other, x: float, k: int) -> float:
    return call(other, x, k)


CASES = [division, logic, extremes, views, loops, assignments, order, reordered]
INPUTS = [(x, k) for k in (3, -7, 0, 1, -3, 8, 2) for x in (2.5, -1.25, 0.5)]


def interpreted(case):
    state = bench()
    with np.errstate(all="ignore"):
        return [float(case(state, x, k)) for x, k in INPUTS], state


@pytest.mark.parametrize("checked", ["0", "1"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_machine_code_agrees_with_the_interpreter(case, checked, monkeypatch):
    monkeypatch.setenv("SCREAM_CHECK_BOUNDS", checked)
    (expected, after), state = interpreted(case), bench()
    compiled = bind(_through, state, bind(case, state, 0.0, 0), 0, 0)
    assert_allclose([compiled(x, k) for x, k in INPUTS], expected, rtol=1e-13)
    for ours, theirs in zip((*state[1:], state.inner.cube), (*after[1:], after.inner.cube), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_c_agrees_with_the_interpreter(case, tmp_path):
    (expected, after), state = interpreted(case), bench()
    run = Entry("run", _through, (state, binding_of(bind(case, state, 0.0, 0)), FLOAT, INT), "")
    change = Entry("bump", _bump, (state,), "")
    made = Translation(
        "t", state, [run, change, Entry("read", _read, (state, Reals((6,))), "")], single=False
    ).program()
    (library, instance), row = targets.bare(tmp_path, made, "-Wall", "-Wextra", "-Wconversion"), np.zeros(6)
    assert_allclose([library.t_run(instance, ctypes.c_double(x), k) for x, k in INPUTS], expected, rtol=1e-13)
    library.t_read(instance, ctypes.c_void_p(row.ctypes.data))
    assert_array_equal(row, after.row)


@kernel
def strided(state: Bench) -> float:
    return state.matrix[:, 0][0]


@kernel
def allocating(state: Bench) -> float:
    return np.zeros(3)[0]


@kernel
def whole_arrays(state: Bench) -> None:
    state.row[:] = state.row + 1


@kernel
def misspelt(state: Bench) -> float:
    return state.now[0]["levle"]


@kernel
def two_kinds(state: Bench) -> None:
    for thing in state.row:
        thing = state.matrix  # noqa: F841


@kernel
def float_index(state: Bench) -> float:
    return state.row[state.inner.gain]


@kernel
def from_the_end(state: Bench) -> float:
    return state.row[-state.indices[0]]


@kernel
def open_ended(state: Bench) -> float:
    if state.inner.on:
        return 1.0


@kernel
def recursive(state: Bench) -> float:
    return recursive(state)


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        (strided, "contiguous"),
        (allocating, "zeros is not a kernel"),
        (whole_arrays, "with a loop"),
        (misspelt, "no field 'levle'; it has count, level"),
        (two_kinds, "thing is a 2-D array of float here, but a float elsewhere"),
        (float_index, "an integer is needed"),
        (from_the_end, "only a constant index counts from the end"),
        (open_ended, "without a return"),
        (recursive, "cannot be recursive"),
    ],
)
def test_what_is_outside_the_subset_is_refused_with_its_place(case, problem):
    with pytest.raises(KernelError, match=rf"test_kernels.py:\d+: in the kernel {case.__name__}, .*{problem}"):
        bind(case, bench())


@kernel
def unbounded(state: Bench) -> None:
    while state.row[0] < 9.0:
        state.row[0] += 1.0


def test_a_loop_without_a_bound_runs_but_is_not_exported():
    state, twin = bench(), bench()
    bind(unbounded, state)()
    unbounded(twin)
    assert_array_equal(state.row, twin.row)
    with pytest.raises(KernelError, match="no bound"):
        Translation("t", state, [Entry("run", unbounded, (state,), "")], single=False)


@kernel
def _entry(values: Array, i: int) -> float:
    return values[i]


@kernel
def _late(state: Bench, i: int) -> None:
    state.row[0] = _entry(state.matrix[1], i)


@pytest.mark.parametrize("index", [4, -1])
def test_bounds_are_checked_on_request(monkeypatch, index):
    monkeypatch.setenv("SCREAM_CHECK_BOUNDS", "1")
    state = bench()
    with pytest.raises(IndexError, match=f"in the kernel _entry: index {index} is outside an axis of length 4"):
        bind(_late, state, 0)(index)
    assert_array_equal(state.row, bench().row)


@pytest.mark.parametrize(
    "arguments",
    [
        ([1.0], 0),
        (np.ones(4)[::2], 0),
        (np.ones(2, "f4"), 0),
        (np.ones(2, ">f8"), 0),
        (np.ones((1, 1)), 0),
        (np.ones(1), 0.5),
        (),
    ],
)
def test_a_call_refuses_arguments_of_another_type(arguments):
    with pytest.raises(TypeError):
        bind(_entry, np.ones(1), 0)(*arguments)


def test_a_bound_kernel_keeps_its_state_alive_and_leaks_nothing():
    values, bumped = np.arange(3.0), bind(_bump, copy.deepcopy(bench()))
    litter = [np.full(6, np.nan) for _ in range(100)]
    assert bumped() == bench().row[0] + 1 != litter[0][0]
    entry, before = bind(_entry, values, 0), sys.getrefcount(values)
    assert sum(entry(values, 2) for _ in range(100)) == 200
    assert sys.getrefcount(values) == before


def test_the_cache_is_reused_follows_edits_and_survives_damage(tmp_path):
    script, cache = tmp_path / "script.py", tmp_path / "cache"

    def run(gain):
        script.write_text(
            "from scream._compile import bind, kernel, on_compiling\n"
            f"GAIN = {gain}\n"
            "@kernel\ndef scaled(x: float) -> float:\n    return GAIN * x\n"
            "with on_compiling(lambda: print('compiling')):\n    print(bind(scaled, 0.0)(2.0))\n"
        )
        environment = os.environ | {"SCREAM_CACHE_DIR": str(cache)}
        return subprocess.check_output([sys.executable, script], env=environment, text=True).split()

    assert run(3) == ["compiling", "6.0"]
    (entry,) = cache.rglob("scaled-*")
    code = entry.read_bytes()
    for damaged in (b"", code[:300], code[:200] + bytes(each ^ 255 for each in code[200:])):
        entry.write_bytes(damaged)
        assert run(3) == ["compiling", "6.0"]
    assert run(3) == ["6.0"]
    assert run(4) == ["compiling", "8.0"]


def test_where_memory_may_not_be_made_executable_the_first_step_says_so():
    script = (
        "import ctypes, sys, scream\n"
        "if sys.platform != 'linux' or ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0))):\n"
        "    sys.exit(77)\n"
        "scream.LQR(scream.Plant(1, 1), scream.QuadraticCost(1, 1)).step(1.0)\n"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    if done.returncode == 77:
        pytest.skip("needs PR_SET_MDWE, of Linux 6.3")
    assert done.returncode == 1
    assert "MemoryDenyWriteExecute=no" in done.stderr


@pytest.mark.parametrize("offset", ["_DATA", "_NDIM", "_DTYPE", "_FLAGS", "_DTYPE_KIND", "_DTYPE_SIZE"])
def test_arrays_of_another_layout_are_refused(offset, monkeypatch):
    monkeypatch.setattr(layout, offset, getattr(layout, offset) + 8)
    with pytest.raises(RuntimeError, match="64-bit CPython and the arrays of NumPy 2"):
        layout.check_layout()
