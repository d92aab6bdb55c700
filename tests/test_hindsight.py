import sys

import cvxpy as cp
import numpy as np
import pytest
from cases import random_problem, rollout, total_cost
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import scream
from scream import hindsight

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 2)), RNG.normal(size=40)


@pytest.mark.parametrize(
    "loss",
    [
        scream.LinearLoss(X),
        scream.SquaredLoss(X, Y),
        scream.LogisticLoss(X, Y > 0),
        scream.HuberLoss(X, Y, delta=0.3),
        scream.PinballLoss(X, Y, quantile=0.8),
        scream.LogWealthLoss(np.exp(X / 3)),
        scream.FilteredLoss(scream.SquaredLoss(X, Y), taps=[1, 0.5]),
    ],
)
def test_best_fixed_matches_a_search(loss):
    searched = min(loss.values([p, 1 - p]).sum() for p in np.linspace(0, 1, 2001))
    found = loss.values(hindsight.best_fixed(loss, scream.Simplex(2))).sum()
    assert searched - 1e-3 <= found <= searched + 1e-6


@pytest.mark.parametrize("domain", [scream.Ball(2, 0.3), scream.Box([-0.3, -0.3], 0.3), scream.PolicySet([0.3], 1, 2)])
def test_constrained_sequences_match_a_direct_solution(domain):
    loss, v = scream.SquaredLoss(X, Y, switching_cost=0.2), cp.Variable((40, 2))
    path = sum(cp.norm(v[t] - v[t - 1]) for t in range(1, 40))
    total = sum(cp.square(X[t] @ v[t] - Y[t]) for t in range(40)) / 2 + 0.2 * path
    inside = [cp.norm(v[t], "inf" if isinstance(domain, scream.Box) else 2) <= 0.3 for t in range(40)]
    budgeted = hindsight.best_within_path(loss, domain, path_length=2)
    assert scream.path_length(budgeted)[-1] <= 2 + 1e-6
    assert loss.values(budgeted).sum() == pytest.approx(
        cp.Problem(cp.Minimize(total), [*inside, path <= 2]).solve(cp.CLARABEL), rel=1e-6
    )
    held = [v[t] == v[t - 1] for t in range(1, 40) if t not in (9, 25)]
    expected = cp.Problem(cp.Minimize(total), inside + held).solve(cp.CLARABEL)
    assert loss.values(hindsight.best_piecewise(loss, domain, breaks=[9, 25])).sum() == pytest.approx(
        expected, rel=1e-6
    )


def test_unconstrained_squares_need_no_cvxpy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    loss = scream.FilteredLoss(scream.SquaredLoss(X, Y), taps=[1, -0.6])
    expected = minimize(lambda v: loss.values(np.repeat(v.reshape(2, 2), [15, 25], axis=0)).sum(), np.zeros(4))
    assert_allclose(
        hindsight.best_piecewise(loss, scream.Ball(2, 9), breaks=[15])[[0, -1]].ravel(), expected.x, atol=1e-5
    )
    with pytest.raises(ImportError, match=r"\[cvxpy\]"):
        hindsight.best_fixed(loss, scream.Ball(2, 0.01))


@pytest.mark.parametrize(("breaks", "radii"), [((), None), ((11, 30), None), ((11,), [0.05, 0.02]), (None, None)])
def test_control_comparators_match_a_direct_solution(breaks, radii):
    rng = np.random.default_rng(1)
    plant, cost = random_problem(rng)
    costs, w, K = [cost] * 20 + [random_problem(rng)[1]] * 20, rng.normal(size=(40, 3)), np.zeros((2, 3))
    x, u, M = cp.Variable((41, 3)), cp.Variable((40, 2)), [[cp.Variable((2, 3)) for _ in range(2)] for _ in range(3)]
    constraints = [x[0] == 0, x[1:] == x[:-1] @ plant.A.T + u @ plant.B.T + w]
    if breaks is None:
        found = hindsight.clairvoyant(plant, costs, w)
    else:
        found = hindsight.best_policy(plant, costs, w, memory=2, breaks=breaks, radii=radii, K=K)
        for t in range(40):
            blocks = M[np.searchsorted(breaks, t, side="right")]
            constraints.append(u[t] == sum(blocks[i] @ w[t - 1 - i] for i in range(min(t, 2))))
        constraints += [
            cp.sigma_max(block) <= radius for blocks in M for block, radius in zip(blocks, radii or (), strict=False)
        ]
    total = sum(
        cp.quad_form(cp.hstack([x[t], u[t]]), np.block([[c.Q, c.N], [c.N.T, c.R]])) for t, c in enumerate(costs)
    )
    assert found.total_cost == pytest.approx(cp.Problem(cp.Minimize(total), constraints).solve(cp.CLARABEL), rel=1e-6)


