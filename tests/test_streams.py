"""Learning on the user's own data: `scream learn`, and river's estimators."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scream
from scream import interop
from scream.studies.learners import LEARNERS

A = np.random.default_rng(0).normal(size=3000)
OWN = """
import scream
class Mine(scream.Learner):
    def __init__(self, domain, horizon, gradient_bound):
        super().__init__(domain)
        self.step = domain.diameter / gradient_bound / horizon**0.5
    def propose(self, gradient):
        return self.decision - self.step * gradient
def needy(domain, colour): ...
"""


def learn(cli, *arguments):
    status, out, errors = cli("learn", *arguments, "--json")
    assert status == 0, errors
    return json.loads(out)


def test_learn_runs_every_learner_and_the_users_own(cli):
    pd.DataFrame({"a": A, "y": 2 * A}).to_csv("t.csv", index=False)
    Path("own_learner.py").write_text(OWN)
    names = [*LEARNERS, "own_learner:Mine"]
    methods = learn(cli, "t.csv", "--target", "y", *(part for name in names for part in ("--learner", name)))["methods"]
    assert methods["own_learner:Mine"] == pytest.approx(methods["gd"])
    assert all(methods[name]["total"] < methods["running mean"]["total"] for name in set(names) - {"bandit-1", "saol"})
    for name, message in (("own_learner:needy", "colour"), ("own_learner:Nope", "Nope"), ("swrd", "sword")):
        status, _, errors = cli("learn", "t.csv", "--target", "y", "--learner", name)
        assert status != 0
        assert message in errors


def test_learn_takes_a_scenarios_reading_options(cli):
    rows = [f"{t};{a:.3f};{2 * a:.3f}".replace(".", ",") for t, a in enumerate(A[:50])]
    Path("plain.csv").write_text("\n".join(["a;y", *(row.partition(";")[2] for row in rows)]))
    Path("logged.csv").write_text("\n".join(["a logger's banner", "t;a;y", *rows]))
    found = learn(cli, "logged.csv", "--target", 3, "--time", "t", "--header-row", 2, "--decimal", ",")
    assert found == learn(cli, "plain.csv", "--target", "y")
    assert "several columns" in cli("learn", "plain.csv", "--target", "a,y")[2]


def test_class_labels_are_kept_whole_and_a_missing_one_is_refused(cli):
    frame = pd.DataFrame({"a": A[:300], "class": np.where(A[:300] > 0, 10000001, 10000002)})
    frame.to_parquet("t.parquet")
    assert "'10000002'" in cli("learn", "t.parquet", "--task", "classification", "--target", "class")[1]
    frame.assign(**{"class": ["on", None, "on"] * 100}).to_parquet("t.parquet")
    status, _, errors = cli("learn", "t.parquet", "--task", "classification", "--target", "class")
    assert status != 0
    assert "row" in errors


@pytest.mark.parametrize(("offset", "slope"), [(500, 2), (1e9, 2), (0, 1e-8), (-3, 1e8), (0, 0)])
def test_the_regressor_learns_a_target_of_any_offset_and_unit(offset, slope):
    regressor = interop.ScreamRegressor()
    for a in A:
        regressor.learn_one({"a": a}, offset + slope * a)
    assert abs(regressor.predict_one({"a": 1}) - offset - slope) <= 0.01 * slope


def test_the_regressor_follows_a_jump_far_beyond_its_first_scale():
    regressor = interop.ScreamRegressor()
    for t, a in enumerate(A):
        regressor.learn_one({"a": a}, 500 * (t > 1000) + 2 * a)
    assert regressor.predict_one({"a": 1}) == pytest.approx(502, abs=0.1)


def test_the_classifier_grows_for_small_features_but_not_for_separable_ones():
    for unit in (1, 0.1):
        classifier = interop.ScreamClassifier()
        for a in A:
            classifier.learn_one({"a": unit * a}, a > 0)
        assert 0.9 < classifier.predict_proba_one({"a": unit})[True] < 1


def test_a_radius_that_binds_is_kept_and_reported_once():
    regressor = interop.ScreamRegressor(radius=100)
    with pytest.warns(scream.ScreamWarning, match="radius = 100") as caught:
        [regressor.learn_one({"a": a}, 500 + 2 * a) for a in A[:500]]
    assert len(caught) == 1
    assert regressor.predict_one({}) <= 100
