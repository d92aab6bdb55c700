"""What release 1.2 stored, in format 3, against what it went on to do."""

import shutil

import numpy as np
import pytest
from cases import FIXTURES, drive
from numpy.testing import assert_allclose

import scream
from scream.live.loops import read_loops

STORED = FIXTURES / "version-3"


@pytest.mark.parametrize("path", sorted(STORED.glob("[A-Z]*.npz")), ids=lambda path: path.stem)
def test_checkpoints_carry_on(path):
    thing = scream.load(path)
    with np.load(STORED / "continuations.npz") as stored:
        if isinstance(thing, scream.Learner):
            assert_allclose(drive(thing, stored["inputs"]), stored[path.stem], atol=1e-7)
        else:
            actions = [thing.step(reading) for reading in stored[f"{path.stem}/readings"]]
            assert_allclose(actions, stored[f"{path.stem}/actions"], atol=1e-7)


def test_a_learnt_plant_is_kept():
    plant = scream.load(STORED / "AutoScreamControl-unknown.npz").learnt.plant
    true, z = scream.Plant.from_transfer_function([1], [75, 28, 1], dt=1, dead_time=2), np.exp(0.15j)
    ours, theirs = (p.C @ np.linalg.solve(z * np.eye(len(p.A)) - p.A, p.B) / z**p.delay for p in (plant, true))
    assert_allclose(ours, theirs, rtol=0.3)


def test_the_scenario_means_what_it_did():
    scenario = scream.load_scenario(STORED / "scenario.toml")
    cost = scenario.simulate(scenario.controller(scream.Baseline)).total_cost
    assert cost == pytest.approx(float((STORED / "scenario-base-cost.txt").read_text()), rel=1e-9)
    assert (scenario.probing, scenario.peak_sensitivity) == (0.1, 3)


def test_a_live_loop_its_record_and_its_checkpoint_open(tmp_path, cli):
    folder = shutil.copytree(STORED / "live", tmp_path / "live")
    assert [plan.period for plan in read_loops(folder / "loop.toml")] == [0.1]
    controller = scream.load(folder / "loop.npz")
    assert controller.steps == 200
    assert controller.learnt.pid.ki > 0.1 * controller.base.ki  # though so short a record shows no need of it
    status, printed, _ = cli("report", folder / "loop.toml")
    assert (status, "drive" in printed) == (0, True)
