"""What format version 2 added, each against a model or a rollout written out by hand."""

import dataclasses
import functools
import shutil
from pathlib import Path

import numpy as np
import pytest
from cases import COST, FIXTURES, GENERATED, PLANT, tones
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io, signal

import scream

FOLDER = FIXTURES / "version-2"


@pytest.fixture
def load(tmp_path):
    """A fixture's scenario, or any text, with pieces replaced."""
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)

    def load(source, *changes):
        text = (FOLDER / source).read_text() if source.endswith(".toml") else source
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in text
            text = text.replace(old, new, 1)
        (tmp_path / "s.toml").write_text(text)
        return scream.load_scenario(tmp_path / "s.toml")

    return load


def test_the_version_2_scenario_means_what_it_did():
    scenario = scream.load_scenario(FOLDER / "scenario.toml")
    controller, ahead, t = scenario.controller(), scenario.preview, np.arange(300)
    assert (controller.lookahead, controller.budget, controller.u_max, controller.du_max) == (6, 0.5, 35, 3)
    assert (list(controller.x_max), list(controller.violation_cost)) == ([44, np.inf, np.inf], [2, 0, 0])
    assert [getattr(controller.base, name) for name in ("kp", "ki", "kd", "filter", "outputs")] == [
        1,
        0.05,
        0.5,
        2,
        (0,),
    ]
    assert (controller.plant.sensor_min, controller.plant.sensor_max) == (-50, 200)
    late, small, *varied = controller.possible_plants
    assert (late.B[0], small.A[0, 0], len(varied)) == (0, 0.93, 5)  # the step of delay is the held input
    assert_allclose(small.B[0], 0.077)
    assert_array_equal(ahead.reference[:, 0], np.where(t % 60 < 30, 41, 43))
    assert_allclose(ahead.price[:, 0], np.where(t % 20 > 14, 0.03, 0.01))
    assert_array_equal(ahead.x_min, [[38, -np.inf, -np.inf]] * 300)
    assert_array_equal(ahead.y_max[:, 0], np.where(t % 3 == 2, np.inf, 42))
    assert np.std(ahead.disturbance - 0.9 * scenario.disturbance) == pytest.approx(0.1, rel=0.15)
    assert_allclose(np.diff(scenario.disturbance[:6, 0]), [1, 1, -3, -3, 4])
    assert {path.name for path in scenario.files} == {"scenario.toml", "day.csv"}


def test_every_part_of_the_cost_is_charged_on_the_true_plant():
    scenario, actions = scream.load_scenario(FOLDER / "scenario.toml"), 33 + 6 * np.sin(0.1 * np.arange(300))
    x, last, total, ahead = np.zeros(3), 30.0, 0.0, scenario.preview
    for t, u in enumerate(actions):
        y, block = 40 + x[1] + 0.02 * (last - 30), 40 + x[0]
        total += (y - ahead.reference[t, 0]) ** 2 + 0.05 * (u - last) ** 2 + ahead.price[t, 0] * u
        total += 2 * (block - np.clip(block, 38, 44)) ** 2 + 3 * (y - np.clip(y, 39, ahead.y_max[t, 0])) ** 2
        push = np.array([0.1 * scenario.disturbance[t, 0], 0, 0.8 * (u - 30)])
        x, last = np.array([[0.9, 0, 0.1], [0.2, 0.8, 0], [0, 0, 0.2]]) @ x + push, u
    played = iter(actions)
    run = scenario.simulate(Replayed(scenario, played))
    assert run.total_cost == pytest.approx(total, rel=1e-9)
    assert run.violations.sum() > 0.1 * total


class Replayed(scream.CustomController):
    def __init__(self, scenario, actions):
        super().__init__(scenario.plant, scenario.cost)
        self.actions = actions

    def step(self, x, **_):
        return [next(self.actions)]


@pytest.mark.parametrize(
    ("changes", "bottom", "late"),
    [((), [10, 11, 1], 2), (("denominator = [10, 11, 1]\n", "delay = 1\n"), [10, 1], 3)],
    ids=["more states than the model", "fewer"],
)
def test_a_true_transfer_function_is_charged_by_its_own_output(load, changes, bottom, late):
    scenario, u = load("transfer.toml", *changes), np.sin(0.3 * np.arange(300))
    held = signal.cont2discrete(([2], bottom), 1)
    y = 20 + signal.lfilter([0] * late + list(held[0][0]), held[1], u)
    y += signal.lfilter(held[0][0], held[1], scenario.disturbance[:, 0])
    assert_allclose(scenario.simulate(Replayed(scenario, iter(u))).costs, (y - 21) ** 2 + 0.01 * u**2, atol=1e-9)
    assert (scenario.budget, scenario.plant.delay, scenario.base.C) == (None, 2, 0.05)