@pytest.mark.parametrize("rounds", [(), (50,)])
def test_control_regret_simulates_the_comparators_own_loop(rounds):
    rng = np.random.default_rng(2)
    (plant, cost), w, M = random_problem(rng), rng.normal(size=(50, 3)), rng.normal(size=(*rounds, 2, 2, 3))
    K, each = scream.lqr(plant, cost)[0], np.broadcast_to(M, (50, 2, 2, 3))
    theirs = rollout(plant, lambda t, x: sum(each[t, i] @ w[t - 1 - i] for i in range(min(t, 2))) - K @ x, w)
    result = scream.simulate(plant, scream.LQR(plant, cost), w)
    regret = scream.control_regret(result, scream.DisturbanceActionPolicy(plant, K, M))
    assert regret[-1] == pytest.approx(result.total_cost - total_cost(*theirs, cost))


@pytest.mark.parametrize("delay", [0, 2])
@pytest.mark.parametrize("radius", [None, np.inf, 0.02], ids=["clairvoyant", "free", "bounded"])
def test_comparators_pay_for_moves_and_prices_as_a_direct_solution_does(delay, radius):
    rng, T, rest = np.random.default_rng(5), 40, np.array([3.0, -1.0])
    free, weights = random_problem(rng)
    plant, moves = scream.Plant(free.A, free.B, delay=delay, u_op=rest), np.array([[2.0, 0.5], [0.5, 1.0]])
    cost = scream.QuadraticCost(weights.Q, weights.R, weights.N, moves=moves)
    w, price, goal = rng.normal(size=(T, 3)), 3 * rng.normal(size=(T, 2)), np.array([0.5, 0, -1])
    x, u, M = cp.Variable((T + 1, 3)), cp.Variable((T, 2)), [cp.Variable((2, 3)) for _ in range(2)]
    constraints = [x[0] == 0, x[1:] == x[:-1] @ plant.A.T + np.eye(T, k=-delay) @ u @ plant.B.T + w]
    if radius is None:
        found = hindsight.clairvoyant(plant, cost, w, price=price, reference=goal)
    else:
        goal, radii = 0 * goal, radius if radius < np.inf else None
        found = hindsight.best_policy(
            plant, cost, w, memory=1, breaks=[15], radii=radii, K=np.zeros((2, 3)), price=price
        )
        constraints += [u[0] == 0, u[1:15] == w[:14] @ M[0].T, u[15:] == w[14:-1] @ M[1].T]
        constraints += [cp.sigma_max(block) <= radius for block in M if radii]
    total = (
        cp.sum_squares(cp.hstack([x[:-1] - np.tile(goal, (T, 1)), u]) @ np.linalg.cholesky(weights.joint))
        + cp.sum_squares((np.eye(T) - np.eye(T, k=-1)) @ u @ np.linalg.cholesky(moves))
        + cp.sum(cp.multiply(price, u + np.tile(rest, (T, 1))))
    )
    assert found.total_cost == pytest.approx(cp.Problem(cp.Minimize(total), constraints).solve(cp.CLARABEL), rel=1e-6)
    assert_allclose(found.bills, (price * found.actions).sum(axis=1))


def test_a_policy_is_charged_as_the_run_was():
    plant, cost, T = scream.Plant(0.5, 1), scream.QuadraticCost(1, 1, moves=2), 50
    w, price = np.random.default_rng(6).normal(size=(2, T, 1))
    terms = {"preview": scream.Preview(price=price), "limits": {"x_max": 0.4, "violation_cost": 7}}
    result = scream.simulate(plant, scream.LQR(plant, cost), w, **terms)
    x, u = rollout(plant, lambda t, x: -0.2 * x - 0.3 * w[t - 1] * (t > 0), w)
    paid = x**2 + u**2 + 2 * np.diff(u, axis=0, prepend=0) ** 2 + price * u + 7 * np.maximum(x - 0.4, 0) ** 2
    regret = scream.control_regret(result, scream.DisturbanceActionPolicy(plant, 0.2, [[[-0.3]]]))
    assert_allclose(regret, np.cumsum(result.costs - paid.ravel()), atol=1e-10)
    assert scream.control_regret(result, hindsight.clairvoyant(plant, cost, w, price=price))[-1] > 0
    with pytest.raises(ValueError, match="different prices"):
        scream.control_regret(result, hindsight.clairvoyant(plant, cost, w))


def test_the_clairvoyant_is_a_lower_bound_under_limits_and_refuses_free_money():
    plant, cost, d = scream.Plant(0.9, 1), scream.QuadraticCost(1, 0, moves=1), np.sin(0.2 * np.arange(300))
    limited = scream.simulate(plant, scream.LQR(plant, cost, u_max=0.5), d, limits={"x_max": 1, "violation_cost": 9})
    assert limited.violations.any()
    assert hindsight.clairvoyant(plant, cost, d).total_cost < limited.total_cost
    with pytest.raises(ValueError, match="earns without end"):
        hindsight.clairvoyant(plant, scream.QuadraticCost(1, 0), d, price=1.0)


UNITS = [1e-8, 1e-3, 1e5, 1e8]


