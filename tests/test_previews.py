"""Previews, trajectories and set points."""

import pickle
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from cases import COST, PLANT, random_problem, tones
from numpy.testing import assert_allclose

import scream
from scream import Preview

WHITE = np.random.default_rng(0).normal(size=(3000, 2))
STAGE = scream.Plant([[1, 0.01], [0, 1]], [5e-5, 0.01], [5e-5, 0.01], dt=0.01)
STIFF = scream.QuadraticCost(np.diag([1e4, 1]), 1e-2)
PATH = np.column_stack([1 - np.cos(0.02 * np.arange(3000)), 2 * np.sin(0.02 * np.arange(3000))])


def best_actions(plant, cost, d, reference, price):
    """The whole run as one least-squares problem."""
    (n, m), steps = plant.B.shape, len(d)
    free, lever, hessian, slope = np.zeros(n), np.zeros((n, steps * m)), 0, price.ravel() / 2
    for t in range(steps):
        rows = np.vstack([lever, np.eye(m, steps * m, t * m)])
        hessian = hessian + rows.T @ cost.joint @ rows
        slope = slope + rows.T @ cost.joint[:, :n] @ (free - reference[t])
        free, lever = plant.A @ free + plant.E @ d[t], np.hstack([plant.A, plant.B]) @ rows
    return np.linalg.solve(hessian, -slope).reshape(steps, m)


def test_lqr_with_a_preview_is_the_optimal_tracker():
    rng = np.random.default_rng(0)
    plant, cost = random_problem(rng)
    d, reference, price = (np.pad(rng.normal(size=(20, k)), ((0, 100), (0, 0)), "edge") for k in (3, 3, 2))
    preview = Preview(disturbance=d, reference=reference, price=price)
    run = scream.simulate(plant, scream.LQR(plant, cost, lookahead=20), d, preview=preview)
    assert_allclose(run.actions[:40], best_actions(plant, cost, d, reference, price)[:40], atol=1e-8)
    assert_allclose(run.bills, (run.actions * price).sum(axis=1))


def cost_with(kind, forecast, plant=PLANT, d=WHITE):
    """From step 50 on: until then, the budget has not been earned that a preview is paid from."""
    controller = kind(plant, COST, lookahead=12)
    return scream.simulate(plant, controller, d, preview=Preview(disturbance=forecast)).costs[50:].sum(), controller


@pytest.mark.parametrize("extra", [{}, {"delay": 2}, {"C": np.eye(2)}, {"x_op": [5, 0], "u_op": 3}])
def test_a_forecast_is_trusted_as_far_as_it_is_right(extra):
    plant, useless = scream.Plant(PLANT.A, PLANT.B, **extra), WHITE[::-1]
    blind, exact = cost_with(scream.AutoScreamControl, None, plant)[0], cost_with(scream.LQR, WHITE, plant)[0]
    assert exact < 0.3 * blind
    for forecast, trust, most in [
        (WHITE, 1, 1.02 * exact),
        (WHITE + useless, 0.5, 0.7 * blind),
        (useless, 0, 1.03 * blind),
    ]:
        paid, controller = cost_with(scream.AutoScreamControl, forecast, plant)
        assert paid < most
        assert controller.health.preview_trust == pytest.approx(trust, abs=0.12)


def test_a_useless_forecast_does_little_harm_to_a_plan():
    def paid(forecast):
        controller = scream.AutoScreamControl(PLANT, COST, du_max=0.6, lookahead=12)
        return scream.simulate(PLANT, controller, tones(3000), preview=Preview(disturbance=forecast)).costs[500:].sum()

    assert paid(WHITE) < 1.1 * paid(None)


def test_a_path_is_followed_without_a_preview_and_better_with_one():
    def paid(controller, **given):
        return scream.simulate(STAGE, controller, np.zeros(3000), cost=STIFF, **given).total_cost

    K, steps = scream.lqr(STAGE, STIFF)[0], iter(PATH)
    plain = paid(lambda x, reference: -K @ (x - next(steps)), reference=PATH)
    blind = paid(scream.AutoScreamControl(STAGE, STIFF), reference=PATH)
    seeing = paid(scream.AutoScreamControl(STAGE, STIFF, lookahead=50), preview=Preview(reference=PATH))
    assert seeing < blind < 0.7 * plain


