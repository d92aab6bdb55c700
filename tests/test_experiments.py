"""`scream experiment`: each experiment's numbers, its figure, and the user's own methods in it."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb

import scream
from scream import Experiment, experiment
from scream.studies.contenders import contender
from scream.studies.experiments import control, rates
from scream.studies.experiments.trials import Method, recipe_for
from scream.studies.learners import LEARNERS, facts, make_learner

BOUNDED = {"gd", "scream", "lazy", "anytime", "doubling"}


def means(result, measure):
    return result.summary().pivot(index=result.setting, columns="method", values=measure)


def slopes(result, measure=None):
    return result.exponents(measure)["exponent"]


def assert_under_bounds(result, methods):
    bounded = result.runs.dropna()
    assert set(bounded["method"]) == methods
    for measure in result.measures:
        assert (bounded[measure] <= bounded[measure.replace("regret", "bound")]).all()


def test_regression_shows_what_the_switching_term_is_for():
    totals = means(experiment("regression", seeds=1), "total")
    assert totals["ader"][0.2] < totals["scream"][0.2] < totals["gd"][0.2]
    assert totals["scream"][2] < min(totals["gd"][2], totals["ader"][2])
    assert totals["lazy"][20] < totals["gd"][20] < totals["scream"][20] < totals["ader"][20] / 3
    assert (totals.idxmin(axis=1) == "auto").all()


def test_many_learners_track_at_the_square_root_of_the_horizon_but_fewer_once_moves_cost():
    result = experiment("horizon", seeds=2, horizons=[100, 1000, 10_000, 100_000])
    tracking, charged = slopes(result, "tracking regret"), slopes(result)
    assert {name for name in LEARNERS if tracking[name] > 0.55} == {"saol", "newton", "bandit-1"}
    assert max(charged[name] for name in BOUNDED) < 0.6
    assert min(charged[name] for name in ("ader", "sword", "saol")) > 0.7
    assert_under_bounds(result, BOUNDED)


def test_auto_scream_keeps_the_papers_rate_up_to_a_million_rounds():
    assert slopes(experiment("horizon", seeds=1, learners=["auto"]))["auto"] <= 0.55


def test_regret_grows_no_faster_than_the_root_of_the_path_length():
    result = experiment("path-length", seeds=2, horizons=10_000)
    tracking = slopes(result, "tracking regret")
    assert max(tracking[name] for name in ("ader", "scream", "anytime", "doubling", "sword", "auto")) < 0.55
    assert tracking["gd"] > 0.55  # its one step size suits a comparator that stands still
    assert slopes(result)[list(LEARNERS)].max() < 0.5
    assert_under_bounds(result, BOUNDED)


def test_the_lazy_form_has_the_lower_bounds_rate_in_the_memory():
    result = experiment("memory", seeds=8, horizons=100_000, values=[2, 4, 8], learners=["scream", "lazy"])
    found, regrets = slopes(result), means(result, "regret")
    assert found[["lazy", "bound on lazy", "lower bound"]].to_numpy() == pytest.approx(1, abs=0.2)
    assert found["bound on scream"] > 1.4
    assert (regrets >= means(result, "lower bound")).all(axis=None)
    assert_under_bounds(result, {"scream", "lazy"})


def test_theorem_4s_constants_hardly_learn_where_tuned_ones_do():
    shares = means(experiment("control", seeds=1, controllers=["scream", "gpc", "auto"]), "share of LQR's cost")
    assert (shares["scream"] > 0.95).all(axis=None)
    assert (shares[["gpc", "auto"]] < 0.9).all(axis=None)


def test_the_pendulum_is_the_nonlinear_one():
    scenario = control.pendulum(np.random.default_rng(0), 200, "abrupt")
    run, angle, speed = scenario.simulate(scenario.controller()), 0.0, 0.0
    for t in range(200):
        assert run.states[t] == pytest.approx([angle, speed], abs=1e-6)
        angle, speed = run.states[t]
        speed += 0.05 * (15 * np.sin(angle) + 3 * (run.actions[t, 0] + scenario.disturbance[t, 0]))
        angle += 0.05 * speed
    assert abs(run.states[:, 0]).max() > 0.2


def test_the_gradient_controllers_have_their_rates_in_the_horizon():
    result = experiment("control-horizon", seeds=2, horizons=[400, 1600, 6400, 25_600])
    exponents = slopes(result)
    assert max(exponents[name] for name in ("gpc", "drc", "scream-by-hand", "marc")) < 0.55
    assert 0.55 < exponents["bandit-gpc"] < 0.75
    assert 0.55 < exponents["explore-commit"] < 0.75
    assert exponents["prodr"] < 1 / 3
    longest = means(result, "regret").iloc[-1]
    assert longest["auto"] < longest["scream"] < longest["lqr"] / 5
    assert min(exponents[name] for name in ("lqr", "pi", "hinf", "observer", "mpc")) > 0.95
    assert_under_bounds(result, {"scream", "lazy-scream"})


def test_a_pool_follows_a_long_path_better_than_one_step_size():
    result = experiment("control-path-length", seeds=1, controllers=["gpc", "scream", "scream-by-hand", "marc"])
    exponents, regrets = slopes(result), means(result, "regret")
    assert exponents["scream-by-hand"] < 0.55 < exponents["gpc"]
    assert max(regrets["scream-by-hand"].iloc[-1], regrets["marc"].iloc[-1]) < regrets["gpc"].iloc[-1]
    assert_under_bounds(result, {"scream"})


def test_every_built_in_class_is_in_the_experiments():
    w, design = np.ones((99, 1)), rates.DESIGNS["control-horizon"]
    known = facts(scream.LinearLoss(w), scream.Ball(1, 1), 1.0)
    made = [make_learner(name, scream.Ball(1, 1), known) for name in LEARNERS]
    scenario = scream.Scenario(scream.Plant(0.5, 1), scream.QuadraticCost(1, 1), w)
    for name in design.usual:
        told = {"disturbance_bound": 1} if name.endswith("scream") else {}
        made.append(contender(recipe_for(design, Method(name, name, False)), scenario, told).controller)
    public = [getattr(scream, name) for name in scream.__all__]
    kinds = {each for each in public if isinstance(each, type) and issubclass(each, scream.Learner | scream.Controller)}
    for_users_parts = {"Learner", "Ensemble", "MirrorDescent", "Controller", "CustomController"}
    for_other_plants = {"NonlinearScreamControl"}  # the experiments' are linear
    assert {kind.__name__ for kind in kinds - set(map(type, made))} == for_users_parts | for_other_plants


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
        ("control-memory", "--learner own_methods:Still --learner sword++ --horizon 9000"),
        ("control-horizon", "--controller own_methods:plain --controller scream"),
    ],
)
def test_experiments_are_drawn_with_the_users_own_methods(cli, name, methods):
    Path("own_methods.py").write_text(OWN)
    status, printed, _ = cli(
        "experiment", name, "--quick", "--seeds", 1, "--csv", "r.csv", "--latex", "t.tex", *methods.split()
    )
    assert status == 0
    assert printed.endswith(f"Wrote {name}.png, r.csv, t.tex.\n")
    assert ("Fitted exponents" in printed) == (name not in ("regression", "control"))
    assert Path(f"{name}.png").stat().st_size > 10_000
    assert methods.split()[1].replace("_", r"\_") in Path("t.tex").read_text()
    runs = pd.read_csv("r.csv")
    assert np.isfinite(runs[runs["method"].str.endswith(methods.split()[1])].iloc[:, 2]).sum() >= 2


@pytest.mark.parametrize(("name", "methods"), [("path-length", "learners"), ("control-horizon", "controllers")])
def test_experiments_are_seeded(name, methods):
    named = {methods: ["bandit-2" if methods == "learners" else "bandit-gpc"], "horizons": 3000}
    first, second = (experiment(name, seeds=2, **named).runs for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert first["regret"].is_unique


def test_workers_and_a_cluster_change_no_result():
    from distributed import LocalCluster

    given = {"seeds": [3, 1], "horizons": [200, 400], "learners": {"mine": scream.AutoScream, "theirs": "lazy"}}
    here = experiment("horizon", **given).runs
    assert here["seed"].tolist() == [3] * 4 + [1] * 4
    pd.testing.assert_frame_equal(experiment("horizon", **given, workers=2).runs, here)
    with LocalCluster(
        n_workers=1, processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None
    ) as cluster:
        pd.testing.assert_frame_equal(experiment("horizon", **given, scheduler=cluster.scheduler_address).runs, here)


def stream(rng, horizon, noise_level=1.0):
    return scream.LinearLoss(1 + noise_level * rng.normal(size=(horizon, 1))), scream.Ball(1, 1), [-1.0]


def humming(rng, horizon):
    d = np.sin(0.1 * np.arange(horizon)) + 0.1 * rng.normal(size=horizon)
    scenario = scream.Scenario(scream.Plant(0.5, 1), scream.QuadraticCost(1, 1), d)
    return scenario, scream.hindsight.clairvoyant(scenario.plant, scenario.cost, d)


def test_a_problem_of_the_users_gives_what_a_loop_by_hand_gives():
    runs = experiment(stream, seeds=[7], horizons=50, values=[0.5, 2], learners=[scream.AutoScream]).runs
    loss, domain, best = stream(np.random.default_rng(7), 50, 2)
    regret = scream.policy_regret(scream.play(scream.AutoScream(domain), loss), best)[-1]
    assert runs.iloc[1].to_dict() == {"noise level": 2, "method": "AutoScream", "regret": regret, "seed": 7}

    def wild(plant, cost):
        return lambda x: 9 * x

    controllers = {"lqr": scream.LQR, "wild": wild, "marc": "marc", "prodr": "prodr"}
    result = experiment(humming, seeds=1, horizons=[300], controllers=controllers, learners=["gd"])
    scenario, best = humming(np.random.default_rng(0), 300)
    regrets = result.runs.set_index("method")["regret"]
    assert regrets["lqr"] == pytest.approx(
        scenario.simulate(scenario.controller(scream.LQR)).total_cost - best.total_cost
    )
    assert regrets[["dac-gd", "marc", "prodr"]].max() < regrets["lqr"] / 5
    assert regrets["wild"] == np.inf
    assert "diverged" in result.to_latex()
    result.plot()


def made_up(rng, seeds, methods=("a",)):
    rows = [
        {"horizon": T, "method": name, "regret": (i + 1) * T**0.5 * (1 + 0.2 * rng.normal()), "seed": seed}
        for seed in range(seeds)
        for T in (100, 1000, 30_000)
        for i, name in enumerate(methods)
    ]
    return Experiment("", pd.DataFrame(rows))


def test_an_interval_holds_the_true_exponent_95_times_in_100():
    fits = made_up(np.random.default_rng(0), 4, [str(i) for i in range(1500)]).exponents()
    assert ((fits["low"] < 0.5) & (fits["high"] > 0.5)).mean() == pytest.approx(0.95, abs=0.02)


def test_a_figure_is_a_vector_drawing_a_column_wide_and_legible_in_grey(tmp_path):
    result = made_up(np.random.default_rng(0), 3, [f"method ${i}" for i in range(17)])
    figure = result.plot(tmp_path / "f.pdf")
    drawn, lines = (tmp_path / "f.pdf").read_bytes(), figure.axes[0].lines
    assert b"/MediaBox [ 0 0 234 " in drawn
    assert b"/Subtype /Image" not in drawn
    assert b"/Type3" not in drawn
    assert len({(line.get_marker(), line.get_linestyle(), line.get_color()) for line in lines}) == 17
    assert len({line.get_marker() for line in lines[:10]}) == 10
    assert max(np.dot(to_rgb(line.get_color()), [0.3, 0.59, 0.11]) for line in lines) < 0.65
    band, first = figure.axes[0].collections[0].get_paths()[0].vertices, result.summary().iloc[0]
    assert np.ptp(band[band[:, 0] == 100, 1]) == pytest.approx(2 * first["regret std"])


def test_a_table_compiles_and_keeps_the_users_text(tmp_path):
    result = made_up(np.random.default_rng(0), 3, ["a_b & 100% #1 {x}", r"[\input{x}] ~^$<"])
    mean, deviation = result.summary().iloc[0][["regret", "regret std"]]
    assert rf"$\mathbf{{{mean:.2f}}} \pm {deviation:.2f}$" in result.to_latex(tmp_path / "table.tex")
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    page = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "page.tex").write_text(page)
    subprocess.run(["pdflatex", "-halt-on-error", "page"], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        ("horizons", {}, "choose from: regression"),
        ("horizon", {"controllers": ["lqr"]}, "--learner"),
        ("horizon", {"learners": ["screem"]}, "no learner 'screem'"),
        ("horizon", {"learners": [scream.AutoScream(scream.Ball(1, 1))]}, "every run needs a new one"),
        ("horizon", {"seeds": [1, 1]}, "all different"),
        ("horizon", {"horizons": [0]}, "each horizon"),
        ("horizon", {"horizons": 9, "values": [1]}, "(rng, horizon, value)"),
        ("memory", {"horizons": [10, 20]}, "give one horizon"),
        (stream, {}, "horizons is missing"),
        (stream, {"horizons": 9, "controllers": ["lqr"]}, "name learners"),
        (lambda rng, T: 3, {"horizons": 9}, "must return (loss, domain)"),
        (lambda rng, T: 3, {"horizons": 9, "workers": 2}, "put them in a module"),
    ],
)
def test_a_bad_experiment_is_explained(problem, options, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        experiment(problem, **options)
