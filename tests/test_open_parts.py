"""Learners, meta-learners and regularisers of the user's own."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import scream
from scream import CustomMirror, Ensemble

RNG = np.random.default_rng(0)
LOSS = scream.SquaredLoss(RNG.normal(size=(60, 3)), RNG.normal(size=60))
BALL, SIMPLEX = scream.Ball(3, 0.5), scream.Simplex(3)


def decisions(learner, loss=LOSS):
    return scream.play(learner, loss).decisions


class Descent(scream.Learner):
    def __init__(self, domain, step):
        super().__init__(domain)
        self.step = step

    def propose(self, gradient):
        return self.decision - self.step * gradient


class Hedge(scream.Learner):
    def propose(self, losses):
        return softmax(np.log(self.decision) - 0.7 * losses)


def test_plain_python_parts_in_an_ensemble_are_algorithm_1():
    members = [Descent(BALL, 0.1), scream.GradientDescent(scream.Ball(3, 0.5), step_size=1)]
    own = Ensemble(members, Hedge(scream.Simplex(2), start=[0.75, 0.25]), switching_weight=2)
    built_in = scream.Scream(BALL, step_sizes=[0.1, 1], meta_rate=0.7, switching_weight=2)
    ours, theirs = (scream.play(each, LOSS, record=True) for each in (own, built_in))
    assert_allclose(ours.decisions, theirs.decisions, atol=1e-12)
    parts = (
        scream.bounds.decompose(*pair, [0, 0, 0], switching_weight=2) for pair in ((ours, own), (theirs, built_in))
    )
    assert_allclose(*parts, atol=1e-10)


def test_the_default_meta_learner_finds_the_good_member_in_any_units():
    for unit in (1e-8, 1e8):
        learner = Ensemble([Descent(BALL, step / unit) for step in (-0.1, 1e-9, 0.1)])
        scream.play(learner, scream.LinearLoss(np.full((100, 3), unit)))
        assert learner.weights[2] > 0.99


def test_play_honours_whatever_is_overridden():
    class Halved(scream.GradientDescent):
        def update(self, gradient):
            super().update(np.asarray(gradient) / 2)

    class HalvedLoss(scream.SquaredLoss):
        def gradient(self, t, decision):
            return super().gradient(t, decision) / 2

    class Smaller(scream.Ball):
        def project(self, point):
            return BALL.project(point)

    class FromScratch(scream.Learner):
        decision = None

        def __init__(self):
            self.domain, self.decision = BALL, np.zeros(3)

        def update(self, gradient):
            self.decision = BALL.project(self.decision - 0.1 * gradient)

    expected, patched = (
        decisions(scream.GradientDescent(BALL, step_size=0.1)),
        scream.GradientDescent(BALL, step_size=0.2),
    )
    patched.update = lambda gradient: scream.GradientDescent.update(patched, gradient / 2)
    for found in (
        decisions(Halved(BALL, step_size=0.2)),
        decisions(patched),
        decisions(scream.GradientDescent(BALL, step_size=0.2), HalvedLoss(LOSS.features, LOSS.targets)),
        decisions(scream.GradientDescent(Smaller(3, 9), step_size=0.1)),
        scream.play(FromScratch(), LOSS, record=True).decisions,
    ):
        assert_allclose(found, expected, atol=1e-12)
    for loss, domain in ((HalvedLoss(LOSS.features, LOSS.targets), BALL), (LOSS, Smaller(3, 9))):
        with pytest.raises(TypeError, match="built-in"):
            scream.hindsight.best_fixed(loss, domain)


def test_a_users_learner_may_take_other_feedback():
    class Asks(scream.Learner):
        feedback = "oracle"

        def propose(self, gradient):
            return self.decision - 0.1 * gradient(self.decision)

    class Differences(scream.Learner):
        feedback = "values"
        queries = property(lambda self: self.decision + 1e-3 * np.vstack([np.eye(3), -np.eye(3)]))

        def propose(self, values):
            return self.decision - 0.1 * (values[:3] - values[3:]) / 2e-3

    for kind in (Asks, Differences):
        assert_allclose(decisions(kind(BALL)), decisions(Descent(BALL, 0.1)), atol=1e-10)


@pytest.mark.parametrize(
    "mirror",
    [
        CustomMirror(np.log, norm=1, divergence=np.log(3)),
        CustomMirror(step=lambda w, g: softmax(np.log(w) - g), norm=1, divergence=np.log(3)),
    ],
)
def test_a_custom_entropy_is_the_built_in_one(mirror):
    given = {"horizon": 60, "gradient_bound": 30, "switching_weight": 1}
    ours, theirs = (scream.Scream.from_bounds(SIMPLEX, **given, mirror=each) for each in (mirror, "entropic"))
    assert_allclose(decisions(ours), decisions(theirs), atol=1e-9)
    assert_allclose(ours.weights, theirs.weights, atol=1e-9)


@pytest.mark.parametrize(
    ("domain", "gradient", "psi", "inside"),
    [
        (SIMPLEX, lambda w: -1 / w, lambda v: -cp.sum(cp.log(v)), lambda v: [cp.sum(v) == 1]),
        (SIMPLEX, lambda w: -(w**-0.5), lambda v: -2 * cp.sum(cp.sqrt(v)), lambda v: [cp.sum(v) == 1]),
        (BALL, lambda w: w + 8 * w**3, lambda v: cp.sum(v**2 / 2 + 2 * v**4), lambda v: [cp.norm(v) <= 0.5]),
    ],
    ids=["log barrier", "Tsallis", "quartic"],
)
def test_any_regulariser_gives_the_minimiser_of_19(domain, gradient, psi, inside):
    found, v = decisions(scream.MirrorDescent(domain, step_size=2, mirror=CustomMirror(gradient))), cp.Variable(3)
    for t in range(0, 59, 12):
        linear = 2 * LOSS.gradient(t, found[t]) - gradient(found[t])
        cp.Problem(cp.Minimize(linear @ v + psi(v)), inside(v)).solve(cp.CLARABEL)
        assert_allclose(found[t + 1], v.value, atol=1e-4)


def test_a_p_norm_regulariser_stays_under_theorem_9():
    def gradient(w):  # of |w|_p^2 / (2 (p - 1)), for p = 3/2
        return 2 * np.sign(w) * np.sqrt(abs(w) * np.linalg.norm(w, 1.5))

    box, loss = scream.Box([0.1] * 3, 1), scream.LinearLoss(LOSS.features + 0.3)
    G = np.linalg.norm(loss.features, 3, axis=1).max()
    mirror = CustomMirror(gradient, norm=1.5)
    run = scream.play(scream.MirrorDescent(box, step_size=0.05, mirror=mirror, start=[1] * 3, gradient_bound=G), loss)
    moves = np.linalg.norm(np.diff(run.decisions, axis=0), 1.5, axis=1)
    assert (moves <= 0.05 * np.linalg.norm(loss.features[:-1], 3, axis=1) + 1e-9).all()  # Lemma 10
    bound = scream.bounds.theorem_9(step_size=0.05, horizon=60, gradient_bound=G, divergence=4.4, switching_weight=1)
    assert 0 < scream.policy_regret(run, [0.1] * 3)[-1] + moves.sum() <= bound
    with pytest.warns(scream.ScreamWarning, match="above its bound"):
        scream.play(scream.MirrorDescent(box, step_size=0.05, mirror=mirror, gradient_bound=0.999 * G), loss)


def test_a_bad_proposal_is_refused_by_name():
    learner = Descent(BALL, np.nan)
    with pytest.raises(ValueError, match=r"Descent\.propose"):
        learner.update([1, 1, 1])
    assert_array_equal(learner.decision, [0, 0, 0])
    assert learner.rounds == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Ensemble([Descent(BALL, 1)] * 2), "twice"),
        (lambda: Ensemble([Descent(BALL, 1), Descent(scream.Ball(3, 1), 1)]), r"members\[1\] has another domain"),
        (lambda: Ensemble([Descent(BALL, 1), Descent(BALL, 2)], Hedge(SIMPLEX)), r"Simplex\(2\)"),
        (lambda: Ensemble([Descent(BALL, 1), Descent]), r"members\[1\] must be a Learner"),
        (lambda: CustomMirror(), "one function"),
        (lambda: CustomMirror(np.log, norm=0.5), "at least 1"),
        (lambda: decisions(scream.MirrorDescent(BALL, step_size=1, mirror=CustomMirror(np.negative))), "convex"),
        (lambda: decisions(scream.MirrorDescent(BALL, step_size=9, mirror=CustomMirror(step=np.subtract))), "left the"),
    ],
)
def test_bad_parts_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
