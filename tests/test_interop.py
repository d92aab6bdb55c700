import subprocess
import sys

import control
import numpy as np
import pandas as pd
import pytest
from cases import CONTROLLERS, COST, FIXTURES, PLANT, tones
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
        interop.to_plant(control.tf(1, [1, 1]), dt=1)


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


@pytest.mark.filterwarnings("ignore::UserWarning")  # advice on unbounded spaces
@pytest.mark.parametrize("name", ["building", FIXTURES / "version-1/scenario.toml"])
def test_a_scenario_is_a_gymnasium_environment(name):
    environment = interop.ScenarioEnv(name)
    check_env(environment, skip_render_check=True)
    scenario, total, truncated = environment.scenario, 0.0, False
    controller, (observation, info) = scream.LQR(scenario.plant, scenario.cost, **scenario.options), environment.reset()
    while not truncated:
        observation, reward, terminated, truncated, info = environment.step(
            controller.step(observation, reference=info.get("reference"))
        )
        total -= reward
    assert not terminated
    assert total == pytest.approx(
        scenario.simulate(scream.LQR(scenario.plant, scenario.cost, **scenario.options)).total_cost
    )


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


def test_without_an_extra_its_feature_names_it(tmp_path):
    script = """
import pathlib, sys
sys.modules.update(dict.fromkeys("control cvxpy distributed gymnasium pyarrow python_calamine river".split()))
import scream
from scream.files.tables import Table
from scream.studies.sweep import _Cluster
for name in ("a.xlsx", "a.parquet"):
    pathlib.Path(name).touch()
for feature in (
    lambda: scream.interop.to_io_system(None), lambda: scream.hindsight.best_fixed(scream.LinearLoss([1])),
    lambda: _Cluster("127.0.0.1:1"), lambda: Table("a.xlsx"), lambda: scream.interop.ScenarioEnv,
    lambda: Table("a.parquet"), lambda: scream.interop.ScreamRegressor,
):
    try:
        feature()
    except ImportError as error:
        print(str(error).split("[")[1][:-2])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["control", "cvxpy", "dask", "excel", "gymnasium", "parquet", "river"]
