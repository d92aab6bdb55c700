"""Speed, as ratios to baselines timed in the same run."""

import copy
import functools
import gc
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import numpy as np
from common import SHARED, show
from scipy.linalg import block_diag

import scream
from scream._state import leaves
from scream._stateful import state_of


def problem(n, m, steps=10_000, seed=0):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(n, n))
    plant = scream.Plant(0.9 * A / abs(np.linalg.eigvals(A)).max(), rng.normal(size=(n, m)))
    d = np.sin(np.outer(np.arange(steps), rng.uniform(0.02, 0.5, n))) + 0.3 * rng.normal(size=(steps, n))
    return plant, scream.QuadraticCost(np.eye(n), np.eye(m)), d


def disk_drive(steps):
    """24 lightly damped modes from 60 Hz to 20 kHz, sampled at 50 kHz, with one input and one sensor."""
    rng, rates = np.random.default_rng(0), 2 * np.pi * np.geomspace(60, 20_000, 24)
    A = block_diag(*(rate * np.array([[0, 1], [-1, -0.04]]) for rate in rates))
    B = np.ravel([[0, rng.choice([-1, 1]) * rates[0] ** 2 / rate] for rate in rates])
    plant = scream.Plant.from_continuous(A, B, B, dt=2e-5, C=np.tile([1.0, 0.0], (1, 24)))
    return plant, scream.QuadraticCost.on_outputs(plant, 1, 1e-6), hum(steps)


def room(taps, steps):
    """An impulse response of decaying noise."""
    response = np.random.default_rng(0).normal(size=taps) * np.exp(-4 * np.arange(taps) / taps)
    plant = scream.Plant.from_impulse_response(np.append([0, 0], response[2:]))
    return plant, scream.QuadraticCost.on_outputs(plant, 1, 1.0), hum(steps)


def hum(steps):
    return np.sin(0.1 * np.arange(steps))[:, None] + 0.1 * np.random.default_rng(1).normal(size=(steps, 1))


def paper(memory, radius=100.0):
    steps = 1e-6 * 2.0 ** np.arange(8)
    return lambda plant, cost: scream.ScreamControl(
        plant, cost, memory=memory, step_sizes=steps, meta_rate=1e-3, switching_weight=1, radii=radius
    )


def step_times(make, plant, cost, d, repeats=3):
    """Each step's time from Python in the first of several replays, its least over them, and the readings met."""
    states = scream.simulate(plant, make(plant, cost), d).states
    states = states if plant.C is None else states @ plant.C.T
    times = np.empty((repeats, len(states)))
    gc.disable()
    for row in times:
        step, clock = make(plant, cost).step, time.perf_counter
        for t, x in enumerate(states):
            start = clock()
            step(x)
            row[t] = clock() - start
    gc.enable()
    return times[0], times.min(axis=0), states


def peer_python(name, *requirements):
    """Peers get environments of their own, in the folder that SCREAM_PEERS names."""
    folder = Path(os.environ.get("SCREAM_PEERS", Path(tempfile.gettempdir(), "scream-peers")), name)
    python = folder / "bin/python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True, stderr=subprocess.DEVNULL)
    return python


def deluca_seconds(python, plant, cost, states, memory):
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(f"{scratch}/problem.npz", A=plant.A, B=plant.B, Q=cost.Q, R=cost.R, states=states, memory=memory)
        return float(
            subprocess.check_output([python, Path(__file__).with_name("deluca_step.py"), f"{scratch}/problem.npz"])
        )


def numpy_scream(X, y, step_sizes):
    """Algorithm 1 on the unit ball, vectorised over the pool."""
    index = np.arange(1, len(step_sizes) + 1)
    weights, points, moves = 1 / (index**2 + index), np.zeros((len(index), X.shape[1])), 0.0
    for row, target in zip(X, y, strict=True):
        weights = weights / weights.sum()
        decision = weights @ points
        gradient = (decision @ row - target) * row
        weights = weights * np.exp(-0.01 * (points @ gradient + moves))
        moved = points - np.outer(step_sizes, gradient)
        moved /= np.maximum(np.linalg.norm(moved, axis=1, keepdims=True), 1)
        points, moves = moved, np.linalg.norm(moved - points, axis=1)
    return decision