def test_impulse_responses_are_written_out_or_read():
    scenario, u = scream.load_scenario(FOLDER / "response.toml"), np.cos(np.arange(300))
    y = signal.lfilter([0, 0, 0.5, 0.25, -0.1, 0.05], 1, u) + np.append(0, scenario.disturbance[:-1, 0])
    assert_allclose(scenario.simulate(Replayed(scenario, iter(u))).costs, y**2 + 0.001 * u**2, atol=1e-12)
    assert_array_equal(scenario.plant.B.ravel(), [0, 0.5, 0.3, -0.1])


def test_an_impulse_responses_columns_go_by_output_and_then_by_input(load):
    taps = 'inputs = ["a", "b"]\nimpulse_response = [[0, 0, 0, 0], [1, 2, 3, 4]]'
    changes = (
        "impulse_response = [0, 0, 0.5, 0.3, -0.1]",
        taps,
        'impulse_response = { file = "taps.csv", scale = 0.1 }',
        "",
    )
    assert_array_equal(load("response.toml", *changes).plant.B, [[1, 2], [3, 4]])


def test_a_feedthrough_comes_from_a_file_and_q_need_not_know_of_it(load, tmp_path):
    io.savemat(tmp_path / "m.mat", {"A": 0.5, "B": 1.0, "C": 2.0, "D": 3.0})
    matrices = "A = [[1, 1], [0, 1]]\nB = [0, 1]", 'file = "m.mat"', "Q = [[1, 0], [0, 1]]", "Q = 7"
    scenario = load(GENERATED, *matrices)
    assert (scenario.plant.C.tolist(), scenario.cost.Q.tolist()) == ([[2, 3]], [[7, 0], [0, 0]])


def test_a_new_seed_redraws_the_forecast_with_the_disturbance():
    path = FOLDER / "scenario.toml"
    drawn, loaded = scream.load_scenario(path).with_seed(9), scream.load_scenario(path, seed=9)
    assert not np.array_equal(drawn.disturbance, scream.load_scenario(path).disturbance)
    for name, rows in vars(loaded.preview).items():
        assert_array_equal(getattr(drawn.preview, name), rows)


