"""The journal version's algorithms and today's rivals, each against a transcription in plain NumPy."""

import itertools
import pickle
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import solve_discrete_are
from scipy.optimize import brentq, lsq_linear

import scream
from scream import ExploreThenCommit, LearnerControl, Plant, QuadraticCost, ScreamControl, bounds, simulate
from scream.control.baselines.working_set import slot_of
from scream.control.controller import is_compiled
from scream.learning.sampling import generator, uniform
from scream.studies.learners import LEARNERS, make_learner

PLANT, COST = Plant([[0.9, 0.3], [-0.2, 0.6]], [[1, 0.2], [0.3, 1]]), QuadraticCost([1, 2], [0.5, 1])
K, T, H, RADII = np.array([[0.3, 0.1], [0.0, 0.2]]), 150, 2, np.array([0.6, 0.3])
W = np.sin(np.outer(np.arange(T), [0.3, 0.7])) + 0.3 * np.random.default_rng(0).normal(size=(T, 2))
POOL = {"step_sizes": [0.002, 0.02, 0.1], "meta_rate": 0.3, "switching_weight": 0.5}
ORIGIN = np.zeros((H, 2, 2))


def offset(M, w, t):
    return sum(M[i] @ w[t - 1 - i] for i in range(len(M)) if t > i) + np.zeros(2)


def unary(M, w, t, plant=PLANT):
    """Definition 2 for a held policy."""
    y = np.zeros(2)
    for s in range(max(t - 1 - H, 0), t):
        y = (plant.A - plant.B @ K) @ y + plant.B @ offset(M, w, s) + w[s]
    return COST.value(y, offset(M, w, t) - K @ y)


def slope(M, *rest):
    """Central differences are exact for a quadratic."""
    return np.reshape([(unary(M + e, *rest) - unary(M - e, *rest)) / 2 for e in np.eye(8).reshape(8, H, 2, 2)], M.shape)


def projected(M):
    U, s, V = np.linalg.svd(M)
    return U * np.minimum(s, RADII[:, None])[:, None] @ V


def actions_of(law, steps=T):
    x, actions = [np.zeros(2)], []
    for t in range(steps):
        actions.append(law(t, x, actions))
        x.append(PLANT.A @ x[t] + PLANT.B @ actions[t] + W[t])
    return np.array(actions)


class LazyScream:
    def __init__(self, episode):
        self.episode, self.held, self.p = episode, [], np.array([1 / 2, 1 / 6, 1 / 12]) / 0.75
        self.points = self.before = np.zeros((3, H, 2, 2))

    def decision(self):
        return np.tensordot(self.p, self.points, 1)

    def update(self, gradient):
        self.held.append(gradient)
        if len(self.held) == self.episode:
            g, self.held = sum(self.held), []
            moves = np.linalg.norm((self.points - self.before).reshape(3, -1), axis=1)
            self.p = self.p * np.exp(-0.3 * ((self.points * g).sum(axis=(1, 2, 3)) + 0.5 * moves))
            self.p /= self.p.sum()
            steps = zip(self.points, POOL["step_sizes"], strict=True)
            self.before, self.points = self.points, np.array([projected(M - eta * g) for M, eta in steps])


def test_lazy_scream_control_follows_its_transcription():
    learner = LazyScream(4)

    def law(t, x, _):
        M = learner.decision()
        learner.update(slope(M, W, t))
        return offset(M, W, t) - K @ x[t]

    ours = ScreamControl(PLANT, COST, memory=H, radii=RADII, episode=4, K=K, **POOL)
    assert_allclose(simulate(PLANT, ours, W).actions, actions_of(law), atol=1e-8, rtol=0)


