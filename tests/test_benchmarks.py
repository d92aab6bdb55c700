"""The command that runs the benchmarks, on stand-ins for them."""

import ast
import runpy
import subprocess
import sys

import pytest
from cases import ROOT

RUNNER = runpy.run_path(str(ROOT / "benchmarks/__main__.py"))
STAND_INS = """
import os, sys
def short(): sys.exit("Short: none lost")
def raises(): return 1 / 0
def dies(): os._exit(70)
def partial(): print("Skipped: needs a peer")
def sound(): print("a figure")
"""
CALLS = {"absent": "absent.main()"} | {
    name: f"made.{name}()" for name in ("short", "raises", "dies", "partial", "sound")
}


@pytest.fixture
def run(tmp_path, capsys):
    (tmp_path / "made.py").write_text(STAND_INS)
    return lambda *names: (RUNNER["main"](names, CALLS, tmp_path), capsys.readouterr().out)


def test_no_failure_stops_the_rest_and_the_table_tells_each(run):
    status, printed = run()
    assert status == 1
    assert "## sound\na figure\n" in printed
    assert [line.split(" | ")[:3] for line in printed.splitlines()[-6:]] == [
        ["| absent", "broke", "ModuleNotFoundError: No module named 'absent'"],
        ["| short", "falls short", "Short: none lost"],
        ["| raises", "broke", "ZeroDivisionError: division by zero"],
        ["| dies", "broke", "its process ended with status 70"],
        ["| partial", "incomplete", "Skipped: needs a peer"],
        ["| sound", "holds", ""],
    ]


def test_only_those_that_are_named_run(run):
    status, printed = run("sound", "partial")
    assert status == 0
    assert "short" not in printed


@pytest.mark.parametrize("spelling", [["benchmarks"], ["-m", "benchmarks"]])
def test_a_wrong_name_is_refused_before_any_runs(spelling):
    done = subprocess.run([sys.executable, *spelling, "soak", "sped"], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "There is no benchmark 'sped'. Choose from: soak, speed" in done.stderr


@pytest.mark.parametrize("call", RUNNER["BENCHMARKS"].values())
def test_each_benchmark_exists(call):
    module, function = call.partition("(")[0].split(".")
    tree = ast.parse((ROOT / f"benchmarks/{module}.py").read_text())
    assert function in [each.name for each in tree.body if isinstance(each, ast.FunctionDef)]