@pytest.mark.parametrize(
    ("source", "old", "new", "message"),
    [
        ("scenario.toml", "lookahead = 6", "", r"\[preview\]: a preview needs lookahead"),
        ("scenario.toml", "lookahead = 6", "lookahead = 99999", "lookahead must be"),
        ("scenario.toml", "budget = 0.5", "budget = true", "budget = true: expected a share"),
        ("scenario.toml", "budget = 0.5", "budget = 0", "budget = 0: expected a share"),
        ("scenario.toml", "{ block = 44 }", "{ blok = 44 }", "x_max has 'blok'.*from: block"),
        ("scenario.toml", "violation_cost = { block = 2 }", "", "give violation_cost too"),
        ("scenario.toml", "offset = 38", "offset = 45", r"\[preview\]: x_min = 45 and x_max = 44"),
        ("scenario.toml", 'entries = "block"', "entries = [1, 1]", "entries has 1; expected each at most once"),
        ("scenario.toml", 'entries = "block"', "entries = 0", "entries has 0"),
        ("scenario.toml", 'entries = "block"\noffset = 38', "values = [38]", "gives 1 columns.*needs 3.*entries"),
        ("scenario.toml", "[42, 42, inf]\nrepeat = true", "[42, 42]", "2 rows.*300 steps.*repeat = true"),
        ("scenario.toml", "[1, 2, 3, 0, -3]", "[1, inf]", "values, entry 2, is inf"),
        ("scenario.toml", "[1, 2, 3, 0, -3]", "1", "values must be a list"),
        ("scenario.toml", "[1, 2, 3, 0, -3]", '[1]\nfile = "day.csv"', "either a file, or values"),
        ("scenario.toml", "[1, 2, 3, 0, -3]", '[1]\nsheet = "a"', "sheet says how to read a file"),
        ("scenario.toml", "Qy = 1", "Qy = 1\nQ = [1, 1]", "either Q"),
        ("scenario.toml", "outputs = 1", "outputs = 2", r"\[base\]: outputs has 2"),
        ("scenario.toml", "outputs = 1", "A = 1", "a PID's kp"),
        ("scenario.toml", "outputs = 1", 'module = "os:system"', "unknown key base.module"),
        ("scenario.toml", "B = 0.07", "B = [[1, 1]]", r"\[possible_plants.2\]"),
        ("scenario.toml", "resonance = [0.9]", "resonance = [-1]", r"\[doubt\]: each resonance"),
        ("scenario.toml", "D = 0.02", "numerator = [1]", "keys of matrices and of a transfer function"),
        ("scenario.toml", "E = [0.1, 0, 0]", "E = [[1, 0], [0, 1], [0, 0]]", "needs 2"),
        ("transfer.toml", "Qy = 1", "Q = 1", "weigh its outputs by Qy"),
        ("transfer.toml", "y_op = 20", "x_op = 20", "x_op is about states"),
        ("transfer.toml", "budget = false", "x_max = 1", "x_max is about states"),
        ("transfer.toml", "denominator = [10, 1]", "", "denominator is missing"),
        ("transfer.toml", "D = 0.5", "D = [[1, 2]]", r"\[base\]"),
        ("response.toml", '"discrete"', '"continuous"\ndt = 1', "sampled already"),
        ("response.toml", "[0, 0, 0.5", "[1, 0, 0.5", "not well posed"),
        (GENERATED + "[true_plant]\n", "[true_plant]", "[true_plant]\nimpulse_response = [0, 1]", "as matrices"),
        (GENERATED + "[preview.y_max]\n", "y_max]", "y_max]\noffset = 1", "plant with sensors"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_version_2_scenario_is_explained(load, source, old, new, message):
    with pytest.raises(ValueError, match=rf"s\.toml.*{message}"):
        load(source, old, new)


def test_a_controller_is_given_what_it_names():
    scenario = scream.Scenario(PLANT, COST, tones(9), options={"K": [0.4, 1.2], "u_max": 2}, budget=0.1)
    assert_array_equal(scenario.controller(scream.LQR).K, [[0.4, 1.2]])
    assert scenario.controller(budget=0.3).budget == 0.3
    assert scenario.controller(lambda plant, cost, **given: given) == scenario.options
    assert dataclasses.replace(scenario, base=scream.PID(0.1, 0, 0.5)).controller().u_max == 2
    assert scenario.limited
    assert not dataclasses.replace(scenario, options={"K": [0.4, 1.2], "u_max": np.inf}).limited
    with pytest.raises(ValueError, match="options has no entry 'umax'"):
        dataclasses.replace(scenario, options={"umax": 2})


@pytest.mark.parametrize("name", ["heating", "stage", "duct"])
def test_an_example_is_copied_with_all_that_it_reads(cli, name):
    assert cli("examples", name, "mine")[0] == 0
    assert set(scream.load_scenario(f"mine/{name}.toml").files) == set(Path("mine").iterdir())


def test_keywords_may_be_in_any_letter_case(load):
    text = (
        '[plant]\ntime = "continuous"\ndt = 1\ntime_unit = "min"\nA = -1\nB = 1\nstates = ["Level"]\n'
        '[cost]\nQ = 1\nR = 1\n[disturbance]\nsteps = 9\ngenerate = [{ kind = "noise" }]'
    )
    plain, loud = load(text), load(text, "continuous", "CONTINUOUS", '"min"', '"Min"', "noise", "NOISE")
    assert_allclose(loud.plant.A, np.exp(-1))
    assert_array_equal(loud.disturbance, plain.disturbance)
    assert (loud.time_unit, loud.plant.states) == ("min", ("Level",))
    with pytest.raises(ValueError, match='time = "CONT": expected "discrete" or "continuous"'):
        load(text, "continuous", "CONT")


@pytest.mark.parametrize(("keys", "lowest"), [("", -180), ("sensor_min = 0\nsensor_max = 360", 0)])
def test_an_angle_is_read_within_a_turn_and_charged_the_shortest_way_round(load, keys, lowest):
    text = (
        f'[plant]\ntime = "discrete"\nA = [[1, 1], [0, 0.5]]\nB = [0, 1]\nC = [[1, 0]]\nsensor_wrap = 360\n{keys}\n'
        "[cost]\nQy = 1\nR = 1\n[disturbance]\nsteps = 120\n[reference]\nvalues = "
    )
    goals = np.repeat([120, -120, 0, 120], 30)
    scenario, seen = load(text + str(goals.tolist())), []
    run, onwards = scenario.simulate(scenario.controller(scream.LQR)), np.repeat([120, 240, 360, 480], 30)
    assert_allclose(run.states[29::30, 0], onwards[::30], atol=1e-3)
    assert_allclose(run.costs, (run.states[:, 0] - onwards) ** 2 + run.actions[:, 0] ** 2, atol=1e-6)

    def spin(y, reference):
        seen.append(y[0])
        return 25.0

    spun = scenario.simulate(spin)
    assert_allclose((np.array(seen) - spun.states[:, 0] + 1) % 360, 1)
    assert lowest <= min(seen) < max(seen) < lowest + 360
    assert_allclose(spun.costs, ((spun.states[:, 0] - goals + 180) % 360 - 180) ** 2 + 625)
    summary = scream.compare(scenario, ["lqr"]).to_dict()
    assert summary["hindsight"]["clairvoyant"]["total_cost"] < run.total_cost
    assert summary["controllers"]["lqr"]["signals"]["y1"]["peak_error"] == pytest.approx(120, abs=1e-3)


def test_a_partial_keeps_its_own_settings():
    scenario = scream.Scenario(PLANT, COST, tones(9), options={"u_max": 2})
    made = scenario.controller(functools.partial(scream.AutoScreamControl, budget=0.1))
    assert (made.budget, made.u_max) == (0.1, 2)
