import pickle
import runpy

import numpy as np
import pytest
from cases import CONTROLLERS, COST, PLANT, ROOT, rollout, share_of_lqr, tones
from numpy.testing import assert_allclose
from scipy import linalg

import scream

WHITE = np.random.default_rng(0).normal(size=(4000, 2))
each_controller = pytest.mark.parametrize("make", CONTROLLERS.values(), ids=CONTROLLERS)


@each_controller
def test_limits_are_never_exceeded_and_nothing_winds_up(make):
    plant, cost = scream.Plant(0.9, 1), scream.QuadraticCost(1, 0.1)
    d = np.concatenate([np.full(2000, 3.0), 0.2 * tones(1500, [0.1])[:, 0]])
    limited = scream.simulate(plant, make(plant, cost, u_min=-1, u_max=0.5, du_max=0.3), d)
    assert limited.actions.min() == -1
    assert limited.actions.max() <= 0.5
    assert abs(np.diff(limited.actions[:, 0], prepend=0)).max() <= 0.3 + 1e-15
    assert abs(limited.states[2100:]).max() < 1


@pytest.mark.parametrize(("du_max", "most"), [(60, 0.3), (40, 0.5), (30, 1.05), (15, 1.05)])
def test_a_rate_limit_does_not_lock_the_loop_into_an_oscillation(du_max, most):
    """An active suspension on a road that shakes it ever faster."""
    A = np.array([[0, 3, 0, 0], [-160, -10, 160, 10], [0, 0, 0, 3], [800, 50, -10300, -50]]) / 3
    plant = scream.Plant.from_continuous(A, [0, 1 / 300, 0, -1 / 60], [0, 0, 0, 9500 / 3], dt=0.01)
    cost = scream.QuadraticCost(np.diag([1e4, 100, 0, 0]), 1e-6)
    road = 0.01 * np.sin(np.cumsum(np.linspace(0.03, 0.19, 3000))) + 0.0005 * WHITE[:3000, 0]
    ours, lqr = (
        scream.simulate(plant, kind(plant, cost, du_max=du_max), road).total_cost
        for kind in (scream.AutoScreamControl, scream.LQR)
    )
    assert ours < most * lqr


def test_a_loop_that_a_rate_limit_has_locked_is_freed():
    """Once kicked, plain LQR pumps this resonance for good."""
    plant = scream.Plant(0.995 * linalg.expm([[0, 0.5], [-0.5, 0]]), [0, 1], [1, 0])
    cost, d = scream.QuadraticCost(np.eye(2), 0.1), 0.02 * WHITE[:3000, 0]
    late = {}
    for kind in (scream.AutoScreamControl, scream.LQR):
        controller, x = kind(plant, cost, du_max=0.1), np.zeros(2)
        applied, sizes = None, []
        for t in range(3000):
            applied = controller.step(x, last_action=applied)
            if 500 <= t < 600:  # an operator shakes it
                applied = np.sin([0.5 * t])
            x = plant.A @ x + plant.B @ applied + plant.E[:, 0] * d[t]
            sizes.append(x @ x)
        late[kind] = np.mean(sizes[-500:])
    assert late[scream.AutoScreamControl] < 0.01 * late[scream.LQR]


def test_learns_in_the_background_and_takes_over_without_a_bump():
    controller, d, applied = scream.AutoScreamControl(PLANT, COST), tones(1300), [None]

    def operator_then_controller(t, x):
        if t == 1000:
            controller.take_over(30)
        own = controller.step(x, last_action=applied[-1])
        applied.append(own if t >= 1000 else np.array([0.5 - 0.2 * x[0] - 0.8 * x[1]]))
        return applied[-1]

    states, actions = rollout(PLANT, operator_then_controller, d)
    driving = scream.simulate(PLANT, scream.AutoScreamControl(PLANT, COST), d)
    assert_allclose(actions[1000], actions[999], atol=1e-12)
    assert_allclose(states[1100:], driving.states[1100:], atol=1e-6)


def test_delay_is_the_same_as_a_queue_in_the_state():
    queued = scream.Plant([[1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]], [0, 0, 0, 1], np.eye(4, 2))
    expected = scream.simulate(queued, scream.LQR(queued, scream.QuadraticCost(np.diag([1, 1, 0, 0]), 1)), tones(99))
    plant = scream.Plant(PLANT.A, PLANT.B, delay=2)
    for K in (None, scream.lqr(PLANT, COST)[0]):
        assert_allclose(
            scream.simulate(plant, scream.LQR(plant, COST, K=K), tones(99)).actions, expected.actions, atol=1e-10
        )
    assert share_of_lqr(plant, COST, tones(2000)) < 0.15