def test_lazy_scream_control_stays_under_a_bound_that_is_below_theorem_4s():
    plant, cost, w = Plant(0.5, 1), QuadraticCost(1, 1), np.sin(0.1 * np.arange(20_000))
    given = {"horizon": len(w), "disturbance_bound": 1.0}
    constants, ours = (
        bounds.control_constants(plant, cost, **given),
        ScreamControl.from_bounds(plant, cost, **given, lazy=True),
    )
    assert ours.episode == np.ceil(constants.switching_weight / constants.gradient_bound) > 10
    twin = scream.Scream.from_bounds(
        scream.Ball(1, constants.diameter / 2),
        horizon=len(w),
        gradient_bound=constants.gradient_bound,
        switching_weight=constants.switching_weight,
        lazy=True,
    )
    assert_allclose([*ours.step_sizes, ours.meta_rate], [*twin.step_sizes, twin.meta_rate])
    best = scream.hindsight.best_policy(plant, cost, w, memory=2, radii=constants.radii[:2], acts_on="w")
    regret = scream.control_regret(simulate(plant, ours, w), best)[-1]
    assert (
        regret < bounds.lazy_scream_control(constants, horizon=len(w)) < bounds.theorem_4(constants, horizon=len(w)) / 2
    )


def test_explore_then_commit_follows_its_transcription():
    T0, k, source, learner, known = 90, 2, generator(5), LazyScream(1), {}
    signs = np.array([[1.0 if uniform(source) > 0.5 else -1.0 for _ in range(2)] for _ in range(T0)])
    w = np.zeros((T, 2))

    def law(t, x, u):
        if t < T0:
            return 3 * signs[t] - K @ x[t]
        if t == T0:
            N = [
                np.mean([np.outer(x[s + j + 1], signs[s]) for s in range(T0 - k - 1)], axis=0) / 3 for j in range(k + 1)
            ]
            C0, C1 = np.hstack(N[:-1]), np.hstack(N[1:])
            known["plant"] = Plant(C1 @ C0.T @ np.linalg.inv(C0 @ C0.T) + N[0] @ K, N[0])
        plant, M = known["plant"], learner.decision()
        w[t - 1] = x[t] - plant.A @ x[t - 1] - plant.B @ u[t - 1]
        learner.update(slope(M, w, t, plant))
        return offset(M, w, t) - K @ x[t]

    blank = Plant(np.zeros((2, 2)), np.zeros((2, 2)))
    ours = ExploreThenCommit(blank, COST, memory=H, radii=RADII, K=K, exploration=T0, amplitude=3, seed=5, **POOL)
    assert_allclose(simulate(PLANT, ours, W).actions, actions_of(law), atol=1e-8, rtol=0)
    assert ours.committed
    assert_allclose(ours.plant.A, known["plant"].A, atol=1e-10)


def test_an_estimate_that_k_would_not_hold_is_not_committed_to():
    ours = ExploreThenCommit(Plant(0, 1), QuadraticCost(1, 1), memory=1, radii=1, K=0, exploration=10, **POOL)
    with pytest.warns(scream.ScreamWarning, match="exploring goes on"):
        simulate(Plant(1.5, 1), ours, np.zeros(40))
    assert not ours.committed


def lifetime(birth):
    return 4 * (birth & -birth)


def test_marc_follows_its_transcription():
    source, spacing, share = generator(3), 2, 0.05
    policies, weights, driver, drivers = {1: ORIGIN}, {1: 1.0}, 1, set()

    def law(t, x, _):
        nonlocal policies, weights, driver
        action, before = offset(policies[driver], W, t) - K @ x[t], weights
        weights = {s: weights[s] * np.exp(-0.5 * unary(M, W, t)) for s, M in policies.items()}
        policies = {s: projected(M - 0.03 * slope(M, W, t)) for s, M in policies.items()}
        if (t + 1) % spacing == 0:
            birth = (t + 1) // spacing + 1
            weights = {s: p for s, p in weights.items() if birth < s + lifetime(s)} | {birth: 0.0}
            policies = {s: policies.get(s, ORIGIN) for s in weights}
        total = sum(weights.values())
        weights = {s: (1 - share) * p / total + share / len(weights) for s, p in weights.items()}
        stay, draw = uniform(source), uniform(source)
        if stay > weights.get(driver, 0) / before[driver]:
            order = sorted(weights, key=lambda s: slot_of(s, 64))  # any fixed order would serve
            gains = np.cumsum([max(weights[s] - before.get(s, 0), 0) for s in order])
            driver = order[np.searchsorted(gains, draw * gains[-1])]
        drivers.add(driver)
        return action

    tuning = {"step_size": 0.03, "meta_rate": 0.5, "share": share, "spacing": spacing, "seed": 3}
    ours = scream.MARC(PLANT, COST, memory=H, radii=RADII, K=K, horizon=T, **tuning)
    assert_allclose(simulate(PLANT, ours, W).actions, actions_of(law), atol=1e-8, rtol=0)
    assert len(drivers) > 2


