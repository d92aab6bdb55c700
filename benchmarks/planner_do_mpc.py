"""Runs do-mpc in a closed loop. It runs in its own environment: arrays in a .npz file in, JSON out."""

import json
import sys
import time

import do_mpc
import numpy as np

problem = dict(np.load(sys.argv[1]))
A, B, E, Q, R, P = (problem[name] for name in "ABEQRP")
model = do_mpc.model.Model("discrete")
x, u = model.set_variable("_x", "x", (len(A), 1)), model.set_variable("_u", "u", (len(R), 1))
model.set_rhs("x", A @ x + B @ u + model.set_variable("_p", "w", (len(A), 1)))
model.setup()
mpc = do_mpc.controller.MPC(model)
mpc.settings.n_horizon, mpc.settings.t_step, mpc.settings.store_full_solution = int(problem["horizon"]), 1, False
mpc.settings.supress_ipopt_output()
mpc.set_objective(mterm=x.T @ P @ x, lterm=x.T @ Q @ x + u.T @ R @ u)
mpc.set_rterm(u=0.0)
mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = problem["u_min"], problem["u_max"]
parameters = mpc.get_p_template(1)
mpc.set_p_fun(lambda _: parameters)
mpc.setup()

times = np.zeros((3, len(problem["record"])))
for row in times:
    state, estimate, total = np.zeros(len(A)), np.zeros(len(A)), 0.0
    mpc.reset_history()
    mpc.x0 = state
    mpc.set_initial_guess()
    for t, d in enumerate(problem["record"]):
        start = time.process_time()
        parameters["_p", 0, "w"] = estimate
        action = mpc.make_step(state[:, None]).ravel()
        row[t] = time.process_time() - start
        total += state @ Q @ state + action @ R @ action
        state, estimate = A @ state + B @ action + E @ d, estimate + problem["bandwidth"] * (E @ d - estimate)
print(json.dumps({"times": times.min(axis=0).tolist(), "cost": total}))
