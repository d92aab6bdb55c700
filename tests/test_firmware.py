"""What firmware needs of exported C: any name, the user's compiler and build, a saved state, and new limits."""

import ctypes
import json
import platform
import shutil
import zlib

import numpy as np
import pytest
import targets
from cases import COST, PLANT, rollout, tones
from numpy.testing import assert_allclose, assert_array_equal
from targets import built

import scream

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
FOREIGN, DAMAGED, REFUSED, DONE = range(-3, 1)


@pytest.mark.parametrize("name", ["status", "loop", "model", "x", "Slave", "v", "STATUS", "self_", "strtok", "copy"])
def test_a_name_that_the_code_or_the_c_library_also_uses_compiles(name, tmp_path):
    lqr = scream.LQR(PLANT, COST)
    scream.export_c(lqr, tmp_path, name=name)
    files = [f"{name}.c", f"examples/{name}_example.c", f"examples/{name}_selftest.c"]
    targets.run(tmp_path, "cc", *targets.STRICT, "-fsyntax-only", *files)
    if name in ("status", "Slave"):
        scream.export_fmu(lqr, tmp_path / "a.fmu", name=name)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="is about AVX-512")
def test_a_start_of_equal_integers_and_then_zeros_survives_avx_512(tmp_path):
    """GCC 12.2 turns a memcpy of 1 1 1 1 1 1 0 0, the sensors' gaps here, into eight ones."""
    lqr = scream.LQR(scream.Plant(0.5 * np.eye(8), np.ones((8, 1))), scream.QuadraticCost(np.eye(8), 1))
    for _ in range(3):
        lqr.step([None] * 6 + [1.0, 1.0])
    export, instances = scream.export_c(lqr, tmp_path), []
    for i, flags in enumerate((["-O0"], ["-O2", "-march=native", "-mtune=skylake-avx512"])):
        targets.run(tmp_path, "cc", *flags, "-shared", "-fPIC", "ctl.c", "-lm", "-o", f"{i}.so")
        instances.append(targets.Instance(ctypes.CDLL(tmp_path / f"{i}.so"), export).memory)
    assert_array_equal(*instances)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["-fsingle-precision-constant"], "needs_double_constants"),
        (["-U__DBL_MANT_DIG__", "-D__DBL_MANT_DIG__=24"], "fewer than 64 bits"),
    ],
)
def test_a_build_whose_doubles_are_short_is_refused_unless_the_export_is_single(flags, problem, tmp_path):
    if "Free Software" not in targets.run(tmp_path, "cc", "--version"):
        pytest.skip("these are GCC's flags")
    scream.export_c(scream.LQR(PLANT, COST), tmp_path)
    with pytest.raises(RuntimeError, match=problem):
        targets.run(tmp_path, "cc", *flags, "-c", "ctl.c")
    scream.export_c(scream.LQR(PLANT, COST), tmp_path, precision="single")
    (tmp_path / "main.c").write_text(
        '#include "ctl.h"\n#include <math.h>\nint main(void) { static ctl c; float x[2] = {INFINITY, 0}, u[1];\n'
        "ctl_init(&c); return ctl_step(&c, x, u) != CTL_REFUSED; }\n"
    )
    targets.run(tmp_path, "cc", *flags, "main.c", "ctl.c", "-lm")
    targets.run(tmp_path, "./a.out")


@pytest.fixture(scope="module")
def observer(tmp_path_factory):
    return built(scream.DisturbanceObserver(PLANT, COST, bandwidth=0.1), tmp_path_factory.mktemp("observer"))


def saved_form(c):
    saved = np.zeros(len(c.memory) + 20, np.uint8)
    assert c.call("save", saved, 0, len(saved)) == DONE
    return saved


def test_a_restored_instance_carries_on_and_pages_make_up_the_whole(observer):
    first, second = observer[1](), observer[1]()
    rollout(PLANT, lambda _, x: first.step(x), tones(50))
    saved, paged = saved_form(first), np.zeros(len(first.memory) + 64, np.uint8)
    assert saved[-4:].view(np.uint32) == zlib.crc32(saved[:-4])
    for start in range(0, len(saved), 7):
        assert first.call("save", paged[start:], start, min(7, len(saved) - start)) == DONE
    assert_array_equal(paged[: len(saved)], saved)
    assert first.call("save", paged, 1, len(saved)) == REFUSED
    second.memory[:] = 255
    assert second.call("restore", paged, len(paged)) == DONE
    assert first.step([1, 2]) == second.step([1, 2]) != observer[1]().step([1, 2])


