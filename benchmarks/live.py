"""The runner: many loops on one core, kills at random moments, and how often the report's interval is right."""

import contextlib
import itertools
import logging
import math
import multiprocessing
import os
import selectors
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from common import require, show
from scipy.signal import lfilter

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import plcs

from scream.live.crews import Crew
from scream.live.histories import read_record
from scream.live.loops import read_loops
from scream.live.report import Report
from scream.live.runner import Runner

logging.getLogger("scream.live").addHandler(logging.NullHandler())
LIVE = [sys.executable, "-m", "scream", "live", "loop.toml", "--drive", "--no-page"]


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


def load(seed, steps=200_000):
    """A cycle, whose size drifts, on a wandering level."""
    rng, t = np.random.default_rng(seed), np.arange(steps)
    size = 0.1 + 0.03 * np.sin(t / 500 + rng.uniform(0, 7))
    return (size * np.sin(0.15 * t) + lfilter([0.02], [1, -0.8], rng.normal(size=steps))).item


def _serve(listener, loops):
    """PLCs of ten loops each. A loop's plant moves on when it is read."""
    processes, ready = [plcs.Process(load(i, 20_000)) for i in range(loops)], selectors.DefaultSelector()
    ready.register(listener, selectors.EVENT_READ)
    while True:
        for key, _ in ready.select():
            if key.fileobj is listener:
                ready.register(listener.accept()[0], selectors.EVENT_READ)
            elif not (frame := key.fileobj.recv(256)):
                ready.unregister(key.fileobj)
            else:
                unit, function, address, count = struct.unpack(">BBHH", frame[6:12])
                first, reply = 10 * (unit - 1) + address // (3 if function == 16 else 4), frame[6:12]
                if function == 16:
                    for process, values in zip(processes[first:], struct.iter_unpack(">fH", frame[13:]), strict=False):
                        process.command, process.beat = values
                else:
                    for process in (asked := processes[first : first + (count + 3) // 4]):
                        process.scan()
                    data = b"".join(struct.pack(">ff", process.heat, process.valve) for process in asked)
                    reply = frame[6:8] + bytes([2 * count]) + data[: 2 * count]
                key.fileobj.send(frame[:4] + struct.pack(">H", len(reply)) + reply)


def _bare_exchange(port):
    """CPU seconds for pymodbus alone to read and write one loop's tags."""
    from pymodbus.client import ModbusTcpClient

    with ModbusTcpClient("127.0.0.1", port=port) as client:
        start = time.process_time()
        for _ in range(2000):
            client.read_input_registers(0, count=4), client.write_registers(0, [0, 0, 0])
        return (time.process_time() - start) / 2000


def crowd(loops=200, seconds=360):
    """Long enough for each loop to save a checkpoint. The first quarter, which fills the trends, is left out."""
    import psutil

    with scratch(), socket.create_server(("127.0.0.1", 0), backlog=100) as listener:
        port, text = listener.getsockname()[1], 'scenario = "plant.toml"\nperiod = 0.1\n'
        for i in range(loops):
            at, to = 4 * (i % 10), 3 * (i % 10)
            text += f"""[loops.loop{i}]
                modbus = {{ host = "127.0.0.1", port = {port}, unit = {1 + i // 10} }}
                tags.readings = [{{ input_register = {at}, type = "float32" }}]
                tags.applied = [{{ input_register = {at + 2}, type = "float32" }}]
                tags.actions = [{{ holding_register = {to}, type = "float32" }}]
                tags.heartbeat = {{ holding_register = {to + 2}, type = "uint16" }}\n"""
        plcs.files(text)
        (server := multiprocessing.Process(target=_serve, args=(listener, loops), daemon=True)).start()
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(server.pid, {min(cores)})
        os.sched_setaffinity(0, {max(cores)})
        bare, runner, marks = _bare_exchange(port), Runner(read_loops("loop.toml"), drive=True), []

        def mark():
            counts = np.sum([(loop.pilot.steps, loop.pilot.late) for loop in runner.loops], axis=0)
            marks.append((time.monotonic(), time.process_time(), *counts, psutil.Process().memory_info().rss / 1e6))

        runner.run(10 * seconds, mark)
        os.sched_setaffinity(0, cores)
        server.kill()
    marks = np.array([each for each in marks if seconds / 4 < each[0] - marks[0][0] < seconds - 5])
    wall, cpu, steps, late, growth = marks[-1] - marks[0]
    memory = ", ".join(f"{each:.0f}" for each in marks[[0, len(marks) // 2, -1], -1])
    show(
        [
            "loops at 10 Hz",
            "late steps",
            "share of the core",
            "us a step",
            "times pymodbus alone",
            "MB: start, middle, end",
        ],
        [[loops, f"{late / (10 * loops * wall):.3%}", cpu / wall, 1e6 * cpu / steps, cpu / steps / bare, memory]],
    )
    require(few_steps_are_late=late < 0.01 * steps, memory_is_flat=growth < 0.03 * marks[0, -1])


def kills(count=50):
    """The PLC runs in real time. A checkpoint is due every 2 s, so some kills land in a save, and most find it old."""
    rng, process, done, lost, restarts = np.random.default_rng(0), plcs.Process(load(0)), threading.Event(), [], []

    def scanning():
        while not done.wait((0.016 - time.time()) % 0.02):
            plc.scan()

    with scratch(), plcs.ModbusPlc(process) as plc:
        plcs.files("checkpoint_every = 2\n" + plc.file)
        threading.Thread(target=scanning, daemon=True).start()
        for steps in (1500, *rng.integers(1, 250, count)):
            with subprocess.Popen(LIVE, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as runner:
                first = len(process.written)
                while len(process.written) < first + 2 * steps and runner.poll() is None:
                    time.sleep(0.005)
                time.sleep(rng.uniform(0, 0.02))
                require(the_runner_restarts=runner.poll() is None)
                runner.kill()
                killed = time.time()
            lost.append(killed - pd.Timestamp(pd.read_csv("loop-record.csv")["time"].iloc[-1]).timestamp())
            restarts.append(len(process.applied))
        done.set()
    moves = abs(np.diff(process.applied))
    ordinary, after = moves[restarts[0] - 1200 : restarts[0]], moves[restarts[0] :]
    handovers = moves[restarts[0] :][np.diff(np.array(process.remote[restarts[0] :], int)) > 0]
    show(
        [
            "kills",
            "most seconds of record lost",
            "largest move: in steady driving",
            "at a handover",
            "since the first kill",
        ],
        [[count, max(lost[1:]), ordinary.max(), handovers.max(), after.max()]],
    )
    require(a_second_is_lost_at_most=max(lost) <= 1, no_restart_bumps=after.max() <= ordinary.max())


def in_lock_step(process, steps, first_tick=0, held=0, **options):
    """Runs loop.toml on the process, as fast as it can. For the first `held` steps the PLC is in auto."""

    def ticks(*_):
        for tick in itertools.count(first_tick):
            process.mode = plcs.AUTO if tick < first_tick + held else plcs.CASCADE
            process.scan()
            yield 0, tick, 0.02 * tick, math.inf

    with (
        mock.patch.object(plcs.Direct, "process", process),
        mock.patch.object(Crew, "ticks", ticks),
        mock.patch("scream.live.resuming.REALTIME", False),
    ):
        Runner(read_loops("loop.toml"), **options).run(steps)


def reported():
    (plan,) = read_loops("loop.toml")
    return Report(plan.name, read_record(plan.record), plan.scenario)


def trials(count=200, watched=600, steps=4600):
    """The truth is the saving when one controller drives throughout, over the same steps of 30 other seeds."""

    def run(seed, **options):
        with scratch():
            plcs.files(plcs.Direct.FILE)
            process = plcs.Process(load(seed, steps))
            in_lock_step(process, steps, 8000 * seed - watched, watched, **options)
            return reported().cost if options.get("alternate") else process.cost(watched + 100)

    others = range(count, count + 30)
    ours, base = np.mean([run(seed, drive=True) for seed in others]), []
    for process in (plcs.Process(load(seed, steps)) for seed in others):
        for _ in range(steps):
            process.scan()
        base.append(process.cost(watched + 100))
    truth, found = ours / np.mean(base), [run(seed, drive=True, alternate=True) for seed in range(count)]
    held = np.mean([each.least <= truth <= each.most for each in found])
    estimate, width = np.median([(1 - each.ratio, each.most - each.least) for each in found], axis=0)
    show(
        ["trials of 5 pairs", "true saving", "median estimate", "median width", "intervals that hold the truth"],
        [[count, *(f"{each:.1%}" for each in (1 - truth, estimate, width, held))]],
    )
    require(intervals_hold_the_truth=held >= 0.9)


def valve(seeds=6):
    """From the PI's gains alone, with 2% of stiction that is not declared: watch, drive, and report on a trial."""
    model, rows = plcs.SCENARIO[plcs.SCENARIO.index("numerator") : plcs.SCENARIO.index("u_op")], []
    for seed in range(seeds):
        with scratch():
            plcs.files(
                plcs.Direct.FILE, plcs.SCENARIO.replace(model, "unknown = true\n").replace('time = "discrete"', "")
            )
            process, alone = (plcs.Process(load(seed, 9000), stiction=2.0) for _ in range(2))
            in_lock_step(process, 1500)
            in_lock_step(process, 3500, 1500, drive=True)
            in_lock_step(process, 4000, 5600, drive=True, alternate=True)
            for _ in range(5000):
                alone.scan()
            ours, base = (
                abs(np.diff([each.applied[3000:5000], each.stems[3000:5000]])).sum(axis=1) for each in (process, alone)
            )
            rows.append([seed, process.cost(3000, 5000) / alone.cost(3000, 5000), *ours / base, reported().cost.ratio])
    show(["seed", "cost / the PI's", "travel of the command", "of the stem", "cost in the report"], rows)
    worst = np.max(rows, axis=0)
    require(the_cost_is_halved=worst[1] <= 0.5, travel_is_within_twice=max(worst[2:4]) <= 2)


PARTS = {"valve": valve, "trials": trials, "kills": kills, "crowd": crowd}


def main():
    for part in PARTS.values():
        part()


if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
