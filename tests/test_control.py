import csv
import json

import numpy as np
import pytest
from cases import CONTROLLERS, COST, FIXTURES, PLANT, random_problem, rollout, tones, total_cost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, signal

import scream
from scream import DisturbanceActionPolicy as Policy

each_controller = pytest.mark.parametrize("make", CONTROLLERS.values(), ids=CONTROLLERS)


def test_zero_order_hold_matches_scipy():
    A, B, E = np.array([[0, 1], [-4, -0.2]]), np.array([[0], [1]]), np.array([[1], [0.5]])
    plant = scream.Plant.from_continuous(A, B, E, dt=0.3)
    held = signal.cont2discrete((A, np.hstack([B, E]), np.eye(2), np.zeros((2, 2))), 0.3)
    assert_allclose(np.hstack([plant.A, plant.B, plant.E]), np.hstack(held[:2]), atol=1e-14)


def test_lqr_with_a_cross_term_matches_scipy_in_any_units():
    plant, cost = random_problem(np.random.default_rng(0))
    P = linalg.solve_discrete_are(plant.A, plant.B, cost.Q, cost.R, s=cost.N)
    K = np.linalg.solve(cost.R + plant.B.T @ P @ plant.B, plant.B.T @ P @ plant.A + cost.N.T)
    for s, r in ((np.ones(3), np.ones(2)), (np.array([1e9, 1, 1e-9]), np.array([1e-7, 1e7]))):
        scaled = scream.Plant(s[:, None] * plant.A / s, s[:, None] * plant.B / r)
        weights = scream.QuadraticCost(cost.Q / np.outer(s, s), cost.R / np.outer(r, r), cost.N / np.outer(s, r))
        assert_allclose(scream.lqr(scaled, weights)[0] * s / r[:, None], K, rtol=1e-9)


def test_hard_riccati_cases_are_solved_or_refused_with_the_reason(shared):
    for name, case in json.loads((shared / "data/darex.json").read_text()).items():
        if name == "1.4":
            with pytest.raises(ValueError, match=r"Q must be positive semidefinite.*indefinite"):
                scream.QuadraticCost(case["Q"], case["R"])
            continue
        A, B, Q, R = (np.array(case[key], float) for key in "ABQR")
        K, P = scream.lqr(scream.Plant(A, B), scream.QuadraticCost(Q, R))
        expected = case["X_exact"] if "X_exact" in case else linalg.solve_discrete_are(A, B, Q, R)
        assert np.linalg.norm(P - expected) <= 1e-6 * np.linalg.norm(expected), name
        assert abs(np.linalg.eigvals(A - B @ K)).max() < 1


def test_lqr_and_clairvoyant_costs_match_the_reference(shared):
    for row in csv.DictReader((shared / "scenarios/reference.csv").read_text().splitlines()):
        scenario = scream.load_scenario(shared / f"scenarios/{row['scenario']}.toml")
        lqr = scenario.simulate(scream.LQR(scenario.plant, scenario.cost)).total_cost
        best = scream.hindsight.clairvoyant(scenario.plant, scenario.cost, scenario.disturbance).total_cost
        assert lqr == pytest.approx(float(row["lqr_cost"]), rel=1e-6)
        assert best / lqr == pytest.approx(float(row["clairvoyant"]), rel=0.01)


@pytest.mark.parametrize(
    "A", [np.eye(5, k=1), 0.9 * np.eye(3) + np.eye(3, k=1), np.zeros((2, 2)), [[0.6, 0.79], [-0.79, 0.6]]]
)
def test_strong_stability_certifies_defective_loops_too(A):
    found = scream.strong_stability(scream.Plant(A, np.ones(len(A))), np.zeros(len(A)))
    inverse = np.linalg.inv(found.H)
    assert_allclose(found.H @ found.L @ inverse, A, atol=1e-10)
    assert 0 < found.gamma < 1
    assert np.linalg.norm(found.L, 2) <= 1 - found.gamma + 1e-14
    assert max(np.linalg.norm(found.H, 2), np.linalg.norm(inverse, 2)) <= found.kappa * (1 + 1e-10)
    assert found.kappa**2 * (1 - found.gamma) ** (found.least_memory() + 1) < 1


