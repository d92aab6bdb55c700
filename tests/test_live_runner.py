"""The runner is safe, loses nothing, and keeps its loops apart."""

import errno
import logging
import math
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from plcs import AUTO, CASCADE, MANUAL, SCENARIO, Direct, ModbusPlc, Process, events, files, lock_step, until

import scream
from scream.live import pilot
from scream.live.events import LEVELS
from scream.live.journal import Journal, parts_of
from scream.live.loops import read_loops
from scream.live.runner import Runner
from scream.live.schema import Tag
from scream.live.tags import raw_of, value_of


@pytest.fixture
def process(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Direct, "process", Process())
    files(Direct.FILE)
    return Direct.process


@pytest.fixture
def live(process, monkeypatch):
    """Runs loop.toml in lock step. `each(step)` comes before the PLC's scan. Returns the number of the first scan."""

    def run(steps, each=lambda step: None, **options):
        first = len(process.errors)
        lock_step(monkeypatch, lambda loop: (each(len(process.errors) - first), process.scan()))
        Runner(read_loops("loop.toml"), **{"drive": True} | options).run(steps)
        assert [event for event in events() if event["code"] == "loop-failed"] == []
        return first

    return run


def moves(process, first, last=None):
    return abs(np.diff(process.applied[first:last]))


def record(name="loop"):
    return pd.read_csv(f"{name}-record.csv")


def test_the_record_holds_what_the_plc_did_after_each_reading(process, live):
    live(100, lambda step: setattr(process, "bad", step == 60))
    rows = record()
    assert list(rows) == ["time", "mode", "block", "heat", "heat setpoint", "valve", "valve proposed"]
    np.testing.assert_allclose(rows["heat"].drop(60), np.delete(process.errors, 60) + 45, rtol=1e-8)
    np.testing.assert_allclose(rows["valve"], [*process.applied[1:], math.nan], rtol=1e-8)
    assert list(rows["mode"][:-1] == "drive") == process.remote[1:]
    assert np.isnan(rows["heat"][60])
    assert (pd.to_datetime(rows["time"]).diff()[1:] == pd.Timedelta("20ms")).all()


def test_it_follows_manual_auto_and_cascade_with_no_bump(process, live, caplog):
    modes, writes = {400: MANUAL, 500: CASCADE, 600: AUTO, 700: CASCADE, 800: 9, 850: CASCADE}, []

    def operator(step):
        process.mode = modes.get(step, process.mode)
        process.valve = 55.0 if step == 420 else process.valve
        writes.append(len(process.written))

    with caplog.at_level(logging.INFO, "scream.live"):
        live(900, operator)
    for left, back in ((400, 500), (600, 700), (800, 850)):
        assert writes[left] == writes[back]
        assert process.remote[back + 1]
        assert process.applied[back + 1] == pytest.approx(process.applied[back])
    told = [event["message"].split(" -> ")[-1] for event in events() if event["code"] == "mode-changed"]
    assert told == ["fallback", "drive", "manual", "drive", "auto", "drive", "unknown", "drive"]
    assert [(each.loop, each.code) for each in caplog.records] == [("loop", event["code"]) for event in events()]


def test_it_coasts_over_a_short_gap_and_hands_back_in_a_long_one(process, live):
    live(500, lambda step: setattr(process, "bad", 300 <= step < 303 or 400 <= step < 430))
    assert all(process.remote[30:406])
    assert not any(process.remote[410 : 430 + pilot.WARM_UP])
    assert all(process.remote[431 + pilot.WARM_UP :])


@pytest.mark.parametrize("guard", ['alive = { name = "scans" }', 'quality = [{ name = "good" }]'])
def test_a_frozen_or_flagged_reading_is_missing(process, live, guard):
    files(Direct.FILE + guard)
    process.scans, process.good = 0, True
    live(100, lambda step: vars(process).update(scans=min(step, 50) + 1, good=step < 53))
    assert list(record()["heat"].isna()) == [False] * 53 + [True] * 47
    assert not any(process.remote[65:])


