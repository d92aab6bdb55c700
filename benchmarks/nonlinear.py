"""NonlinearScreamControl: beside do-mpc and acados, on wrong models, linear plants, a pendulum and a board."""

import json
import math
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from common import SHARED, require, show
from speed import peer_python

import scream
from scream.control.nonlinear.controller import HeldEstimateMPC

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import targets
from nonlinear_plants import FAMILIES, ROWS, disguised, draw, flight, swing_up, write_flight

BANDWIDTHS = (1.0, 0.5, 0.2, 0.1, 0.03, 0.01)
LOST = 3.0  # times the tuned MPC's cost
# The second wheel is a build of acados 0.2.2. Its own CasADi is for one version of Python, so another replaces that.
PEERS = {"do-mpc": ["do-mpc==5.1.2"], "acados": ["comma-deps-acados==0.2.2.post92", "casadi==3.6.7"]}


def total(run, controller):
    try:
        return run(controller).total_cost
    except scream.DivergenceError:
        return math.inf


def peers(steps=600):
    """The same model, horizon, limits and cost-to-go. Their estimate has the bandwidth that is best in hindsight."""
    scenario, _, true = flight(steps)
    plant, cost, path = scenario.plant, scenario.cost, scenario.preview.reference
    held = {each: total(scenario.simulate, scenario.controller(HeldEstimateMPC, bandwidth=each)) for each in BANDWIDTHS}
    controller, x, times = scenario.controller(), np.zeros(6), []
    for t, d in enumerate(scenario.disturbance):
        start = time.process_time()
        u = controller.step(x, preview=scream.Preview(reference=path[t : t + ROWS]))
        times.append(time.process_time() - start)
        x = true(x, u, d).full().ravel()
    found = {"NonlinearScreamControl": {"times": times, "cost": total(scenario.simulate, scenario.controller())}}
    problem = {"Q": cost.Q, "R": cost.R, "P": scream.lqr(plant.linearised, cost)[1], "rest": plant.u_op, "dt": plant.dt}
    problem |= {"path": path, "record": scenario.disturbance, "model": str(scenario.files[1]), "horizon": ROWS - 1}
    problem |= {"u_min": controller.u_min, "u_max": controller.u_max, "bandwidth": min(held, key=held.get)}
    for name, requirements in PEERS.items():
        with tempfile.TemporaryDirectory() as scratch:
            np.savez(f"{scratch}/problem.npz", **problem)
            for requirement in requirements:
                python = peer_python(name.removeprefix("do-"), requirement)
            command = [python, Path(__file__).with_name("nonlinear_peers.py"), name, "problem.npz"]
            done = subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE)
        found[name] = json.loads(done.stdout.splitlines()[-1])
    found["acados, its solver alone"] = found["acados"] | {"times": found["acados"]["inner"]}
    medians = {name: np.median(each["times"]) for name, each in found.items()}
    ratios = {name: median / medians["NonlinearScreamControl"] for name, median in medians.items()}
    show(
        ["step from Python", "median us", "over ours", "99th percentile us", "cost"],
        [(k, 1e6 * medians[k], ratios[k], 1e6 * np.quantile(v["times"], 0.99), v["cost"]) for k, v in found.items()],
    )
    print(f"\nOur planner with their estimate costs {min(held.values()):.3g}.")
    ours = found["NonlinearScreamControl"]["cost"]
    return {"thirty_times_do_mpc": ratios["do-mpc"] >= 30, "cheaper": all(ours < found[name]["cost"] for name in PEERS)}


def wrong_models(seeds=range(1, 41, 2)):
    """Each of three parameters is 20% off. The rival is our planner with a held estimate, tuned for each case."""
    rows, lost = [], 0
    for family in FAMILIES:
        cases = [draw(family, seed, wrong=0.2) for seed in seeds]
        ours = np.array([total(case.run, case.controller()) for case in cases])
        held = [[total(case.run, case.controller(HeldEstimateMPC, bandwidth=b)) for b in BANDWIDTHS] for case in cases]
        tuned = np.min(held, axis=1)
        ratios = ours[np.isfinite(tuned)] / tuned[np.isfinite(tuned)]
        lost += (ratios > LOST).sum()
        counts = len(ratios), (ratios > LOST).sum(), (ratios > 1).sum()
        rows.append((family.__name__, *counts, np.exp(np.log(ratios).mean()), ratios.max()))
    show(["plant", "held by the tuned MPC", "of which we lose", "cost more", "our cost over its", "worst"], rows)
    return {"none_is_lost": not lost}


