import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import GENERATED, ROOT, tones


def test_run_building(cli):
    status, out, _ = cli("run", "building", "--json", "--plot", "p.svg", "--csv", "t.csv")
    summary = json.loads(out)
    costs = {name: entry["total_cost"] for name, entry in (summary["controllers"] | summary["hindsight"]).items()}
    assert (status, summary["steps"]) == (0, 8760)
    assert costs["lqr"] == pytest.approx(17209.4694106, rel=1e-9)
    assert costs["clairvoyant"] < costs["auto"] < costs["gpc"] < costs["observer"] < costs["scream"] < costs["lqr"]
    assert [name for name, entry in summary["controllers"].items() if entry["tuned_in_hindsight"]] == [
        "observer",
        "mpc",
        "gpc",
    ]
    assert pd.read_csv("t.csv").groupby("controller")["cost"].sum()["auto"] == pytest.approx(costs["auto"])
    assert "<svg" in Path("p.svg").read_text()


def test_examples_are_listed_copied_and_never_overwritten(cli):
    assert "NREL" in cli("examples")[1]
    assert cli("examples", "white-noise", "mine")[0] == 0
    assert "Adapting does not help here" in cli("run", "mine/white-noise.toml", "--controller", "auto")[1]
    assert "exists already" in cli("examples", "white-noise", "mine")[2]


@pytest.mark.filterwarnings("default::scream.ScreamWarning")
def test_the_copy_of_an_example_is_neither_ignored_in_silence_nor_overwritten(cli):
    cli("examples", "building")
    before = Path("building.csv").read_bytes()
    status, _, errors = cli("run", "building", "--csv", "building.csv")
    assert (status, Path("building.csv").read_bytes()) == (2, before)
    assert "a recording that building.toml reads" in errors
    (warning,) = json.loads(cli("run", "building", "--controller", "lqr", "--json")[1])["warnings"]
    assert "not the building.toml here" in warning
    assert json.loads(cli("run", "building.toml", "--controller", "lqr", "--json")[1])["warnings"] == []


def test_limits_that_leave_nothing_to_decide_are_pointed_out(cli):
    Path("s.toml").write_text(GENERATED.replace("[plant]", "[plant]\nu_op = 30") + "[controller]\nu_max = 1\n")
    assert "Limits are absolute" in cli("run", "s.toml", "--controller", "lqr")[1]


def test_a_diverging_loop_is_reported_not_hidden(cli):
    Path("s.toml").write_text(GENERATED + "[true_plant]\ngain = -1\n")
    status, out, _ = cli("run", "s.toml", "--json", "--report", "r.html")
    assert status == 0
    assert "diverged" in json.loads(out)["verdict"]
    assert json.loads(out)["controllers"]["lqr"]["total_cost"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run nowhere", "building"),
        ("run regime-flips --controller ideas/mine.py:Mine", "as mine:Mine"),
        ("run building --controller pid", "choose from"),
        ("run building --plot p.docx", ".png"),
        ("run building --csv no/t.csv", "folder"),
        ("run s.toml --csv s.toml", "already an input"),
        ("certify white-noise --memory 1", "least memory"),
        ("experiment nothing", "choose from"),
        ("learn s.toml", "--target"),
        ("sweep nowhere.toml", "nowhere.toml"),
    ],
)
def test_bad_input_exits_with_status_2(cli, arguments, message):
    Path("s.toml").write_text(GENERATED)
    status, out, errors = cli(*arguments.split())
    assert (status, out) == (2, "")
    assert message in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("live s.toml", "s.toml is a scenario, and this needs a loop file that names it"),
        ("report s.toml", "s.toml is a scenario, and this needs a loop file that names it"),
        ("sweep s.toml", "s.toml is a scenario, and this needs a sweep"),
        ("run loop.toml", "loop.toml is a loop file, and this needs a scenario"),
    ],
)
def test_one_kind_of_file_given_for_another_is_named(cli, arguments, message):
    Path("s.toml").write_text("version = 3" + GENERATED)
    Path("loop.toml").write_text('scenario = "s.toml"\n[tags]\n')
    status, _, errors = cli(*arguments.split())
    assert (status, message in errors) == (2, True)


def test_a_learner_given_as_a_controller_is_pointed_to_the_reduction(cli):
    status, _, errors = cli("run", "regime-flips", "--controller", "scream:AutoScream")
    assert (status, "give dac-scream:AutoScream" in errors) == (2, True)


def test_the_papers_row_is_told_from_the_default(cli):
    Path("s.toml").write_text(GENERATED)
    for name in ("scream", "lqr"):
        assert ("the one to use is auto" in cli("run", "s.toml", "--controller", name)[1]) == (name == "scream")


