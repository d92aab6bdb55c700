import contextlib
import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from threadpoolctl import threadpool_info, threadpool_limits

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
        ({"time": np.arange(900) - (np.arange(900) > 9)}, "from 9 to 9"),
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


@pytest.mark.parametrize(
    ("period", "flags", "warned"),
    [(2, [], True), (1, [], False), (2, ["--time", "time"], False), (2, ["--dt", 2], False)],
)
def test_times_that_were_not_named_are_not_passed_over_in_silence(cli, period, flags, warned):
    y = signal.lfilter([0, 1], [1, -0.5], U[:, 0])
    pd.DataFrame({"time": period * np.arange(900), "u": U[:, 0], "y": y}).to_csv("log.csv", index=False)
    said = json.loads(cli("identify", "log.csv", "--inputs", "u", "--outputs", "y", "--json", *flags)[1])
    assert any("a row every 2" in each and "--time" in each for each in said["warnings"]) == warned


def test_a_log_given_as_a_scenario_is_sent_to_identify(identify, cli):
    assert "scream identify" in cli("run", "log.csv")[2]


def test_an_awkward_period_does_not_drift_off_the_stamps():
    u = RNG.normal(size=20_000)
    assert scream.identify(u, signal.lfilter([0, 1], [1, -0.5], u), time=np.arange(20_000) / 60).fit[0] > 99.99


@pytest.mark.parametrize("intruder", [np.sin(0.15 * np.arange(900)), np.arange(900) / 200], ids=["hum", "drift"])
def test_a_disturbance_in_the_log_is_not_taken_for_part_of_the_plant(intruder):
    y = signal.lfilter([0, 1], [1, -0.8], U[:, 0]) + intruder
    plant = doubted(U[:, 0], y).plant
    assert_allclose(np.hstack([plant.A, plant.B]), [[0.8, 1]], atol=1e-3)
    assert "a hum or a drift" in doubted(U[:, 0], y, order=3).warnings[-1]


def lag(u, delay=0, pole=0.9):
    """Of steady gain 1."""
    return signal.lfilter([0] * (delay + 1) + [1 - pole], [1, -pole], u)


