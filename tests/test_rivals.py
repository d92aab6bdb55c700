"""The rival learners: against PyNOL's recorded runs, against plain transcriptions, and against their promised rates."""

import json

import cvxpy as cp
import numpy as np
import pytest
from cases import FIXTURES
from learners import NEWER
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import kstest

import scream
from scream import BanditDescent, OnlineNewtonStep, StronglyAdaptive, Sword, SwordPlusPlus

RECORDED = json.loads((FIXTURES / "pynol.json").read_text())
SQUARED = scream.SquaredLoss(RECORDED["features"], RECORDED["targets"])
BALL = scream.Ball(3, 1)


def exponent(sizes, regrets):
    return np.polyfit(np.log(sizes), np.log(regrets), 1)[0]


def directions(rng, count, dim=3):
    points = rng.normal(size=(count, dim))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


@pytest.mark.parametrize("name", RECORDED["runs"])
def test_rivals_follow_pynols_recorded_decisions(name):
    options = dict(RECORDED["runs"][name])
    expected, loss = options.pop("decisions"), SQUARED
    if name == "StronglyAdaptive":
        learner, loss = StronglyAdaptive(scream.Ball(3, 0.5), gradient_bound=1), scream.LinearLoss(SQUARED.features)
    elif name == "SwordPlusPlus":
        learner = SwordPlusPlus(BALL, **options, correction=2)
    elif name.startswith("Sword"):
        learner = Sword(BALL, **options, small_loss="small" in name)
    else:
        learner = BanditDescent(BALL, **options)
    assert_allclose(scream.play(learner, loss).decisions, expected, atol=1e-12)


def test_optimistic_hedge_lowers_its_rate_by_its_own_errors():
    run = scream.play(SwordPlusPlus(BALL, step_sizes=[0.01, 0.1, 1], meta_rate=50, correction=2), SQUARED, record=True)
    gradients, weights, points = run.record
    corrections = 2 * np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=2) ** 2
    losses = np.einsum("tj,tij->ti", gradients, points) + corrections
    hints = np.einsum("tj,tij->ti", np.vstack([np.zeros(3), gradients[:-1]]), points) + corrections
    rates = np.minimum(50, np.sqrt(np.log(3) / (np.cumsum(np.ptp(losses - hints, axis=1) ** 2 / 4) + 1e-300)))
    assert rates[-1] < 5
    assert_allclose(weights[1:], softmax(-rates[:-1, None] * (losses.cumsum(axis=0)[:-1] + hints[1:]), axis=1))


