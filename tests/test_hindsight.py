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


def test_certify_works_on_every_shared_scenario(shared):
    for path in sorted(shared.glob("scenarios/*.toml")):
        scenario = scream.load_scenario(path)
        found = scream.certify(scenario.plant, scenario.cost, scenario.disturbance)
        assert 0 < found.regret < found.bound < np.inf
        assert found.vacuous
        assert all(found.assumptions.values())