@pytest.mark.parametrize("h", [0, 2, 11])
def test_transfer_matrices_match_a_plain_rollout(h):
    rng = np.random.default_rng(1)
    plant, cost = random_problem(rng)
    K, M, w = scream.lqr(plant, cost)[0], rng.normal(size=(13, 3, 2, 3)), rng.normal(size=(13, 3))
    states, actions = rollout(plant, lambda t, x: sum(M[t, i] @ w[t - 1 - i] for i in range(min(t, 3))) - K @ x, w)
    policy, past = Policy(plant, K, M[:12]), np.vstack([w[11::-1], np.zeros((3, 3))])
    carried = np.linalg.matrix_power(plant.A - plant.B @ K, h + 1) @ states[11 - h]
    assert_allclose(
        carried + np.einsum("ijk,ik->j", policy.transfer_matrices(h), past[: h + 4]), states[12], atol=1e-12
    )
    assert_allclose(policy.action(states[11], w[:11]), actions[11])


def test_truncated_gradient_matches_finite_differences():
    rng = np.random.default_rng(2)
    plant, cost = random_problem(rng)
    K, M, w = scream.lqr(plant, cost)[0], rng.normal(size=(3, 2, 3)), rng.normal(size=(9, 3))
    steps = 1e-5 * np.eye(M.size).reshape(-1, *M.shape)
    slopes = [
        (Policy(plant, K, M + s).truncated_loss(cost, w) - Policy(plant, K, M - s).truncated_loss(cost, w)) / 2e-5
        for s in steps
    ]
    assert_allclose(Policy(plant, K, M).truncated_gradient(cost, w).ravel(), slopes, atol=1e-7)


@pytest.mark.parametrize("truncated", [True, False])
def test_gpc_descends_the_gradient_of_the_revealed_cost(truncated):
    rng = np.random.default_rng(3)
    (plant, cost), w = random_problem(rng), rng.normal(size=(25, 3))
    costs = [random_problem(rng)[1] for _ in w]
    controller, policies = scream.GPC(plant, cost, memory=3, step_size=1e-3, truncated=truncated), []

    def step(t, x):
        action = controller.step(x, last_cost=costs[t - 1])
        policies.append(controller.policy)
        return action

    def held_cost(M):
        policy = Policy(plant, controller.K, M)
        states, actions = rollout(plant, lambda t, x: policy.action(x, w[:t]), w)
        return policy.truncated_loss(costs[23], w[:23]) if truncated else costs[23].value(states[23], actions[23])

    rollout(plant, step, w)
    slopes = [
        (held_cost(policies[23] + s) - held_cost(policies[23] - s)) / 2e-4
        for s in 1e-4 * np.eye(18).reshape(-1, 3, 2, 3)
    ]
    assert_allclose((policies[23] - policies[24]).ravel() / 1e-3, slopes, atol=1e-7)


@pytest.mark.parametrize("case", json.loads((FIXTURES / "algorithm2.json").read_text()), ids=lambda case: case["name"])
def test_algorithm_2_follows_the_recorded_actions(case):
    plant, cost = scream.Plant(case["A"], case["B"]), scream.QuadraticCost(case["Q"], case["R"])
    result = scream.simulate(plant, scream.ScreamControl(plant, cost, **case["options"]), case["disturbance"])
    assert_allclose(result.actions, case["actions"], atol=1e-10)


def test_lemma_22_imitates_a_linear_controller():
    K, target, w = scream.lqr(PLANT, COST)[0], np.array([[0.7, 1.6]]), tones(100)
    policy = Policy.from_linear(PLANT, K, target, memory=60)
    assert_allclose(
        rollout(PLANT, lambda t, x: policy.action(x, w[:t]), w)[0],
        rollout(PLANT, lambda t, x: -target @ x, w)[0],
        atol=1e-10,
    )
    both = [scream.strong_stability(PLANT, gain) for gain in (K, target)]
    kappa, gamma = max(each.kappa for each in both), min(each.gamma for each in both)
    assert (np.linalg.norm(policy.M, 2, axis=(1, 2)) <= 2 * kappa**3 * (1 - gamma) ** np.arange(60)).all()


@each_controller
def test_simulate_is_the_same_as_stepping_by_hand_and_recovers_the_disturbance(make):
    plant, d = scream.Plant(PLANT.A, PLANT.B, [[1, 0.3], [0, 2]]), tones(300)
    controller, recovered = make(plant, COST), []
    states, actions = rollout(plant, lambda t, x: (controller.step(x), recovered.append(controller.disturbance))[0], d)
    result = scream.simulate(plant, make(plant, COST), d)
    assert_allclose(recovered[1:], d[:-1], atol=1e-12)
    assert_allclose(result.actions, actions, atol=1e-10)
    assert result.total_cost == pytest.approx(total_cost(states, actions, COST), rel=1e-12)
    assert_array_equal(scream.simulate(plant, make(plant, COST).step, d, cost=COST).actions, result.actions)