def test_bytes_that_are_altered_erased_cut_or_anothers_are_refused_and_change_nothing(observer, tmp_path):
    c = observer[1]()
    saved = saved_form(c)
    c.step([1, 2])
    before = c.memory.copy()
    for i in range(len(saved)):
        flipped, erased = saved.copy(), saved.copy()
        flipped[i] ^= 16
        erased[i:] = ~saved[-1]
        assert c.call("restore", flipped, len(saved)) == (FOREIGN if 4 <= i < 16 else DAMAGED)
        assert c.call("restore", erased, len(saved)) < 0
        assert c.call("restore", saved, i) == DAMAGED
    other = saved_form(built(scream.DisturbanceObserver(PLANT, COST, bandwidth=0.2), tmp_path)[1]())
    assert (len(other), c.call("restore", other, len(other))) == (len(saved), FOREIGN)
    assert_array_equal(c.memory, before)


@pytest.mark.parametrize("blank", [0, 255])
def test_an_instance_that_is_half_erased_takes_no_step(observer, blank):
    for half in range(2):
        c, u = observer[1](), np.full(1, 7.0)
        np.array_split(c.memory, 2)[half][:] = blank
        assert (c.call("step", [1, 2], u), c.call("save", u, 0, 8), u) == (REFUSED, REFUSED, 7)


def test_limits_change_while_it_runs_as_they_do_in_python(tmp_path):
    soft = {"x_min": -1.0, "x_max": 1.0, "violation_cost": [5, 0]}
    python = scream.AutoScreamControl(PLANT, COST, u_min=-2, u_max=2, du_max=1, order=8, **soft)
    c = built(python, tmp_path)[1]()

    def in_c(t, x):
        if t == 100:
            for wrong in ([1], [0], [1]), ([np.nan], [1], [1]), ([0], [1], [0]), ([np.inf], [np.inf], [1]):
                assert c.call("set_limits", *wrong) == REFUSED
            assert c.call("set_x_limits", [1, 0], [0, 0]) == REFUSED
            assert c.call("set_limits", [-0.2], [0.3], [0.1]) == c.call("set_x_limits", [-0.1, -1], [0.2, 1]) == DONE
        return c.step(x)

    def in_python(t, x):
        if t == 100:
            python.update(u_min=-0.2, u_max=0.3, du_max=0.1, x_min=[-0.1, -1], x_max=[0.2, 1])
        return python.step(x)

    ours, expected = (rollout(PLANT, policy, 0.3 * tones(200))[1] for policy in (in_c, in_python))
    assert_allclose(ours, expected, atol=1e-6)
    assert ours[100:].max() == 0.3 < ours[:100].max()


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_cmake_builds_and_tests_each_export_in_the_folder(tmp_path):
    for name in ("pump", "fan"):
        scream.export_c(scream.LQR(PLANT, COST), tmp_path, name=name)
    targets.run(tmp_path, "cmake", "-B", "build")
    targets.run(tmp_path, "cmake", "--build", "build")
    assert "2/2" in targets.run(tmp_path / "build", "ctest")
    assert json.loads((tmp_path / "library.json").read_text())["build"]["srcFilter"] == [
        "-<*>",
        "+<fan.c>",
        "+<pump.c>",
    ]
    assert "includes=fan.h,pump.h\n" in (tmp_path / "library.properties").read_text()


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_sketch_is_c_plus_plus_and_a_build_of_the_users_own_stays(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("mine")
    (tmp_path / "Arduino.h").write_text("unsigned long micros();\n")
    scream.export_c(scream.LQR(PLANT, COST), tmp_path, precision="single")
    flags = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-I.", "-include", "Arduino.h", "-xc++"]
    targets.run(tmp_path, "c++", *flags, "examples/ctl_sketch/ctl_sketch.ino")
    assert (tmp_path / "CMakeLists.txt").read_text() == "mine"