def test_the_set_point_and_a_measured_disturbance_come_from_tags(process, live):
    noise = 0.05 * np.random.default_rng(0).normal(size=4000)
    process.load, process.ahead, costs = lambda t: noise[t], 0.0, []
    for more in ("", 'disturbances = [{ name = "ahead" }]'):
        files(Direct.FILE + more)
        first = live(1500, lambda step: vars(process).update(setpoint=47.0, ahead=noise[len(process.errors) + 3]))
        costs.append(np.mean(np.square(process.errors[first + 1000 :])))
    assert costs[1] < 0.7 * costs[0] < 0.02
    assert [part.name for part in parts_of(Path("loop-record.csv"))] == ["loop-record.1.csv", "loop-record.csv"]


def test_it_does_not_take_over_from_outside_its_limits(process, live):
    files(Direct.FILE, SCENARIO.replace("u_max = 100", "u_max = 30"))
    with pytest.warns(scream.ScreamWarning):
        read_loops("loop.toml")[0].scenario.controller()
    live(60)
    assert process.written == []
    assert "outside-limits" in [event["code"] for event in events()]


def test_with_no_mode_tag_it_stays_near_an_actuator_that_someone_else_holds(process, live):
    files(Direct.FILE.replace("mode =", "#"))
    live(700, lambda step: vars(process).update(mode=MANUAL, valve=60.0) if 300 <= step < 600 else None)
    commands = [value for name, value in process.written if name == "command"]
    assert abs(np.array(commands[-300:]) - 60).max() < 5  # where du_max would allow 10
    assert "not-followed" in [event["code"] for event in events()]


def test_a_late_command_is_dropped_and_missed_steps_are_counted(process, monkeypatch):
    files("period = 0.05\n" + Direct.FILE)
    runner = Runner(read_loops("loop.toml"), drive=True)
    (loop,), step, slow = runner.loops, scream.AutoScreamControl.step, []

    def dawdling(controller, x, **more):
        if loop.pilot.commands and not slow:
            slow.append(len(process.written))
            time.sleep(0.17)
        elif len(slow) == 1:
            slow.append(len(process.written))
            runner.stop.set()
        return step(controller, x, **more)

    monkeypatch.setattr(scream.AutoScreamControl, "step", dawdling)
    monkeypatch.setattr(pilot, "WARM_UP", 1)
    runner.run()
    assert slow[0] == slow[1]
    assert loop.pilot.late >= 3
    assert loop.pilot.controller.steps >= loop.pilot.steps + 2


def test_a_controller_that_fails_is_not_saved_and_comes_back_from_its_checkpoint(process, live, monkeypatch):
    live(100)
    monkeypatch.setattr("scream.live.crews.RESTART_SECONDS", 0)

    def spoil(loop):
        until(lambda: loop.ready)
        process.scan()
        if loop.pilot.steps == 50:
            vars(loop.pilot.controller)["step"] = lambda *_, **__: np.array([math.nan])

    lock_step(monkeypatch, spoil)
    Runner(read_loops("loop.toml"), drive=True).run(100)
    assert all(0 <= value <= 100 for name, value in process.written if name == "command")
    assert process.remote[-1]
    assert scream.load("loop.npz").steps == 149
    assert [event["code"] for event in events()].count("loop-failed") == 1


def test_a_jump_of_the_clock_renames_the_periods_and_skips_none(process, monkeypatch):
    runner, wall, jump = Runner(read_loops("loop.toml")), time.time, [0]
    monkeypatch.setattr(time, "time", lambda: wall() + jump[0])
    ticks = runner.crews()[0].ticks(runner.stop)
    _, _, before, _ = next(ticks)
    jump[0] = 3600
    missed, _, after, deadline = next(ticks)
    runner.close()
    assert after - before == pytest.approx(3600 + 0.02 * (missed + 1), abs=1e-4)
    assert missed < 1000
    assert deadline < time.monotonic() + 0.03


