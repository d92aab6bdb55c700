import json

import numpy as np
import pytest
from cases import FIXTURES, LEARNERS, drive
from learners import ON_ANY_DOMAIN
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import scream
from scream.learning.domains import support

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 3)), RNG.normal(size=60)
LOSSES = {
    "linear": scream.LinearLoss(X),
    "squared": scream.SquaredLoss(X, Y, switching_cost=0.3),
    "logistic": scream.LogisticLoss(X, Y > 0),
    "huber": scream.HuberLoss(X, Y, delta=0.5),
    "pinball": scream.PinballLoss(X, Y, quantile=0.8),
    "log-wealth": scream.LogWealthLoss(np.exp(X / 9)),
    "filtered": scream.FilteredLoss(scream.SquaredLoss(X, Y, switching_cost=0.1), taps=[0.7, -0.2, 0.4]),
}
DOMAINS = [
    scream.Ball(6, 1.5, np.arange(6)),
    scream.Box(-np.arange(6), 1),
    scream.Simplex(6),
    scream.Simplex(6, 0.1),
    *(scream.PolicySet([1, 0.3, 0], *shape) for shape in ((1, 4), (2, 3), (5, 3), (4, 8))),
]
on_any_domain = pytest.mark.parametrize("make", ON_ANY_DOMAIN.values(), ids=ON_ANY_DOMAIN)


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize("scale", [0.1, 3, 1e6])
def test_projection_meets_its_optimality_condition(domain, scale):
    rng = np.random.default_rng(1)
    for point in scale * rng.normal(size=(30, domain.dim)):
        nearest = domain.project(point)
        # No point of the domain lies further along the residual than the projection does.
        assert_allclose(
            support(domain, (point - nearest)[None])[0], (point - nearest) @ nearest, atol=1e-11 * (1 + scale)
        )
        assert_allclose(domain.project(nearest), nearest, atol=1e-11)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_policy_projection_clips_singular_values(shape):
    rng = np.random.default_rng(2)
    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    for values in ([3, 2, 0.5], [2, 2, 2], [5, 0, 0], [1e6, 1.5, 0.5]):
        found = scream.PolicySet([1.0], *shape).project(((left * values) @ right).ravel())
        assert_allclose(found.reshape(shape), (left * np.minimum(values, 1)) @ right, atol=1e-9)
    for radius in (1e-12, 1e-120):  # of a late block, far below the step that it has just taken
        found = scream.PolicySet([radius], *shape).project(((left * [3, 2, 0.5]) @ right).ravel())
        assert_allclose(found.reshape(shape) / radius, left @ right, atol=1e-12)


@pytest.mark.parametrize("case", json.loads((FIXTURES / "algorithm1.json").read_text()), ids=lambda case: case["name"])
def test_algorithm_1_follows_the_recorded_decisions(case):
    loss = scream.SquaredLoss(case["features"], case["targets"])
    bounds = {name: case[name] for name in ("gradient_bound", "switching_weight")}
    learner = scream.Scream.from_bounds(scream.Ball(loss.dim, 1), horizon=loss.rounds, **bounds)
    assert_allclose(scream.play(learner, loss).decisions, case["decisions"], atol=1e-12)


def test_entropic_descent_is_exponential_weights_even_past_underflow():
    gradients = np.vstack([np.tile([900.0, 0, 0], (5, 1)), np.tile([-900.0, 0, 0], (5, 1)), X])
    run = scream.play(
        scream.MirrorDescent(scream.Simplex(3), step_size=0.5, mirror="entropic"), scream.LinearLoss(gradients)
    )
    assert_allclose(run.decisions[1:], softmax(-0.5 * gradients.cumsum(axis=0), axis=1)[:-1], atol=1e-12)


@pytest.mark.parametrize(("mirror", "norm"), [("euclidean", 2), ("entropic", 1)])
@pytest.mark.parametrize("anytime", [False, True])
def test_hedge_weighs_the_surrogate_loss_in_the_matching_norm(mirror, norm, anytime):
    learner = scream.Scream(
        scream.Simplex(3), step_sizes=[0.1, 1], meta_rate=0.7, switching_weight=2, mirror=mirror, anytime=anytime
    )
    gradients, weights, points = scream.play(learner, LOSSES["squared"], record=True).record
    losses = np.einsum("tj,tij->ti", gradients, points)
    losses[1:] += 2 * np.linalg.norm(np.diff(points, axis=0), norm, axis=2)
    rates = 0.7 / np.sqrt(np.arange(1, 61))[:, None] if anytime else 0.7
    assert_allclose(weights[1:], softmax(np.log([3, 1]) - rates * losses.cumsum(axis=0), axis=1)[:-1], atol=1e-12)


