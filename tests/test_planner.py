"""The solver against DAQP, and the plans against predictive control written out for CVXPY."""

import pickle

import cvxpy as cp
import daqp
import numpy as np
import pytest
from cases import COST, PLANT, random_problem, rollout, tones, total_cost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

import scream
from scream._compile import bind
from scream._stateful import state_of
from scream.control.adaptive.plan import ascent, planner, solver, splitting

WHITE = np.random.default_rng(0).normal(size=(3000, 2))


def problem(rng, kind):
    """Responses, prices, the matrix that they stand for, and limits that some v keeps."""
    quantities, steps, inputs = rng.integers(1, 5), rng.integers(2, 12), rng.integers(1, 4)
    responses = rng.normal(size=(quantities, steps, inputs)) * 0.8 ** np.arange(steps)[:, None]
    if kind == "degenerate":
        responses = np.concatenate([responses, responses[:1], -2 * responses[:1], 0 * responses[:1]])
    if kind == "badly scaled":
        responses *= 10 ** rng.uniform(-8, 8, (quantities, 1, 1))
    M = np.zeros((steps, len(responses), steps, inputs))
    for k in range(steps):
        M[k, :, : k + 1] = responses[:, k::-1]
    M = M.reshape(-1, steps * inputs)
    lengths = np.linalg.norm(M, axis=1)
    room = lengths * rng.exponential(0.5, (2, len(M))) * (rng.random((2, len(M))) > 0.2 * (kind == "degenerate"))
    centre = M @ rng.normal(size=steps * inputs)
    lowest, highest = centre - room[0], np.where(rng.random(len(M)) < 0.2, np.inf, centre + room[1])
    prices = np.full(len(responses), np.inf)
    if kind == "soft":
        prices[0], lowest[::quantities] = 10 ** rng.uniform(-2, 4), lowest[::quantities] + 1
        highest[::quantities] += 1
    return responses, prices, M, lowest, highest


def made(responses, prices):
    """The solver for a plan of single steps."""
    quantities, steps, inputs = responses.shape
    M = np.zeros((steps, quantities, steps, inputs))
    for k in range(steps):
        M[k, :, : k + 1] = responses[:, k::-1]
    return solver.solver(M.reshape(steps, quantities, -1), np.tile(prices, (steps, 1)), steps)


def solved(qp, lowest, highest):
    qp.lowest[:], qp.highest[:] = lowest, highest
    bind(solver.solve, qp)()
    return qp.v.copy()


def by_daqp(M, prices, lowest, highest):
    """A soft row gets a variable of its own."""
    slack = np.diag(np.resize(prices, len(M)) ** -0.5)
    rows = np.hstack([M, slack[:, slack.any(axis=0)]])
    lengths = np.linalg.norm(rows, axis=1)
    kept, size = lengths > 0, rows.shape[1]
    bounds = (
        np.clip(each[kept] / lengths[kept] + ease, -1e30, 1e30) for each, ease in ((highest, 1e-9), (lowest, -1e-9))
    )
    v, _, status, _ = daqp.solve(
        np.eye(size), np.zeros(size), rows[kept] / lengths[kept, None], *bounds, primal_tol=1e-9
    )
    assert status == 1
    return v[: M.shape[1]]


@pytest.mark.parametrize("kind", ["plain", "soft", "degenerate", "badly scaled"])
def test_the_solver_agrees_with_daqp_from_cold_and_from_any_warm_start(kind):
    rng = np.random.default_rng(len(kind))
    for _ in range(60):
        responses, prices, M, lowest, highest = problem(rng, kind)
        qp, expected = made(responses, prices), by_daqp(M, prices, lowest, highest)
        for sign in (1, 1, -1):
            v = solved(qp, *((lowest, highest) if sign > 0 else (-highest, -lowest)))
            assert qp.now["status"] <= solver.SOLVED
            assert_allclose(sign * v, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "make", "run"),
    [
        ("plain", ascent.ascent, ascent.ascend),
        ("soft", ascent.ascent, ascent.ascend),
        ("plain", splitting.splitting, splitting.split),
    ],
)
def test_the_solvers_of_fixed_cost_tend_to_the_same_first_step(kind, make, run):
    rng = np.random.default_rng(len(kind))
    for _ in range(20):
        responses, prices, M, lowest, highest = problem(rng, kind)
        expected = by_daqp(M, prices, lowest, highest)
        for iterations in (10**3, 10**5, 3 * 10**6):  # a stiff problem takes long
            qp = made(responses, prices)
            qp.lowest[:], qp.highest[:] = lowest, highest
            bind(run, make(qp, iterations), qp)()
            if (gap := abs(qp.v - expected)[: qp.inputs].max()) < 1e-5:
                break
        assert gap < 1e-5


