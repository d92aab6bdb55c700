"""Logs with wild readings, joins, gaps, modes and valves that stick. The plant is a lag of gain 0.2."""

import json
import tomllib
import warnings
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import scream
from scream.identification.plants import steady_gain

RNG = np.random.default_rng(0)
ROWS = np.arange(900)
U, NOISE = RNG.choice([20.0, 60.0], 45).repeat(20), 0.05 * RNG.normal(size=900)


def lag(u, delay=3, pole=0.95):
    return 25 + 0.2 * (u[0] + signal.lfilter([0] * (delay + 1) + [1 - pole], [1, -pole], u - u[0]))


Y = lag(U) + NOISE


def fitted(*signals, **options):
    """The gain, the warnings as one text, and the model."""
    with warnings.catch_warnings(action="ignore", category=scream.ScreamWarning):
        model = scream.identify(*signals, **options)
    return steady_gain(model.plant).item(), "\n".join(model.warnings), model


def spoilt(values, rows, code):
    return np.where(np.isin(ROWS, rows), code, values)


@pytest.mark.parametrize(
    ("rows", "code"),
    [([150], -127), ([0], 85), ([899], 1e30), ([100, 101, 102, 103], 0), ([40, 300, 700], 85), ([420], 37.5)],
)
def test_wild_readings_are_named_and_move_nothing(rows, code):
    gain, said, model = fitted(U, spoilt(Y, rows, code))
    assert gain == pytest.approx(0.2, abs=1e-3)
    assert (model.fit[0] > 96, model.dead_times.item(), len(model.warnings)) == (True, 3, 1)
    assert f"y1 is {code:g} in row{'s' * (len(rows) > 1)} {', '.join(map(str, rows))}," in said


def test_a_row_of_error_codes_and_a_wild_reading_between_stamps():
    time = ROWS + 0.2 * RNG.random(900)
    gain, said, _ = fitted(spoilt(U, [333], -9999), spoilt(Y, [333, 505], -9999), time=time)
    assert gain == pytest.approx(0.2, abs=1e-3)
    assert "u1 is -9999 in row 333" in said


def test_a_wild_reading_after_a_lone_step_is_no_dead_time():
    u = np.where((ROWS > 100) & (ROWS < 750), 60.0, 20.0)
    gain, said, _ = fitted(u, spoilt(lag(u) + NOISE, [190], -127))
    assert (gain, "row 190" in said) == (pytest.approx(0.2, abs=1e-3), True)


def test_a_sensor_that_fails_for_long_is_cut_out():
    gain, said, _ = fitted(U, spoilt(Y, range(300, 380), -127))
    assert (gain, "rows 300, 380" in said, "820 of 900" in said) == (pytest.approx(0.2, abs=1e-3), True, True)


