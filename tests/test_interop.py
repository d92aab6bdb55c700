import dataclasses
import pickle
import subprocess
import sys

import control
import gymnasium
import numpy as np
import pandas as pd
import pytest
from cases import CONTROLLERS, COST, FIXTURES, GENERATED, PLANT, tones
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal
from river import checks
from scipy import signal

import scream
from scream import interop

MATRICES = np.array([[0, 1], [-2, -0.5]]), np.array([[0, 1], [1, 0.0]]), np.array([[1.0, 0]]), np.zeros((1, 2))


def test_time_bases_are_honoured_and_states_kept():
    held = control.c2d(control.ss(*MATRICES), 0.1)
    for system in (
        control.ss(*MATRICES),
        signal.StateSpace(*MATRICES),
        held,
        signal.StateSpace(held.A, held.B, held.C, held.D, dt=0.1),
    ):
        plant = interop.to_plant(system, dt=0.1, disturbance_inputs=[0], sensors=True)
        assert_allclose(np.hstack([plant.A, plant.E, plant.B]), np.hstack([held.A, held.B]), atol=1e-14)
        assert_array_equal(plant.C, MATRICES[2])
    assert interop.to_plant(control.ss(*MATRICES, True, states=["p", "v"])).states == ("p", "v")
    for system, keywords, message in (
        (control.ss(*MATRICES), {}, "continuous"),
        (control.ss(*MATRICES, None), {"dt": 1}, "no time base"),
        (held, {"dt": 0.2}, "differs"),
    ):
        with pytest.raises(ValueError, match=message):
            interop.to_plant(system, **keywords)
    with pytest.raises(TypeError, match="state-space"):
        interop.to_plant(control.frd([1, 2], [1, 2]), dt=1)


def pulse_response(plant, column=None):
    """Of the outputs, to the first input or to a channel of the disturbance."""
    pulse, d = iter(np.eye(12, 1) * (column is None)), np.zeros((12, plant.E.shape[1]))
    d[0, column or 0] = column is not None
    cost = scream.QuadraticCost.on_outputs(plant, 1, 1)
    return scream.simulate(plant, lambda y: next(pulse), d, cost=cost).states @ plant.C[0]


def test_transfer_functions_keep_their_responses():
    lag, shifted = control.tf([1, 3], [2, 3, 1]), control.tf(1, [1, 0, 0], 0.5)
    held = control.c2d(lag, 0.5)
    expected = control.forced_response(held * shifted, U=np.eye(1, 12)[0]).outputs
    for system in (
        lag,
        held,
        signal.TransferFunction([1, 3], [2, 3, 1]),
        signal.ZerosPolesGain([-3], [-1, -0.5], 0.5),
        signal.TransferFunction(held.num[0][0], held.den[0][0], dt=0.5),
    ):
        assert_allclose(pulse_response(interop.to_plant(system, dt=0.5, dead_time=1.0)), expected, atol=1e-12)
    both = control.tf([[[4], [1, 3]]], [[[1, 1], [2, 3, 1]]], inputs=["wind", "valve"], outputs="level")
    plant = interop.to_plant(both, dt=0.5, disturbance_inputs=[0], dead_time=1.0)
    assert (plant.inputs, plant.disturbances, plant.outputs) == (("valve",), ("wind",), ("level",))
    assert_allclose(pulse_response(plant), expected, atol=1e-10)
    assert_allclose(pulse_response(plant, 0)[1:], 4 * (1 - np.exp(-0.5)) * np.exp(-0.5 * np.arange(11)), atol=1e-10)


def test_a_feedthrough_is_taken_where_the_loop_is_well_posed():
    system = control.ss(0.5, [[1, 1]], 1, [[2, 0]], dt=1)
    plant = interop.to_plant(system, disturbance_inputs=[1], sensors=True, delay=1)
    assert_allclose(pulse_response(plant)[:4], [0, 2, 1, 0.5])
    for driven, message in (([1], "not well posed"), ([0], "a disturbance reaches")):
        with pytest.raises(ValueError, match=message):
            interop.to_plant(system, disturbance_inputs=driven, sensors=True)


def test_references_forecasts_and_previews_are_further_inputs():
    system = control.ss(0.8, [[0.5, 1]], 1, 0, dt=1, inputs=["u", "d"], outputs="y")
    plant, (d, price) = interop.to_plant(system, disturbance_inputs=[1]), tones(32).T
    limits = {"u_max": 1, "x_max": 0.5, "violation_cost": 9, "order": 8}
    controller = scream.AutoScreamControl(plant, scream.QuadraticCost(1, 1), lookahead=2, forecasts=1, **limits)
    block = interop.to_io_system(controller, told=["reference", "forecast", "preview_price"])
    loop = control.interconnect([system, block], inputs=["d", *block.input_labels[1:]], outputs="u")
    signals = [d[:30], np.full(30, 0.3), d[:30], price[:30], price[1:31]]
    ours = scream.simulate(plant, controller, d, reference=0.3, forecast=d, preview=scream.Preview(price=price))
    assert_allclose(
        control.input_output_response(loop, np.arange(30), signals).outputs[0], ours.actions[:30, 0], atol=1e-10
    )
    for told, message in (("price", "choose from"), ("preview_price", "lookahead"), ("forecast", "forecasts")):
        with pytest.raises(ValueError, match=message):
            interop.to_io_system(scream.LQR(PLANT, COST), told=told)


