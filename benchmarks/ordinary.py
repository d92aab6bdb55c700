"""Ordinary operation: the default on its exact model, with no option set, beside a plain run of its base.

A case crosses a plant, a base, a set point, a load, a sensor, gaps, an actuator, a limit and a change of mode. The
plant, the PID and the Kalman filter that judge it are written here. The design used even seeds.
"""

import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_discrete_are
from scipy.signal import lfilter

import scream

STEPS, ROWS = 1500, 16
KINDS = {  # the first of each is the plain one, and is drawn as often as all the others together
    "set point": ("none", "steps", "pulses", "ramps", "dither", "path"),
    "preview": ("none", "exact", "ten wrong rows"),
    "sensor": ("clean", "noisy", "rounded"),
    "gaps": ("none", "every few", "random", "an outage"),
    "actuator": ("perfect", "dead band", "coarse", "relay"),
    "limit": ("none", "magnitude", "rate"),
    "mode": ("auto", "a spell in manual"),
}
PLANTS = ("lag", "two lags", "integrator", "resonance", "two loops", "unstable")
LOADS = ("kicks", "steps", "tone", "tone and step", "coloured", "white", "bursts")


@dataclass
class Case:
    kinds: dict
    plant: scream.Plant
    cost: scream.QuadraticCost
    pid: tuple | None  # kp and ki; or else the base is LQG
    load: np.ndarray
    reference: np.ndarray
    seed: int

    @property
    def covered(self):
        """Whether the theorem covers it."""
        return all(self.kinds[name] == KINDS[name][0] for name in ("sensor", "gaps", "actuator", "limit", "mode"))


def _plant(kind, rng):
    """A, B, C, the delay, and the gains of a PI that holds it, if there is one."""
    slow, fast, delay = rng.uniform(8, 40), rng.uniform(1.5, 5), int(rng.integers(0, 4))
    a, b, lag = np.exp(-1 / slow), np.exp(-1 / fast), delay + fast
    kp = slow / (rng.uniform(2, 5) * (lag + 1))
    if kind == "lag":
        return [[a]], [[1 - a]], [[1]], delay, (kp, kp / slow)
    if kind == "two lags":
        return [[a, 1 - a], [0, b]], [[0], [1 - b]], [[1, 0]], delay, (kp, kp / slow)
    if kind == "integrator":
        return [[1, 1 / slow], [0, b]], [[0], [1 - b]], [[1, 0]], delay, (kp, kp / (12 * (lag + 1)))
    if kind == "two loops":
        return a * np.eye(2), (1 - a) * np.array([[1, 0.3], [-0.2, 1]]), np.eye(2), delay, (kp, kp / slow)
    if kind == "unstable":
        return [[rng.uniform(1.01, 1.08), 0.1], [0, b]], [[0], [1 - b]], [[1, 0]], 0, None
    angle, radius = rng.uniform(0.1, 0.6), rng.uniform(0.95, 0.99)
    return (
        radius * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]),
        [[0], [angle]],
        [[1, 0]],
        0,
        None,
    )


def _load(kind, rng):
    t, noise = np.arange(STEPS), rng.normal(size=STEPS)
    if kind == "kicks":
        return 1e-3 * (t == 10) + np.isin(t, rng.integers(300, STEPS, 3))
    if kind == "steps":
        return 0.5 * rng.normal(size=STEPS)[np.cumsum(rng.random(STEPS) < 0.005)] + 0.01 * noise
    if "tone" in kind:
        return 0.5 * np.sin(rng.uniform(0.02, 0.3) * t) + (0.3 * (t > 900) if "step" in kind else 0.05 * noise)
    smooth = lfilter([0.1], [1, -rng.uniform(0.9, 0.99)], noise)
    return {"coloured": smooth, "white": 0.5 * noise, "bursts": smooth * (0.05 + (t % 500 > 400))}[kind]