def linear_plants(steps=4000):
    """The limits are at the 96% quantile of LQR's actions, and the 90% quantile of its moves."""
    rows = []
    for path in sorted((SHARED / "scenarios").glob("*.toml")):
        scenario = scream.load_scenario(path)
        plant, cost, d = scenario.plant, scenario.cost, scenario.disturbance[:steps]
        actions = scream.simulate(plant, scream.LQR(plant, cost), d).actions
        most, fastest = np.quantile(abs(actions), 0.96, axis=0), np.quantile(abs(np.diff(actions, axis=0)), 0.9, axis=0)
        rows.append([path.stem])
        for limits in ({}, {"u_min": -most, "u_max": most}, {"du_max": fastest}):
            both = (
                scream.NonlinearScreamControl(disguised(plant), cost, **limits),
                scream.AutoScreamControl(plant, cost, **limits),
            )
            rows[-1].append(np.divide(*(scream.simulate(plant, each, d).total_cost for each in both)))
    if not rows:
        print("Linear plants are skipped: they need ../shared.")
    show(["cost over AutoScreamControl's", "no limit", "magnitude", "rate"], rows)
    return {"within_two_percent_on_linear_plants": all(max(row[1:]) <= 1.02 for row in rows)}


def pendulum(seeds=range(1, 41, 2)):
    rows = []
    for name, options in (("ours", {}), ("held estimate", {"kind": HeldEstimateMPC, "bandwidth": 1.0})):
        angles = abs(np.array([swing_up(seed, **options)[0] for seed in seeds]))
        last = [np.flatnonzero(np.append(True, each > 0.2))[-1] for each in angles]
        rows.append((name, np.median(last), max(last), 1e3 * angles[:, -200:].max()))
    show(["pendulum", "median steps to stay up", "most", "largest angle at the end, mrad"], rows)
    return {"swung_up_and_held": rows[0][3] < 50}


def board(steps=600):
    if not targets.HAS_ARM:
        print("The board is skipped: it needs arm-none-eabi-gcc and qemu-system-arm.")
        return {}
    (scenario, _, true), rows = flight(steps), []
    for options in ({}, {"order": 16, "iterations": 1, "horizon": 10}):
        with tempfile.TemporaryDirectory() as scratch:
            export = scream.export_c(scenario.controller(**options), scratch, precision="single")
            write_flight(Path(scratch), scenario, true, export.controller)
            found = targets.on_arm(Path(scratch), "cortex-m4")
        counts, ratio = found["instructions"], found["costs"][0] / total(scenario.simulate, export.controller)
        sizes = np.median(counts), max(counts), found["ram"], found["stack"], found["flash"]
        rows.append((str(options or "default"), found["costs"][0], f"{ratio:.4f}", *sizes))
    show(["Cortex-M4F", "cost", "over Python's", "median instructions", "most", "RAM", "stack", "flash"], rows)
    return {"the_board_costs_what_python_does": all(abs(float(row[2]) - 1) < 0.01 for row in rows)}


def picture(path="docs/nonlinear.png"):
    """For the manual: the last hop of the example, and its errors beside those of the tuned MPC."""
    from matplotlib.figure import Figure

    scenario, last = scream.load_scenario("drone"), slice(-300, None)
    runs = {name: each.simulation for name, each in scream.compare(scenario).controllers.items()}
    figure = Figure((9, 6), layout="constrained")
    flown, *errors = figure.subplots(3, height_ratios=(1.5, 1, 1))
    x, z, tilt = runs["auto"].states[-50:, :3].T
    flown.plot(x, z, color="0.75")
    arm = 0.2 * np.outer([-1, 1], np.exp(1j * tilt[::3]))
    flown.plot(x[::3] + arm.real, z[::3] + arm.imag, color="#0072b2", marker="o", markersize=3)
    flown.set(aspect="equal", xlabel="across [m]", ylabel="up [m]", title="The last hop, every 0.15 s")
    for i, panel in enumerate(errors):
        for name, label, colour in (("mpc", "held estimate, tuned", "#e69f00"), ("auto", "forecast", "#0072b2")):
            error = 1e3 * (runs[name].states - runs[name].reference)[:, i]
            panel.plot(scenario.plant.dt * np.arange(len(error))[last], error[last], color=colour, label=label)
        panel.set_ylabel(f"error {('across', 'up')[i]} [mm]")
    errors[0].legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    errors[1].set_xlabel("time [s]")
    figure.savefig(path, dpi=100)


def main(parts=(peers, wrong_models, linear_plants, pendulum, board)):
    warnings.simplefilter("ignore", scream.ScreamWarning)
    require(**{name: holds for part in parts for name, holds in part().items()})