def test_prodr_follows_its_transcription():
    h, radius, beta, ridge, zeta, G = 3, 0.25, 0.3, 2.0, 0.4, 5.0
    P = solve_discrete_are(PLANT.A, PLANT.B, COST.Q, COST.R)
    S = COST.R + PLANT.B.T @ P @ PLANT.B
    gain, root = np.linalg.solve(S, PLANT.B.T @ P @ PLANT.A), np.linalg.cholesky(S).T
    C, met = PLANT.A - PLANT.B @ gain, set()
    copies = [{1: (1.0, np.zeros(8), ridge * np.eye(8))} for _ in range(h)]

    def features(t):
        return np.array([W[t - 1 - i] if t > i else np.zeros(2) for i in range(H)])

    def allowed(a, t):
        """The least largest change that brings an offset within reach, and what it leaves."""
        reach = radius * np.linalg.norm(features(t), axis=1).sum()
        if np.linalg.norm(a) <= reach:
            return 0.0, a
        met.add("barrier")
        s = brentq(lambda s: np.linalg.norm(np.maximum(abs(a) - s, 0)) - reach, 0, abs(a).max(), xtol=1e-15)
        return s, np.sign(a) * np.maximum(abs(a) - s, 0)

    def learn(t):
        ideal = -np.linalg.solve(S, PLANT.B.T @ sum(np.linalg.matrix_power(C.T, j) @ P @ W[t + j] for j in range(h)))
        X, n, stepped = np.kron(np.eye(2), features(t).ravel()), t // h + 1, {}
        for s, (p, z, A) in copies[t % h].items():
            (excess, inside), error = allowed(X @ z, t), X @ z - root @ ideal
            g = X.T @ (2 * error + (G * inside / abs(inside).sum() if excess else 0))
            A = A + np.outer(g, g)
            target, L = z - np.linalg.solve(A, g) / beta, np.linalg.cholesky(A).T
            met.update(["box"] * int(abs(target).max() > radius))
            z = lsq_linear(L, L @ target, (-radius, radius), method="bvls", tol=1e-14).x
            if n + 1 < s + lifetime(s):
                stepped[s] = p * np.exp(-zeta * (error @ error + G * excess)), z, A
        total = sum(p for p, _, _ in stepped.values())
        copies[t % h] = {s: (p / total * n / (n + 1), z, A) for s, (p, z, A) in stepped.items()}
        copies[t % h][n + 1] = 1 / (n + 1), np.zeros(8), ridge * np.eye(8)

    def law(t, x, _):
        if t >= h:
            learn(t - h)
        z = sum(p * z for p, z, _ in copies[t % h].values())
        return np.linalg.solve(root, allowed(z.reshape(2, -1) @ features(t).ravel(), t)[1]) - gain @ x[t]

    tuning = {"curvature": beta, "ridge": ridge, "meta_rate": zeta, "penalty": G}
    ours = scream.ProDR(PLANT, COST, memory=H, radius=radius, delay=h, horizon=T, **tuning)
    assert_allclose(simulate(PLANT, ours, W).actions, actions_of(law), atol=1e-8, rtol=0)
    assert met == {"barrier", "box"}


HARDER = Plant([[0.9, 0.3], [-0.2, 0.6]], [0.3, 1], C=[1, 0.5], delay=1), QuadraticCost([1, 2], 0.5, moves=0.2)


class InPython(scream.Learner):
    def propose(self, gradient):
        return self.decision - 0.02 * gradient


