"""The exported C: on an emulated Cortex-M, cut down, for a large plant, beside TinyMPC, and over 1e8 steps."""

import copy
import functools
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import generated
import numpy as np
from common import show
from planner import limited, tuned_bandwidth
from quality import LOST
from scipy.linalg import block_diag
from speed import hum, peer_python

import scream
from scream._stateful import state_of
from scream.control.adaptive.efforts import EFFORTS, FULL
from scream.control.adaptive.plan.planner import HORIZON, is_fragile

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import targets

SINGLE, SMALL = {"precision": "single"}, {"memory": 16 * 1024, "instructions": 30_000}
OPTIMISED = ("-O3", "-march=native", "-ffp-contract=fast")


def cost_of(controller, record):
    return scream.simulate(controller.plant, copy.deepcopy(controller), record).total_cost


def arm(folder):
    """The engine-mount with its rate limit, from a fresh start on the emulator."""
    (plant, cost, record, limits), rows, holds = limited("engine-mount", "rate"), [], True
    auto, lqr = scream.AutoScreamControl(plant, cost, **limits), scream.LQR(plant, cost)
    full = cost_of(auto, record)
    for name, controller, core, options in (
        ("default, double", auto, "cortex-m7", {}),
        ("default, single", auto, "cortex-m4", SINGLE),
        ("in 16 kB", auto, "cortex-m4", SINGLE | {"memory": SMALL["memory"]}),
        ("in 16 kB and 30,000 instructions", auto, "cortex-m4", SINGLE | SMALL),
        ("LQR with no limit", lqr, "cortex-m4", SINGLE),
    ):
        export = scream.export_c(controller, folder, **options)
        targets.write_plant(folder, export.controller, record)
        found = targets.on_arm(folder, core)
        counts, sizes = found["instructions"], (found["stack"], found["ram"], found["flash"])
        rows.append(
            (name, core, np.median(counts), max(counts), str(export.instructions), *sizes, found["costs"][0] / full)
        )
        holds &= abs(found["costs"][0] / cost_of(export.controller, record) - 1) < 0.02
        holds &= max(counts) <= (export.instructions or np.inf)
    show(["export", "core", "median", "worst", "bound", "stack", "RAM", "flash", "cost / the full controller's"], rows)
    return holds


def halves(folder):
    """From the reading to the action, on the engine-mount with no limit."""
    plant, cost, record, _ = limited("engine-mount", "rate")
    rows, auto = [], scream.AutoScreamControl(plant, cost)
    for name, controller, options in (
        ("LQR", scream.LQR(plant, cost), {}),
        ("default", auto, {}),
        ("fitted", auto, SMALL),
    ):
        targets.write_plant(folder, scream.export_c(controller, folder, **SINGLE, **options).controller, record)
        whole, urgent = targets.on_arm(folder, "cortex-m4"), targets.on_arm(folder, "cortex-m4", "-DHALVES", built=True)
        counts, step = np.array(urgent["instructions"]), np.median(whole["instructions"])
        quick = np.mean(counts <= 3 * (rows[0][1] if rows else step))
        rows.append((name, step, np.median(counts), f"{quick:.3f}", f"{urgent['costs'][0] / whole['costs'][0]:.3f}"))
    show(["export", "step", "act", "share of acts within 3 times LQR's step", "cost / that of whole steps"], rows)
    return all(row[2] <= 3 * rows[0][1] for row in rows)