def easy_regret(make, T, noise, seed=0):
    """Squared losses on one feature vector, whose target jumps once. Without noise, variation and loss are bounded."""
    best = np.repeat([[0.6, 0, 0], [-0.4, 0, 0]], T // 2, axis=0)
    targets = best[:, 0] + noise * np.random.default_rng(seed).choice([-1, 1], T)
    loss = scream.SquaredLoss(np.tile([1.0, 0, 0], (T, 1)), targets)
    return scream.policy_regret(scream.play(make(BALL, horizon=T, gradient_bound=3), loss), best)[-1]


@pytest.mark.parametrize(
    "make",
    [
        lambda *domain, **given: Sword.from_bounds(*domain, **given, smoothness=1),
        lambda *domain, **given: Sword.from_bounds(*domain, **given, smoothness=1, small_loss=True),
        lambda *domain, **given: SwordPlusPlus.from_bounds(*domain, **given, smoothness=1),
    ],
)
def test_sword_pays_for_the_variation_and_not_for_the_horizon(make):
    horizons = [2000, 20_000, 200_000]
    calm, noisy = ([easy_regret(make, T, noise) for T in horizons] for noise in (0, 1))
    ader = [easy_regret(scream.Ader.from_bounds, T, 0) for T in horizons]
    assert exponent(horizons, calm) < 0.3 < 0.45 < exponent(horizons, ader)
    assert exponent(horizons, noisy) < 0.55


def test_the_strongly_adaptive_learner_keeps_its_rate_on_every_interval():
    """After a long steady stretch the gradient turns. Ader's regret on what follows grows with the whole horizon."""
    lengths, first = [16, 64, 256, 1024, 4096], 100_003
    gradients = np.repeat([[1.0, 0, 0], [-1.0, 0, 0]], [first, lengths[-1]], axis=0)
    learners = StronglyAdaptive(BALL, gradient_bound=1), scream.Ader.from_bounds(BALL, horizon=10**6, gradient_bound=1)
    ours, ader = (np.cumsum(scream.play(each, scream.LinearLoss(gradients)).losses[first:] + 1) for each in learners)
    assert all(ours[n - 1] <= np.sqrt(n) * np.log(first) for n in lengths)
    assert ours[255] < ader[255] / 3
    random = directions(np.random.default_rng(0), 2**17)
    paid = scream.play(StronglyAdaptive(BALL, gradient_bound=1), scream.LinearLoss(random)).losses
    worst = [
        (paid.reshape(-1, n).sum(1) + np.linalg.norm(random.reshape(-1, n, 3).sum(1), axis=1)).max() for n in lengths
    ]
    assert exponent(lengths, worst) < 0.55


def test_online_newton_step_projects_in_its_own_norm():
    domain, matrix, w = scream.Ball(3, 0.4, [0.1, 0, 0]), 0.1 * np.eye(3), np.zeros(3)
    found = scream.play(OnlineNewtonStep(domain, curvature=0.7, ridge=0.1), SQUARED).decisions
    for t in range(15):
        assert_allclose(found[t], w, atol=1e-4)
        gradient, v = SQUARED.gradient(t, found[t]), cp.Variable(3)
        matrix += np.outer(gradient, gradient)
        free = found[t] - np.linalg.solve(matrix, gradient) / 0.7
        cp.Problem(cp.Minimize(cp.quad_form(v - free, matrix)), [cp.norm(v - domain.center) <= 0.4]).solve(cp.CLARABEL)
        w = v.value
    assert np.isclose(np.linalg.norm(found[:15] - domain.center, axis=1), 0.4).sum() > 5


@pytest.mark.parametrize("kind", ["ball", "box", "custom", "simplex"])
def test_online_newton_step_has_logarithmic_regret(kind):
    rng, T = np.random.default_rng(1), 3000 if kind == "custom" else 100_000
    features = directions(rng, T)
    loss, best = scream.SquaredLoss(features, features @ [0.9, -0.2, 0.1] + rng.uniform(-0.3, 0.3, T)), None
    domain, D, G, concavity = BALL, 2, 2.3, 1 / 2.3**2
    if kind == "simplex":
        loss, domain = scream.LogWealthLoss(rng.uniform([0.5, 0.7, 0.5], [1.5, 1.28, 1], (T, 3))), scream.Simplex(3)
        D, G, concavity = 2 * np.sqrt(2 / 3), loss.gradient_bound(domain), 1
    elif kind != "ball":  # the best point lies on a face, so the iterate leaves the domain
        domain, D = scream.Box([-0.5] * 3, 0.5), np.sqrt(3)
        best = scream.hindsight.best_fixed(loss, domain) if kind == "custom" else [0.5, -0.2, 0.1]
        if kind == "custom":
            domain, D = scream.CustomDomain(3, domain.project, diameter=D), 2 * D
    elif kind == "ball":
        best = scream.hindsight.best_fixed(loss, domain)
    if best is None:
        best = max(([p, 1 - p, 0] for p in np.linspace(0, 1, 101)), key=lambda w: np.log(loss.features @ w).sum())
    learner = OnlineNewtonStep.from_bounds(domain, gradient_bound=G, exp_concavity=concavity)
    regret, rounds = scream.policy_regret(scream.play(learner, loss), best), np.arange(1, T + 1)
    bound = (1 + 3 * np.log1p(rounds * (learner.curvature * G * D) ** 2 / 3)) / (2 * learner.curvature)
    assert regret[-1] > 0
    assert (regret <= bound).all()


@pytest.mark.parametrize(("points", "rate", "shortest"), [(1, 0.75, 200_000), (2, 0.5, 20_000)])
def test_bandit_descent_keeps_its_rate(points, rate, shortest):
    """On shorter runs one point learns so little that its regret is nearly linear."""

    def regret(T):
        best = np.repeat([[1.0, 0, 0], [0, -1.0, 0]], T // 2, axis=0)
        learner = BanditDescent.from_bounds(BALL, horizon=T, gradient_bound=1, loss_bound=1, points=points)
        return scream.policy_regret(scream.play(learner, scream.LinearLoss(-best)), best)[-1]

    horizons = [shortest, 10 * shortest]
    assert exponent(horizons, [regret(T) for T in horizons]) == pytest.approx(rate, abs=0.05)


@pytest.mark.parametrize("domain", [scream.Simplex(4, 0.1), scream.Box([0, 1, 2], 3), scream.PolicySet([1, 0.5], 2, 2)])
def test_bandit_queries_stay_in_the_domain(domain):
    learner = BanditDescent(domain, step_sizes=[1.0], meta_rate=0, exploration=0.15, points=2)
    for t in range(100):
        assert_allclose([domain.project(point) for point in learner.queries], learner.queries, atol=1e-12)
        learner.update(learner.queries @ np.cos(t // 20 + np.arange(domain.dim)))


def test_bandit_directions_are_uniform_and_depend_on_the_seed():
    first, second = (
        scream.play(
            BanditDescent(BALL, step_sizes=[1], meta_rate=0, exploration=0.5, seed=seed),
            scream.LinearLoss(np.zeros((20_000, 3))),
        ).decisions
        for seed in (0, 1)
    )
    for column in first.T:  # on a sphere in three dimensions, each coordinate is uniform
        assert kstest(column, "uniform", (-0.5, 1)).pvalue > 0.01
    assert abs(np.corrcoef(np.hstack([first[1:], first[:-1], second[1:]]).T) - np.eye(9)).max() < 0.03


@pytest.mark.parametrize("make", NEWER.values(), ids=NEWER)
def test_a_compiled_run_equals_one_from_python(make):
    rng, dim = np.random.default_rng(2), make().domain.dim
    loss = scream.FilteredLoss(scream.HuberLoss(rng.normal(size=(60, dim)), rng.normal(size=60)), taps=[1, 0.5])
    by_hand = scream.CustomLoss(lambda t, window: loss.value(t, window[0]), loss.gradient, rounds=60)
    compiled, stepped = (scream.play(make(), each, record=True) for each in (loss, by_hand))
    for ours, theirs in zip((compiled.decisions, *compiled.record), (stepped.decisions, *stepped.record), strict=True):
        assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BanditDescent(BALL, step_sizes=[1], meta_rate=0, exploration=1), "less than 1"),
        (lambda: BanditDescent.from_bounds(BALL, horizon=9, gradient_bound=1), "loss_bound"),
        (lambda: BanditDescent.from_bounds(scream.Box([0, 1], 1), horizon=9, gradient_bound=1), "zero width"),
        (lambda: NEWER["BanditDescent, two points"]().update(1.0), r"values has shape"),
        (lambda: NEWER["Sword"]().update([1, 2, 3]), "must be a function"),
        (lambda: OnlineNewtonStep(scream.Ball(10**5, 1), curvature=1, ridge=1), "dim"),
        (lambda: scream.play(Sword(BALL, step_sizes=[1], meta_rate=1), scream.LogWealthLoss([[1, 1, 1]])), "Simplex"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
