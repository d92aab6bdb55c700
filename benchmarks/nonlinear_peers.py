"""Flies the example drone with do-mpc or acados, in an environment of their own: a .npz file in, JSON out.

Both hold a low-pass estimate of the wind over the horizon. Only their calls are timed, and not that estimate.
"""

import ctypes
import json
import os
import runpy
import sys
import time
from pathlib import Path

import casadi
import numpy as np

problem = dict(np.load(sys.argv[2]))
Q, R, P, rest, path, dt = (problem[name] for name in ("Q", "R", "P", "rest", "path", "dt"))
N, rates = int(problem["horizon"]), runpy.run_path(str(problem["model"]))["rates"]


def step(x, u, d, **parameters):
    k = [0 * x]
    for part in (0, 0.5, 0.5, 1):
        k.append(casadi.vertcat(*rates(x + part * dt * k[-1], u, d, **parameters)))
    return x + dt / 6 * (k[1] + 2 * k[2] + 2 * k[3] + k[4])


def with_do_mpc():
    import do_mpc

    model = do_mpc.model.Model("discrete")
    sizes = ("_x", "x", 6), ("_u", "u", 2), ("_tvp", "d", 2), ("_tvp", "r", 6), ("_tvp", "end", 6)
    x, u, d, r, end = (model.set_variable(kind, name, (size, 1)) for kind, name, size in sizes)
    model.set_rhs("x", step(x, u, d))
    model.setup()
    mpc = do_mpc.controller.MPC(model)
    mpc.settings.n_horizon, mpc.settings.t_step, mpc.settings.store_full_solution = N, 1, False
    mpc.settings.supress_ipopt_output()
    mpc.set_objective(mterm=casadi.bilin(P, x - end), lterm=casadi.bilin(Q, x - r) + casadi.bilin(R, u - rest))
    mpc.set_rterm(u=0.0)
    mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = problem["u_min"], problem["u_max"]
    told = mpc.get_tvp_template()
    mpc.set_tvp_fun(lambda _: told)
    mpc.setup()
    mpc.x0, mpc.u0 = np.zeros(6), rest
    mpc.set_initial_guess()

    def act(state, wind, rows, last):
        told.master = casadi.DM(np.hstack([np.tile(wind, (N + 1, 1)), rows, np.tile(last, (N + 1, 1))]).ravel())
        return mpc.make_step(state[:, None]).ravel()

    return act


def with_acados():
    """One real-time iteration a step, with HPIPM."""
    import acados

    home = Path(acados.__file__).parent
    os.environ |= {"ACADOS_SOURCE_DIR": str(home / "install"), "TERA_PATH": str(home / "install/bin/t_renderer")}
    os.environ["ACADOS_PYTHON_INTERFACE_PATH"] = str(home / "acados_template")
    for name in ("blasfeo", "hpipm", "qpOASES_e", "acados"):
        ctypes.CDLL(str(home / f"install/lib/lib{name}.so"), ctypes.RTLD_GLOBAL)
    from acados.acados_template import AcadosOcp, AcadosOcpSolver

    ocp, (x, u, d) = AcadosOcp(), map(casadi.SX.sym, "xud", (6, 2, 2))
    ocp.acados_include_path, ocp.acados_lib_path = str(home / "install/include"), str(home / "install/lib")
    model, cost, limits, options = ocp.model, ocp.cost, ocp.constraints, ocp.solver_options
    model.name, model.x, model.u, model.p, model.disc_dyn_expr = "drone", x, u, d, step(x, u, d)
    ocp.dims.N, ocp.parameter_values, options.tf = N, np.zeros(2), float(N)
    cost.Vx, cost.Vu, cost.Vx_e = np.eye(8, 6), np.eye(8, 2, -6), np.eye(6)
    cost.W, cost.W_e, cost.yref, cost.yref_e = np.diag([*np.diag(Q), *np.diag(R)]), P, np.zeros(8), np.zeros(6)
    limits.lbu, limits.ubu, limits.idxbu, limits.x0 = problem["u_min"], problem["u_max"], np.arange(2), np.zeros(6)
    options.integrator_type, options.nlp_solver_type = "DISCRETE", "SQP_RTI"
    solver = AcadosOcpSolver(ocp)
    for k in range(N):
        solver.set(k, "u", rest)

    def act(state, wind, rows, last):
        for k in range(N):
            solver.set(k, "p", wind)
            solver.set(k, "yref", np.append(rows[k], rest))
        solver.set(N, "yref", last)
        solver.set(0, "lbx", state)
        solver.set(0, "ubx", state)
        solver.solve()
        inner.append(float(np.ravel(solver.get_stats("time_tot"))[0]))
        return solver.get(0, "u")

    return act


inner, times, total = [], [], 0.0
act, symbols = {"do-mpc": with_do_mpc, "acados": with_acados}[sys.argv[1]](), [*map(casadi.SX.sym, "xud", (6, 2, 2))]
model = casadi.Function("model", symbols, [step(*symbols), casadi.jacobian(step(*symbols), symbols[2])])
true = casadi.Function("true", symbols, [step(*symbols, mass=1.1)])
state, wind, found = np.zeros(6), np.zeros(2), np.zeros(2)
for t, d in enumerate(problem["record"]):
    rows = path[t : t + N + 1]
    last = np.append(rows[-1, :3], (rows[-1] - rows[-2])[:3] / dt)  # the path goes on at its pace, as ours takes it to
    start = time.process_time()
    action = np.clip(act(state, wind, rows, last), problem["u_min"], problem["u_max"])
    times.append(time.process_time() - start)
    total += (state - rows[0]) @ Q @ (state - rows[0]) + (action - rest) @ R @ (action - rest)
    before, state = state, true(state, action, d).full().ravel()
    for _ in range(3):
        predicted, slopes = (each.full() for each in model(before, action, found))
        found = found + np.linalg.lstsq(slopes, state - predicted.ravel())[0]
    wind = wind + problem["bandwidth"] * (found - wind)
print("\n" + json.dumps({"times": times, "inner": inner, "cost": total}))
