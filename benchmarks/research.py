"""The certificate on scenarios that it was not designed on, and every learner as a controller."""

import dataclasses
import sys

import generated
import numpy as np
from common import show

import scream
from scream.studies.learners import LEARNERS

SCENARIOS, STEPS = ("building", "regime-flips"), 2000


def certificates():
    """Shares of LQR's regret."""
    rows = []
    for seed in range(9101, 9181, 2):
        run = scream.certify(*generated.scenario(seed)[1:]).certified
        shares = np.array([run.regret, run.bound, run.default_bound, run.bound - run.regret]) / run.lqr_regret
        rows.append([*shares, run.total_cost / run.default_cost])
    names = ["regret", "bound", "bound for the default", "bound less regret", "the mode's cost over the default's"]
    columns = zip(names, np.transpose(rows), strict=True)
    show(["of 40", "median", "worst"], [[name, np.median(each), each.max()] for name, each in columns])
    if any(not regret <= bound < max(1, regret + 0.5) for regret, bound, *_ in rows):
        sys.exit("a bound is false, or vacuous where the regret is well below LQR's")


def learners_in_control():
    """Shares of LQR's cost, on the first steps of each scenario. All but the default are tuned in hindsight."""
    names = ["gpc", "marc", "prodr", *(f"dac-{name}" for name in LEARNERS), "auto"]
    short = (
        dataclasses.replace(each, disturbance=each.disturbance[:STEPS]) for each in map(scream.load_scenario, SCENARIOS)
    )
    tables = [scream.compare(each, names, hindsight=False).to_frame() for each in short]
    show(["controller", *SCENARIOS], [[name, *(table.loc[name, "share_of_lqr"] for table in tables)] for name in names])
