import dataclasses
import multiprocessing
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import pytest
from cases import FIXTURES, GENERATED

import scream
from scream.errors import collecting, warn
from scream.studies import sweep as sweeping
from scream.studies.sweep_plan import Store, fingerprint, read_cells, with_algorithm

PLAN = """
scenarios = ["s.toml"]
seeds = [0, 1, 2]
controllers = [{name = "lqr"}, {name = "observer", grid = {bandwidth = [0.1, 1.0, 7.0]}}]
"""


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "s.toml").write_text(GENERATED)
    (tmp_path / "plan.toml").write_text(PLAN)
    return tmp_path / "plan.toml"


def test_a_failed_cell_is_recorded_and_the_rest_go_on(cli, plan):
    status, out, errors = cli("sweep", plan, "--out", "out")
    results = pd.read_csv("out/results.csv")
    assert status == 1
    assert "Ran 12 cells" in out
    assert "bandwidth" in errors
    assert list(results["status"] == "failed") == list(results["option.bandwidth"] == 7)
    scenario = scream.load_scenario("s.toml", seed=2)
    assert results["total_cost"][8] == pytest.approx(
        scenario.simulate(scream.LQR(scenario.plant, scenario.cost)).total_cost
    )
    assert pd.read_csv("out/summary.csv")["mean_cost"][0] == pytest.approx(results["total_cost"][::4].mean())


def test_a_misspelt_option_is_refused_before_any_cell_runs(cli, plan):
    plan.write_text(PLAN.replace("bandwidth", "bandwith"))
    status, _, errors = cli("sweep", plan, "--out", "out")
    assert (status, "no option 'bandwith'" in errors, Path("out").exists()) == (2, True, False)


def test_a_cell_is_compared_with_lqr_under_the_same_limits(plan):
    figures = sweeping.run_cell(scream.load_scenario(plan.with_name("s.toml")), "lqr", '{"du_max": 0.5}')
    assert figures["share_of_lqr"] == 1
    figures = sweeping.run_cell(
        scream.load_scenario(plan.with_name("s.toml")), "mpc", '{"x_max": 0, "violation_cost": 1}'
    )
    assert 0 < figures["violations"] < figures["total_cost"]


def test_resumes_without_redoing_and_notices_changed_inputs(plan, tmp_path):
    def interrupt(done, total):
        if done >= 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweeping.sweep(plan, tmp_path / "out", progress=interrupt)
    finished = {path: path.stat().st_mtime_ns for path in (tmp_path / "out/cells").iterdir()}
    resumed = sweeping.sweep(plan, tmp_path / "out")
    assert (resumed.counts["kept"], resumed.counts["ran"]) == (len(finished), 12 - len(finished))
    assert all(path.stat().st_mtime_ns == written for path, written in finished.items())
    (tmp_path / "s.toml").write_text(GENERATED.replace("R = 1", "R = 2"))
    assert sweeping.sweep(plan, tmp_path / "out").counts["changed"] == 12


def test_a_cluster_that_loses_a_worker_gives_the_same_results(plan, tmp_path):
    local = sweeping.sweep(plan, tmp_path / "local", workers=1).results
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        victims = [cluster.workers[0].pid]

        def kill_one(done, total):
            if done >= 2 and victims:
                os.kill(victims.pop(), signal.SIGKILL)
                kill_one.at = done

        remote = sweeping.sweep(
            plan, tmp_path / "remote", scheduler=cluster.scheduler_address, progress=kill_one
        ).results
    assert kill_one.at < 12
    pd.testing.assert_frame_equal(
        *(each.drop(columns="seconds_per_step") for each in (local, remote)), check_exact=True
    )


def test_a_local_worker_that_dies_is_replaced(plan, tmp_path):
    killed = []

    def kill_one(done, total):
        if done >= 2 and not killed:
            killed.append(multiprocessing.active_children()[0])
            killed[0].kill()

    assert (sweeping.sweep(plan, tmp_path / "out", progress=kill_one).results["status"] == "ok").sum() == 9


def test_each_thread_keeps_its_own_warnings():
    together = threading.Barrier(4)

    def work(name):
        with collecting() as notes:
            together.wait()
            warn(name)
            together.wait()
        return notes

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, "abcd")) == [["a"], ["b"], ["c"], ["d"]]


class Unreadable:
    def __call__(self):
        """Never reached."""

    def __reduce__(self):
        raise OSError("no such library here")


def test_an_error_that_is_no_lost_worker_is_reported_as_it_is(plan, tmp_path, monkeypatch):
    monkeypatch.setattr(sweeping, "run_cell", Unreadable())
    results = sweeping.sweep(plan, tmp_path / "out", workers=1).results
    assert set(results["notes"]) == {"its worker could not run it: OSError: no such library here"}


def test_the_fingerprint_sees_every_number_and_revision(monkeypatch, tmp_path):
    first, second = (scream.load_scenario(FIXTURES / "version-2/scenario.toml") for _ in range(2))
    price = first.preview.price.repeat(9, axis=0)  # long enough for its repr to skip the middle
    changes = [
        {},
        {"possible_plants": first.possible_plants[:1]},
        {"possible_plants": first.possible_plants[2:3]},
        {"possible_plants": first.possible_plants[3:4]},
        {"preview": scream.Preview(price=price)},
        {"preview": scream.Preview(price=price + (np.arange(len(price)) == 1000)[:, None])},
        {"base": scream.PID(1, 0.06)},
        {"budget": None},
    ]
    assert len({fingerprint(dataclasses.replace(first, **change)) for change in changes}) == len(changes)
    assert fingerprint(first) == fingerprint(second)

    monkeypatch.chdir(tmp_path)
    Path("fingerprinted.py").write_text("def make(plant, cost): ...")

    def marks():
        return np.array([with_algorithm("", name) for name in ("auto", "gpc", "fingerprinted:make")])

    before = marks()
    monkeypatch.setattr(scream.AutoScreamControl, "_REVISION", 99)
    assert list(marks() != before) == [True, False, False]
    Path("fingerprinted.py").write_text("def make(plant, cost): pass")
    assert list(marks() != before) == [True, False, True]
    monkeypatch.setattr("scream.control.loop.REVISION", 99)
    assert all(marks() != before)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_results_open(tmp_path, version):
    stored = Path(shutil.copytree(FIXTURES / f"version-{version}", tmp_path / "copy"))
    expected = pd.read_csv(stored / "sweep-results/results.csv")
    results, _ = Store(stored / "sweep-results").tabulate(read_cells(stored / "sweep.toml"))
    pd.testing.assert_frame_equal(results[expected.columns].drop(columns="notes"), expected.drop(columns="notes"))
    assert len(results) == 2