def test_lazy_scream_is_scream_on_summed_gradients():
    lazy = scream.Scream.from_bounds(scream.Ball(3, 1), horizon=60, gradient_bound=5, switching_weight=20, lazy=True)
    plain = scream.Scream.from_bounds(scream.Ball(3, 1), horizon=15, gradient_bound=20, switching_weight=20)
    episodes = scream.play(plain, scream.LinearLoss(X.reshape(15, 4, 3).sum(axis=1))).decisions
    assert_allclose(scream.play(lazy, scream.LinearLoss(X)).decisions, np.repeat(episodes, 4, axis=0), atol=1e-14)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_gradients_and_constants_of_the_losses(loss):
    rng, domain = np.random.default_rng(3), scream.Simplex(3)
    w = rng.dirichlet([1, 1, 1])
    differences = [(loss.unary_values(w + step) - loss.unary_values(w - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    gradients = np.array([loss.gradient(t, w) for t in range(60)])
    assert_allclose(gradients, np.transpose(differences), atol=1e-7)
    assert_allclose(loss.values(w), loss.unary_values(w))
    assert np.linalg.norm(gradients, axis=1).max() <= loss.gradient_bound(domain) * (1 + 1e-12)
    first, second = rng.dirichlet([0.2] * 3, (2, 60))
    apart = np.convolve(np.linalg.norm(first - second, axis=1), np.ones(loss.memory + 1))[:60]
    assert (abs(loss.values(first) - loss.values(second)) <= loss.lipschitz(domain) * apart)[loss.memory :].all()
    assert loss.switching_weight(domain) == loss.memory**2 * loss.lipschitz(domain)


@pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)
def test_play_is_the_same_as_updating_by_hand(make):
    loss, by_hand, decisions = LOSSES["filtered"], make(), []
    for t in range(60):
        decisions.append(by_hand.decision)
        by_hand.update(loss.gradient(t, decisions[-1]))
    assert_allclose(scream.play(make(), loss).decisions, decisions, atol=1e-12)


@on_any_domain
def test_a_custom_loss_and_domain_match_the_built_in_ones(make):
    def value(t, window):
        outcome = X[t] @ (0.7 * window[2] - 0.2 * window[1] + 0.4 * window[0])
        return (outcome - Y[t]) ** 2 / 2 + 0.1 * np.linalg.norm(window[2] - window[1])

    loss = scream.CustomLoss(value, lambda t, w: (0.9 * X[t] @ w - Y[t]) * 0.9 * X[t], rounds=60, memory=2)
    domain = scream.CustomDomain(3, lambda w: w / max(1, 4 * np.linalg.norm(w)), diameter=0.5)
    own = scream.play(make(domain), loss)
    built_in = scream.play(make(scream.Ball(3, 0.25)), LOSSES["filtered"])
    assert_allclose(own.to_frame(), built_in.to_frame(), atol=1e-10)


@on_any_domain
def test_a_failed_projection_changes_nothing(make):
    broken = []
    learner, twin = (make(scream.CustomDomain(3, lambda w: w + sum(broken), diameter=9)) for _ in range(2))
    loss = LOSSES["squared"]
    scream.play(learner, loss), scream.play(twin, loss)
    broken.append(np.nan)
    with pytest.raises(ValueError, match="projection"):
        scream.play(learner, loss)
    broken.clear()
    assert_array_equal(scream.play(learner, loss).decisions, scream.play(twin, loss).decisions)


def test_broken_assumptions_are_survived_and_reported_once():
    learner = scream.Scream.from_bounds(scream.Ball(3, 1), horizon=10, gradient_bound=1, switching_weight=1)
    with pytest.warns(scream.ScreamWarning) as caught:
        run = scream.play(learner, scream.LinearLoss(1e30 * X))
    assert ["horizon of 10" in str(warning.message) for warning in caught] == [False, True]
    assert caught[0].filename == __file__
    assert np.linalg.norm(run.decisions, axis=1).max() <= 1 + 1e-12


def drifting(rounds, every, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rounds, 4)) / 2
    models = rng.uniform(-0.5, 0.5, (rounds // every, 4)).repeat(every, axis=0)
    return features, (features * models).sum(axis=1) + 0.1 * rng.normal(size=rounds)


@pytest.mark.parametrize("weight", [0.0, 0.5, 5.0])
def test_auto_scream_keeps_up_with_tuned_gradient_descent(weight):
    loss, ball = scream.SquaredLoss(*drifting(10_000, 1000), switching_cost=weight), scream.Ball(4, 1)
    tuned = min(scream.play(scream.GradientDescent(ball, step_size=2.0**-k), loss).total_loss for k in range(14))
    assert scream.play(scream.AutoScream(ball, switching_weight=weight), loss).total_loss < 1.1 * tuned


def test_auto_scream_does_not_depend_on_units():
    def decisions(length, price):
        learner = scream.AutoScream(scream.Ball(3, length), switching_weight=price / length)
        return scream.play(learner, scream.LinearLoss(X * price / length)).decisions / length

    assert_allclose(decisions(1e-6, 1e9), decisions(1, 1), atol=1e-9)


def test_auto_scream_stays_quick_after_a_million_rounds_silence_or_an_outlier():
    features, targets = drifting(3000, 1000, seed=1)

    def loss_after(first_features, first_targets):
        learner = scream.AutoScream(scream.Ball(4, 1), switching_weight=0.1)
        scream.play(learner, scream.SquaredLoss(first_features, first_targets))
        return scream.play(learner, scream.SquaredLoss(features, targets)).total_loss

    calm, wild = drifting(1000, 1000), drifting(1000, 1000)
    wild[1][-1] = 1e9
    for history in (drifting(10**6, 10**6), (np.zeros((50_000, 4)), np.zeros(50_000)), wild):
        assert loss_after(*history) < 1.25 * loss_after(*calm)


@pytest.mark.parametrize(("dim", "radius", "weight"), [(1, 1, 0), (2, 1000, 0), (8, 1, 0.1), (30, 1, 0)])
def test_auto_scream_settles_on_a_stream_without_noise_and_stays_there(dim, radius, weight):
    rng = np.random.default_rng(dim)
    features = rng.normal(size=(40_000, dim))
    truth = (radius * rng.uniform(-0.5, 0.5, (2, dim)) / np.sqrt(dim)).repeat([5000, 35_000], axis=0)
    learner = scream.AutoScream(scream.Ball(dim, radius), switching_weight=weight)
    run = scream.play(learner, scream.SquaredLoss(features, (features * truth).sum(axis=1)))
    errors = np.linalg.norm(run.decisions - truth, axis=1) / radius
    assert max(errors[3000:5000].max(), errors[8000:].max()) < 1e-5
    assert errors[15_000:].max() < 1e-12


@pytest.mark.parametrize(("drop", "rounds"), [(1e-3, 20_000), (1e-20, 110_000)])
def test_auto_scream_does_not_take_a_drop_in_scale_for_having_settled(drop, rounds):
    features, targets = drifting(rounds, 1000)
    dropped, steady = (scream.AutoScream(scream.Ball(4, 1)) for _ in range(2))
    scream.play(dropped, scream.SquaredLoss(features[:1000] / drop**0.5, targets[:1000] / drop**0.5))
    ours, usual = (scream.play(each, scream.SquaredLoss(features, targets)).losses for each in (dropped, steady))
    assert ours[-5000:].sum() < 1.1 * usual[-5000:].sum()


def test_auto_scream_acts_ahead_of_a_cycle_that_it_sees_only_in_the_gradients():
    demand = np.exp(np.sin(2 * np.pi * np.arange(8000) / 17) + 0.1 * np.random.default_rng(7).normal(size=8000))
    loss, box = scream.PinballLoss(np.ones(8000), demand, quantile=0.7, switching_cost=0.1), scream.Box([0], [4])
    tuned = min(scream.play(scream.GradientDescent(box, step_size=2.0**-k), loss).total_loss for k in range(10))
    assert scream.play(scream.AutoScream(box, switching_weight=0.1), loss).total_loss < 0.7 * tuned


@pytest.mark.parametrize("dim", [20, 40])
def test_auto_scream_follows_the_curvature(dim):
    """One direction is 30 times steeper than the rest, and caps the step of gradient descent."""
    rng, ball = np.random.default_rng(9), scream.Ball(dim, 2)
    features = rng.normal(size=(20_000, dim)) / 30 + rng.normal(size=(20_000, 1)) * np.eye(dim)[-1]
    truth = rng.normal(size=(4, dim)).repeat(5000, axis=0) / np.sqrt(dim)
    loss = scream.SquaredLoss(features, (features * truth).sum(axis=1) + 1e-3 * rng.normal(size=20_000))
    tuned = min(scream.play(scream.GradientDescent(ball, step_size=2.0**-k), loss).total_loss for k in range(9))
    assert scream.play(scream.AutoScream(ball), loss).total_loss < 0.6 * tuned


def test_auto_scream_takes_over_a_checkpoint_of_version_1(tmp_path):
    """Its pool differs, so the decisions cannot be the same. They must be far nearer than a restart's."""
    path = FIXTURES / "version-1/AutoScream.npz"
    learner = scream.load(path)
    with np.load(path) as stored, np.load(FIXTURES / "version-1/continuations.npz") as continuations:
        arrays, gradients, expected = dict(stored), continuations["inputs"], continuations["AutoScream"]
    assert_allclose(learner.decision, arrays["state/decision"], atol=0)
    assert learner.rounds == arrays["state/now/rounds"].item() > 0
    restarted = scream.AutoScream(learner.domain, switching_weight=learner.switching_weight, start=learner.decision)
    ours, theirs = (np.linalg.norm(drive(each, gradients) - expected) for each in (learner, restarted))
    assert ours < theirs / 5
    np.savez(tmp_path / "spoilt.npz", **arrays | {"state/traces": arrays["state/traces"][:, :1]})
    with pytest.raises(ValueError, match="damaged"):
        scream.load(tmp_path / "spoilt.npz")


def test_doubling_restarts_algorithm_1_from_the_last_decision():
    given = {"gradient_bound": 5, "switching_weight": 1}
    for domain, mirror in ((scream.Ball(3, 1), "euclidean"), (scream.Simplex(3), "entropic")):
        learner = scream.Scream.from_bounds(domain, **given, mirror=mirror, doubling=True)
        found, start = scream.play(learner, scream.LinearLoss(X)).decisions, None
        for length in (1, 2, 4, 8, 16):
            tuned = scream.Scream.from_bounds(domain, horizon=length, **given, mirror=mirror)
            steps = tuned.step_sizes[0] * 2.0 ** np.arange(len(learner.step_sizes))
            fresh = scream.Scream(
                domain, step_sizes=steps, meta_rate=tuned.meta_rate, switching_weight=1, mirror=mirror, start=start
            )
            epoch = scream.play(fresh, scream.LinearLoss(X[length - 1 : 2 * length - 1])).decisions
            assert_allclose(found[length - 1 : 2 * length - 1], epoch, atol=1e-12)
            start = epoch[-1]


def test_start_is_honoured():
    assert_array_equal(scream.AutoScream(scream.Box(0, 5), start=3).decision, [3])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: scream.Box([0, 2], [1, 1]), r"empty: lower\[1\]"),
        (lambda: scream.Ball(2, -1), "radius"),
        (lambda: scream.Ball(2.5, 1), "dim"),
        (lambda: scream.Ball(10**12, 1), "dim"),
        (lambda: scream.Simplex(3, 0.5), "floor"),
        (lambda: scream.AutoScream(scream.Ball(1, 1), start=2), "outside"),
        (lambda: scream.MirrorDescent(scream.Ball(2, 1), step_size=1, mirror="entropic"), "Simplex"),
        (lambda: scream.Ader(scream.Ball(2, 1), step_sizes=[1, 0], meta_rate=1), "step_sizes"),
        (lambda: scream.Scream.from_bounds(scream.Ball(2, 1), gradient_bound=1, switching_weight=1), "horizon"),
        (lambda: scream.SquaredLoss(X, Y[1:]), r"targets has shape \(59,\)"),
        (lambda: scream.LogisticLoss(X, Y), "labels"),
        (lambda: scream.LogWealthLoss(X), "price_ratios"),
        (lambda: scream.play(scream.AutoScream(scream.Ball(2, 1)), LOSSES["linear"]), "3 features"),
        (lambda: scream.play(scream.AutoScream(scream.Ball(3, 1)), LOSSES["log-wealth"]), "Simplex"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