def seconds(job, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def against_numpy():
    rng, step_sizes = np.random.default_rng(0), 0.01 * 2.0 ** np.arange(1, 8)
    X = rng.normal(size=(20_000, 10)) / 3
    loss = scream.SquaredLoss(X, y := X @ rng.normal(size=10) / 3)

    def learner():
        return scream.Scream(scream.Ball(10, 1), step_sizes=step_sizes, meta_rate=0.01, switching_weight=1)

    def by_hand():
        stepped = learner()
        for gradient in X:
            stepped.update(gradient)
            _ = stepped.decision

    np.testing.assert_allclose(scream.play(learner(), loss).decisions[-1], numpy_scream(X, y, step_sizes), atol=1e-9)
    baseline = seconds(lambda: numpy_scream(X, y, step_sizes))
    jobs = {"Scream, play": lambda: scream.play(learner(), loss), "Scream, from Python": by_hand}
    show(
        ["learner", "us a round", "times faster than NumPy"],
        [(name, 1e6 * (ours := seconds(job)) / len(X), baseline / ours) for name, job in jobs.items()],
    )


def against_deluca():
    cases = {
        "ScreamControl, 2 states, 1 input, memory 5": (paper(5), problem(2, 1), 5),
        "ScreamControl, 8 states, 4 inputs, memory 10": (paper(10), problem(8, 4), 10),
        "the same, every projection active": (paper(10, 1e-7), problem(8, 4), 10),
    }
    if SHARED.is_dir():
        mount = scream.load_scenario(SHARED / "scenarios/engine-mount.toml")
        cases["AutoScreamControl, engine-mount"] = (
            scream.AutoScreamControl,
            (mount.plant, mount.cost, mount.disturbance),
            5,
        )
    else:
        print("engine-mount is skipped: it needs ../shared")
    python, rows = peer_python("deluca", "deluca==0.0.17", "dill"), []  # it does not declare dill
    for name, (make, (plant, cost, d), memory) in cases.items():
        raw, least, states = step_times(make, plant, cost, d)
        tails = [np.percentile(times, 99.9) / np.median(times) for times in (raw, least)]
        rows.append(
            (name, 1e6 * np.median(raw), deluca_seconds(python, plant, cost, states, memory) / np.median(raw), *tails)
        )
    show(
        ["step from Python", "median us", "times faster than deluca", "99.9% / median", "the same, least of 3 replays"],
        rows,
    )


def growth(steps=400):
    """The last column is the step over a product with a dense matrix of as many bytes as the controller holds."""
    auto, rows = scream.AutoScreamControl, []
    auto(*problem(1, 1)[:2])
    for name, make, (plant, cost, d) in (
        ("2 states, 1 input", auto, problem(2, 1, steps)),
        ("10 states, 3 inputs", auto, problem(10, 3, steps)),
        ("100 states, 3 inputs", auto, problem(100, 3, steps)),
        ("40 states, 20 inputs", auto, problem(40, 20, steps)),
        ("disk drive, 48 states", auto, disk_drive(steps)),
        ("the same, order=32", functools.partial(auto, order=32), disk_drive(steps)),
        *((f"{taps} taps", auto, room(taps, steps)) for taps in (64, 128, 256, 512)),
        ("ScreamControl, 10 states, memory 10", paper(10, 0.05), problem(10, 3, steps)),
        ("ScreamControl, 100 states, memory 10", paper(10, 0.05), problem(100, 3, steps)),
        ("ScreamControl, 10 states, memory 100", paper(100, 0.05), problem(10, 3, steps)),
    ):
        start = time.process_time()
        new = make(plant, cost)
        setup, size = time.process_time() - start, sum(part.nbytes for _, part in leaves(state_of(new)))
        step = np.median(step_times(lambda *_, new=new: copy.deepcopy(new), plant, cost, d)[1])
        matrix = np.ones((math.isqrt(size // 8),) * 2)
        product = seconds(functools.partial(np.dot, matrix, matrix[0].copy()), 200)
        rows.append((name, 1e6 * step, size / 1024, setup, step / product))
    show(["controller", "median us a step", "kB", "s to construct", "products"], rows)
    taps = {row[0]: row[1:3] for row in rows}
    return (np.array(taps["512 taps"]) < 4 * np.array(taps["128 taps"])).all()


def starting():
    """CPU seconds of a new process."""
    with tempfile.TemporaryDirectory() as cache:

        def timed(arguments):
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            command, environment = [sys.executable, *arguments], os.environ | {"SCREAM_CACHE_DIR": cache}
            subprocess.run(command, env=environment, check=True, capture_output=True)
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

        def with_cache(arguments, spoil):
            for entry in Path(cache).glob("*/*"):
                spoil(entry)
            return timed(arguments)

        first_step = "import scream; scream.AutoScreamControl(scream.Plant(1, 1), scream.QuadraticCost(1, 1)).step(1)"
        jobs = {
            "a first step from Python": ["-c", first_step],
            "scream run building": ["-m", "scream", "run", "building"],
        }
        states = Path.unlink, lambda _: None, lambda entry: entry.write_bytes(entry.read_bytes()[:-100])
        rows = [(name, *(with_cache(arguments, spoil) for spoil in states)) for name, arguments in jobs.items()]
    show(["CPU seconds", "empty cache", "full cache", "damaged cache"], rows)
    return all(row[1] < 10 for row in rows)


def main():
    against_numpy()
    against_deluca()
    if short := [part.__name__ for part in (growth, starting) if not part()]:
        sys.exit(f"Falls short: {', '.join(short)}")
