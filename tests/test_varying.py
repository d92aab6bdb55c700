"""Plants and costs that change in time, against plain rollouts and CVXPY."""

import dataclasses
import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import scream
from scream import LQR, Plant, QuadraticCost, hindsight, simulate
from scream.files.scenario import load_for_running
from scream.studies.sweep_plan import fingerprint

T = 60
D = np.random.default_rng(0).normal(size=(T, 1)) + np.sin(0.4 * np.arange(T))[:, None]
COSTS = [QuadraticCost([1 + t // 20, 0.5], 0.2 + t / T, moves=0.3) for t in range(T)]


def drifting(t):
    return Plant([[0.9, 0.3], [-t / 150, 0.7]], [0.1, 1 - t / 120], [1, t / T], delay=[1, 2, 0][3 * t // T])


def rollout(plants, actions, d=D):
    """Serves numbers and CVXPY's expressions alike."""
    x = [np.zeros(len(plants(0).A))]
    for t in range(len(d)):
        now = plants(t)
        x.append(now.A @ x[t] + (now.B @ actions(t - now.delay, x) if t >= now.delay else 0) + now.E @ d[t])
    return x


def program(plants, u, x):
    """The dynamics as constraints, and the total cost."""
    dynamics, total = [x[0] == 0], 0
    for t, cost in enumerate(COSTS):
        now = plants(t)
        pushed = now.B @ u[t - now.delay] if t >= now.delay else 0
        dynamics.append(x[t + 1] == now.A @ x[t] + pushed + now.E @ D[t])
        total += cp.quad_form(x[t], cost.Q) + cp.quad_form(u[t], cost.R)
        total += 0.3 * cp.sum_squares(u[t] - (u[t - 1] if t else 0))
    return total, dynamics


def least(total, constraints):
    return cp.Problem(cp.Minimize(total), constraints).solve(solver=cp.CLARABEL)


@pytest.mark.parametrize("given", [drifting, [drifting(t) for t in range(T)]], ids=["function", "list"])
def test_a_run_follows_each_steps_plant(given):
    run = simulate(given, LQR(drifting(0), COSTS[0]), D, cost=COSTS)
    assert_allclose(run.states, rollout(drifting, lambda t, _: run.actions[t])[:-1], atol=1e-12)
    assert_array_equal(run.plant(45).A, drifting(45).A)
    assert_array_equal(pickle.loads(pickle.dumps(run.plant))(45).B, drifting(45).B)


def test_lqr_has_no_regret_against_itself_on_a_plant_that_changes():
    def ageing(t):
        return Plant(0.5 + t / 200, 1.0 - t / 100, 1 + t / 50)

    controller = LQR(ageing(0), QuadraticCost(1, 1))
    run = simulate(ageing, controller, D)
    itself = scream.DisturbanceActionPolicy(ageing(0), controller.K, np.zeros((1, 1, 1)))
    assert_allclose(scream.control_regret(run, itself), 0, atol=1e-12)

    best = hindsight.best_policy(run.plant, run.cost, D, memory=2, acts_on="w")
    held = scream.DisturbanceActionPolicy(ageing(0), controller.K, best.M[0])
    assert_allclose(scream.control_regret(run, held), scream.control_regret(run, best), atol=1e-9)
    with pytest.raises(ValueError, match=r"give the comparator result\.plant"):
        scream.control_regret(run, hindsight.clairvoyant(ageing(0), run.cost, D))


def test_comparators_on_a_changing_plant_and_cost_match_cvxpy():
    u, x, price = cp.Variable((T, 1)), cp.Variable((T + 1, 2)), np.cos(np.arange(T))
    total, dynamics = program(drifting, u, x)
    found = hindsight.clairvoyant(drifting, COSTS, D, price=price[:, None])
    assert found.total_cost == pytest.approx(least(total + price @ u[:, 0], dynamics), rel=1e-7)

    K, M = LQR(drifting(0), COSTS[0]).K, cp.Variable((2, 3))
    law = [
        u[t, 0]
        == -K[0, :2] @ x[t]
        - (K[0, 2] * u[t - 1, 0] if t else 0)
        + sum(M[int(t >= 25), i] * D[t - 1 - i, 0] for i in range(min(t, 3)))
        for t in range(T)
    ]
    for radii, within in ((None, []), (0.05, [cp.abs(M) <= 0.05])):
        found = hindsight.best_policy(drifting, COSTS, D, memory=3, breaks=[25], radii=radii)
        assert found.total_cost == pytest.approx(least(total, dynamics + law + within), rel=1e-6)

    scenario = scream.Scenario(drifting(0), COSTS[0], D, options={"u_max": 0.3}, true_plant=drifting, costs=COSTS)
    limited = scream.compare(scenario, ["lqr"]).hindsight["clairvoyant"].simulation
    assert limited.total_cost == pytest.approx(least(total, [*dynamics, u <= 0.3]), rel=1e-6)


def test_the_clairvoyant_holds_a_plant_that_no_one_gain_can():
    def reversing(t):
        return Plant(2.0, (-1.0) ** (t // 100))

    d, cost = np.random.default_rng(1).normal(size=400), QuadraticCost(1, 1)
    found = hindsight.clairvoyant(reversing, cost, d)
    assert found.total_cost == pytest.approx(hindsight.clairvoyant(reversing(0), cost, d).total_cost, rel=1e-9)
    table = scream.compare(scream.Scenario(reversing(0), cost, d, true_plant=reversing), ["lqr"]).to_frame()
    assert table.loc["clairvoyant", "total_cost"] == pytest.approx(found.total_cost)


def test_a_scenario_takes_a_function_for_its_true_plant(tmp_path):
    scenario = scream.Scenario(drifting(0), COSTS[0], D, true_plant=drifting)
    results = scream.compare(scenario, ["auto", "scream"])
    by_hand = simulate(drifting, LQR(drifting(0), COSTS[0]), D)
    assert results.controllers["lqr"].simulation.total_cost == pytest.approx(by_hand.total_cost, rel=1e-12)
    results.report(tmp_path / "report.html")
    assert not all(scream.certify(drifting(0), COSTS[0], D, true_plant=drifting).assumptions.values())
    with pytest.raises(ValueError, match="known for 60 steps"):
        dataclasses.replace(scenario, disturbance=np.ones(99)).simulate(scenario.controller(LQR))
    with pytest.raises(ValueError, match="at step 5 it is"):
        dataclasses.replace(scenario, true_plant=lambda t: drifting(0) if t < 5 else Plant(0.5, 1))


MATRICES = '[plant]\ntime = "discrete"\nA = 0.5\nB = 1\n[cost]\nQ = 1\nR = 1\n'
TRANSFER = '[plant]\ntime = "continuous"\ndt = 1\nnumerator = [2]\ndenominator = [60, 17, 1]\n[cost]\nQy = 1\nR = 1\n'


@pytest.fixture
def load(tmp_path):
    def load(head, *changes, steps=T, signal='generate = [{ kind = "noise" }]'):
        tables = "".join(f"[[change]]\n{each}\n" for each in changes)
        (tmp_path / "s.toml").write_text(f"{head}[disturbance]\nsteps = {steps}\n{signal}\n{tables}")
        return scream.load_scenario(tmp_path / "s.toml")

    return load


def test_a_files_changes_are_sudden_or_gradual_and_add_up(load):
    changes = (
        "at = 10\nplant = { gain = 2, delay = 1 }",
        "at = 20\nover = 10\nplant = { A = 0.9, delay = 3 }\ncost = { R = 3 }",
        "at = 40\ncost = { Q = 5 }",
    )
    scenario = load(MATRICES, *changes)
    share = np.clip((np.arange(T) - 19) / 10, 0, 1)

    def written(t):
        return Plant(0.5 + 0.4 * share[t], 1 + (t >= 10), delay=round((t >= 10) + 2 * share[t]))

    controller = scenario.controller(LQR)
    run, K = scenario.simulate(controller), LQR(Plant(0.5, 1), QuadraticCost(1, 1)).K
    x = np.array(rollout(written, lambda t, x: -K @ x[t], scenario.disturbance))[:-1, 0]
    assert_allclose(run.costs, (np.where(np.arange(T) < 40, 1, 5) + (1 + 2 * share) * K[0, 0] ** 2) * x**2, rtol=1e-9)
    others = [load(MATRICES, *changes[:2]), load(MATRICES, *changes[1:]), load(MATRICES), load(MATRICES, *changes)]
    assert [fingerprint(each) == fingerprint(scenario) for each in others] == [False, False, False, True]


@pytest.mark.parametrize("denominator", [[20, 9, 1], [30, 1], [60, 77, 18, 1]])
def test_a_transfer_function_changes_without_a_jump(load, denominator):
    change = f"at = 300\nplant = {{ denominator = {denominator} }}"
    scenario = load(TRANSFER, change, steps=400, signal="offset = 0")
    actions = iter(np.where(np.arange(400) < 320, 1.0, 2.0))
    controller = scream.CustomController(scenario.plant, scenario.cost, K=np.zeros((1, 2)))
    controller.offset = lambda: next(actions)
    run = scenario.simulate(controller)
    y = run.states[:, :2] @ scenario.plant.C[0]
    assert_allclose(y[295:321], 2, atol=1e-6)  # both have this steady state
    assert_allclose(y[320:] - 2, signal.step(([2], denominator), T=np.arange(80))[1], atol=1e-6)


def test_a_long_change_of_a_resonance_adds_no_damping(load):
    head = '[plant]\ntime = "continuous"\ndt = 1\nA = [[0, 1], [-0.1, 0]]\nB = [0, 1]\n[cost]\nQ = [1, 1]\nR = 1\n'
    plants = load(head, "at = 0\nover = 1000\nplant = { A = [[0, 1], [-0.9, 0]] }", steps=1200).true_plant
    modes = np.array([np.linalg.eigvals(plants(t).A)[0] for t in range(1200)])
    assert_allclose(abs(modes), 1)
    assert_allclose(np.angle(modes) ** 2, np.interp(np.arange(1200), [-1, 999], [0.1, 0.9]), atol=0.8 / 200)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["at = 5"], r"\[change.1\]: it changes nothing"),
        (["at = 60\nplant = { gain = 2 }"], "past the run's 60 steps"),
        (["at = 5\nover = 9\nplant = { gain = 2 }", "at = 8\nplant = { gain = 3 }"], "expected at least 14"),
        (["at = 5\ncost = { moves = 2 }"], "moves: it belongs in"),
        (["at = 5\nplant = { E = [[1, 2]] }"], "at step 5 it is"),
        (["at = 5\nover = 3\nplant = { A = [[0.5, 1], [0, 0]], B = [0, 1] }"], "pad it with zeros"),
    ],
)
def test_a_bad_change_is_explained(load, changes, message):
    with pytest.raises(ValueError, match=message):
        load(MATRICES, *changes)


def test_a_scenario_for_a_real_plant_needs_no_disturbance(tmp_path):
    (tmp_path / "s.toml").write_text(MATRICES)
    assert load_for_running(tmp_path / "s.toml").controller(LQR).K.shape == (1, 1)
    with pytest.raises(ValueError, match="disturbance is missing"):
        scream.load_scenario(tmp_path / "s.toml")