PULSES, STEPS = np.where(ROWS % 220 == 50, 60.0, 20.0), np.where(ROWS // 200 % 2, 60.0, 20.0)


@pytest.mark.parametrize(
    ("u", "y"),
    [
        (PULSES, lag(PULSES, 30, 0.0) + NOISE),
        (STEPS, lag(STEPS, 30, 0.1) + NOISE),
        (STEPS, 0.2 * STEPS + NOISE),
        (STEPS, signal.lfilter([0, 0.2], [1, 0.3, 0.8], STEPS - 20) + NOISE),
        (STEPS, np.round(lag(STEPS) + NOISE)),
    ],
    ids=["late pulses", "late steps", "feedthrough", "ringing", "a coarse sensor"],
)
def test_sharp_answers_are_no_faults(u, y):
    _, said, model = fitted(u, y)
    assert not any(each in said for each in ("wild", "jumps", "stiction"))
    assert (model.outputs[:, 0] == y).all()


def test_runs_that_were_joined_are_fitted_apart():
    starts = np.repeat([4, -5, 6, -4, -5], 180) * 0.95 ** (ROWS % 180) + np.repeat([0, 1, 0, -1, 0], 180)
    y = np.concatenate([lag(run, 0) for run in np.split(U, 5)]) + NOISE + starts
    gain, said, model = fitted(U, y)
    assert "leaps at rows 180, 360, 540, 720," in said
    assert (gain, model.fit[0] > 95) == (pytest.approx(0.2, abs=2e-3), True)


def test_gaps_are_cut_and_lost_readings_filled():
    kept = (ROWS < 300) | (ROWS > 360)
    y = spoilt(Y, [*range(5, 900, 17), *range(600, 640)], np.nan)
    gain, said, model = fitted(U[kept], y[kept], time=(ROWS + 10**9 * (ROWS > 360))[kept])
    assert (gain, model.dead_times.item()) == (pytest.approx(0.2, abs=1e-3), 3)
    assert "time jumps at row 300" in said
    assert "799 of 839 rows are used, in 3 stretches" in said
    with pytest.warns(scream.ScreamWarning, match="gaps"):
        assert model.validate(U, y)[0] > 96
    with pytest.raises(ValueError, match="no 24 rows in a row"):
        scream.identify(U, spoilt(Y, ROWS[ROWS % 10 > 0], np.nan))


def test_time_that_starts_again_starts_a_run_and_nanoseconds_keep_their_digits():
    _, said, model = fitted(U, Y, time=np.uint64(2**63) + 100 * (ROWS % 450).astype(np.uint64))
    assert (model.plant.dt, "time jumps at row 450" in said) == (100, True)


def under_pi(dead_band, stiction):
    rng, x, position, integral, u, y = np.random.default_rng(1), 0.0, 0.0, 0.0, np.zeros(2000), np.zeros(2000)
    for t, target in enumerate(rng.uniform(-1, 1, 10).repeat(200)):
        y[t] = x + 0.005 * rng.normal()
        integral += 0.5 * (target - y[t])
        u[t] = 4 * (target - y[t]) + integral
        if abs(u[t] - position) > dead_band / 2 + stiction:
            position = u[t] - np.sign(u[t] - position) * dead_band / 2
        x = 0.9 * x + 0.02 * position + 0.002 * rng.normal()
    return u + 50, y + 20


@pytest.mark.parametrize(("dead_band", "stiction"), [(0, 2), (2, 0), (0, 0)])
def test_a_valve_that_sticks_is_measured_and_the_plant_behind_it_is_fitted(dead_band, stiction):
    gain, said, model = fitted(*under_pi(dead_band, stiction))
    assert [model.dead_band.item(), model.stiction.item()] == pytest.approx([dead_band, stiction], abs=0.2)
    assert (gain, "stiction" in said) == (pytest.approx(0.2, rel=0.03), bool(dead_band or stiction))


def test_the_scenario_declares_the_valve(cli):
    pd.DataFrame(dict(zip(("valve [%]", "y"), under_pi(0, 2), strict=True))).to_csv("r.csv")
    said = json.loads(cli("identify", "r.csv", "--inputs", "valve [%]", "--outputs", "y", "--json")[1])
    (valve,) = scream.load_scenario("r.toml").actuators
    assert valve.stiction == pytest.approx(said["stiction"]["valve [%]"], abs=0.01)
    assert valve.stiction == pytest.approx(2, abs=0.2)


def test_a_record_with_gaps_and_modes(cli):
    """In local, a hand at the valve overrides the logged command."""
    mode = np.select([ROWS < 350, ROWS < 500], ["Auto", "local"], "drive")
    y = spoilt(lag(np.where(mode == "local", 80 - U, U)) + NOISE, [77], np.nan)
    time = pd.date_range("2026-01-01", periods=900, freq="2s", tz="UTC")
    pd.DataFrame({"time": time, "mode": mode, "u": U, "y": y}).drop(range(700, 720)).to_csv("r.csv", index=False)
    command = ["identify", "r.csv", "--inputs=u", "--outputs=y", "--time=time", "--mode=mode", "--out=r.toml"]
    assert "may come from one of drive, Auto, local." in " ".join(cli(*command)[1].split())
    said = json.loads(cli(*command, "--use", "auto,drive", "--json")[1])
    assert {mode: each["rows"] for mode, each in said["modes"].items()} == {"Auto": 350, "drive": 380}
    assert "rows 79, 352" in said["warnings"][0]
    assert steady_gain(scream.load_scenario("r.toml").plant).item() == pytest.approx(0.2, abs=2e-3)
    assert "there are: Auto, drive, local" in cli(*command, "--use", "cascade")[2]


@pytest.mark.parametrize("name", ["a.csv", "a\x1b\x7f.parquet"])
def test_control_characters_reach_no_file_and_no_terminal(cli, tmp_path, name):
    frame = pd.DataFrame({"u\x1b[31m": U, "y\x7f\x01": spoilt(Y, [9], 85)})
    frame.to_csv(name) if name.endswith("csv") else frame.to_parquet(name)
    flags = ("--inputs", frame.columns[0], "--outputs", "y", "--out", "a.toml", "--plot", "a.svg")
    status, out, errors = cli("identify", name, *flags)
    assert (status, (out + errors).replace("\n", "").isprintable()) == (0, True)
    assert tomllib.loads((tmp_path / "a.toml").read_text())["plant"]["inputs"] == ["u [31m"]
    ElementTree.parse(tmp_path / "a.svg")
    assert len(scream.load_scenario("a.toml").disturbance) == 899