def test_a_warm_start_saves_iterations():
    qp = made(np.ones((1, 20, 1)), [np.inf])
    falling = -np.sqrt(np.arange(1.0, 22))
    solved(qp, np.full(20, -np.inf), falling[:-1])
    cold = qp.now["iterations"][0]
    assert_allclose(solved(qp, np.full(20, -np.inf), falling[1:] + 1), np.diff(falling))
    assert qp.now["iterations"][0] <= 2 < 20 <= cold


def test_a_warm_start_expects_each_limit_a_step_sooner():
    qp = made(np.ones((1, 20, 1)), [np.inf])
    for step in (10, 9):
        solved(qp, np.full(20, -np.inf), np.where(np.arange(20) == step, -1, 5))
    assert (qp.now["status"], qp.now["iterations"]) == (solver.SOLVED, 1)


def test_every_iteration_keeps_the_multipliers_signs_and_raises_the_dual():
    """This is why the method ends, and why a plan that stops early is on its way to the solution."""
    rng = np.random.default_rng(0)
    for _ in range(40):
        responses, prices, M, lowest, highest = problem(rng, "plain")
        duals, status = [0.0], solver.OUT_OF_ITERATIONS
        while status == solver.OUT_OF_ITERATIONS:
            qp = made(responses, prices)._replace(most_iterations=len(duals))
            solved(qp, lowest, highest)
            size, status = qp.now["size"][0], qp.now["status"][0]
            rows, sides = qp.working[:size], qp.sides[:size]
            multipliers = qp.multipliers[:size] / np.linalg.norm(M[rows], axis=1)
            assert (multipliers * sides >= -1e-9).all()
            limits = np.where(sides > 0, highest[rows], lowest[rows])
            duals.append(-np.sum((multipliers @ M[rows]) ** 2) / 2 - multipliers @ limits)
        assert (np.diff(duals) >= -1e-7).all()


def test_limits_that_contradict_each_other_are_split():
    qp = made(np.ones((2, 1, 1)), [np.inf, np.inf])
    assert solved(qp, [3, -np.inf], [np.inf, 1]) == pytest.approx(2, rel=1e-3)


def test_a_plan_that_stops_early_says_so_and_keeps_the_limits(monkeypatch):
    monkeypatch.setattr(planner, "solver", lambda *parts: solver.solver(*parts)._replace(most_iterations=2))
    controller, statuses = scream.AutoScreamControl(PLANT, COST, -0.5, 0.5, du_max=0.1), set()
    run = scream.simulate(PLANT, controller, tones(100), recorder=lambda _: statuses.add(controller.health.planner))
    assert "out of iterations" in statuses
    assert abs(run.actions).max() <= 0.5
    assert abs(np.diff(run.actions, axis=0)).max() <= 0.1 + 1e-15


def first_move(plant, cost, x, last, d, limits, steps=24):
    """Textbook predictive control, with LQR's cost-to-go for a disturbance that has ended."""
    (n, m), P = plant.B.shape, linalg.solve_discrete_are(plant.A, plant.B, cost.Q, cost.R, s=cost.N)
    X, U = cp.Variable((steps + 1, n)), cp.Variable((steps, m))
    moves = cp.diff(cp.vstack([last[None], U]))
    rules = [X[0] == x, X[1:] == X[:-1] @ plant.A.T + U @ plant.B.T + d @ plant.E.T]
    rules += [limits["u_min"] <= U, limits["u_max"] >= U, cp.abs(moves) <= limits["du_max"]]
    excess = cp.sum_squares(cp.pos(X[1:] - limits["x_max"]))
    running = cp.sum_squares(cp.hstack([X[:-1], U]) @ np.linalg.cholesky(cost.joint))
    cp.Problem(cp.Minimize(running + cp.quad_form(X[-1], P) + limits["violation_cost"] * excess), rules).solve(
        "CLARABEL"
    )
    return U.value[0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["AutoScreamControl", "OffsetFreeMPC"])
def test_with_a_true_preview_the_action_is_that_of_textbook_predictive_control(kind, seed):
    rng = np.random.default_rng(seed)
    (plant, cost), d = random_problem(rng), np.pad(rng.normal(size=(20, 3)), ((0, 10), (0, 0)))
    limits = {"u_min": -0.6, "u_max": 0.9, "du_max": 0.4, "x_max": 0.5, "violation_cost": 7.0}
    own = {"bandwidth": 1.0} if kind == "OffsetFreeMPC" else {"budget": None}
    controller = getattr(scream, kind)(plant, cost, lookahead=24, **limits, **own)
    x, u = 2 * rng.normal(size=3), np.zeros(2)
    for t in range(2):
        expected = first_move(plant, cost, x, u, d[t : t + 24], limits)
        u = controller.step(x, preview=scream.Preview(disturbance=d[t : t + 24]))
        assert_allclose(u, expected, atol=1e-5)
        x = plant.A @ x + plant.B @ u + d[t]


