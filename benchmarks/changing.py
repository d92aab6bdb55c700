"""Plants that change unannounced: the default beside the fixed PI, a self-tuning regulator, and itself when told."""

import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import require, show
from quality import mean
from scipy.signal import lfilter

import scream

STEPS, CHANGE, LAST, MOVES, LIMIT = 3000, 600, 700, 0.02, 8.0
KINDS = ("two lags", "integrator", "resonance")


def plant(kind, gain, slow, delay):
    A = {
        "two lags": [[-1 / slow, 1 / slow], [0, -1 / 3]],
        "integrator": [[0, 1 / slow], [0, -1 / 3]],
        "resonance": [[0, 5 / slow], [-5 / slow, -3 / slow]],
    }[kind]
    into = np.array([0, 5 / slow if kind == "resonance" else 1 / 3])
    return scream.Plant.from_continuous(
        A, gain * into, into, dt=1, C=[1, 0], delay=delay, disturbance_covariance=0.02, sensor_covariance=1e-5
    )


def case(seed):
    """The plant at each step, the PI that was tuned for the first, and the signals."""
    rng, kind = np.random.default_rng([seed, 9]), KINDS[seed // 2 % 3]
    slow, delay, ramp = rng.uniform(15, 40), int(rng.integers(1, 5)), rng.choice([1, 8])
    gain, slower, later = rng.uniform(1.5, 3) ** rng.choice([-1, 1]), 1.4 ** rng.uniform(-1, 1), rng.integers(0, 4)
    stages = [
        plant(kind, gain**part, slow * slower**part, delay + round(later * part)) for part in np.arange(ramp + 1) / ramp
    ]
    plants = [stages[int(np.clip((t - CHANGE) // 100 + 1, 0, ramp))] for t in range(STEPS)]
    kp = slow / (4 * (delay + 3))
    pi = {"two lags": (kp, kp / slow), "integrator": (kp, kp / (16 * (delay + 3))), "resonance": (0.05, 0.6 / slow)}[
        kind
    ]
    load = lfilter([0.02], [1, -0.99], rng.normal(size=STEPS)) + 0.3 * np.sin(
        rng.uniform(0.02, 0.08) * np.arange(STEPS)
    )
    reference = np.repeat(rng.uniform(-0.5, 0.5, 10), STEPS // 10) * rng.integers(0, 2)
    return plants, scream.PID(*pi), load, {"reference": reference, "sensor_noise": 0.003 * rng.normal(size=STEPS)}


class SelfTuning:
    """Recursive least squares on differences, with forgetting, under generalised predictive control.

    The PI drives for the first 100 steps. The horizon is 25, the move is held, and a dither keeps the fit excited.
    """

    def __init__(self, pi):
        self.pi, self.theta, self.P, self.rng = pi, np.zeros(12), 100 * np.eye(12), np.random.default_rng(0)
        self.dy, self.du, self.y, self.u, self.t = np.zeros(3), np.zeros(9), 0.0, 0.0, 0

    def step(self, y, reference):
        features, change, self.y, self.t = np.append(self.dy, self.du), y[0] - self.y, y[0], self.t + 1
        gain = self.P @ features / (0.997 + features @ self.P @ features)
        self.theta += gain * (change - features @ self.theta)
        self.P = (self.P - np.outer(gain, features @ self.P)) / (0.997 if np.trace(self.P) < 1e4 else 1)
        self.dy = np.append(change, self.dy[:-1])
        poles, zeros = np.append(1, -self.theta[:3]), self.theta[3:]
        left = np.zeros(25)
        left[:3] = np.correlate(self.theta[:3], self.dy, "full")[2:]
        left[:8] += np.correlate(zeros[1:], self.du[:8], "full")[7:]
        free, forced = self.y + lfilter([1], poles, left).cumsum(), lfilter(zeros, poles, np.eye(1, 25)[0]).cumsum()
        move = forced @ (reference[0] - free) / (forced @ forced + 25 * MOVES)
        if self.t <= 100:
            move = self.pi.ki[0] * (reference[0] - self.y) - self.pi.kp[0] * change
        u = np.clip(np.nan_to_num(self.u + move) + 0.01 * self.rng.normal(), -LIMIT, LIMIT)
        self.du, self.u = np.append(u - self.u, self.du[:-1]), u
        return [u]


def judge(seed):
    """Each contender's cost over the whole run, and over its end."""
    plants, pi, load, given = case(seed)
    cost, limits = scream.QuadraticCost.on_outputs(plants[0], 1, 0, moves=MOVES), {"u_min": -LIMIT, "u_max": LIMIT}

    def costs(true, controller):
        try:
            paid = scream.simulate(true, controller, load, cost=cost, **given).costs
        except scream.DivergenceError:
            return np.inf, np.inf
        return paid.sum(), paid[-LAST:].sum()

    with warnings.catch_warnings(action="ignore"):
        plain = costs(plants, scream.Baseline(plants[0], cost, pi, **limits))
        try:
            told = scream.AutoScreamControl(plants[-1], cost, base=pi, learn_plant=False, **limits)
        except ValueError:  # the PI does not hold the changed plant
            return None
        ours = costs(plants, scream.AutoScreamControl(plants[0], cost, base=pi, **limits))
        return plain, costs(plants[-1], told), ours, costs(plants, SelfTuning(pi))


def main(seeds=range(100_001, 101_001, 2)):
    with ProcessPoolExecutor(2) as workers:
        found = np.array([each for each in workers.map(judge, seeds, chunksize=5) if each])
    whole, end = found[:, :, 0] / found[:, :1, 0], found[:, :, 1] / found[:, 1:2, 1]
    rows = [
        (
            name,
            np.median(end[:, i]),
            mean(end[:, i]),
            end[:, i].max(),
            np.median(whole[:, i]),
            whole[:, i].max(),
            str((whole[:, i] > 1.25).sum()),
        )
        for i, name in ((0, "the fixed PI"), (3, "a self-tuning regulator"), (2, "the default"))
    ]
    header = [
        "the end over told: median",
        "geometric mean",
        "worst",
        "the whole run over the PI: median",
        "worst",
        "over 1.25",
    ]
    show([f"{len(found)} of {len(seeds)} changes that the PI holds", *header], rows)
    require(none_is_lost=end[:, 2].max() < 100 and whole[:, 2].max() < 100, near_being_told=mean(end[:, 2]) < 1.25)
