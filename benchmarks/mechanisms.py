"""What each mechanism of the default controller is worth: the cost without it, over the cost with it."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import SHARED, require, show
from generated import scenario, wrong_models
from quality import UNSEEN, mean, outcome

import scream
from scream._stateful import state_of
from scream.control.adaptive.predict import forecasts, levels, pool
from scream.control.adaptive.protect import retreat

# Each is switched off by keywords, by a family of the pool, or by a constant.
REMOVALS = {
    "nothing": {},
    "autoregressions past order 32": {"keywords": {"order": 32}},
    "filters": {"family": "filters"},
    "observers": {"family": "observers"},
    "correctors": {"family": "correctors"},
    "the blend as a member": {"family": "blend"},
    "forecasters as members": {"family": "forecasters"},
    "the forecaster of jumps": {"constant": (forecasts, "JUMP", 1e300)},
    "the cut of outliers": {"constant": (levels, "OUTLIER", 1e30)},
    "retreats": {"constant": (retreat, "HARM", 1e300)},
    "the budget": {"keywords": {"budget": None}},
}


def groups():
    """Cases of (model, true plant, cost, disturbance, measured signal)."""
    unseen = [(plant, plant, cost, d, None) for _, plant, cost, d in map(scenario, UNSEEN)]
    recorded = map(scream.load_scenario, sorted(SHARED.glob("scenarios/*.toml")))
    noise = np.random.default_rng(0).normal
    return {
        "unseen": unseen,
        "recordings": [(each.plant, each.plant, each.cost, each.disturbance, None) for each in recorded],
        "with a measured signal": [(*case[:4], case[3] + 0.3 * noise(size=case[3].shape)) for case in unseen[::5]],
        "wrong models": [(*case[1:], None) for case in wrong_models(60, seed=7001)],
    }


def costs(removed):
    how = REMOVALS[removed]
    if "constant" in how:
        setattr(*how["constant"])

    def cost(model, true, weights, d, signal):
        keywords = how.get("keywords", {}) | {"forecasts": 0 if signal is None else signal.shape[1]}
        controller = scream.AutoScreamControl(model, weights, **keywords)
        meta, gone = (
            state_of(controller).policy.pool.meta,
            np.isin(pool.NAMES, pool.FAMILIES.get(how.get("family"), [])),
        )
        meta.prior[gone] = 1e-100
        meta.prior[:] = meta.weights[:] = meta.prior / meta.prior.sum()
        return outcome(true, controller, d, forecast=signal)[0]

    return {name: np.array([cost(*case) for case in cases]) for name, cases in groups().items() if cases}


def main():
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as workers:  # constants are read when a kernel is compiled
        whole, *others = workers.map(costs, REMOVALS)
    changes = [[mean(found[name] / whole[name]) - 1 for name in whole] for found in others]
    rows = [(name, *(f"{each:+.1%}" for each in row)) for name, row in zip([*REMOVALS][1:], changes, strict=True)]
    show(["without", *whole], rows)
    require(each_is_worth_a_percent_somewhere=all(max(row) >= 0.01 for row in changes))