@pytest.mark.parametrize("kind", ["int16", "uint16", "float32", "float64", "bool"])
def test_rounding_never_passes_a_limit(kind):
    rng = random.Random(0)
    for _ in range(500):
        tag = Tag(type=kind, scale=rng.choice([-1, 1]) * 10 ** rng.uniform(-2, 0), offset=rng.uniform(-5, 5))
        lowest, highest, wanted = rng.uniform(-9, 0), rng.uniform(3, 9), rng.uniform(-12, 12)
        got = value_of(tag, raw_of(tag, wanted, lowest, highest))
        assert lowest - 1e-14 <= got <= highest + 1e-14
        assert abs(got - np.clip(wanted, lowest, highest)) <= (1e-5 if "float" in kind else abs(tag.scale))
    assert raw_of(Tag(type="int16", scale=0.1), 0.7, 0, 0.7) == 7


def test_an_edit_of_the_scenario_holds_after_a_restart_and_keeps_what_was_learnt(process, live):
    live(300)
    live(5)
    assert "settings-changed" not in [event["code"] for event in events()]
    files(Direct.FILE, SCENARIO.replace("du_max = 10", "du_max = 0.25"))
    first = live(100)
    assert moves(process, first + 21).max() == pytest.approx(0.25)
    assert scream.load("loop.npz").steps == 405


def test_files_that_are_not_ours_are_left_alone(process, cli):
    for name, words in (("loop.npz", "move the checkpoint away"), ("loop-record.csv", "is not a record")):
        Path(name).write_text("mine")
        status, _, errors = cli("live", "loop.toml", "--steps", 1)
        assert (status, Path(name).read_text()) == (2, "mine")
        assert words in errors
        Path(name).unlink()


def test_a_full_disk_does_not_stop_control_and_the_rows_wait(process, live):
    resource = pytest.importorskip("resource")
    live(50)
    usual, old = resource.getrlimit(resource.RLIMIT_FSIZE), Path("loop.npz").read_bytes()
    files("checkpoint_every = 0.001\n" + Direct.FILE)

    def disk(step):
        if step == 0:
            resource.setrlimit(resource.RLIMIT_FSIZE, (Path("loop-record.csv").stat().st_size + 30, usual[1]))
        if step == 200:
            try:
                until(lambda: time.sleep(0.1) or Path("loop-events.jsonl").read_text().count("disk-failed"))
                time.sleep(0.3)
                seen.append(Path("loop.npz").read_bytes() == old)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    seen = []
    first = live(300, disk)
    assert seen == [True]
    assert all(process.remote[first + 25 :])
    np.testing.assert_allclose(record()["heat"], np.add(process.errors, 45), rtol=1e-8)
    assert scream.load("loop.npz").steps == 350
    assert any(os.strerror(errno.EFBIG) in event["message"] for event in events())


def test_a_journal_keeps_the_latest_lines_within_its_limit(tmp_path):
    journal = Journal(tmp_path / "a.csv", "n\n", 20_000)
    for n in range(20_000):
        journal.add(f"{n}\n")
        if n % 77 == 0:
            journal.flush()
            assert sum(part.stat().st_size for part in tmp_path.iterdir()) <= 20_000
    journal.flush()
    kept = pd.concat(map(pd.read_csv, parts_of(journal.path)))["n"].tolist()
    assert kept == list(range(20_000 - len(kept), 20_000))
    assert len(kept) > 0.7 * 20_000 / 6


@pytest.mark.parametrize(("left", "kept"), [("n\n1\n2", "n\n1\n"), ("n\n1\n" + "\0" * 9000, "n\n1\n"), ("\0\0", "n\n")])
def test_a_journal_mends_what_a_power_cut_leaves(tmp_path, left, kept):
    (tmp_path / "a.csv").write_text(left)
    journal = Journal(tmp_path / "a.csv", "n\n", 10**6)
    journal.add("3\n")
    journal.flush(sync=True)
    assert journal.path.read_text() == kept + "3\n"


RIG = """
import time

class Rig:
    def __init__(self, fault):
        self.fault, self.reads = fault, 0

    def read(self):
        self.reads += 1
        if self.reads > 3 and self.fault == "raises":
            raise RuntimeError("the cable is out")
        while self.reads > 3 and self.fault == "hangs" and not Path("released").exists():
            time.sleep(0.01)
        return {"valve": 40} | ({} if self.fault == "absent" else {"heat": 45})

from pathlib import Path
"""


