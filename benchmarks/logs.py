"""From a log to a loop: random plants are logged as engineers log them, identified, and controlled."""

import sys
import warnings
from typing import NamedTuple

import numpy as np
from common import show
from scipy import signal
from scipy.linalg import block_diag, solve_discrete_are

import scream

KINDS = ("lags", "resonant", "integrating", "unstable", "two by two")
SEEDS = range(1000, 1200)  # the method was designed on those below 1000
STEPS, EFFORT = 3000, 0.1  # of each loop; and the weight of the inputs, where that of the outputs is 1
MEDIAN_COST = 1.1  # at most, over that with the true model
LOST = 100  # a loop has diverged if it costs this many times what LQG does with the true model


class Case(NamedTuple):
    """x' = A x + B (u, `delay` steps late, + load), and y = C x + noise. `pace` is its time constant, in steps."""

    label: str
    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    delay: int
    pace: float
    u: np.ndarray
    y: np.ndarray
    load: float  # the spread of the load in the log
    noise: np.ndarray  # and of each sensor's noise


def response(A, B, C, delay, z):
    return C @ np.linalg.solve(z[:, None, None] * np.eye(len(A)) - A, B[None]) * z[:, None, None] ** -delay


def plant(kind, rng):
    pace = np.exp(rng.uniform(np.log(4), np.log(40)))
    quicker = list(-rng.uniform(2, 8, rng.integers(0, 3)) / pace)
    if kind == "two by two":
        parts = [signal.zpk2ss([], [-rng.uniform(1, 3) / pace, *quicker[:k]], 1) for k in (0, 1)]
        parts = [(A, B, C / (C @ np.linalg.solve(-A, B))) for A, B, C, _ in parts]
        A, B, C = (block_diag(*each) for each in zip(*parts, strict=True))
        B, C = B @ (np.eye(2) + rng.uniform(-0.4, 0.4, (2, 2))), (np.eye(2) + rng.uniform(-0.4, 0.4, (2, 2))) @ C
    else:
        damping = rng.uniform(0.05, 0.5)
        turn = 2 * (-damping + 1j * np.sqrt(1 - damping**2)) / pace
        poles = {
            "lags": [-1 / pace, *quicker],
            "resonant": [turn, turn.conjugate(), *quicker[:1]],
            "integrating": [0, *quicker[:1]],
            "unstable": [0.4 / pace, *quicker[:1]],
        }[kind]
        zeros = [rng.choice([-1, 1]) * rng.uniform(2, 5) / pace] if len(poles) > 2 and rng.random() < 0.5 else []
        size = np.prod([abs(pole) or 1 / pace for pole in poles]) / np.prod(np.abs(zeros))
        A, B, C, _ = signal.zpk2ss(zeros, poles, size)
    A, B, C, *_ = signal.cont2discrete((A, B, C, np.zeros((len(C), B.shape[1]))), 1)
    delay = int(rng.uniform(0, pace * (0.15 if kind == "unstable" else 0.5))) * (rng.random() < 0.7)
    return A, B, C, int(delay), pace


def loads(rng, steps, width, pace):
    """A slow wander of spread one, and in half of the cases a hum."""
    keep = np.exp(-1 / (pace * rng.uniform(0.2, 3)))
    load = signal.lfilter([np.sqrt(1 - keep**2)], [1, -keep], rng.normal(size=(steps, width)), axis=0)
    hum = np.sin(rng.uniform(0.3, 2) / pace * np.arange(steps)[:, None] + rng.uniform(0, 6, width))
    return load + (rng.random() < 0.5) * 1.5 * hum