def test_a_path_given_as_set_points_gets_one_warning():
    with pytest.warns(scream.ScreamWarning, match="moves like a path.*preview") as raised:
        scream.simulate(STAGE, scream.LQR(STAGE, STIFF), np.zeros(3000), reference=PATH)
    assert len(raised) == 1
    scream.simulate(STAGE, scream.Baseline(STAGE, STIFF, scream.PID(50, 1, 10)), np.zeros(3000), reference=PATH)


@pytest.mark.parametrize("gain", [0.7, 1.3])
@pytest.mark.parametrize("extra", [{}, {"C": 1.0, "delay": 3}])
def test_with_a_cost_on_moves_a_wrong_gain_leaves_no_offset(gain, extra):
    model, true = (scream.Plant(0.95, 0.05 * g, x_op=20, u_op=30, **extra) for g in (1, gain))
    controller = scream.AutoScreamControl(model, scream.QuadraticCost(1, 0, moves=5))
    assert scream.simulate(true, controller, np.zeros(2000), reference=25).states[-100:] == pytest.approx(25, abs=1e-3)


def test_heat_is_bought_early_when_it_is_cheap_and_the_band_is_kept():
    room, hour = scream.Plant(0.98, 0.5, 0.02, x_op=0), np.arange(24 * 30) % 24
    price, floor = np.where(hour < 6, 1.0, 4.0), np.where(hour > 6, 20.0, 16.0)
    settings = {"u_min": 0, "u_max": 4, "x_min": 16, "x_max": 24, "violation_cost": 100, "lookahead": 24}
    run, knowing = (
        scream.simulate(
            room,
            kind(room, scream.QuadraticCost(0, 0.01), **settings),
            np.full(len(hour), 5.0),
            initial_state=20,
            preview=Preview(price=price, x_min=floor),
        )
        for kind in (scream.AutoScreamControl, partial(scream.OffsetFreeMPC, bandwidth=1))
    )
    late = slice(100, -24)
    assert (run.states[late, 0] > floor[late] - 0.15).all()
    assert run.states.max() < 24.15
    x, u = cp.Variable(len(hour) + 1), cp.Variable(len(hour))
    excess = cp.sum_squares(cp.pos(floor - x[:-1])) + cp.sum_squares(cp.pos(x - 24))
    rules = [x[0] == 20, x[1:] == 0.98 * x[:-1] + 0.5 * u + 0.1, u >= 0, u <= 4]
    cp.Problem(cp.Minimize(price @ u + 0.01 * cp.sum_squares(u) + 100 * excess), rules).solve("CLARABEL")
    ours, best = (heat[late][hour[late] < 6].sum() / heat[late].sum() for heat in (run.actions, u.value))
    assert ours == pytest.approx(best, abs=0.01)
    assert run.costs[late].sum() == pytest.approx(knowing.costs[late].sum(), rel=0.01)


def test_a_part_that_is_left_out_carries_on():
    rows, told, reminded = np.arange(5.0), *(scream.LQR(PLANT, COST, lookahead=5) for _ in range(2))
    for t in range(7):
        expected = reminded.step([1, 0], preview=Preview(price=rows[min(t, 4) :]))
        assert_allclose(told.step([1, 0], preview=None if t else Preview(price=rows)), expected)


@pytest.mark.parametrize(
    ("preview", "message"),
    [
        (Preview(disturbance=np.zeros((5, 2))), "lookahead"),
        (Preview(disturbance=np.zeros((3, 3))), "disturbance"),
        (Preview(price=[1, np.nan]), "price"),
        (Preview(reference=[[0, np.inf]]), "reference"),
        (Preview(x_min=2, x_max=1), "x_min"),
        (Preview(x_min=10), "x_min"),
    ],
)
def test_a_bad_preview_is_refused_and_changes_nothing(preview, message):
    controller = scream.AutoScreamControl(PLANT, COST, x_max=9, violation_cost=1, lookahead=4)
    scream.simulate(PLANT, controller, tones(20))
    before = pickle.dumps(controller)
    with pytest.raises(ValueError, match=message):
        controller.step([1, 1], preview=preview)
    assert pickle.dumps(controller) == before