def test_one_loops_trouble_does_not_touch_the_others(process):
    Path("rig.py").write_text(RIG)
    text = 'scenario = "plant.toml"\ntags = { readings = [{ name = "heat" }], applied = [{ name = "valve" }] }\n'
    for name in ("hangs", "raises", "absent", "sound"):
        text += f'[loops.{name}]\npython = {{ link = "rig.py:Rig", options = {{ fault = "{name}" }} }}\n'
    files(text)
    runner = Runner(read_loops("loop.toml"))
    (thread := threading.Thread(target=runner.run)).start()
    try:
        until(lambda: time.sleep(0.05) or (Path("sound-record.csv").exists() and len(record("sound")) > 30))
        assert runner.loops[0].pilot.steps <= 3
    finally:
        Path("released").touch(), runner.stop.set(), thread.join()
    assert {event["code"] for event in events("sound")} <= {"started", "mode-changed", "late", "stopped"}
    assert any("the cable is out" in event["message"] for event in events("raises"))
    assert "tags.readings.1 (name heat) is not among" in events("absent")[0]["message"]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text + "[loops.a]\n[loops.b]\n", "a and b both use name command"),
        (lambda text: 'record = "x.csv"\n' + text + "[loops.a]\n[loops.b]\n", "is also the record of a"),
        (lambda text: 'checkpoint = "plant.toml"\n' + text, "is also an input"),
        (lambda text: text + '[loops."../a"]\n', "a loop's name"),
        (lambda text: text + '[modbus]\nhost = "127.0.0.1"\n', "exactly one of"),
        (lambda text: text.replace("Direct", "Direkt"), "names no class"),
        (lambda text: 'record = "none/x.csv"\n' + text, "folder none does not exist"),
        (lambda text: text + "[modes]\nauto = 0\n", "two modes one value"),
    ],
)
def test_a_wrong_file_is_refused(process, cli, edit, words):
    files(edit(Direct.FILE))
    status, _, errors = cli("live", "loop.toml", "--drive", "--steps", 1)
    assert status == 2
    assert words in errors


def test_driving_needs_a_range_and_a_unit_of_time(process, cli):
    for line, words in (("u_max = 100", "u_min and u_max"), ('time_unit = "s"', "time_unit")):
        files(Direct.FILE, SCENARIO.replace(line, ""))
        assert words in cli("live", "loop.toml", "--drive", "--steps", 1)[2]


def test_a_second_runner_is_refused_until_the_first_is_killed_and_little_is_lost(process, cli):
    with ModbusPlc(process) as plc:
        files("period = 0.05\n" + plc.file)
        Path("other.toml").write_text(plc.file)
        command = [sys.executable, "-m", "scream", "live", "loop.toml", "--drive", "--no-page"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as first:
            try:
                until(lambda: time.sleep(0.01) or len(process.written) > 20, 300)
                for file, what in (("loop.toml", "loop.npz"), ("other.toml", "holding_register 0 of 127.0.0.1")):
                    status, _, errors = cli("live", file, "--drive", "--steps", 1)
                    assert status == 2
                    assert "another runner" in errors
                    assert what in errors
            finally:
                first.send_signal(signal.SIGKILL)
        assert sum(request[0] == 4 for request in plc.requests) - len(record()) <= 1 / 0.05
        assert cli("live", "loop.toml", "--drive", "--steps", 1, "--no-page")[0] == 0


def test_the_manual_lists_every_event():
    manual = (Path(__file__).parents[1] / "docs/cli.md").read_text()
    assert [code for code in LEVELS if f"`{code}`" not in manual] == []


@pytest.mark.parametrize("away", [1, 40, 5000])
def test_a_restart_makes_no_bump_however_old_the_checkpoint(process, live, away):
    first = live(600)
    ordinary, old = moves(process, first + 300).max(), Path("loop.npz").read_bytes()
    live(100 + away % 33, lambda step: setattr(process, "setpoint", 45 + step / 10 * (away > 1)))
    Path("loop.npz").write_bytes(old)
    for _ in range(300 + away):
        process.scan()
    first = live(200)
    assert process.remote[-1]
    assert moves(process, first - 1).max() <= 1.05 * ordinary