@each_controller
def test_changing_costs_are_the_same_compiled_and_as_functions(make):
    schedule = [scream.QuadraticCost(np.diag([1 + t % 3, 1]), 1 + t % 2) for t in range(80)]
    functions = [scream.ConvexCost(cost.value, cost.gradient) for cost in schedule]
    compiled, general = (
        scream.simulate(PLANT, make(PLANT, COST), tones(80), cost=costs) for costs in (schedule, functions)
    )
    assert_allclose(general.actions, compiled.actions, atol=1e-9)
    assert_allclose(
        compiled.costs,
        [cost.value(x, u) for cost, x, u in zip(schedule, compiled.states, compiled.actions, strict=True)],
    )


def test_a_convex_cost_gets_the_gain_of_its_secant():
    plant, cost = random_problem(np.random.default_rng(4))
    assert_allclose(scream.lqr(plant, scream.ConvexCost(cost.value, cost.gradient))[0], scream.lqr(plant, cost)[0])


def test_a_run_can_be_continued_through_a_delay():
    plant, d = scream.Plant(PLANT.A, PLANT.B, delay=2), tones(200)
    controller = scream.AutoScreamControl(plant, COST)
    first = scream.simulate(plant, controller, d[:77])
    rest = scream.simulate(plant, controller, d[77:], initial_state=first.final_state)
    assert_array_equal(rest.actions, scream.simulate(plant, scream.AutoScreamControl(plant, COST), d).actions[77:])


def test_scalars_round_off_and_an_own_gain_just_work():
    assert scream.LQR(scream.Plant(1.1, 1), scream.QuadraticCost(1, 1), K=0.5).step(2) == [-1]
    assert_array_equal(*(lambda Q: (Q, Q.T))(scream.QuadraticCost([[1, 0.5 + 1e-12], [0.5, 1]], 1).Q))


def test_divergence_is_an_error():
    with pytest.raises(scream.DivergenceError, match="at step"):
        scream.simulate(scream.Plant(2, 1), lambda x: [0], np.ones(999), cost=scream.QuadraticCost(1, 1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: scream.Plant([[1, 2]], 1), "A has shape.*square"),
        (lambda: scream.Plant(np.eye(2), [1, 2, 3]), r"B has shape \(3,\)"),
        (lambda: scream.Plant([[1, np.nan], [0, 1]], [0, 1]), r"A\[0, 1\] is nan"),
        (lambda: scream.Plant([[1, 1], [0]], [0, 1]), "equal length"),
        (lambda: scream.Plant(np.eye(1101), np.ones(1101)), "1,100"),
        (lambda: scream.Plant(1, 1, delay=1.5), "delay"),
        (lambda: scream.QuadraticCost([[1e12, 0], [0, -1e-3]], 1), "indefinite"),
        (lambda: scream.QuadraticCost([[1, 1], [0, 1]], 1), "symmetric"),
        (lambda: scream.QuadraticCost(1, 1, 2), "N is too large"),
        (lambda: scream.LQR(PLANT, scream.QuadraticCost(1, 1)), r"need \(2, 2\)"),
        (lambda: scream.LQR(scream.Plant(np.diag([2, 0.5]), [0, 1]), COST), "cannot be stabilised.*at 2"),
        (lambda: scream.LQR(scream.Plant(1, 1), scream.QuadraticCost(0, 1)), "does not see"),
        (lambda: scream.LQR(scream.Plant(PLANT.A, PLANT.B, C=[0, 1]), COST), "no sensor"),
        (lambda: scream.LQR(PLANT, COST, K=[0, 0]), "does not stabilise"),
        (lambda: scream.LQR(PLANT, COST, u_min=1, u_max=0), "u_min"),
        (lambda: scream.LQR(PLANT, COST).step([0, 0], forecast=[1]), "no forecast"),
        (lambda: scream.GPC(PLANT, COST, memory=10**9, step_size=1), "memory"),
        (
            lambda: scream.ScreamControl.from_bounds(PLANT, COST, horizon=9, disturbance_bound=1, memory=1),
            "least memory is",
        ),
        (lambda: scream.simulate(PLANT, scream.LQR(PLANT, COST), np.ones((2, 50))), "one row a step"),
        (lambda: scream.simulate(PLANT, lambda x: [np.nan], tones(5), cost=COST), "action at step 0"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
