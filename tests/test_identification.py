import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import scream

RNG = np.random.default_rng(0)
A, B, C = np.array([[0.8, 0.3, 0], [-0.3, 0.8, 0], [0, 0, 0.95]]), RNG.normal(size=(3, 2)), RNG.normal(size=(2, 3))
U = RNG.normal(size=(300, 2)).repeat(3, axis=0)
Y = signal.dlsim((A, B, C, np.zeros((2, 2)), 1), U, x0=[3, 0, -2])[1] + 0.02 * RNG.normal(size=(900, 2))


def doubted(*signals, **options):
    """The model, whose warnings must be just those that were issued."""
    with warnings.catch_warnings(record=True, action="always") as issued:
        model = scream.identify(*signals, **options)
    assert tuple(str(each.message) for each in issued) == model.warnings
    return model


def test_finds_the_order_the_poles_and_the_operating_point():
    model = scream.identify(U + 50, Y * [1, 1e4] + 20, dt=0.5)
    plant = model.plant
    assert_allclose(np.sort_complex(np.linalg.eigvals(plant.A)), np.sort_complex(np.linalg.eigvals(A)), atol=2e-3)
    steady = C @ np.linalg.solve(np.eye(3) - A, B @ (plant.u_op - 50))
    assert_allclose((plant.y_op - 20) / [1, 1e4], steady, atol=0.02)
    assert model.fit.min() > 97


def test_the_residual_reproduces_the_log():
    model = scream.identify(U, Y + np.sin(np.arange(900) / 40)[:, None], order=3)
    plant, logged = model.plant, iter(model.inputs)
    start = np.concatenate([model.outputs[0], [0]])
    run = scream.simulate(
        plant,
        lambda y: next(logged),
        model.disturbance,
        cost=scream.QuadraticCost(np.eye(3), np.eye(2)),
        initial_state=start,
    )
    assert_allclose(run.states[400:, :2], model.outputs[400:-1], atol=1e-6)


def test_excites_an_unstable_live_plant_and_then_controls_it():
    true, x, rng = scream.Plant([[1.1, 0.2], [0, 0.9]], [0, 1]), np.zeros(2), np.random.default_rng(1)

    def apply(u):
        x[:] = true.A @ x + true.B @ u + 0.01 * rng.normal(size=2)
        return x

    model = scream.identify(
        *scream.excite(apply, steps=600, amplitude=1, feedback=lambda y: -y @ [1, 0.7]), full_state=True
    )
    assert not model.simulated
    assert_allclose(np.hstack([model.plant.A, model.plant.B]), np.hstack([true.A, true.B]), atol=0.01)
    cost, d = scream.QuadraticCost(np.eye(2), 1), np.sin(np.arange(2000) / 9)[:, None] * [1, 0]
    ours, lqr = (
        scream.simulate(true, kind(model.plant, cost), d).total_cost for kind in (scream.AutoScreamControl, scream.LQR)
    )
    assert ours < 0.5 * lqr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": pd.DataFrame({"fan": U[:, 0], "valve": 3.0})}, "valve never moves"),
        ({"inputs": U[:, [0, 0]]}, "move together"),
        ({"inputs": U[:20], "outputs": Y[:20]}, "too short"),
        ({"time": np.arange(900) + 50 * (np.arange(900) > 9)}, "from 9 to 60"),
        ({"order": 1}, "order"),
    ],
)
def test_a_poor_log_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        scream.identify(**{"inputs": U, "outputs": Y} | arguments)


def test_the_heater_board_from_log_to_run(cli, shared, tmp_path):
    command = ("identify", shared / "data/tclab-sine.csv", "--outputs", "T1_degC", "--time", "time_s", "--inputs")
    status, out, _ = cli(*command, "Q1_percent", "--validate", shared / "data/tclab-step.csv", "--json")
    assert status == 0
    assert json.loads(out)["validation_fit"]["T1_degC"] >= 85
    assert (tmp_path / "tclab-sine.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(cli("run", "tclab-sine.toml", "--json")[1])["controllers"]["auto"]["share_of_lqr"] < 1.05
    assert "may hold your edits" in cli(*command, "Q1_percent")[2]
    assert "Q2_percent never moves" in cli(*command, "Q1_percent,Q2_percent", "--out", "other.toml")[2]


def test_dates_give_the_scenario_its_time_unit(cli):
    stamps = pd.date_range("2024-03-13", periods=900, freq="min")
    pd.DataFrame({"t": stamps, "u": U[:, 0], "y": signal.lfilter([0, 1], [1, -0.5], U[:, 0])}).to_csv("log.csv")
    assert cli("identify", "log.csv", "--inputs", "u", "--outputs", "y", "--time", "t")[0] == 0
    scenario = scream.load_scenario("log.toml")
    assert (scenario.plant.dt, scenario.time_unit) == (60, "s")


def test_an_awkward_period_does_not_drift_off_the_stamps():
    u = RNG.normal(size=20_000)
    assert scream.identify(u, signal.lfilter([0, 1], [1, -0.5], u), time=np.arange(20_000) / 60).fit[0] > 99.99


@pytest.mark.parametrize("intruder", [np.sin(0.15 * np.arange(900)), np.arange(900) / 200], ids=["hum", "drift"])
def test_a_disturbance_in_the_log_is_not_taken_for_part_of_the_plant(intruder):
    y = signal.lfilter([0, 1], [1, -0.8], U[:, 0]) + intruder
    plant = doubted(U[:, 0], y).plant
    assert_allclose(np.hstack([plant.A, plant.B]), [[0.8, 1]], atol=1e-3)
    assert "a hum or a drift" in doubted(U[:, 0], y, order=3).warnings[-1]