def draws(seed, rows=600):
    """A test signal, and white noise."""
    rng = np.random.default_rng(seed)
    return rng.choice([-1.0, 1.0], rows // 10).repeat(10), rng.normal(size=rows)


def closed_loop(test, noise, pole=0.9, gain=2.0):
    """A lag, with B = 0.1, under proportional feedback from a noisy reading."""
    x, u, y = 0.0, np.zeros(len(test)), np.zeros(len(test))
    for t in range(len(test)):
        y[t] = x + noise[t]
        u[t] = test[t] - gain * y[t]
        x = pole * x + 0.1 * u[t] + 0.3 * noise[-1 - t]
    return u, y


def steps_of(plant, rows=80):
    """By step, output and input."""
    m, p = len(plant.inputs), len(plant.outputs)
    found = signal.dstep((plant.A, plant.B, np.eye(p, len(plant.A)), np.zeros((p, m)), 1), n=rows - plant.delay)[1]
    return np.pad(np.stack(found, axis=2), ((plant.delay, 0), (0, 0), (0, 0)))


def test_each_input_has_its_own_dead_time():
    (u, noise), (v, _) = draws(0), draws(1)
    model = scream.identify(np.c_[u, v], lag(u, 40) + 2 * lag(v, 46, 0.7) + 0.02 * noise, dt=0.5)
    assert model.dead_times.tolist() == [[20, 23]]
    assert_allclose(steps_of(model.plant)[:, 0].T, [lag(np.ones(80), 40), 2 * lag(np.ones(80), 46, 0.7)], atol=0.02)


def test_a_late_output_has_its_own_dead_time_and_the_residual_still_reproduces_the_log():
    u, noise = draws(2, 400)
    model = scream.identify(u, np.c_[lag(u, 1), lag(u, 9, 0.8)] + 0.02 * np.c_[noise, noise[::-1]] + [5, 7])
    assert model.dead_times.tolist() == [[1], [9]]
    assert model.fit.min() > 95
    assert_allclose(steps_of(model.plant)[:, :, 0].T, [lag(np.ones(80), 1), lag(np.ones(80), 9, 0.8)], atol=0.02)
    logged, cost = iter(u), scream.QuadraticCost.on_outputs(model.plant, 1, 1)
    run = scream.simulate(model.plant, lambda y: next(logged), model.disturbance, cost=cost)
    assert_allclose(run.states[250:, :2], model.outputs[250:-1], atol=1e-6)


def test_an_unstable_pole_is_unbiased_under_feedback_and_sensor_noise():
    test, noise = draws(3, 2000)
    u, y = closed_loop(test, 0.2 * noise, pole=1.09, gain=3)
    regressed = np.linalg.lstsq(np.c_[y[:-1], u[:-1]], y[1:])[0]
    model = doubted(u, y)
    assert model.feedback
    assert abs(regressed[0] - 1.09) > 3 * 0.012  # so the log is one that fools least squares
    assert_allclose([model.plant.A.item(), model.plant.B.item()], [1.09, 0.1], atol=0.012)


def test_separate_logs_have_their_own_offsets_and_first_states():
    u, noise = draws(4)
    y, parts = lag(u, 2) + 0.01 * noise, [slice(30, 150), slice(400, 600), slice(200, 330)]
    model = scream.identify([u[part] for part in parts], [y[part] + 3 * i for i, part in enumerate(parts)])
    assert_allclose(steps_of(model.plant).ravel(), lag(np.ones(80), 2), atol=0.01)
    assert (model.split, model.held_out.sum()) == (84 + 140 + 91, 36 + 60 + 39)
    with pytest.raises(ValueError, match="log 2: outputs"):
        scream.identify([u, u], [y, y[:-1]])


def test_a_log_that_begins_with_its_step_needs_the_input_before():
    u, y = np.full(100, 50.0), 20 + 30 * lag(np.ones(100), 3)
    with pytest.raises(ValueError, match="inputs_before"):
        scream.identify(u, y)
    assert_allclose(steps_of(doubted(u, y, inputs_before=0).plant).ravel(), 0.6 * lag(np.ones(80), 3), atol=1e-3)


def test_the_possible_plants_surround_the_true_one_and_close_in_as_the_noise_falls():
    (u, noise), widths = draws(5), []
    for size in (0.1, 0.01):
        others = scream.identify(u, lag(u) + size * noise).possible_plants
        gains = [steps_of(each, 300)[-1].item() for each in others]
        assert min(gains) < 1 < max(gains)
        widths.append(np.ptp(gains))
    assert widths[0] / widths[1] == pytest.approx(10, rel=0.2)


TEST, NOISE = draws(6)
SINE = np.sin(0.2 * np.arange(600))


@pytest.mark.parametrize(
    ("u", "y", "doubt", "experiment"),
    [
        (SINE, lag(lag(SINE)) + 0.002 * NOISE, "too little excitation", "two levels at random"),
        (*closed_loop(0 * TEST, 0.1 * NOISE), "feedback in the log", "with the loop open"),
        (TEST, lag(TEST * np.where(np.arange(600) < 420, 1, 0.5)) + 0.01 * NOISE, "the fit collapses", "for longer"),
        (TEST, lag(TEST) + 0.6 * NOISE, "a poor held-out fit", "larger moves"),
    ],
    ids=["one sine", "feedback alone", "a change of gain", "noise"],
)
def test_a_doubt_names_the_experiment_that_settles_it(u, y, doubt, experiment):
    assert any(each.startswith(doubt) and experiment in each for each in doubted(u, y).warnings)


def test_a_model_that_misses_part_of_the_response_is_doubted(monkeypatch):
    monkeypatch.setattr("scream.identification.likelihood.MAX_DELAY", 0)
    monkeypatch.setattr("scream.identification.search._MORE_STATES", 0)
    u, y = closed_loop(TEST, 0.01 * NOISE, pole=1.05)
    assert any("a missed response" in each for each in doubted(u, y + 0.5 * lag(u, 4, 0.1)).warnings)


def test_progress_is_told_and_blas_has_one_thread():
    told = []
    with threadpool_limits(2):
        scream.identify(
            TEST,
            lag(TEST),
            progress=lambda _, done, total: told.append((done / total, threadpool_info()[0]["num_threads"])),
        )
    assert len(told) > 2
    assert all(0 <= share <= 1 and threads == 1 for share, threads in told)


@pytest.fixture
def identify(cli):
    pd.DataFrame({"u": TEST, "y": lag(TEST, 2) + 0.02 * NOISE}).to_csv("log.csv")
    return lambda *more: cli("identify", "log.csv", "--inputs", "u", "--outputs", "y", *more)


def test_the_scenario_has_the_pid_and_the_possible_plants_and_nothing_unnamed_is_replaced(identify, tmp_path):
    for name in ("log.png", "log-residual.csv"):
        (tmp_path / name).write_text("mine")
    said = json.loads(identify("log.csv", "--pid", "kp=2, Ti=40, td=0.5", "--json")[1])
    assert (said["warnings"], said["dead_times"], said["figure"]) == ([], {"y": {"u": 2}}, "log-2.png")
    assert [(tmp_path / name).read_text() for name in ("log.png", "log-residual.csv")] == ["mine"] * 2
    scenario = scream.load_scenario("log.toml")
    assert_allclose(np.hstack([scenario.base.kp, scenario.base.ki, scenario.base.kd]), [2, 0.05, 1])
    assert len(scenario.controller().possible_plants) == said["possible_plants"] >= 4
    assert len(scenario.disturbance) == 2 * 599


@pytest.mark.parametrize(("kp", "unstable", "sign"), [(2, True, True), (-2, False, False), (-50, True, False)])
def test_a_pid_that_loses_the_model_is_doubted(cli, kp, unstable, sign):
    pd.DataFrame({"u": TEST, "y": -lag(TEST, 2) + 0.02 * NOISE}).to_csv("log.csv")
    out = cli("identify", "log.csv", "--inputs", "u", "--outputs", "y", "--pid", f"kp={kp},ti=40", "--json")[1]
    said = " ".join(json.loads(out)["warnings"])
    assert ("does not stabilise" in said, "its sign" in said) == (unstable, sign)
    with pytest.raises(ValueError, match="does not stabilise") if unstable else contextlib.nullcontext():
        scream.load_scenario("log.toml").controller()


def test_a_warning_is_in_the_table_and_in_the_scenario(cli, tmp_path):
    pd.DataFrame({"u": SINE, "y": lag(SINE) + 0.01 * NOISE}).to_csv("sine.csv")
    out = cli("identify", "sine.csv", "--inputs", "u", "--outputs", "y")[1]
    assert "Warning: too little excitation" in out
    assert "Settle the warnings" in out
    assert (tmp_path / "sine.toml").read_text().startswith("# Warning: too little excitation")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *((["--pid", text], "expected KP,KI,KD") for text in ("1,2,3,4", "ki=1", "kp=1,ki=1,ti=1", "nan", "kp=1,x=2")),
        (["--pid", "kp=1,ti=0"], "must be positive"),
        (["--pid", "1", "--pid", "2"], "one for each input"),
        (["--order", "31"], "order"),
        (["--plot", "log.csv"], "already an input"),
    ],
)
def test_bad_flags_are_refused_and_nothing_is_written(identify, tmp_path, flags, message):
    status, _, errors = identify(*flags)
    assert (status, message in errors) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_too_long_a_log_is_refused_before_it_is_parsed(identify, tmp_path, monkeypatch):
    (tmp_path / "log.csv").write_text("u,y\n" + "1,2\n" * 2_000_001)
    monkeypatch.delattr(pd, "read_csv")
    assert "the limit is 2,000,000" in identify()[2]
