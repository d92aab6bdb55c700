"""The evidence is right and honest, and the page, the metrics and the simulated PLC work."""

import html
import json
import math
import os
import re
import shutil
import subprocess
import threading
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import plcs
import pytest
from plcs import SCENARIO, Direct, Process, files, lock_step, until
from prometheus_client.parser import text_string_to_metric_families
from scipy import stats

import scream
from scream.live import evidence, simulator, trial
from scream.live.loops import read_loops
from scream.live.page import Page
from scream.live.runner import Runner

NAME = "<img src=x onerror=\\\"document.title='ran'\\\">"


@pytest.fixture
def process(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    monkeypatch.setattr(Direct, "process", Process(lambda t: 0.1 * math.sin(0.15 * t) + 0.01 * rng.normal()))
    files("block = 100\n" + Direct.FILE)
    lock_step(monkeypatch, Direct.process.scan)
    return Direct.process


def reported(cli, *arguments):
    status, out, errors = cli("report", *arguments, "--json")
    assert status == 0, errors
    return json.loads(out)


def history(errors, ours, blocks):
    arms, column = np.where(ours, evidence.OURS, evidence.BASE), errors[:, None]
    return evidence.History(np.arange(len(errors)) * 1.0, arms, arms, blocks, column, column, 0 * column, ["y"], ["u"])


def test_the_schedule_is_balanced_and_has_no_pattern():
    ours = np.array([trial.is_ours("loop", block) for block in range(4000)]).reshape(-1, 2)
    assert (ours.sum(axis=1) == 1).all()
    assert stats.binomtest(ours[:, 0].sum(), 2000).pvalue > 0.01
    assert stats.binomtest((ours[1:, 0] == ours[:-1, 0]).sum(), 1999).pvalue > 0.01


@pytest.mark.parametrize("randomised", [True, False])
def test_the_interval_holds_the_true_saving(randomised):
    """x' = a x + noise has the variance 1 / (1 - a^2). In the trials, the noise's size also drifts threefold."""
    rng, steps, block, (fast, slow) = np.random.default_rng(1), 3200, 200, (0.6, 0.9)
    truth, t = (1 - slow**2) / (1 - fast**2), np.arange(steps)
    ours = np.array([np.repeat([trial.is_ours(str(k), b) for b in range(16)], block) for k in range(400)])
    ours = ours if randomised else np.tile(t >= steps // 2, (400, 1))
    x = rng.normal(size=ours.shape) * (2 + randomised * np.sin(t / 700 + rng.uniform(0, 7, (400, 1))))
    for k in t[1:]:
        x[:, k] += np.where(ours[:, k], fast, slow) * x[:, k - 1]
    found = []
    for errors, arms in zip(x, ours, strict=True):
        design = evidence.design(history(errors, arms, t // block if randomised else t * math.nan))
        assert design.randomised == randomised
        found.append(evidence.contrast(errors**2, design))
    assert 0.92 <= np.mean([each.least <= truth <= each.most for each in found]) <= 0.99
    assert np.median([each.most - each.least for each in found]) < truth


def test_one_bad_block_does_not_hide_a_clear_saving():
    t = np.arange(1000)
    ours = t // 100 % 2 == 0
    errors = np.where(ours, np.where(t < 100, 0.5, 0.01), 1.0)
    found = evidence.contrast(errors**2, evidence.design(history(errors, ours, t // 100)))
    margin = stats.t.ppf(0.975, 4) * stats.sem([0.25, *[1e-4] * 4])
    assert found == pytest.approx((0.05008, 1, 0, 0.05008 + margin))


def test_watching_then_a_trial_then_the_report(process, cli):
    assert cli("live", "loop.toml", "--steps", 1000, "--no-page")[0] == 0
    own, watched = process.cost(200), reported(cli, "loop.toml")
    assert watched["saving"] is None
    assert watched["verdict"].startswith("Not measured yet")
    assert watched["measures"]["cost of a step"]["base"] == pytest.approx(own, rel=0.01)

    status, out, _ = cli("live", "loop.toml", "--drive", "--alternate", "--steps", 2000, "--no-page")
    assert status == 0
    assert re.search(
        r"loop: (drive|base) \| heat 4\d\.\d+ \| valve [\d.]+ \| saving \d+% on the model \| 2,000 steps", out
    )
    found = reported(cli, "loop.toml")
    assert found == reported(cli, "loop-record.csv")
    assert found["randomised_pairs"] == 10
    assert found["seconds_in_mode"]["cascade"] == pytest.approx(20)
    assert found["seconds_in_mode"]["base"] == pytest.approx(20)
    assert found["events"]["started"] == 2
    assert found["learnt"]["valve to heat"] == "gain 0.4, time constant 0.39, dead time 0.04"
    assert "cascade" not in reported(cli, "loop.toml", "--last", 30 / 3600)["seconds_in_mode"]

    assert cli("live", "loop.toml", "--drive", "--steps", 2000, "--no-page")[0] == 0
    least, most = found["interval"]
    assert least - 0.02 < 1 - process.cost(3200) / own < most + 0.02 < least + 0.15
    assert watched["saving_on_the_model"] == pytest.approx(found["saving"], abs=0.15)
    hourly = abs(np.diff(process.applied[200:1000])).mean() * 3600 / 0.02
    assert found["measures"]["valve: travel an hour"]["base"] == pytest.approx(hourly, rel=0.05)
    out = cli("report", "loop.toml")[1]
    assert f"{least:.1%} to {most:.1%}, with 95% confidence, from 10 pairs" in out


def test_a_record_in_parts_reads_as_one(process, cli):
    files("disk_limit = 0.3\n" + Direct.FILE)
    cli("live", "loop.toml", "--steps", 1500, "--no-page")
    assert len(list(Path().glob("loop-record.*.csv"))) > 2
    assert reported(cli, "loop.toml")["seconds_in_mode"] == {"cascade": pytest.approx(30, rel=1e-4)}


EXPORT = [
    "--time",
    "Stamp",
    "--outputs",
    "TIC101.PV",
    "--inputs",
    "TIC101.OP",
    "--mode",
    "TIC101.MODE",
    "--ours",
    "rout",
]


@pytest.mark.filterwarnings("ignore:.*I/O Timeout")
def test_a_historians_export(cli):
    t = np.arange(2000)
    ours = t >= 1000
    table = pd.DataFrame({"Stamp": pd.date_range("2025-03-01", periods=2000, freq="min").strftime("%d.%m.%Y %H:%M")})
    table["TIC101.PV"] = [f"{value:.1f}".replace(".", ",") for value in 80 + np.where(ours, 0.5, 2) * (-1.0) ** t]
    table["TIC101.SP"], table["TIC101.OP"] = 80, 50 + np.where(ours, 3, 2) * (t // 2 % 2)
    table["TIC101.MODE"] = np.where(ours, "ROUT", np.where(t < 100, "MAN", "AUTO"))
    table.loc[1200:1300, "TIC101.MODE"] = "Rout"
    table.loc[1500:1510, "TIC101.PV"] = "I/O Timeout"
    table.drop(range(600, 650)).to_csv("export.csv", sep=";", index=False)
    found = reported(cli, "export.csv", *EXPORT, "--setpoints", "TIC101.SP", "--base", "AUTO")
    assert found["saving"] == pytest.approx(1 - 0.5**2 / 2**2)
    assert "whatever else differed" in found["verdict"]
    assert found["seconds_in_mode"] == {"ROUT": 60_000, "AUTO": 850 * 60, "MAN": 6000, "not recorded": 3000}
    means = {name: [each["base"], each["scream"]] for name, each in found["measures"].items()}
    assert means["TIC101.PV: RMS error"] == pytest.approx([2, 0.5])
    assert means["TIC101.OP: travel an hour"] == pytest.approx([60, 90], rel=0.01)
    assert means["TIC101.OP: reversals an hour"] == pytest.approx([30, 30], rel=0.01)

    Path("plant.toml").write_text(SCENARIO.replace("moves = 0.001", "moves = 1"))
    priced = reported(cli, "export.csv", *EXPORT, "--setpoints", "80", "--scenario", "plant.toml")
    assert priced["saving"] == pytest.approx(1 - (0.25 + 9 / 2) / (4 + 4 / 2), abs=0.005)
    for arguments, words in (
        ([], "name its columns"),
        (EXPORT, "needs --setpoints"),
        ([*EXPORT[2:], "--setpoints", "80"], "pass --time"),
        ([*EXPORT, "--setpoints", "80,81"], "one for each"),
        ([*EXPORT, "--setpoints", "80", "--base", "CAS"], "it has MAN, AUTO, ROUT"),
        ([*EXPORT, "--setpoints", "80", "--html", "export.csv"], "already an input"),
    ):
        status, _, errors = cli("report", "export.csv", *arguments)
        assert status == 2
        assert words in errors


def in_chromium(address):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("needs Chromium on the PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server --virtual-time-budget=1500"
    flags += " --disable-background-networking --disable-component-update --disable-sync"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={Path('profile').resolve()}", "--dump-dom", address]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def test_the_page_the_metrics_and_the_reports_page(process, cli):
    files(Direct.FILE, SCENARIO.replace('["heat"]', f'["{NAME}"]').replace('["valve"]', '["=valve"]'))
    name = NAME.replace("\\", "")
    runner = Runner(read_loops("loop.toml"), drive=True)
    runner.run(100)
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with Page(runner.loops) as page, Page(runner.loops) as second:
        assert page.server_address[0] == second.server_address[0] == "127.0.0.1"
        shown = in_chromium(page.url)
        families = text_string_to_metric_families(get(page.url + "metrics").read().decode())
        samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
        for request, code in (({"data": b"x"}, 501), ({"headers": {"Host": "elsewhere.test"}}, 403)):
            with pytest.raises(urllib.error.HTTPError, match=str(code)):
                get(urllib.request.Request(page.url, **request))
        assert "--listen" in cli("live", "loop.toml", "--listen", page.server_address[1])[2]
    assert "<title>scream live</title>" in shown
    assert f"<td>drive</td><td>{float(f'{process.heat:.5g}')}</td><td>45</td>" in shown
    assert f"<strong>{html.escape(name, quote=False)}</strong>" in shown
    assert [len(re.findall("[ML]", line)) for line in re.findall(r' d="([^"]*)"', shown)] == [100, 100, 99, 100]
    assert "fallback -&gt; drive" in shown
    assert samples["scream_steps_total", "loop"] == 100
    assert samples["scream_reading", "loop", name] == process.heat
    assert samples["scream_events_total", "started", "loop"] == 1
    assert ",'=valve," in Path("loop-record.csv").read_text()

    assert cli("report", "loop.toml", "--html", "report.html")[0] == 0
    shown = in_chromium(Path("report.html").resolve().as_uri())
    assert "<title>loop</title>" in shown
    assert f"<td>{html.escape(name, quote=False)}: RMS error</td>" in shown


@pytest.mark.parametrize("example", ["building", "duct", "heating"])
def test_a_simulated_plc_left_alone_is_the_scenarios_base(example):
    scenario = scream.load_scenario(example)
    plc, applied = simulator.SimulatedPlc(scenario), []
    for _ in range(200):
        plc.scan([0.0] * len(scenario.plant.inputs), 0, simulator.CASCADE)
        applied.append(plc.shown["applied"])
    base = scenario.controller(
        scream.LQR if scenario.base is None else scream.Baseline, **{"lookahead": 0} if scenario.base is None else {}
    )
    np.testing.assert_allclose(applied, scenario.simulate(base).actions[:200], atol=1e-9)


def test_a_newcomer_drives_the_simulated_plc(cli):
    Path("plant.toml").write_text(SCENARIO + '[disturbance]\nfile = "load.csv"\n')
    Path("load.csv").write_text("load\n" + "\n".join(map(str, 5 * np.sin(np.arange(50) * np.pi / 25))))
    port, stop, ready = plcs.free_port(), threading.Event(), threading.Event()
    status, out, _ = cli("plc", "plant.toml", "--port", port, "--steps", 1)
    assert status == 0
    assert "scream live loop.toml --drive --alternate" in out
    plc = simulator.SimulatedPlc(scream.load_scenario("plant.toml"))
    (thread := threading.Thread(target=simulator.serve, args=(plc, port, 0.02, stop, None, ready.set))).start()
    try:
        until(ready.is_set)
        assert "another --port" in cli("plc", "plant.toml", "--port", port)[2]
        status, _, errors = cli("live", "loop.toml", "--drive", "--steps", 120, "--no-page")
    finally:
        stop.set(), thread.join()
    assert status == 0, errors
    driven = pd.read_csv("loop-record.csv").query("mode == 'drive'")
    assert np.isclose(driven["valve"], driven["valve proposed"], atol=1e-4).sum() > 20


def test_from_an_unknown_plant_and_a_sticking_valve_to_half_the_cost(process, cli):
    """The loop file and the scenario say nothing of the plant, or of the stiction."""
    model = SCENARIO[SCENARIO.index("numerator") : SCENARIO.index("u_op")]
    files(Direct.FILE, SCENARIO.replace(model, "unknown = true\n").replace('time = "discrete"\n', ""))
    process.stiction = 2.0
    for options in (["--steps", 1500], ["--drive", "--steps", 3000], ["--drive", "--alternate", "--steps", 4000]):
        status, _, errors = cli("live", "loop.toml", "--no-page", *options)
        assert status == 0, errors
    assert process.cost(3000, 4500) <= 0.5 * process.cost(200, 1500)
    for travel in (abs(np.diff(process.applied)), abs(np.diff(process.stems))):
        assert travel[3000:4500].mean() <= 2 * travel[200:1500].mean()
    found = reported(cli, "loop.toml")
    assert found["interval"][0] > 0.5
    gain, lag, dead_time = map(float, re.findall(r"\d+\.?\d*", found["learnt"]["valve to heat"]))
    assert gain / lag == pytest.approx(0.4 / 0.39, rel=0.3)
    assert dead_time == pytest.approx(0.04, abs=0.03)
    assert found["learnt"]["your PID"] == "kp = 5, ki = 7.5, kd = 0"
    assert found["learnt"]["suggested PID"].startswith("kp = ")