def case(seed, rows=1500):
    """Plants that need feedback are logged under it, and so are a third of the others."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    A, B, C, delay, pace = plant(kind, rng)
    (n, m), closed = B.shape, kind in ("integrating", "unstable") or rng.random() < 1 / 3
    hold = max(1, round(pace * rng.uniform(0.3, 1.5)))
    test = rng.choice([-1.0, 1.0], (rows // hold + 1, m)).repeat(hold, axis=0)[:rows]
    size, noise = rng.uniform(0.02, 0.2), rng.uniform(0.01, 0.08, len(C))
    load = size * loads(rng, rows, m, pace)

    # The operator's controller: an observer and a gain, on the plant with its queue of inputs.
    whole = np.eye(n + m * delay, n + m * delay + m, k=m)
    whole[:n] = np.hstack([A, B, np.zeros((n, m * delay))])
    Aq, Bq, Cq = whole[:, :-m], whole[:, -m:], np.pad(C, ((0, 0), (0, m * delay)))
    P = solve_discrete_are(Aq, Bq, Cq.T @ Cq, np.eye(m))
    K = closed * np.linalg.solve(np.eye(m) + Bq.T @ P @ Bq, Bq.T @ P @ Aq)
    P = solve_discrete_are(A.T, C.T, B @ B.T, 0.1 * np.eye(len(C)))
    L = np.pad(P @ C.T @ np.linalg.inv(C @ P @ C.T + 0.1 * np.eye(len(C))), ((0, m * delay), (0, 0)))

    x, guess, u, y = np.zeros(len(Aq)), np.zeros(len(Aq)), np.zeros((rows, m)), noise * rng.normal(size=(rows, len(C)))
    for t in range(rows):
        y[t] += Cq @ x
        guess += L @ (y[t] - Cq @ guess)
        u[t] = test[t] - K @ guess
        x, guess = Aq @ x + Bq @ u[t], Aq @ guess + Bq @ u[t]
        x[:n] += B @ load[t]
    return Case(f"{kind}, {'closed' if closed else 'open'} loop, seed {seed}", A, B, C, delay, pace, u, y, size, noise)


def loop_cost(true, controller, load, noise):
    """A plain rollout on the true plant. Only the controller sees the sensors' noise.

    A controller holds its model's operating point, so the loop starts there and the cost is counted from there. The
    true plant need not rest at that point, and the difference is a load.
    """
    y_op, u_op, n = controller.plant.y_op, controller.plant.u_op, len(true.A)
    x = np.linalg.lstsq(
        np.block([[np.eye(n) - true.A, -true.B], [true.C, 0 * true.C @ true.B]]), np.r_[np.zeros(n), y_op]
    )[0][:n]
    total, queue = 0.0, [u_op] * true.delay
    for push, error in zip(load, noise, strict=True):
        y = true.C @ x
        u = controller.step(y + error)
        total += ((y - y_op) ** 2).sum() + EFFORT * ((u - u_op) ** 2).sum()
        if total > 1e20:
            return np.inf
        queue.append(u)
        x = true.A @ x + true.B @ (queue.pop(0) + push)
    return total


def loop_costs(seed, true, model):
    """Of LQG and of the default: with the true model and no doubt of it, and then with the identified one."""
    rng, (p, m) = np.random.default_rng([seed, 1]), (len(true.C), true.B.shape[1])
    load, noise = loads(rng, STEPS, m, true.pace), true.noise * rng.normal(size=(STEPS, p))
    filtering = {"disturbance_covariance": load.var(axis=0), "sensor_covariance": true.noise**2}
    known = scream.Plant(true.A, true.B, true.B, C=true.C, delay=true.delay, **filtering)
    for plant, possible in ((known, ()), (model.plant, model.possible_plants)):
        cost = scream.QuadraticCost.on_outputs(plant, 1, EFFORT)
        yield loop_cost(true, scream.LQR(plant, cost), load, noise)
        yield loop_cost(true, scream.AutoScreamControl(plant, cost, possible_plants=possible), load, noise)


def log_to_loop():
    costs, warned = [], []
    for seed in SEEDS:
        true = case(seed)
        with warnings.catch_warnings(action="ignore", category=scream.ScreamWarning):
            model = scream.identify(true.u, true.y)
            costs.append([*loop_costs(seed, true, model)])
        warned.append(bool(model.warnings))
    (ideal, known, base, found), warned, seeds = np.transpose(costs), np.array(warned), np.array(SEEDS)
    ratio, held = found / known, base < LOST * ideal
    lost = held & (found >= LOST * ideal)
    groups = {kind: seeds % len(KINDS) == i for i, kind in enumerate(KINDS)} | {"all": seeds >= 0}
    rows = [
        (
            name,
            *np.quantile(ratio[among], [0.5, 0.9, 1], method="inverted_cdf"),
            str(seeds[among][ratio[among].argmax()]),
            *((each & among).sum() for each in (warned, ~held, lost)),
        )
        for name, among in groups.items()
    ]
    header = ["cost over that with the true model", "median", "90%", "worst", "its seed"]
    show([*header, "warned of", "LQG diverges", "only the default does"], rows)
    print(f"With the identified model, the default costs at most {(found / base)[held].max():.3g} times what LQG does.")
    if lost.any() or np.median(ratio) > MEDIAN_COST:
        sys.exit(f"Expected a median of at most {MEDIAN_COST} and no loop lost; lost seeds: {seeds[lost].tolist()}")