@pytest.mark.parametrize("make", [CONTROLLERS["AutoScreamControl"], CONTROLLERS["DisturbanceObserver"]])
@pytest.mark.parametrize("extra", [{}, {"delay": 2}, {"C": 2.0}])
@pytest.mark.parametrize("K", [None, 0.4])
def test_the_only_steady_offset_is_what_the_cost_asks_for(make, extra, K):
    plant, gain = scream.Plant(0.9, 0.5, x_op=20, u_op=40, **extra), extra.get("C", 1)
    result = scream.simulate(
        plant, make(plant, scream.QuadraticCost(1, 0.5), K=K), np.full(4000, -0.3), reference=25 * gain
    )
    # At rest x - 20 = 5 v - 3, with v = u - 40, and (x - 25)^2 + 0.5 v^2 is least at:
    v = 40 / 25.5
    assert_allclose([result.states[-1, 0], result.actions[-1, 0]], [17 + 5 * v, 40 + v], atol=0.01)
    assert result.costs[-1] == pytest.approx((5 * v - 8) ** 2 + 0.5 * v * v, rel=0.01)


def test_learns_a_moving_reference():
    reference = np.column_stack([np.sin(0.1 * np.arange(4000)), np.zeros(4000)])
    assert share_of_lqr(PLANT, COST, 0.01 * WHITE, reference=reference) < 0.2


def test_a_forecast_brings_it_near_the_clairvoyant():
    ahead = np.hstack([np.roll(WHITE, -k, axis=0) for k in range(3)])
    result = scream.simulate(PLANT, scream.AutoScreamControl(PLANT, COST, forecasts=6), WHITE, forecast=5 + 3 * ahead)
    assert result.costs[1000:].sum() < 1.25 * scream.hindsight.clairvoyant(PLANT, COST, WHITE).costs[1000:].sum()


def test_with_sensors_lqr_is_lqg_and_auto_beats_it():
    E, C, noise = np.array([[0.0], [1]]), np.array([[1.0, 0]]), 0.1 * WHITE[:, 1]
    plant = scream.Plant(PLANT.A, PLANT.B, E, C=C, disturbance_covariance=0.5, sensor_covariance=0.01)
    P = linalg.solve_discrete_are(plant.A.T, C.T, 0.5 * E @ E.T, 0.01)
    L, K, predicted = P @ C.T / (C @ P @ C.T + 0.01), scream.lqr(PLANT, COST)[0], np.zeros(2)

    def lqg(t, x):
        filtered = predicted + L @ (C @ x + noise[t] - C @ predicted)
        predicted[:] = (plant.A - plant.B @ K) @ filtered
        return -K @ filtered

    d = tones(4000, [0.1])
    assert_allclose(
        scream.simulate(plant, scream.LQR(plant, COST), d, sensor_noise=noise).actions,
        rollout(plant, lqg, d)[1],
        atol=1e-9,
    )
    assert share_of_lqr(plant, COST, d, sensor_noise=noise) < 0.15
    assert share_of_lqr(plant, COST, 0.7 * WHITE[:, 0], sensor_noise=noise) < 1.01


def test_coasts_through_missing_samples():
    missing = (np.arange(4000) % 500 > 490) | (np.random.default_rng(1).random(4000) < 0.05)
    assert share_of_lqr(PLANT, COST, tones(4000), missing=missing) < 0.25
    assert share_of_lqr(scream.Plant(0.9, 1), scream.QuadraticCost(1, 1), tones(4000, [0.1]), missing=missing) < 0.9
    controller = scream.LQR(PLANT, COST)
    action = controller.step([1, 2])
    controller.step(None)
    assert_allclose(controller.state, PLANT.A @ [1, 2] + PLANT.B @ action)


@pytest.mark.parametrize(
    "keywords",
    [
        {"last_action": np.array([np.nan])},
        {"reference": np.array([0, np.inf])},
        {"forecast": [1, 2]},
        {"last_cost": scream.QuadraticCost(1, 1)},
        {"last_cost": scream.ConvexCost(lambda x, u: np.nan, COST.gradient)},
        {"last_cost": scream.ConvexCost(COST.value, lambda x, u: (u, x))},
    ],
)
def test_a_bad_keyword_changes_nothing(keywords):
    controller = scream.AutoScreamControl(PLANT, COST, forecasts=1)
    scream.simulate(PLANT, controller, tones(20))
    before = pickle.dumps(controller)
    with pytest.raises(ValueError, match=next(iter(keywords)).removeprefix("last_")):
        controller.step([1, 1], **{"reference": [3, 3]} | keywords)
    assert pickle.dumps(controller) == before


def test_holds_the_pendulum_at_lower_cost_than_lqr():
    hold_upright = runpy.run_path(str(ROOT / "examples/pendulum.py"))["hold_upright"]
    cost, angle, torque = hold_upright(scream.AutoScreamControl)
    assert cost < 0.5 * hold_upright(scream.LQR)[0]
    assert angle < 0.2
    assert torque <= 2
