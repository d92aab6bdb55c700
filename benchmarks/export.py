"""The exported C: within a memory limit, on an emulated Cortex-M, over 1e8 steps, and beside TinyMPC."""

import copy
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import SHARED, show
from planner import limited, tuned_bandwidth
from speed import peer_python

import scream
from scream.control.adaptive.plan.planner import HORIZON

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import targets

SMALL = 32 * 1024
OPTIMISED = ("-O3", "-march=native")


def cost_of(controller, record):
    return scream.simulate(controller.plant, copy.deepcopy(controller), record).total_cost


def memory(folder):
    """The whole record from a fresh start, in single precision, over the full controller's cost in Python."""
    mount, rows = scream.load_scenario(SHARED / "scenarios/engine-mount.toml"), []
    full = scream.AutoScreamControl(mount.plant, mount.cost)
    for limit in (None, SMALL, 20 * 1024):
        export = scream.export_c(full, folder, precision="single", memory=limit)
        targets.write_plant(folder, export.controller, mount.disturbance)
        share = targets.on_host(folder)["costs"][0] / cost_of(full, mount.disturbance)
        rows.append((str(limit), export.controller.order, export.ram, f"{share:.4f}"))
    show(["memory=", "order", "RAM", "cost / the full controller's"], rows)
    return float(rows[1][-1]) <= 1.1


def arm(folder):
    """Each learns for 2,000 steps in Python, and runs the next 2,000 on the emulator."""
    (plant, cost, record, limits), rows, holds = limited("engine-mount", "rate"), [], True
    auto, lqr = scream.AutoScreamControl(plant, cost, **limits), scream.LQR(plant, cost)
    scream.simulate(plant, auto, record[:2000])
    for name, controller, core, options in (
        ("default, double", auto, "cortex-m7", {}),
        ("default, single", auto, "cortex-m4", {"precision": "single"}),
        ("the same in 32 kB", auto, "cortex-m4", {"precision": "single", "memory": SMALL}),
        ("frozen, single", auto, "cortex-m4", {"precision": "single", "frozen": True}),
        ("LQR with no limit, single", lqr, "cortex-m4", {"precision": "single"}),
    ):
        export = scream.export_c(controller, folder, **options)
        targets.write_plant(folder, export.controller, record[2000:])
        found = targets.on_arm(folder, core)
        counts, gap = found["instructions"], abs(found["costs"][0] / cost_of(export.controller, record[2000:]) - 1)
        sizes = found["stack"], found["ram"], found["flash"]
        rows.append((name, core, np.median(counts), max(counts), *sizes, gap))
        holds &= gap < 0.02
    show(["export", "core", "median", "worst", "stack", "RAM", "flash", "change in cost from Python's"], rows)
    return holds


def tinympc(folder):
    """TinyMPC gets the horizon of our planner, the best of six rho, and a disturbance estimate tuned in hindsight."""
    plant, cost, record, limits = limited("engine-mount", "magnitude")
    auto, python = scream.AutoScreamControl(plant, cost, **limits), peer_python("mpc", "tinympc==0.0.8")
    theirs = _run_tinympc(python, folder, auto, record, tuned_bandwidth(plant, cost, record, limits))
    found = {f"TinyMPC, at most {most} iterations": run for most, run in theirs.items()}
    for order in (auto.order, 16):
        scream.export_c(scream.AutoScreamControl(plant, cost, **limits, order=order), folder)
        targets.write_plant(folder, auto, record, replays=3)
        found[f"ours, order={order}"] = targets.on_host(folder, OPTIMISED)
    show(
        ["code", "mean us a step", "cost"], [(name, 1e6 * run["seconds"], *run["costs"]) for name, run in found.items()]
    )
    return found[f"ours, order={auto.order}"]["costs"] < min(run["costs"] for run in theirs.values())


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
    targets.write_plant(own, controller, record, replays=3, **more)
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
    for part in parts or (memory, arm, tinympc):
        with tempfile.TemporaryDirectory() as scratch:
            if not part(Path(scratch)):
                sys.exit(f"{part.__name__} falls short")