@pytest.mark.parametrize("delay", [0, 2])
def test_the_rows_of_coarse_stages_are_what_a_plain_rollout_of_held_offsets_gives(delay):
    plant = scream.Plant([[1, 0.1], [0, 0.97]], [0, 0.1], delay=delay)
    limits = {"u_min": -1, "u_max": 1, "du_max": 0.5, "x_max": [1, np.inf], "violation_cost": [1, 0]}
    controller = scream.AutoScreamControl(plant, scream.QuadraticCost([1, 0], 100), **limits)
    plans, K = state_of(controller).policy.planner, controller.K
    steps, stride, stages = len(plans.offsets), plans.stride, planner.COARSE_STAGES
    lengths = np.array([1] * steps + [stride + delay] + [stride] * (stages - 1))
    v = np.random.default_rng(0).normal(size=len(lengths))
    x, queue, states, actions = np.zeros(2), [0.0] * delay, [], []
    for offset in np.repeat(plans.whitening[0, 0] * v / np.sqrt(lengths), lengths):
        states.append(x[0])
        actions.append(offset - K[0] @ np.append(x, queue))
        queue.append(actions[-1])
        x = plant.A @ x + plant.B[:, 0] * queue.pop(0)
    u, last = np.array(actions), np.cumsum(lengths)[steps:] - 1
    expected = np.column_stack([u[last], u[last] - u[last - stride], np.array(states)[last]])
    assert stride > 1
    assert_allclose((plans.solver.rows @ v).reshape(-1, 3)[steps:], expected, atol=1e-12)


def test_a_cart_pole_keeps_limits_that_are_further_ahead_than_the_single_steps():
    A, B = [[0, 0, 1, 0], [0, 0, 0, 1], [0, 9.81, 0, 0], [0, 65.4, 0, 0]], [0, 0, 2, 1 / 0.15]
    plant, low, high = (
        scream.Plant.from_continuous(A, B, dt=0.02),
        np.array([-3, -2, -2.1, -2.5]),
        np.array([10, 9, 8, 7]),
    )
    cost, soft = scream.QuadraticCost([10, 1, 1, 1], 0.1), {"x_min": low, "x_max": high, "violation_cost": 1e4}
    controller = scream.AutoScreamControl(plant, cost, -12, 10, **soft)
    x = scream.simulate(plant, controller, np.zeros((600, 4)), initial_state=[4, 0, 0, 0]).states
    assert max((low - x).max(), (x - high).max()) < 0.1
    assert abs(x[-1]).max() < 0.01


def test_with_dead_time_the_plan_sees_a_soft_limit_to_the_end_of_its_last_move(monkeypatch):
    monkeypatch.setattr(planner, "MOST_LEAPING", 0)  # no coarse stages
    plant, delay, steps = scream.Plant(0.98, 0.1, delay=3), 3, 24
    d = np.where(np.arange(steps + delay) >= 21, 0.5, 0.0)
    controller = scream.OffsetFreeMPC(
        plant, scream.QuadraticCost(0.01, 1), bandwidth=1, lookahead=steps, x_max=1, violation_cost=50
    )
    free = 600  # steps, in place of a cost-to-go
    x, u = cp.Variable(free + 1), cp.Variable(free)
    arriving = cp.hstack([np.zeros(delay), u[:-delay]])
    rules = [x[0] == 0, x[1:] == 0.98 * x[:-1] + 0.1 * arriving + np.pad(d, (0, free - len(d)), "edge")]
    excess = cp.sum_squares(cp.pos(x[: steps + delay + 1] - 1))
    cp.Problem(cp.Minimize(0.01 * cp.sum_squares(x) + cp.sum_squares(u) + 50 * excess), rules).solve("CLARABEL")
    assert controller.step(0, preview=scream.Preview(disturbance=d[:steps])) == pytest.approx(u.value[0], abs=1e-5)


@pytest.mark.parametrize("limited", [False, True])
def test_the_operating_point_changes_nothing(limited):
    (plant, cost), d = random_problem(np.random.default_rng(1)), tones(150, (0.1, 0.5, 2.0))
    actions, savings = [], []
    for each in (plant, scream.Plant(plant.A, plant.B, plant.E, x_op=[5, 6, 7], u_op=[30, -7])):
        limits = {"u_min": each.u_op - 0.5, "u_max": each.u_op + 0.7, "du_max": 0.3} if limited else {}
        controller = scream.AutoScreamControl(each, cost, budget=0.01, **limits)
        actions.append(scream.simulate(each, controller, d).actions - each.u_op)
        savings.append(controller.saving)
    assert_allclose(*actions, atol=1e-6)
    assert savings[1] == pytest.approx(savings[0])


