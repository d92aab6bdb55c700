"""The planner beside DAQP and OSQP on the same problems, and the whole step beside do-mpc."""

import copy
import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import SHARED, show
from scipy import sparse
from speed import peer_python, step_times

import scream
from scream._compile import bind
from scream._stateful import state_of
from scream.control.adaptive.plan.planner import HORIZON
from scream.control.adaptive.plan.solver import UNNEEDED, solve
from scream.control.baselines.mpc import OffsetFreeMPC

REPLAYS = 3  # a step's time is its least over these, which leaves out the system's interruptions
STEPS = 300


def limited(name, kind):
    """A shared scenario's plant, cost and record, with one kind of limit."""
    scenario = scream.load_scenario(SHARED / f"scenarios/{name}.toml")
    cases = json.loads((SHARED / "scenarios/limits.json").read_text())
    case = next(case for case in cases if (case["scenario"], case["kind"]) == (name, kind))
    limits = {
        key: [(-np.inf if key.endswith("min") else np.inf) if each is None else each for each in values]
        for key, values in case["limits"].items()
    }
    return scenario.plant, scenario.cost, scenario.disturbance[: case["steps"]], limits


def tuned_bandwidth(plant, cost, record, limits):
    """The best, in hindsight, for offset-free MPC."""

    def total(bandwidth):
        return scream.simulate(plant, OffsetFreeMPC(plant, cost, bandwidth=bandwidth, **limits), record).total_cost

    return min((1.0, 0.3, 0.1, 0.03, 0.01, 0.001), key=total)


def problems(name, kind):
    """The solver as new, the bounds that it was given at each step of a closed loop, and where a limit bound."""
    plant, cost, record, limits = limited(name, kind)
    controller, x, bounds, binds = scream.AutoScreamControl(plant, cost, **limits), np.zeros(len(plant.A)), [], []
    qp = state_of(controller).policy.planner.solver
    new = copy.deepcopy(qp)
    for d in record:
        x = plant.A @ x + plant.B @ controller.step(x) + plant.E @ d
        bounds.append((qp.lowest.copy(), qp.highest.copy()))
        binds.append(qp.now["status"][0] != UNNEEDED)
    return new, np.array(bounds), np.array(binds)


def ours(qp, bounds):
    """The time includes the call from Python. The others report their own, without it."""
    qp = copy.deepcopy(qp)
    run = bind(solve, qp)
    for qp.lowest[:], qp.highest[:] in bounds:
        start = time.perf_counter()
        run()
        yield time.perf_counter() - start, qp.v.copy()


def written_out(qp, bounds):
    """The shortest z with bounds on M z, in rows of unit length. A soft row has a further entry of z, its excess."""
    moved = qp.scales > 0
    M = np.hstack([qp.scales[:, None] * qp.rows, np.diag(np.sqrt(qp.softness))[:, qp.softness > 0]])
    return M[moved], np.clip(bounds[:, :, moved] * qp.scales[moved], -1e30, 1e30).copy(order="C")


def with_daqp(qp, bounds):
    import daqp

    (M, bounds), model = written_out(qp, bounds), daqp.Model()
    model.setup(np.eye(M.shape[1]), np.zeros(M.shape[1]), M, bounds[0, 1], bounds[0, 0])
    for lowest, highest in bounds:
        model.update(bupper=highest, blower=lowest)
        z, _, _, info = model.solve()
        yield info["solve_time"], z[: len(qp.v)].copy()


def with_osqp(qp, bounds):
    import osqp

    (M, bounds), model = written_out(qp, bounds), osqp.OSQP()
    size = M.shape[1]
    model.setup(sparse.identity(size, format="csc"), np.zeros(size), sparse.csc_matrix(M), *bounds[0], verbose=False)
    for lowest, highest in bounds:
        model.update(l=lowest, u=highest)
        found = model.solve(raise_error=False)
        yield found.info.solve_time, found.x[: len(qp.v)].copy()


def solvers():
    """Each is warm-started, with its default settings. Only the steps at which a limit binds count."""
    rows, holds = [], True
    for name, kind in (
        ("engine-mount", "magnitude"),
        ("engine-mount", "rate"),
        ("cooling", "state"),
        ("cooling", "rate"),
    ):
        (qp, bounds, binds), cells, answers = problems(name, kind), [], []
        for solver in (ours, with_daqp, with_osqp):
            runs = [list(solver(qp, bounds)) for _ in range(REPLAYS)]
            times = 1e6 * np.min([[took for took, _ in run] for run in runs], axis=0)[binds]
            answers.append(np.array([v for _, v in runs[0]])[binds])
            cells.append(f"{np.median(times):.1f}, {times.max():.0f}")
        gaps = [abs(each - answers[1]).max() / abs(answers[1]).max() for each in answers[::2]]
        rows.append((f"{name}, {kind}", len(qp.v), binds.sum(), *cells, *(f"{gap:.0e}" for gap in gaps)))
        holds &= gaps[0] < 1e-4
    times = [f"{solver}: median, worst us" for solver in ("ours", "DAQP", "OSQP")]
    show(["problem", "variables", "solves", *times, "our gap from DAQP", "OSQP's"], rows)
    return holds


def whole_step():
    plant, cost, record, limits = limited("engine-mount", "magnitude")
    record, make = record[-STEPS:], functools.partial(scream.AutoScreamControl, **limits)
    with tempfile.TemporaryDirectory() as scratch:
        problem = {"A": plant.A, "B": plant.B, "E": plant.E, "Q": cost.Q, "R": cost.R, "P": scream.lqr(plant, cost)[1]}
        settings = {"horizon": HORIZON, "bandwidth": tuned_bandwidth(plant, cost, record, limits)}
        np.savez(f"{scratch}/problem.npz", **problem, **limits, **settings, record=record)
        command = [peer_python("mpc", "do-mpc==5.1.2"), Path(__file__).with_name("planner_do_mpc.py")]
        done = subprocess.run([*command, f"{scratch}/problem.npz"], check=True, capture_output=True)
    theirs = json.loads(done.stdout.splitlines()[-1])
    own = (
        step_times(make, plant, cost, record, REPLAYS)[1],
        scream.simulate(plant, make(plant, cost), record).total_cost,
    )
    found = {"AutoScreamControl": own, "do-mpc": (theirs["times"], theirs["cost"])}
    rows = [(name, 1e6 * np.median(times), 1e6 * max(times), total) for name, (times, total) in found.items()]
    show(["step from Python", "median us", "worst us", "cost"], rows)


def main():
    if not solvers():
        sys.exit("The planner's answers differ from DAQP's.")
    whole_step()