def cut_down(_, seeds=(*range(1, 169, 2), *range(3003, 5403, 12))):
    """What an effort costs over the full controller, on fresh plants with tight limits, many of them unstable."""
    choices = {f"effort={each}": (each, EFFORTS[each].order) for each in (8, 3)} | {"order=16": (FULL, 16)}
    ratios = {"unstable, with a limit": [], "the rest": []}
    for seed in seeds:
        _, plant, cost, record, limits = generated.tight_limits(seed)

        def paid(controller, record=record[:2000]):
            try:
                with warnings.catch_warnings(action="ignore", category=scream.ScreamWarning):
                    return cost_of(controller, record)
            except scream.DivergenceError:
                return np.inf

        make = functools.partial(scream.AutoScreamControl, plant, cost, **limits, learn_plant=False)
        if (whole := paid(full := make())) < LOST * paid(scream.LQR(plant, cost)):
            cut = [paid(make(effort=effort, order=order // plant.E.shape[1])) for effort, order in choices.values()]
            [*ratios.values()][not is_fragile(state_of(full).policy.planner)].append(np.array(cut) / whole)
    rows = [
        (kind, name, len(each), np.median(each), *((each > most).sum() for most in (1.15, 2, LOST)))
        for kind, found in ratios.items()
        for name, each in zip(choices, np.array(found).T, strict=True)
    ]
    show(["plants", "cut to", "cases", "median", "above 1.15", "above 2", "lost"], rows)
    return all(row[3] <= 1.15 for row in rows)


def large(folder):
    """40 lightly damped modes, 2 inputs and 1 sensor, beside their own LQG. The readings are those of its loop."""
    rng, rates, rows = np.random.default_rng(0), 2 * np.pi * np.geomspace(60, 20_000, 40), []
    A = block_diag(*(rate * np.array([[0, 1], [-1, -0.04]]) for rate in rates))
    B = np.kron(rng.choice([-1, 1], (40, 2)) * rates[0] ** 2 / rates[:, None], [[0], [1]])
    plant = scream.Plant.from_continuous(A, B, B[:, :1], dt=2e-5, C=np.tile([1.0, 0.0], (1, 40)))
    cost, record = scream.QuadraticCost.on_outputs(plant, 1, [1e-6, 1e-6]), hum(4000)
    for name, controller in (
        ("LQG", scream.LQR(plant, cost)),
        ("default", scream.AutoScreamControl(plant, cost)),
        ("effort=6, order=64", scream.AutoScreamControl(plant, cost, effort=6, order=64)),
        ("effort=2, order=16", scream.AutoScreamControl(plant, cost, effort=2, order=16)),
        ("the same, possible_plants=[]", scream.AutoScreamControl(plant, cost, effort=2, order=16, possible_plants=[])),
    ):
        run = scream.simulate(plant, copy.deepcopy(controller), record)
        scream.export_c(controller, folder)
        seconds = targets.replay(folder, run.states @ plant.C.T, run.actions, OPTIMISED)
        rows.append((name, 1e6 * seconds, seconds / (rows[0][1] / 1e6 if rows else seconds), run.total_cost))
    show(["export", "us a step", "over LQG's", "cost"], rows)
    return min(row[2] for row in rows[1:]) <= 5


def tinympc(folder):
    """TinyMPC gets the horizon of our planner, the best of six rho, and a disturbance estimate tuned in hindsight."""
    plant, cost, record, limits = limited("engine-mount", "magnitude")
    auto, python = scream.AutoScreamControl(plant, cost, **limits), peer_python("mpc", "tinympc==0.0.8")
    theirs = _run_tinympc(python, folder, auto, record, tuned_bandwidth(plant, cost, record, limits))
    found = {f"TinyMPC, at most {most} iterations": run for most, run in theirs.items()}
    for name, options in (("ours", {}), ("ours, effort=6, order=64", {"effort": 6, "order": 64})):
        scream.export_c(scream.AutoScreamControl(plant, cost, **limits, **options), folder)
        targets.write_plant(folder, auto, record, replays=10)
        found[name] = targets.on_host(folder, OPTIMISED)
    show(
        ["code", "mean us a step", "cost"], [(name, 1e6 * run["seconds"], *run["costs"]) for name, run in found.items()]
    )
    cheapest = min(run["costs"] for run in theirs.values())
    return any(run["costs"] < cheapest and run["seconds"] < theirs[3]["seconds"] for run in found.values())


def _run_tinympc(python, folder, controller, record, bandwidth):
    """It takes diagonal weights only, so it gets the state in the axes of Q."""
    plant, cost, (n, m) = controller.plant, controller.cost, controller.plant.B.shape
    balance, (weights, axes) = np.hstack([np.eye(n) - plant.A, -plant.B]), np.linalg.eigh(cost.Q)
    conditions = np.block([[cost.joint, balance.T], [balance, np.zeros((n, n))]])
    steady = np.linalg.solve(conditions, np.eye(2 * n + m, n, -n - m))
    states = scream.simulate(plant, copy.deepcopy(controller), record[:200]).states
    problem = {"A": axes.T @ plant.A @ axes, "B": axes.T @ plant.B, "Q": np.diag(weights), "R": cost.R}
    limits = {"u_min": controller.u_min, "u_max": controller.u_max}
    np.savez(folder / "problem.npz", **problem, **limits, horizon=HORIZON, states=states @ axes)
    subprocess.run([python, Path(__file__).with_name("export_tinympc.py"), folder], check=True, capture_output=True)
    own = folder / "adapter"
    own.mkdir(exist_ok=True)
    (own / "ctl.h").write_text(
        f"typedef double ctl_real;\ntypedef int ctl;\n#define CTL_INPUTS {m}\n#define BANDWIDTH {bandwidth}\n"
        '#ifdef __cplusplus\nextern "C" {\n#endif\nvoid ctl_init(ctl *);\n'
        "int ctl_step(ctl *, const double *, double *);\n"
        "#ifdef __cplusplus\n}\n#endif\n"
    )
    more = {"STEADY_X": steady[:n], "STEADY_U": steady[n : n + m], "ROTATION": axes.T}
    targets.write_plant(own, controller, record, replays=10, **more)
    compiler = ["c++", *OPTIMISED, "-DNDEBUG", "-std=c++17", "-w", "-I..", "-I../include", "-I../include/Eigen", "-I."]
    if not (own / "admm.o").exists():
        targets.run(own, *compiler, "-c", "../tinympc/admm.cpp", "../tinympc/rho_benchmark.cpp")
    targets.run(own, "cc", "-O2", "-I.", "-c", targets.LOOP)
    adapter = Path(__file__).with_name("export_tinympc.cpp").resolve()
    targets.run(own, *compiler, "-O0", "-c", "../src/tiny_data.cpp")  # only data, which is slow to optimise
    targets.run(own, *compiler, adapter, "admm.o", "rho_benchmark.o", "tiny_data.o", "loop.o", "-o", "loop")
    return {most: json.loads(targets.run(own, "env", f"ITERATIONS={most}", "./loop")) for most in (3, 10, 100)}


def endurance(folder):
    """One record is played again and again in single precision, so a drift would show in the cost of a pass."""
    plant, cost, record, _ = limited("engine-mount", "magnitude")
    export = scream.export_c(scream.AutoScreamControl(plant, cost, order=16), folder, precision="single")
    targets.write_plant(folder, export.controller, record, passes=10**8 // len(record))
    found, twin = targets.on_host(folder), export.controller
    python = scream.simulate(plant, twin, np.tile(record, (200, 1))).costs.reshape(200, -1).sum(axis=1)[100:].mean()
    shares = np.array(found["costs"][100:]) / python
    figures = shares[:100].mean(), shares[-100:].mean(), shares.min(), shares.max(), found["saving"], twin.saving
    header = ["passes 101 to 200, over Python's", "the last 100", "least", "most", "saving", "Python's saving"]
    show(header, [[f"{figure:.5f}" for figure in figures]])
    return abs(shares - 1).max() < 0.01 and abs(found["saving"] - twin.saving) < 0.01


def main(*parts):
    for part in parts or (arm, halves, cut_down, tinympc, large):
        with tempfile.TemporaryDirectory() as scratch:
            if not part(Path(scratch)):
                sys.exit(f"{part.__name__} falls short")