def _reference(kind, rng):
    t, every = np.arange(STEPS), rng.integers(60, 300)
    levels = np.append(0, rng.uniform(-0.5, 0.5, STEPS))
    return {
        "none": 0.0 * t,
        "steps": levels[t // every],
        "pulses": 0.5 * (t % every == 7),
        "ramps": lfilter(np.full(length := rng.integers(3, 40), 1 / length), 1, levels[t // every]),
        "dither": 0.05 * rng.integers(0, 2, STEPS),
        "path": 0.2 * (1 - np.cos(rng.uniform(0.01, 0.05) * t)),
    }[kind]


def case(seed):
    rng = np.random.default_rng([seed, 7])
    kinds = {name: each[0] if rng.random() < 0.5 else each[rng.integers(1, len(each))] for name, each in KINDS.items()}
    kinds |= {"plant": PLANTS[rng.integers(len(PLANTS))], "load": LOADS[rng.integers(len(LOADS))]}
    A, B, C, delay, pid = _plant(kinds["plant"], rng)
    if pid is None or rng.random() < 0.3:
        pid, delay, kinds["base"] = None, 0, "LQG"
        kinds["set point"] = kinds["set point"] if kinds["plant"] == "integrator" else "none"
    kinds["preview"] = kinds["preview"] if kinds["set point"] != "none" else "none"
    plant = scream.Plant(A, B, B, C=C, delay=delay, disturbance_covariance=0.1, sensor_covariance=1e-5)
    weight, m = 10 ** rng.uniform(-3, -1), len(plant.inputs)
    cost = scream.QuadraticCost.on_outputs(plant, 1, 0 if pid else weight, moves=weight if pid else None)
    load, reference = (
        np.column_stack([make(kinds[name], rng) for _ in range(m)])
        for make, name in ((_load, "load"), (_reference, "set point"))
    )
    return Case({"base": "PI"} | kinds, plant, cost, pid, load, reference, seed)


class PlainPI:
    """It holds its last reading, its integral follows what the limits let through, and in manual it tracks."""

    def __init__(self, c, clip):
        (self.kp, self.ki), self.clip, self.held, self.integral = c.pid, clip, 0.0, 0.0

    def __call__(self, t, y, r, applied, manual):
        self.held = self.held if y is None else y
        error = r - self.held
        if manual:
            self.integral = applied - (self.kp + self.ki) * error
        asked = self.integral + (self.kp + self.ki) * error
        u = self.clip(asked, applied)
        self.integral = self.integral + self.ki * error + self.ki / (self.kp + self.ki) * (u - asked)
        return u


class PlainLQG:
    def __init__(self, c, clip):
        (A, B, C), self.plant, self.clip = (c.plant.A, c.plant.B, c.plant.C), c.plant, clip
        P = solve_discrete_are(A, B, c.cost.Q, c.cost.R)
        self.K, self.x = np.linalg.solve(c.cost.R + B.T @ P @ B, B.T @ P @ A), np.zeros(len(A))
        self.bump = 0.0
        self.spread = solve_discrete_are(A.T, C.T, 0.1 * B @ B.T, c.plant.sensor_covariance)

    def __call__(self, t, y, r, applied, manual):
        A, B, C, spread = self.plant.A, self.plant.B, self.plant.C, self.spread
        self.x = A @ self.x + B @ applied
        if y is not None:
            gain = spread @ C.T @ np.linalg.inv(C @ spread @ C.T + self.plant.sensor_covariance)
            self.x, spread = self.x + gain @ (y - C @ self.x), spread - gain @ C @ spread
        self.spread = A @ spread @ A.T + 0.1 * B @ B.T
        asked = -self.K @ (self.x - C.T @ r)
        self.bump = applied - asked if manual else self.bump  # a bumpless transfer, over 20 steps
        return self.clip(asked + self.bump * (t >= 1060) * max(1 - (t - 1060) / 20, 0), applied)


def default(c, limits):
    previewing, kind = c.kinds["preview"] != "none", c.kinds["preview"]
    controller = scream.AutoScreamControl(
        c.plant, c.cost, base=c.pid and scream.PID(*c.pid), lookahead=ROWS * previewing, **limits
    )
    shown = np.pad(c.reference, ((0, ROWS), (0, 0)), "edge")
    shown[700:710] += kind == "ten wrong rows"

    def policy(t, y, r, applied, manual):
        if manual == "ending":
            controller.take_over()
        told = {"preview": scream.Preview(reference=[r, *shown[t + 1 : t + ROWS]])} if previewing else {"reference": r}
        return controller.step(y, last_action=applied, **told)

    return policy, controller


def run(c, policy, size=1.0):
    """The cost of each step, and the commands. Faults are in proportion to the `size` of the action and the error."""
    rng, plant, kinds, (effort, error) = np.random.default_rng([c.seed, 8]), c.plant, c.kinds, np.broadcast_to(size, 2)
    t = np.arange(STEPS)
    lost = {
        "none": t < 0,
        "every few": t % rng.integers(2, 5) > 0,
        "random": rng.random(STEPS) < rng.uniform(0.05, 0.7),
        "an outage": abs(t - 600) < 15,
    }[kinds["gaps"]]
    noise, grid = 0.1 * error * rng.normal(size=c.load.shape), rng.uniform(0.1, 1) * error
    x, queue = np.zeros(len(plant.A)), [np.zeros(len(plant.inputs))] * (plant.delay + 1)
    costs, commands, owed = np.full(STEPS, np.inf), np.zeros(c.load.shape), 0.0
    operator = (PlainPI if c.pid else PlainLQG)(c, lambda u, last: u)  # who does as the base would, but more gently
    for t in range(STEPS):
        y, last = plant.C @ x, queue[-1]
        reading = {"clean": y, "noisy": y + noise[t], "rounded": grid * np.round(y / grid)}[kinds["sensor"]]
        manual = kinds["mode"] != "auto" and ("ending" if t == 1060 else 1000 < t < 1060)
        u = commands[t] = policy(t, None if lost[t] else reading, c.reference[t], last, manual)
        by_hand = operator(t, y, c.reference[t], last, t <= 1000) if kinds["mode"] != "auto" and t < 1060 else None
        if manual is True:
            u = last + 0.7 * (by_hand - last)
        elif kinds["actuator"] == "dead band":
            u = np.where(abs(u - last) > 0.2 * effort, u, last)
        elif kinds["actuator"] == "coarse":
            u = 0.3 * effort * np.round(u / (0.3 * effort))
        elif kinds["actuator"] == "relay":  # it is on or off for four steps at a time, and makes up what it owes
            owed = np.clip(owed + u - last, -24 * effort, 24 * effort)
            u = np.where(owed > 0, 3 * effort, -3 * effort) if t % 4 == 0 else last
        miss, queue = y - c.reference[t], [*queue[1:], u]
        costs[t] = miss @ miss + u @ c.cost.R @ u + (u - last) @ c.cost.moves @ (u - last)
        x = plant.A @ x + plant.B @ (queue[0] + c.load[t])
        if not abs(x).max() < 1e6:
            break
    return costs, commands


def setting(c):
    """The sizes of the base's action and error with no fault, the limits, and the base behind them."""
    base, plain = PlainPI if c.pid else PlainLQG, {name: each[0] for name, each in KINDS.items()}
    free, commands = run(Case(c.kinds | plain, *list(vars(c).values())[1:]), base(c, lambda u, last: u))
    size, limits = (commands.std(), np.sqrt(free.mean())), {}
    if c.kinds["limit"] == "magnitude" or c.kinds["actuator"] == "relay":
        most = 3 * size[0] if c.kinds["actuator"] == "relay" else np.quantile(abs(commands), 0.97) + 0.1 * size[0]
        limits = {"u_min": -most, "u_max": most}
    elif c.kinds["limit"] == "rate":
        limits = {"du_max": 2 * np.diff(commands, axis=0).std()}
    fastest, most = limits.get("du_max", np.inf), limits.get("u_max", np.inf)
    return (
        size,
        limits,
        base(c, lambda u, last: np.clip(np.clip(u, last - fastest, last + fastest), -most, most)),
        free.sum(),
    )


def judge(seed):
    """The case, our cost over the base's, and the warnings. The ratio is NaN if the base does not hold the plant."""
    c = case(seed)
    size, limits, base, free = setting(c)
    plain = run(c, base, size)[0]
    if not plain.sum() < 1e4 * free:
        return c, np.nan, []
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        ours = run(c, default(c, limits)[0], size)[0]
    return c, ours.sum() / plain.sum(), [str(each.message) for each in raised]


def describe(c):
    return f"{c.seed}: " + ", ".join(
        f"{name} {kind}" for name, kind in c.kinds.items() if kind != KINDS.get(name, [""])[0]
    )


def main(seeds=range(200_001, 204_001, 2)):
    from common import require, show

    with ProcessPoolExecutor(2) as workers:
        found = [each for each in workers.map(judge, seeds, chunksize=5) if not np.isnan(each[1])]
    covered, others = (np.array([ratio for c, ratio, _ in found if c.covered == wanted]) for wanted in (True, False))
    rows = [
        (name, str(len(each)), np.median(each), str((each > 1.25).sum()), str((each > 2).sum()), each.max())
        for name, each in (("covered by the theorem", covered), ("the rest", others))
    ]
    show(["cost over the base's", "cases", "median", "over 1.25", "over 2", "worst"], rows)
    for c, ratio, said in found:
        if ratio > 1.25 or said:
            print(f"{ratio:.3g}", describe(c), *[each[:70] for each in said])
    print("Warnings:", Counter(len(said) > 0 for _, _, said in found)[True])
    require(
        none_diverges=np.isfinite(others).all(),
        no_false_warning=not any(said for _, _, said in found),
        the_theorem_holds=covered.max() <= 1.25,
        few_others_pass_the_budget=(others > 1.25).mean() <= 0.01 and others.max() <= 2,
    )
