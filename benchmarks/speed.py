"""Speed, as ratios to baselines timed in the same run."""

import gc
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import venv
from pathlib import Path

import numpy as np
from common import SHARED, show

import scream


def problem(n, m, steps=10_000, seed=0):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(n, n))
    plant = scream.Plant(0.9 * A / abs(np.linalg.eigvals(A)).max(), rng.normal(size=(n, m)))
    d = np.sin(np.outer(np.arange(steps), rng.uniform(0.02, 0.5, n))) + 0.3 * rng.normal(size=(steps, n))
    return plant, scream.QuadraticCost(np.eye(n), np.eye(m)), d


def paper(memory, radius=100.0):
    steps = 1e-6 * 2.0 ** np.arange(8)
    return lambda plant, cost: scream.ScreamControl(
        plant, cost, memory=memory, step_sizes=steps, meta_rate=1e-3, switching_weight=1, radii=radius
    )


def step_times(make, plant, cost, d, repeats=3):
    """Each step's time from Python in the first of several replays, its least over them, and the states met."""
    states = scream.simulate(plant, make(plant, cost), d).states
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


def deluca_python():
    """deluca gets an environment of its own. It imports packages that it does not declare."""
    folder = Path(os.environ.get("DELUCA_ENV", Path(tempfile.gettempdir(), "scream-benchmark-deluca")))
    python = folder / "bin/python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "deluca==0.0.17", "dill"], check=True, stderr=subprocess.DEVNULL
    )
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
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return np.median(times)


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
    python, rows = deluca_python(), []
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


def growth():
    rows = []
    for name, make, size in (
        ("auto, 10 states, 3 inputs, 2,000 steps", scream.AutoScreamControl, (10, 3, 2000)),
        ("auto, 20,000 steps", scream.AutoScreamControl, (10, 3, 20_000)),
        ("auto, 100 states", scream.AutoScreamControl, (100, 3, 2000)),
        ("ScreamControl, the same, memory 10", paper(10, 0.05), (10, 3, 2000)),
        ("ScreamControl, 20,000 steps", paper(10, 0.05), (10, 3, 20_000)),
        ("ScreamControl, 100 states", paper(10, 0.05), (100, 3, 2000)),
        ("ScreamControl, memory 100", paper(100, 0.05), (10, 3, 2000)),
    ):
        plant, cost, d = problem(*size)
        controller = make(plant, cost)
        took = seconds(lambda: scream.simulate(plant, controller, d), 1)  # noqa: B023
        tracemalloc.start()
        scream.simulate(plant, make(plant, cost), d)
        rows.append((name, 1e6 * took / len(d), tracemalloc.get_traced_memory()[1] / 1e6))
        tracemalloc.stop()
    show(["simulate", "us a step", "peak MB"], rows)


def starting():
    with tempfile.TemporaryDirectory() as cache:

        def command(*arguments):
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            return lambda: subprocess.run(
                [sys.executable, "-m", "scream", *arguments], env=environment, check=True, capture_output=True
            )

        rows = [("scream run building, the first time", seconds(command("run", "building"), 1))]
        for arguments in ("run building", "run building --controller auto", "--help"):
            rows.append((f"scream {arguments}", seconds(command(*arguments.split()), 3)))
    show(["command", "seconds"], rows)


def main():
    against_numpy()
    against_deluca()
    growth()
    starting()
