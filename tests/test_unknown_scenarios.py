"""A plant with no model, in `simulate` and in scenarios."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import scream
from scream.files.scenario import load_for_running

HEAD = """
[plant]
unknown = true
inputs = ["valve"]
outputs = ["level"]
y_op = 50
time = "continuous"
dt = 1
[cost]
Qy = 2
moves = 0.5
[base]
kp = 0.8
ki = 0.04
[controller]
probing = 0.2
"""
SIMULATED = """
[true_plant]
numerator = [2]
denominator = [40, 22, 1]
dead_time = 2
[sensor_noise]
std = 0.002
[disturbance]
steps = 1500
generate = [{ kind = "tone", frequency = 0.012, amplitude = 0.3 }, { kind = "noise", amplitude = 0.02 }]
"""
TRUE = scream.Plant.from_transfer_function([2], [40, 22, 1], dt=1, dead_time=2, y_op=50)


@pytest.fixture
def path(tmp_path):
    def written(text):
        (tmp_path / "s.toml").write_text(text)
        return tmp_path / "s.toml"

    return written


def test_the_true_plants_outputs_are_charged_however_it_is_given(path):
    scenario = scream.load_scenario(path(HEAD + SIMULATED))
    d, noise, cost = scenario.disturbance, scenario.sensor_noise, scream.QuadraticCost.on_outputs(TRUE, 2, 0, moves=0.5)
    expected = scream.simulate(TRUE, scream.Baseline(TRUE, cost, base=scenario.base), d, sensor_noise=noise).costs
    by_hand = scream.Scenario(scenario.plant, scenario.cost, d, true_plant=TRUE, sensor_noise=noise, base=scenario.base)
    for each in (scenario, by_hand):
        assert_allclose(each.simulate(each.controller(scream.Baseline)).costs, expected, atol=1e-10)
    for true, given in ((TRUE, None), (TRUE, cost), (lambda t: TRUE, cost)):
        run = scream.simulate(true, scenario.controller(scream.Baseline), d, sensor_noise=noise, cost=given)
        assert_allclose(run.costs, expected, atol=1e-10)


def test_a_comparison_shows_what_was_learnt_beside_lqr_on_the_true_plant(path):
    results = scream.compare(scream.load_scenario(path(HEAD + SIMULATED)))
    costs = results.to_frame()["total_cost"]
    assert list(results.controllers) == ["lqr", "base", "auto"]
    assert costs["clairvoyant"] < costs["auto"] < costs["base"]
    assert "given the true plant" in results.controllers["lqr"].notes[0]
    assert "learnt the plant" in results.verdict
    assert results.controllers["auto"].controller.probing == 0.2
    results.report(path("").with_suffix(".html"))


def test_a_real_plant_needs_no_true_one(path):
    plant = load_for_running(path(HEAD.replace('time = "continuous"', ""))).controller().plant
    assert (plant.known, plant.inputs, plant.outputs, plant.y_op) == (False, ("valve",), ("level",), 50)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (SIMULATED.split("[sensor")[0], "\n", r"needs \[true_plant\]"),
        ("[base]\nkp = 0.8\nki = 0.04", "", r"needs \[base\]"),
        ("y_op = 50", "delay = 2", "an unknown plant has no delay"),
        ('time = "continuous"', "", "plant.time is missing"),
        ("Qy = 2", "Q = 2", "weigh its outputs by Qy"),
        ("numerator = [2]\ndenominator = [40, 22, 1]\ndead_time = 2", "gain = 2", "this needs matrices"),
    ],
)
def test_what_an_unknown_plant_lacks_is_named(path, old, new, message):
    with pytest.raises(ValueError, match=message):
        scream.load_scenario(path((HEAD + SIMULATED).replace(old, new)))


def test_an_unknown_plant_is_not_simulated(path):
    scenario = load_for_running(path(HEAD))
    with pytest.raises(ValueError, match="give the true plant"):
        scream.simulate(scenario.plant, scenario.controller(scream.Baseline), np.zeros(5))