@pytest.mark.parametrize("breaks", [(), (100, 200)])
def test_the_best_policy_does_not_depend_on_units(breaks):
    d = np.column_stack([np.sin(0.2 * np.arange(300)), np.cos(0.5 * np.arange(300))])

    def cost(size=1.0, state=1.0, action=1.0, price=1.0):
        to_state = np.diag([1, state])
        A = to_state @ [[0.9, 0.2], [0, 0.5]] @ np.linalg.inv(to_state)
        plant = scream.Plant(A, to_state @ [[1, 0], [0.5, 1]] / action, to_state)
        weights = scream.QuadraticCost(price * np.diag([1, state**-2]), price * 0.1 / action**2 * np.eye(2))
        best = hindsight.best_policy(plant, weights, size * d, memory=2, radii=0.3 * action, breaks=breaks, K=0 * A)
        assert np.linalg.norm(best.M, 2, axis=(2, 3)).max() == pytest.approx(0.3 * action, rel=1e-5)
        return best.total_cost / (price * size**2)

    found = [cost(**{name: unit}) for name in ("size", "state", "action", "price") for unit in UNITS]
    assert_allclose(found, cost(), rtol=1e-6)


@pytest.mark.parametrize("unit", UNITS)
def test_the_other_control_comparators_do_not_depend_on_units(unit):
    (plant, cost), w = random_problem(np.random.default_rng(3)), RNG.normal(size=(90, 3))
    for best in (hindsight.clairvoyant, lambda *problem: hindsight.best_policy(*problem, memory=2, breaks=[40])):
        assert best(plant, cost, unit * w).total_cost / unit**2 == pytest.approx(best(plant, cost, w).total_cost)


def test_the_papers_measure_does_not_depend_on_how_w_is_split_into_e_and_d():
    rng = np.random.default_rng(4)
    (plant, cost), E, d = random_problem(rng), rng.normal(size=(3, 2)), rng.normal(size=(80, 2)).cumsum(axis=0)
    given = {"memory": 2, "breaks": [40], "radii": [0.1, 0.05]}
    expected = hindsight.best_policy(plant, cost, d @ E.T, **given)
    for units in ([1, 1], [0.01, 0.01], [1e-8, 1e8]):
        found = hindsight.best_policy(scream.Plant(plant.A, plant.B, E * units), cost, d / units, **given, acts_on="w")
        assert found.total_cost == pytest.approx(expected.total_cost, rel=1e-6)
        idle = np.eye(3) - E @ np.linalg.pinv(E)
        assert_allclose(found.M, expected.M - expected.M @ idle, atol=1e-4)
        assert found.path_length == pytest.approx(np.linalg.norm(found.M[1] - found.M[0]))
    with pytest.raises(ValueError, match="acts_on"):
        hindsight.best_policy(plant, cost, d @ E.T, memory=1, acts_on="x")


IN_UNITS = {  # of the features and of the decisions; each gives the loss, and the unit of its value
    "linear": lambda x, w: (scream.LinearLoss(x * X, switching_cost=0.2 * x), x * w),
    "squared": lambda x, w: (scream.SquaredLoss(x * X, x * w * Y, switching_cost=0.2 * x * x * w), (x * w) ** 2),
    "huber": lambda x, w: (scream.HuberLoss(x * X, x * w * Y, delta=0.3 * x * w), (x * w) ** 2),
    "pinball": lambda x, w: (scream.PinballLoss(x * X, x * w * Y, quantile=0.8), x * w),
    "logistic": lambda x, w: (scream.LogisticLoss(X / w, Y > 0, switching_cost=0.2 / w), 1),
}


@pytest.mark.parametrize("make", IN_UNITS.values(), ids=IN_UNITS)
@pytest.mark.parametrize(
    "domain",
    [
        lambda w: scream.Ball(2, 0.2 * w, [w / 9, 0]),
        lambda w: scream.Box([-w, 0], 0.1 * w),
        lambda w: scream.PolicySet([0.1 * w], 1, 2),
    ],
    ids=["ball", "box", "blocks"],
)
def test_the_best_decisions_do_not_depend_on_units(make, domain):
    def totals(x, w):
        (loss, unit), within = make(x, w), domain(w)
        found = hindsight.best_fixed(loss, within), hindsight.best_within_path(loss, within, path_length=w)
        return [loss.values(each).sum() / unit for each in found]

    expected = totals(1, 1)
    for x, w in ((1e-8, 1), (1, 1e8), (1e8, 1e-8), (1e3, 1e3)):
        assert_allclose(totals(x, w), expected, rtol=1e-6)


def test_a_vast_domain_an_offset_or_mixed_units_do_not_blur_the_best_decision():
    ones = np.column_stack([X, np.ones(40)])

    def total(features, targets, domain):
        loss = scream.PinballLoss(features, targets, quantile=0.7)
        return loss.values(hindsight.best_fixed(loss, domain)).sum()

    found = total(ones, Y, scream.Ball(3, 1e8)), total(ones, Y + 1e8, None), total(ones * [1e-8, 1e8, 1], Y, None)
    assert_allclose(found, total(ones, Y, None), rtol=1e-6)
    ratios = np.exp(X / 3)
    best = [hindsight.best_fixed(scream.LogWealthLoss(unit * ratios), scream.Simplex(2)) for unit in (1, *UNITS)]
    assert np.ptp(np.log(ratios @ np.transpose(best)).sum(axis=0)) < 1e-6
