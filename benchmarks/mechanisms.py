"""What each mechanism of the default controller is worth: the cost without it, over the cost with it."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import SHARED, require, show
from generated import missing_modes, scenario, wrong_models
from quality import UNSEEN, mean, outcome

import scream
from scream._stateful import state_of
from scream.control.adaptive.predict import forecasts, levels, pool
from scream.control.adaptive.protect import runaway

# Each is switched off by keywords, by families of the pool, or by a constant.
REMOVALS = {
    "nothing": {},
    "autoregressions past order 32": {"keywords": {"order": 32}},
    "filters": {"families": ("filters",)},
    # These stand in for each other, so each alone is worth little.
    "observers, forecasters as members, and jumps": {
        "families": ("observers", "forecasters"),
        "constant": (forecasts, "JUMP", 1e300),
    },
    "correctors": {"families": ("correctors",)},
    "the blend": {"families": ("blend",)},
    "the cut of outliers": {"constant": (levels, "OUTLIER", 1e30)},
    "learning the plant": {"keywords": {"learn_plant": False}},
    "the watch on growth": {"constant": (runaway, "RISES", 10**9)},
    "the budget": {"keywords": {"budget": None}},
}


def stable(plant):
    return abs(np.linalg.eigvals(plant.A)).max() < 1


def wild(plant, cost, d):
    """An overflow in the third sample, behind an actuator whose limits never bind otherwise."""
    glitch = np.zeros((len(d), len(plant.A)))
    glitch[2] = 9.9e37
    largest = 3 * abs(scream.simulate(plant, scream.LQR(plant, cost), d).actions).max()
    return plant, plant, cost, d, {"sensor_noise": glitch, "made with": {"u_min": -largest, "u_max": largest}}


def groups():
    """Cases of (model, true plant, cost, disturbance, further keywords of `simulate`)."""
    unseen = [(plant, plant, cost, d, {}) for _, plant, cost, d in map(scenario, UNSEEN)]
    recorded, few = map(scream.load_scenario, sorted(SHARED.glob("scenarios/*.toml"))), unseen[::5]
    noise, duct = np.random.default_rng(0).normal, scream.Plant.from_impulse_response([0, 0, 0, 0.4, 0.5, 0.2, -0.1])
    hum = np.sin(np.outer(np.arange(8000), [0.15, 0.4])).sum(axis=1) + 0.03 * noise(size=8000)
    return {
        "unseen": unseen,
        "recordings": [(each.plant, each.plant, each.cost, each.disturbance, {}) for each in recorded],
        "a measured signal": [(*case[:4], {"forecast": case[3] + 0.3 * noise(size=case[3].shape)}) for case in few],
        "a load outside E": [
            (plant, scream.Plant(plant.A, plant.B, np.ones(len(plant.A))), cost, np.ones(2000), {})
            for plant, _, cost, *_ in few
        ],
        "a wild first reading": [wild(plant, cost, d) for plant, _, cost, d, _ in few if stable(plant)],
        "wrong models": [(*case[1:], {}) for case in wrong_models(60, seed=7001)],
        "a tone at a missing mode": [(*case[1:], {}) for case in missing_modes(range(1, 121, 2))],
        "a hum, a sample late": [
            (duct, *duct.variants(delay=1), scream.QuadraticCost.on_outputs(duct, 1, 1e-4), hum, {})
        ],
    }


def costs(removed):
    how = REMOVALS[removed]
    if "constant" in how:
        setattr(*how["constant"])

    def cost(model, true, weights, d, given):
        keywords = how.get("keywords", {}) | {"forecasts": np.shape(given.get("forecast", [[]]))[1]}
        controller = scream.AutoScreamControl(model, weights, **keywords | given.pop("made with", {}))
        meta = state_of(controller).policy.pool.meta
        gone = np.isin(pool.NAMES, [name for family in how.get("families", ()) for name in pool.FAMILIES[family]])
        meta.prior[gone] = 1e-100
        meta.prior[:] = meta.weights[:] = meta.prior / meta.prior.sum()
        return outcome(true, controller, d, **given)[0]

    return {name: np.array([cost(*case) for case in cases]) for name, cases in groups().items() if cases}


def main():
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as workers:  # constants are read when a kernel is compiled
        whole, *others = workers.map(costs, REMOVALS)
    changes = [[mean(found[name] / whole[name]) - 1 for name in whole] for found in others]
    rows = [(name, *(f"{each:+.1%}" for each in row)) for name, row in zip([*REMOVALS][1:], changes, strict=True)]
    show(["without", *whole], rows)
    require(each_is_worth_a_percent_somewhere=all(max(row) >= 0.01 for row in changes))