def test_limits_that_never_bind_change_nothing():
    free, limited = (
        scream.AutoScreamControl(PLANT, COST, **limits)
        for limits in ({}, {"u_min": -1e3, "du_max": 1e3, "x_max": 1e3, "violation_cost": 1})
    )
    assert_allclose(*(scream.simulate(PLANT, each, tones(500)).actions for each in (free, limited)), atol=1e-9)
    assert (limited.health.planner, limited.health.limits_binding) == ("no limit binds", 0)


@pytest.mark.parametrize("extra", [{}, {"delay": 2}, {"C": 2.0}, {"x_op": 20, "u_op": 5}])
def test_a_soft_limit_is_kept_by_acting_early(extra):
    plant, cost, d = scream.Plant(0.9, 0.5, **extra), scream.QuadraticCost(0.01, 1), tones(2000, [0.2], noise=0.01)
    limit = (
        {"y_max": 2.0, "y_violation_cost": 1e3} if "C" in extra else {"x_max": plant.x_op + 1, "violation_cost": 1e3}
    )
    controller = scream.AutoScreamControl(plant, cost, **limit)
    run = scream.simulate(plant, controller, d)
    assert (run.states[500:] - plant.x_op).max() < 1.2
    assert (run.states[500:] - plant.x_op).min() < -2
    assert 0.5 < controller.health.limits_binding <= 1
    unaware = scream.simulate(plant, scream.AutoScreamControl(plant, cost), d, limits=limit)
    assert run.total_cost < 0.01 * unaware.total_cost


def test_moves_and_violations_are_in_the_total():
    cost, limits = scream.QuadraticCost(np.eye(2), 0, moves=3.0), {"x_min": [-1, -np.inf], "violation_cost": 5}
    run = scream.simulate(PLANT, scream.AutoScreamControl(PLANT, cost, **limits), tones(300))
    twin = scream.AutoScreamControl(PLANT, cost, **limits)
    x, u = rollout(PLANT, lambda _, state: twin.step(state), tones(300))
    extras = 3 * (np.diff(u[:, 0], prepend=0) ** 2).sum() + 5 * (np.minimum(x[:, 0] + 1, 0) ** 2).sum()
    assert run.total_cost == pytest.approx(total_cost(x, u, cost) + extras)
    assert run.violations.sum() > 0


def test_an_unstable_plant_that_clipping_loses_is_held():
    plant, cost = scream.Plant(1.05, 1), scream.QuadraticCost(0.01, 1)
    d = 0.55 + 0.65 * np.sin(0.1 * np.arange(3000)) * np.minimum(np.arange(3000) / 1000, 1) * 1.5
    with pytest.raises(scream.DivergenceError):
        scream.simulate(plant, scream.LQR(plant, cost, u_min=-0.8), np.tile(d, 3))
    assert abs(scream.simulate(plant, scream.LQR(plant, cost, u_min=-0.8), d).states).max() > 1e30
    assert abs(scream.simulate(plant, scream.AutoScreamControl(plant, cost, -0.8), np.tile(d, 3)).states).max() < 30


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"u_min": 2, "u_max": 1}, "u_min"),
        ({"u_max": np.nan}, "u_max"),
        ({"du_max": -1}, "du_max"),
        ({"x_min": 1, "x_max": [2, 0], "violation_cost": 1}, "x_min"),
        ({"x_max": np.nan, "violation_cost": 1}, "x_max"),
        ({"x_max": 1}, "violation_cost"),
        ({"x_max": 1, "violation_cost": -1}, "violation_cost"),
        ({"y_max": 1, "y_violation_cost": 1}, "y_max"),
    ],
)
def test_bad_limits_are_refused_and_change_nothing(limits, message):
    with pytest.raises(ValueError, match=message):
        scream.AutoScreamControl(PLANT, COST, **limits)
    controller = scream.AutoScreamControl(PLANT, COST)
    scream.simulate(PLANT, controller, tones(20))
    before = pickle.dumps(controller)
    with pytest.raises(ValueError, match=message):
        controller.update(**limits)
    assert pickle.dumps(controller) == before


def test_offset_free_mpc_without_limits_is_the_observer():
    runs = (kind(PLANT, COST, bandwidth=0.2) for kind in (scream.OffsetFreeMPC, scream.DisturbanceObserver))
    assert_array_equal(*(scream.simulate(PLANT, each, tones(200)).actions for each in runs))


@pytest.mark.parametrize("delay", [0, 3])
def test_a_steady_load_is_planned_for_up_to_the_end_of_the_horizon(delay):
    plant, cost = scream.Plant(0.9, 0.5, delay=delay), scream.QuadraticCost(0.01, 1)
    controller = scream.OffsetFreeMPC(plant, cost, bandwidth=1, x_max=1, violation_cost=1e6)
    assert scream.simulate(plant, controller, np.full(200, 0.5)).states[-1] == pytest.approx(1, abs=1e-4)