@pytest.mark.parametrize("problem", [(PLANT, COST), HARDER], ids=["plain", "sensors, delay and moves"])
def test_the_reduction_makes_scream_control_of_scream_and_gpc_of_descent(problem):
    shape, signals = {"memory": H, "radii": RADII, "u_max": 1.0}, {"reference": np.ones(len(problem[0].y_op))}

    def actions(controller):
        return simulate(problem[0], controller, W, **signals).actions

    ours = LearnerControl(*problem, lambda domain: scream.Scream(domain, **POOL), **shape)
    assert is_compiled(ours)
    assert_array_equal(actions(ours), actions(ScreamControl(*problem, **POOL, **shape)))
    for truncated in (True, False):
        expected = actions(scream.GPC(*problem, step_size=0.02, truncated=truncated, **shape))
        ours = LearnerControl(
            *problem, lambda d: scream.GradientDescent(d, step_size=0.02), truncated=truncated, **shape
        )
        assert_array_equal(actions(ours), expected)
        assert_allclose(actions(LearnerControl(*problem, InPython, truncated=truncated, **shape)), expected, atol=1e-12)


class Asking(scream.Learner):
    """Notes what it is told of a policy that it does not hold."""

    def __init__(self, domain, feedback):
        super().__init__(domain)
        self.feedback, self.queries, self.told = feedback, np.linspace(-0.2, 0.2, domain.dim)[None], []

    def propose(self, told):
        self.told.append(told(self.queries[0]) if self.feedback == "oracle" else told[0])
        return 0.1 * np.cos(self.rounds + np.arange(self.domain.dim))


@pytest.mark.parametrize("cost", [COST, scream.ConvexCost(COST.value, COST.gradient)], ids=["quadratic", "convex"])
def test_a_learner_gets_the_feedback_that_it_asks_for(cost):
    for feedback, expected in (("values", unary), ("oracle", slope)):
        learner = Asking(scream.PolicySet(RADII, 2, 2), feedback)
        simulate(PLANT, LearnerControl(PLANT, QuadraticCost([9, 9], [9, 9]), learner, K=K), W[:20], cost=cost)
        M = learner.queries.reshape(H, 2, 2)
        assert_allclose(np.ravel(learner.told), np.ravel([expected(M, W, t) for t in range(19)]), atol=1e-10)


def test_feedback_counts_moves_as_a_held_policy_would_pay_for_them():
    plant, cost = Plant(PLANT.A, PLANT.B), QuadraticCost([1, 2], [0.5, 1], moves=[0.4, 0.1])
    told = {feedback: Asking(scream.PolicySet(RADII, 2, 2), feedback) for feedback in ("values", "oracle")}
    for learner in told.values():
        simulate(plant, LearnerControl(plant, cost, learner, K=K, truncated=False), W[:20])
    like, M = simulate(plant, scream.LQR(plant, cost, K=K), W[:20]), told["values"].queries.reshape(H, 2, 2)

    def held(M):
        return like.costs - np.diff(scream.control_regret(like, scream.DisturbanceActionPolicy(plant, K, M)), prepend=0)

    assert_allclose(told["values"].told, held(M)[:19], atol=1e-10)
    assert_allclose(np.sum(told["oracle"].told, axis=1), (held(M + 1) - held(M - 1))[:19] / 2, atol=1e-9)


@pytest.mark.filterwarnings("ignore::scream.ScreamWarning")
@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_controls_as_if_it_were_fed_by_hand(name):
    known = {"horizon": 1000, "gradient_bound": 30.0, "switching_weight": 50.0, "smoothness": 5.0, "loss_bound": 9.0}
    learner, twin = (make_learner(name, scream.PolicySet(RADII, 2, 2), known) for _ in range(2))

    def law(t, x, _):
        M = twin.decision.reshape(H, 2, 2)
        if twin.feedback == "values":
            twin.update([unary(each.reshape(H, 2, 2), W, t) for each in twin.queries])
        elif twin.feedback == "oracle":
            twin.update(lambda point: slope(point.reshape(H, 2, 2), W, t).ravel())
        else:
            twin.update(slope(M, W, t).ravel())
        return offset(M, W, t) - K @ x[t]

    ours = LearnerControl(PLANT, COST, learner, K=K)
    assert_allclose(simulate(PLANT, ours, W[:12]).actions, actions_of(law, 12), atol=1e-8, rtol=0)
    assert ours.policy.any()