def test_certify_says_what_holds_and_that_the_bound_is_vacuous(cli):
    Path("s.toml").write_text(GENERATED + "[controller]\nu_max = 1\n")
    out = cli("certify", "s.toml")[1]
    assert all(words in out for words in ("kappa", "measured regret", "is vacuous", "does not cover"))
    found = json.loads(cli("certify", "s.toml", "--json")[1])
    assert list(found["assumptions"].values()) == [True] * 5 + [False]


def test_a_title_that_the_terminal_cannot_show_does_not_end_the_run(tmp_path):
    (tmp_path / "s.toml").write_text('title = "Δp"' + GENERATED, "utf-8")
    command = [sys.executable, "-m", "scream", "run", "s.toml", "--controller", "lqr"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert (done.returncode, done.stdout[:7]) == (0, b"\\u0394p")


def test_names_stay_text_in_csv(cli):
    Path("s.toml").write_text(GENERATED.replace("[cost]", 'states = ["=1+1", "@x"]\n[cost]'))
    cli("run", "s.toml", "--controller", "lqr", "--csv", "t.csv")
    assert next(csv.reader(Path("t.csv").read_text().splitlines()))[2:4] == ["'=1+1", "'@x"]


@pytest.mark.parametrize(
    ("task", "arguments", "naive"),
    [
        ("regression", "--target y --features a,b", "running mean"),
        ("classification", "--target sign", "running frequency"),
        ("capacity", "--target demand", "peak so far"),
        ("portfolio", "--features up,down", "equal weights"),
    ],
)
def test_learn_beats_a_naive_baseline_where_there_is_something_to_learn(cli, task, arguments, naive):
    a, b = tones(2000).T
    columns = {
        "a": a,
        "b": b,
        "y": a - b,
        "sign": np.where(a > b, "up", "down"),
        "demand": 5 + a,
        "up": 1.01 + a / 100,
        "down": 0.99,
    }
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    out = cli(
        "learn", "t.csv", "--task", task, *arguments.split(), "--switching-cost", 0.1, "--json", "--csv", "w.csv"
    )[1]
    methods = json.loads(out)["methods"]
    assert methods["auto"]["total"] < methods[naive]["total"]
    assert methods["auto"]["switching"] == pytest.approx(
        0.1 * np.linalg.norm(np.diff(pd.read_csv("w.csv"), axis=0), axis=1).sum()
    )


@pytest.mark.parametrize("name", ["regression", "control", "horizon", "path-length"])
def test_experiments_are_seeded_and_drawn(cli, name):
    first, second = (cli("experiment", name, "--quick", "--seeds", 2) for _ in range(2))
    assert first[:2] == (0, second[1])
    assert ("Fitted exponents" in first[1]) == (name in ("horizon", "path-length"))
    assert Path(f"{name}.png").stat().st_size > 10_000


def test_ctrl_c_stops_a_long_run_cleanly(tmp_path):
    (tmp_path / "s.toml").write_text(GENERATED.replace("600", "3000000"))
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"  # background jobs ignore it
        "from scream.cli import main, printing; printing._QUIET_SECONDS = 0; main()"
    )
    command = [sys.executable, "-c", script, "run", "s.toml", "--csv", "t.csv"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Still working"))
        process.send_signal(signal.SIGINT)
        errors = process.stderr.read()
    assert process.returncode == 130
    assert errors.endswith("Interrupted.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["s.toml"]


def test_compiles_with_notice_where_no_folder_can_hold_a_cache(tmp_path):
    shutil.copytree(ROOT / "src/scream", tmp_path / "scream", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [path.parent for path in tmp_path.rglob("__init__.py")]:
        (folder / "__pycache__").touch()  # a file in the way stops even root, which permissions do not
    blocked = str(tmp_path / "scream/__pycache__")
    environment = os.environ | {"HOME": blocked, "XDG_CACHE_HOME": blocked, "SCREAM_CACHE_DIR": ""}
    command = [sys.executable, "-m", "scream", "run", "white-noise", "--controller", "lqr", "--json"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    assert "Compiling kernels" in done.stderr
    assert json.loads(done.stdout)["controllers"]["lqr"]["total_cost"] == pytest.approx(75672.1558146)


def test_two_examples_share_a_recording_unless_it_was_edited(cli):
    assert cli("examples", "building")[0] == cli("examples", "heating")[0] == 0
    Path("heating.toml").unlink()
    Path("building.csv").write_text("mine")
    status, _, errors = cli("examples", "heating")
    assert (status, Path("building.csv").read_text(), Path("heating.toml").exists()) == (2, "mine", False)
    assert "building.csv exists already" in errors