@pytest.mark.parametrize("make", CONTROLLERS.values(), ids=CONTROLLERS)
def test_the_closed_loop_in_python_control_equals_simulate(make):
    d, controller = tones(40), make(PLANT, COST)
    plant = control.ss(
        PLANT.A, np.hstack([PLANT.B, PLANT.E]), np.eye(2), 0, dt=1, inputs=["u1", "d1", "d2"], outputs=["x1", "x2"]
    )
    loop = control.interconnect(
        [plant, interop.to_io_system(controller)], inputs=["d1", "d2"], outputs=["x1", "x2", "u1"]
    )
    theirs, ours = control.input_output_response(loop, np.arange(40), d.T), scream.simulate(PLANT, controller, d)
    assert_allclose(theirs.outputs.T, np.hstack([ours.states, ours.actions]), atol=1e-10)


@pytest.mark.parametrize("states", [None, ["p", "v"]])
def test_a_plant_written_the_usual_way_is_joined_by_its_outputs(states):
    swapped = np.eye(2)[::-1]
    system = control.ss(PLANT.A, np.hstack([PLANT.B, PLANT.E]), swapped, 0, dt=1, states=states)
    plant, d = interop.to_plant(system, disturbance_inputs=[1, 2]), tones(20)
    controller = scream.LQR(plant, COST)
    loop = control.interconnect(
        [system, interop.to_io_system(controller)], inputs=["u[1]", "u[2]"], outputs=["y[1]", "y[0]"]
    )
    theirs = control.input_output_response(loop, np.arange(20), d.T).outputs.T
    assert_allclose(theirs, scream.simulate(plant, controller, d).states, atol=1e-10)
    partial = interop.to_plant(control.ss(PLANT.A, PLANT.B, [[1, 0]], 0, dt=1))
    with pytest.warns(scream.ScreamWarning, match="cannot close the loop"):
        interop.to_io_system(scream.LQR(partial, COST))


def test_signals_take_any_names_and_feedback_is_positive():
    plant = scream.Plant(0.5, 1, states=["tank.level"], inputs=["pump.1"])
    controller = scream.LQR(plant, scream.QuadraticCost(1, 1), K=0.25)
    block = interop.to_io_system(controller, name="plc.1")
    assert (block.input_labels, block.output_labels) == (["tank_level"], ["pump_1"])
    assert interop.to_io_system(controller, inputs="y", outputs=["u"]).input_labels == ["y"]
    with pytest.raises(ValueError, match="inputs must be 1 different"):
        interop.to_io_system(controller, inputs=["a", "b"])
    loop = control.feedback(control.ss(0.5, 1, 1, 0, dt=1), block, sign=1)
    assert_allclose(control.input_output_response(loop, np.arange(4), [1, 0, 0, 0]).outputs, [0, 1, 0.25, 0.0625])


def test_the_environments_seed_draws_the_random_signals(tmp_path):
    path = tmp_path / "s.toml"
    path.write_text(GENERATED + "[sensor_noise]\nstd = 0.1\n")
    environment = interop.ScenarioEnv(path, render_mode="ansi")

    def episode(**seed):
        return np.array([environment.reset(**seed)[0], *(environment.step([0.0])[0] for _ in range(3))]).tobytes()

    assert episode() == episode() == episode(seed=0)
    seen = [episode(seed=1), episode(), episode(), episode(seed=2)]
    assert len(set(seen)) == 4
    assert [episode(seed=1), episode()] == seen[:2]
    environment.reset(seed=5)
    loaded = scream.load_scenario(path, seed=5)
    assert_array_equal(environment.scenario.disturbance, loaded.disturbance)
    assert_array_equal(environment.scenario.sensor_noise, loaded.sensor_noise)
    assert environment.scenario.source == loaded.source
    assert environment.render() == "step 0: x1 = 0, x2 = 0, u1 = 0"
    mine = dataclasses.replace(loaded, disturbance=tones(600))
    assert mine.with_seed(1).disturbance is mine.disturbance