def test_a_users_learner_survives_a_pickle_and_an_update():
    ours, twin = (LearnerControl(PLANT, COST, InPython, memory=H, radii=RADII) for _ in range(2))
    for each in (ours, twin):
        simulate(PLANT, each, W[:50])
    ours = pickle.loads(pickle.dumps(ours))
    ours.update(u_max=99)
    assert_array_equal(simulate(PLANT, ours, W[50:]).actions, simulate(PLANT, twin, W[50:]).actions)


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        (InPython, {"memory": 2}, "memory and radii are needed"),
        (InPython(scream.Ball(7, 1)), {}, "expected 1 blocks of 2 by 2"),
        (InPython(scream.PolicySet([1], 1, 4)), {}, r"PolicySet\(\[1.0\] \* 1, 2, 2\)"),
        (InPython(scream.Ball(8, 1)), {"radii": 1}, "brings its own domain"),
        (3, {}, "learner must be"),
    ],
)
def test_a_learner_that_does_not_fit_is_explained(learner, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LearnerControl(PLANT, COST, learner, **options)


def test_a_custom_controller_is_told_the_last_cost_and_action():
    class Watching(scream.CustomController):
        def offset(self, last_cost, last_action):
            seen.append((last_cost, last_action))
            return [5.0, 0.0]

    seen, costs = [], [QuadraticCost([1, 1], [1, t + 1]) for t in range(5)]
    run = simulate(PLANT, Watching(PLANT, COST, u_max=2), W[:5], cost=costs)
    assert [cost for cost, _ in seen] == [COST, *costs[:-1]]
    assert_array_equal([action for _, action in seen], [[0, 0], *run.actions[:-1]])


@pytest.mark.parametrize(("weight", "path"), [(0, 0), (0, 4), (1.5, 2), (2, 9)])
def test_the_lower_bound_is_the_least_expected_regret_over_every_toss(weight, path):
    """The best learner of all is found by dynamic programming over its position, on a grid."""
    given = {"horizon": 13 if weight else 5, "gradient_bound": 1, "diameter": 2, "switching_weight": weight}
    streams = (bounds.adversary(**given, path_length=path, seed=seed) for seed in itertools.count())
    epochs, distinct = given["horizon"] // int(weight + 1), {}
    while len(distinct) < 2**epochs:
        stream = next(streams)
        distinct[tuple(stream.loss.features[:, 0])] = stream.loss.values(stream.comparator).sum()
        assert scream.path_length(stream.comparator)[-1] <= path
    grid = np.linspace(-1, 1, 5)

    def to_go(futures):
        """For each position held before the round."""
        if not futures[0]:
            return np.zeros(5)
        branches = [(g, [f[1:] for f in futures if f[0] == g]) for g in {f[0] for f in futures}]
        mean = sum(len(rest) * (g * grid + to_go(rest)) for g, rest in branches) / len(futures)
        return (mean + weight * abs(grid[:, None] - grid)).min(axis=1)

    least = to_go(list(distinct)).min() - np.mean(list(distinct.values()))
    assert bounds.lower_bound(**given, path_length=path) == pytest.approx(least)


def test_the_lower_bound_has_the_order_of_lazy_screams_and_not_of_theorem_2s():
    def ratios(upper):
        cases = itertools.product((10**7, 10**9), (1, 100, 10_000), (0, 20))
        given = [
            {"horizon": T, "switching_weight": w, "path_length": P, "gradient_bound": 1, "diameter": 2}
            for T, w, P in cases
        ]
        return [upper(**each) / bounds.lower_bound(**each) for each in given]

    assert 1 < min(ratios(bounds.lazy_scream)) < max(ratios(bounds.lazy_scream)) < 25
    assert max(ratios(bounds.theorem_2)) > 500


def test_a_compiled_learner_is_exported_with_its_controller(tmp_path):
    ours = LearnerControl(PLANT, COST, lambda d: scream.OnlineNewtonStep(d, curvature=1, ridge=1), memory=H, radii=1)
    scream.export_c(ours, tmp_path)
    subprocess.run(["cc", "-I.", "ctl.c", *tmp_path.rglob("*selftest*.c"), "-lm"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)
