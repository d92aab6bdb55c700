"""`scream experiment`: each experiment's numbers, its figure, and the user's own methods in it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scream
from scream.studies.experiments.control import CONTROLLERS, make_controller
from scream.studies.experiments.results import run_experiment
from scream.studies.learners import LEARNERS, facts, make_learner

BOUNDED = {"gd", "scream", "lazy", "anytime", "doubling"}


def means(result, measure):
    return result.summary().pivot(index=result.setting, columns="method", values=measure)


def assert_under_bounds(result, methods):
    bounded = result.runs.dropna()
    assert set(bounded["method"]) == methods
    assert (bounded["regret"] <= bounded["bound"]).all()


def test_regression_shows_what_the_switching_term_is_for():
    totals = means(run_experiment("regression", 1), "total")
    assert totals["ader"][0.2] < totals["scream"][0.2] < totals["gd"][0.2]
    assert totals["scream"][2] < min(totals["gd"][2], totals["ader"][2])
    assert totals["lazy"][20] < totals["gd"][20] < totals["scream"][20] < totals["ader"][20] / 3
    assert (totals.idxmin(axis=1) == "auto").all()


def test_many_learners_track_at_the_square_root_of_the_horizon_but_fewer_once_moves_cost():
    result = run_experiment("horizon", 2, quick=True)
    tracking, charged = result.exponents("tracking regret"), result.exponents()
    assert {name for name in LEARNERS if tracking[name] > 0.55} == {"saol", "newton", "bandit-1"}
    assert max(charged[name] for name in BOUNDED) < 0.6
    assert min(charged[name] for name in ("ader", "sword", "saol")) > 0.7
    assert_under_bounds(result, BOUNDED)


def test_auto_scream_keeps_the_papers_rate_up_to_a_million_rounds():
    assert run_experiment("horizon", 1, learners=["auto"]).exponents()["auto"] <= 0.55


def test_regret_grows_no_faster_than_the_root_of_the_path_length():
    result = run_experiment("path-length", 2, quick=True)
    tracking = result.exponents("tracking regret")
    assert max(tracking[name] for name in ("ader", "scream", "anytime", "doubling", "sword", "auto")) < 0.55
    assert tracking["gd"] > 0.55  # its one step size suits a comparator that stands still
    assert max(result.exponents().values()) < 0.5
    assert_under_bounds(result, BOUNDED)


def test_theorem_4s_constants_hardly_learn_where_constants_by_hand_do():
    shares = means(run_experiment("control", 1), "share of LQR's cost")
    assert (shares["scream, Theorem 4"] > 0.95).all(axis=None)
    assert (shares[["gpc, tuned", "scream, by hand", "auto"]] < 0.9).all(axis=None)


def test_the_gradient_controllers_have_their_rates_in_the_horizon():
    result = run_experiment("control-horizon", 2, quick=True)
    exponents = result.exponents()
    assert set(exponents) == set(CONTROLLERS)
    assert max(exponents[name] for name in ("gpc", "drc", "scream-by-hand")) < 0.55
    assert 0.55 < exponents["bandit-gpc"] < 0.75
    longest = means(result, "regret").iloc[-1]
    assert longest["auto"] < longest["scream"] < longest["lqr"] / 5
    assert min(exponents[name] for name in ("lqr", "pi", "hinf", "observer", "mpc")) > 0.95
    assert_under_bounds(result, {"scream"})


def test_a_pool_follows_a_long_path_better_than_one_step_size():
    result = run_experiment("control-path-length", 1, controllers=["gpc", "scream", "scream-by-hand"])
    exponents, regrets = result.exponents(), means(result, "regret")
    assert exponents["scream-by-hand"] < 0.55 < exponents["gpc"]
    assert regrets["scream-by-hand"].iloc[-1] < regrets["gpc"].iloc[-1]
    assert_under_bounds(result, {"scream"})


def test_every_built_in_class_is_in_the_experiments():
    w, plant, cost = np.ones((99, 1)), scream.Plant(0.5, 1), scream.QuadraticCost(1, 1)
    known = facts(scream.LinearLoss(w), scream.Ball(1, 1), 1.0)
    made = [make_learner(name, scream.Ball(1, 1), known) for name in LEARNERS]
    made += [make_controller(name, plant, cost, w) for name in CONTROLLERS]
    public = [getattr(scream, name) for name in scream.__all__]
    kinds = {each for each in public if isinstance(each, type) and issubclass(each, scream.Learner | scream.Controller)}
    for_users_parts = {"Learner", "Ensemble", "MirrorDescent", "Controller", "CustomController"}
    for_users_parts |= {"LearnerControl", "ExploreThenCommit", "MARC", "ProDR"}
    assert {kind.__name__ for kind in kinds - set(map(type, made))} == for_users_parts


OWN = """
import scream
class Still(scream.Learner):
    def propose(self, gradient):
        return self.decision
def plain(plant, cost):
    return scream.LQR(plant, cost)
"""


@pytest.mark.parametrize(
    ("name", "methods"),
    [
        ("regression", "--learner own_methods:Still"),
        ("path-length", "--learner sword++"),
        ("control", "--controller own_methods:plain"),
        ("control-horizon", "--controller own_methods:plain --controller scream"),
    ],
)
def test_experiments_are_drawn_with_the_users_own_methods(cli, name, methods):
    Path("own_methods.py").write_text(OWN)
    status, printed, _ = cli("experiment", name, "--quick", "--seeds", 1, "--csv", "r.csv", *methods.split())
    assert status == 0
    assert ("Fitted exponents" in printed) == (name not in ("regression", "control"))
    assert Path(f"{name}.png").stat().st_size > 10_000
    runs = pd.read_csv("r.csv")
    assert np.isfinite(runs[runs["method"] == methods.split()[1]].iloc[:, 2]).sum() >= 2


@pytest.mark.parametrize(("name", "methods"), [("path-length", "learners"), ("control-horizon", "controllers")])
def test_experiments_are_seeded(name, methods):
    named = {methods: ["bandit-2" if methods == "learners" else "bandit-gpc"]}
    first, second = (run_experiment(name, 2, quick=True, **named).runs for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert first["regret"].is_unique


def test_methods_of_the_wrong_kind_are_refused(cli):
    assert "--learner" in cli("experiment", "horizon", "--controller", "lqr")[2]