@pytest.mark.filterwarnings("ignore::UserWarning")  # advice on unbounded spaces
@pytest.mark.parametrize("name", [FIXTURES / f"version-{number}/scenario.toml" for number in (1, 2)])
def test_a_scenario_is_a_gymnasium_environment(name):
    environment = interop.ScenarioEnv(name)
    check_env(environment, skip_render_check=True)
    observation, info = environment.reset()
    scenario, total, truncated = environment.scenario, 0.0, False
    controller = scenario.controller()
    while not truncated:
        told = {name: scream.Preview(**part) if name == "preview" else part for name, part in info.items()}
        observation, reward, terminated, truncated, info = environment.step(controller.step(observation, **told))
        total -= reward
    assert not terminated
    assert total == pytest.approx(scenario.simulate(scenario.controller()).total_cost, rel=1e-9)
    with pytest.raises(gymnasium.error.ResetNeeded):
        environment.step([30.0])


def test_the_environment_holds_the_limits_and_ends_where_the_loop_blows_up():
    unstable = scream.Scenario(scream.Plant(1e3, 1), scream.QuadraticCost(0, 1), np.zeros(99), options={"du_max": 2})
    environment = interop.ScenarioEnv(unstable)
    environment.reset()
    steps = [environment.step([5.0]) for _ in range(31)]
    assert [step[1] for step in steps[:3]] == [-4, -16, -25]
    assert [step[2] for step in steps] == [False] * 30 + [True]


@pytest.mark.parametrize("kind", [interop.ScreamRegressor, interop.ScreamClassifier])
def test_river_accepts_the_estimators(kind):
    checks.check_estimator(kind())


def test_river_estimators_learn_features_that_appear_late():
    regressor, classifier, rng = interop.ScreamRegressor(), interop.ScreamClassifier(), np.random.default_rng(0)
    for t, (a, b) in enumerate(rng.normal(size=(4000, 2))):
        x = {"a": a} | ({"b": b} if t > 500 else {})
        regressor.learn_one(x, 1 + 2 * a - 3 * x.get("b", 0))
        classifier.learn_one(x, a > x.get("b", 0))
    assert regressor.predict_one({"b": 1, "a": 1, "new": 5}) == pytest.approx(0, abs=0.05)
    assert classifier.predict_proba_one({"a": 1, "b": -1})[True] > 0.95


def test_pandas_in_and_out():
    plant = scream.Plant(PLANT.A, PLANT.B, states=["p", "v"], inputs=["force"], disturbances=["slip", "wind"])
    frame = pd.DataFrame(tones(9), pd.date_range("2026", periods=9), ["slip", "wind"])
    table = scream.simulate(
        plant, scream.LQR(plant, COST), frame[["wind", "slip"]].rename(columns=str.title)
    ).to_frame()
    assert list(table) == ["p", "v", "force", "cost"]
    assert table.index.equals(frame.index)
    assert_array_equal(table["cost"], scream.simulate(plant, scream.LQR(plant, COST), tones(9)).costs)


def test_a_labelled_row_is_matched_by_name():
    controller = scream.LQR(PLANT, COST)
    assert controller.step(pd.Series({"x2": 0.0, "x1": 1.0})) == -controller.K[0, 0]


@pytest.mark.parametrize("make", CONTROLLERS.values(), ids=CONTROLLERS)
def test_a_controller_is_unpickled_from_read_only_buffers(make):
    """As Dask and Ray hand them over."""
    controller, buffers = make(PLANT, COST), []
    scream.simulate(PLANT, controller, tones(50))
    stream = pickle.dumps(controller, protocol=5, buffer_callback=buffers.append)
    twin = pickle.loads(stream, buffers=[bytes(each) for each in buffers])
    assert buffers
    assert_array_equal(*(scream.simulate(PLANT, each, tones(50)).actions for each in (twin, controller)))


def test_without_an_extra_its_feature_names_it(tmp_path):
    script = """
import pathlib, sys
sys.modules.update(dict.fromkeys("control cvxpy distributed gymnasium pyarrow python_calamine river".split()))
import scream
from scream.interop import *
from scream.files.tables import Table
from scream.studies.workers import Workers
for name in ("a.xlsx", "a.parquet"):
    pathlib.Path(name).touch()
for feature in (
    lambda: scream.interop.to_io_system(None), lambda: scream.hindsight.best_fixed(scream.LinearLoss([1])),
    lambda: Workers(None, "127.0.0.1:1"), lambda: Table("a.xlsx"), lambda: scream.interop.ScenarioEnv,
    lambda: Table("a.parquet"), lambda: scream.interop.ScreamRegressor,
):
    try:
        feature()
    except ImportError as error:
        assert all(source in str(error) for source in ("FOLDER[", ".whl[", "] @ git+"))
        print(str(error).split("[")[1].split("]")[0])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["control", "cvxpy", "dask", "excel", "gymnasium", "parquet", "river"]
