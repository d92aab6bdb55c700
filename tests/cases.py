"""What several test files share."""

from pathlib import Path

import numpy as np

import scream

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
PLANT = scream.Plant([[1, 1], [0, 1]], [0, 1])
COST = scream.QuadraticCost(np.eye(2), 1)
PAPER = {"memory": 3, "step_sizes": [1e-4, 1e-3], "meta_rate": 0.01, "switching_weight": 1.0, "radii": [1, 0.5, 0.3]}

LEARNERS = {
    "GradientDescent": lambda: scream.GradientDescent(scream.Box([-1, 0, 1], 2), step_size=0.1),
    "MirrorDescent": lambda: scream.MirrorDescent(scream.Simplex(3, 0.01), step_size=0.3, mirror="entropic"),
    "Scream": lambda: scream.Scream.from_bounds(scream.Ball(3, 1), horizon=999, gradient_bound=99, switching_weight=1),
    "Scream, lazy and anytime": lambda: scream.Scream.from_bounds(
        scream.PolicySet([1, 2, 3], 1, 1), gradient_bound=99, switching_weight=300, lazy=True, anytime=True
    ),
    "Ader": lambda: scream.Ader(scream.Simplex(3), step_sizes=[0.1, 1], meta_rate=0.5),
    "AutoScream": lambda: scream.AutoScream(scream.Ball(3, 2, [1, 0, 0]), switching_weight=0.5),
}
CONTROLLERS = {
    "LQR": scream.LQR,
    "DisturbanceObserver": lambda *problem, **options: scream.DisturbanceObserver(*problem, bandwidth=0.3, **options),
    "GPC": lambda *problem, **options: scream.GPC(
        *problem, memory=4, step_size=1e-4, radii=2.0, truncated=False, **options
    ),
    "ScreamControl": lambda *problem, **options: scream.ScreamControl(*problem, **PAPER, **options),
    "AutoScreamControl": scream.AutoScreamControl,
}

SCENARIO = """
[plant]
time = "discrete"
A = [[1, 1], [0, 1]]
B = [0, 1]
[cost]
Q = [[1, 0], [0, 1]]
R = 1
[disturbance]
"""
GENERATED = (
    SCENARIO + 'steps = 600\ngenerate = [{kind = "tone", frequency = 0.02}, {kind = "noise", amplitude = 0.2}]\n'
)


def tones(steps, frequencies=(0.1, 0.23), noise=0.2, seed=0):
    wave = np.sin(np.outer(np.arange(steps), frequencies))
    return wave + noise * np.random.default_rng(seed).normal(size=wave.shape)


def rollout(plant, policy, disturbance):
    """A plain loop that shares no code with the package. `policy` is given t and the state."""
    x, states, actions = np.zeros(len(plant.A)), [], []
    for t, d in enumerate(disturbance):
        u = policy(t, x.copy())
        states.append(x)
        actions.append(u)
        x = plant.A @ x + plant.B @ u + plant.E @ d
    return np.array(states), np.array(actions)


def total_cost(states, actions, cost):
    return sum(x @ cost.Q @ x + u @ cost.R @ u + 2 * x @ cost.N @ u for x, u in zip(states, actions, strict=True))


def random_problem(rng, n=3, m=2):
    A = rng.normal(size=(n, n))
    root = rng.normal(size=(n + m, n + m))
    joint = root @ root.T / (n + m) + 0.2 * np.eye(n + m)
    plant = scream.Plant(0.9 * A / abs(np.linalg.eigvals(A)).max(), rng.normal(size=(n, m)))
    return plant, scream.QuadraticCost(joint[:n, :n], joint[n:, n:], joint[:n, n:])


def share_of_lqr(plant, cost, disturbance, true=None, options=None, **run):
    ours, theirs = (
        scream.simulate(true or plant, kind(plant, cost, **options or {}), disturbance, **run).total_cost
        for kind in (scream.AutoScreamControl, scream.LQR)
    )
    return ours / theirs


def drive(thing, inputs):
    """The decisions of a learner given gradients, or the actions of a controller given states."""
    if isinstance(thing, scream.Learner):
        return np.array([(thing.update(row), thing.decision)[1] for row in inputs])
    return np.array([thing.step(row[:2]) for row in inputs])


def everything():
    return LEARNERS | {
        name: lambda make=make: make(PLANT, COST, u_min=-9, u_max=9) for name, make in CONTROLLERS.items()
    }
