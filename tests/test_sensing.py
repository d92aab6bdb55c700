"""Readings that come in any pattern, are rounded, wrap or jump, against filters and loops that are written here."""

import numpy as np
import pytest
from cases import COST, PLANT, share_of_lqr, tones
from numpy.testing import assert_allclose
from scipy import linalg

import scream

A, B = np.array([[0.95, 0.1, 0], [0, 0.8, 0.2], [0, 0, 0.5]]), np.array([[0.0], [0], [1]])
LAGS = scream.Plant.from_transfer_function([1], [50, 15, 1], dt=1.0)
HEATER = scream.Plant.from_transfer_function([0.4], [40, 1], dt=2.0, dead_time=4.0)


@pytest.mark.parametrize("lost", [0.3, 0.9])
def test_the_filter_is_the_exact_one_for_the_readings_that_came(lost):
    C, noise, rng = np.array([[1.0, 0, 0], [1, 1, 0]]), np.array([[0.1, 0.05], [0.05, 0.3]]), np.random.default_rng(0)
    plant, cost = (
        scream.Plant(A, B, C=C, disturbance_covariance=1, sensor_covariance=noise),
        scream.QuadraticCost(np.eye(3), 1),
    )
    controller, K = scream.LQR(plant, cost), scream.lqr(scream.Plant(A, B), cost)[0]
    x, P = np.zeros(3), linalg.solve_discrete_are(A.T, C.T, np.eye(3), noise)
    for t in range(400):
        y, came = rng.normal(size=2), rng.random(2) > lost * (t < 300)
        gain = P @ C[came].T @ np.linalg.inv(C[came] @ P @ C[came].T + noise[np.ix_(came, came)])
        x, P = x + gain @ (y[came] - C[came] @ x), P - gain @ C[came] @ P
        u = controller.step(np.ma.array(y, mask=~came))
        assert_allclose(u, -K @ x, atol=1e-7)
        assert_allclose((C @ controller.state)[came], y[came], atol=1e-7)
        x, P = A @ x + B @ u, A @ P @ A.T + np.eye(3)


@pytest.mark.parametrize("every", [2, 4, 10, 0], ids=["2", "4", "10", "70% at random"])
def test_a_slow_load_is_learnt_through_any_gaps(every):
    t = np.arange(2000)
    missing = t % every > 0 if every else np.random.default_rng(1).random(len(t)) < 0.7
    cost, d = scream.QuadraticCost.on_outputs(LAGS, 1, 0.01), tones(len(t), [0.02], 0.05)
    full = scream.simulate(LAGS, scream.LQR(LAGS, cost), d).total_cost
    assert scream.simulate(LAGS, scream.LQR(LAGS, cost), d, missing=missing).total_cost < 20 * full
    assert share_of_lqr(LAGS, cost, d, missing=missing) < 0.6


def test_an_unstable_plant_survives_an_outage_that_overflows_its_covariance():
    plant = scream.Plant(3.0, 1, C=1)
    controller = scream.AutoScreamControl(plant, scream.QuadraticCost(1, 1), -5, 5)
    actions = [controller.step(None) for _ in range(1000)] + [controller.step(1.0)]
    assert_allclose(actions[-1], -scream.lqr(scream.Plant(3.0, 1), controller.cost)[0][0], rtol=1e-3)


def test_a_pid_holds_its_last_reading():
    baseline = scream.Baseline(scream.Plant(0.9, 1), scream.QuadraticCost(1, 1), scream.PID(0.5, 0.1))
    assert_allclose([baseline.step(y)[0] for y in (1.0, None, None)], [-0.6, -0.7, -0.8])


@pytest.mark.parametrize("load", [0.7, 1.1, 1.9])
def test_an_error_within_the_rounding_is_left_to_the_base(load):
    cost, base = scream.QuadraticCost.on_outputs(HEATER, 1, 0, moves=0.01), scream.PID(5, 0.15)
    ours, plain = (
        scream.simulate(HEATER, lambda y, each=each: each.step(np.round(y, 1)), np.full(2000, load), cost=cost)
        for each in (scream.AutoScreamControl(HEATER, cost, base=base), scream.Baseline(HEATER, cost, base))
    )
    assert ours.total_cost < 1.25 * plain.total_cost


@pytest.mark.parametrize("plant", [scream.Plant(1, 1), scream.Plant(1, 1, delay=3), scream.Plant(2, 1)], ids=str)
def test_a_real_jump_after_a_tiny_one_is_met_at_once_and_raises_no_alarm(plant):
    d = np.zeros(600)
    d[10], d[500] = 1e-3, 1.0
    assert share_of_lqr(plant, scream.QuadraticCost(1, 1), d) < 1.25


def test_the_first_answer_to_a_step_after_a_clean_tone_is_bounded():
    plant, t = scream.Plant([[1, 0.1], [0, 0.9]], [0, 0.2], [0, 0.2]), np.arange(1200)
    d, cost = np.sin(0.05 * t) + 0.5 * (t >= 1000), scream.QuadraticCost(np.eye(2), 0.01)
    ours, plain = (
        scream.simulate(plant, kind(plant, cost), d).actions for kind in (scream.AutoScreamControl, scream.LQR)
    )
    assert abs(ours).max() < 3 * abs(plain).max()


@pytest.mark.parametrize("kind", [scream.LQR, scream.AutoScreamControl])
def test_a_reading_that_wraps_changes_nothing(kind):
    def actions(read, **sensor):
        plant = scream.Plant.from_transfer_function([1], [0.3, 1, 0], dt=0.05, y_op=170, **sensor)
        controller, x, taken = kind(plant, scream.QuadraticCost.on_outputs(plant, 1, 0.01)), np.zeros(2), []
        for t in range(400):
            taken.append(controller.step(read(170 + plant.C @ x), reference=read(179.5 if t < 200 else 200)))
            x = plant.A @ x + plant.B @ (taken[-1] + 15 * np.sin(0.05 * t))
        return np.array(taken)

    assert_allclose(
        actions(lambda angle: (angle + 180) % 360 - 180, sensor_wrap=360), actions(lambda angle: angle), atol=1e-3
    )
    with pytest.raises(ValueError, match="sensor_wrap"):
        scream.Plant(1, 1, sensor_wrap=-360)


def test_an_old_checkpoint_starts_from_the_action_in_force(tmp_path):
    controller = scream.AutoScreamControl(
        HEATER, scream.QuadraticCost.on_outputs(HEATER, 1, 0, moves=0.01), base=scream.PID(5, 0.15)
    )
    usual = abs(np.diff(scream.simulate(HEATER, controller, tones(1500, [0.1], 0.02)).actions[500:], axis=0)).max()
    scream.save(controller, tmp_path / "old.npz")
    resumed, u, y, moves = scream.load(tmp_path / "old.npz"), np.array([30.0]), 0.0, []
    sent = [u] * 3
    for t in range(400):  # a load of -30 has come meanwhile, and the operator has met it
        sent.append(resumed.step(y, last_action=sent[-1]))
        moves.append(abs(sent[-1] - sent[-2]))
        y = HEATER.A[0, 0] * y + (HEATER.C @ HEATER.B)[0, 0] * (sent[-3][0] - 30 + np.sin(0.1 * t))
    assert moves[0] == 0
    assert max(moves) < 1.5 * usual


def test_lost_samples_change_no_rule_of_the_limits():
    controller, missing = scream.AutoScreamControl(PLANT, COST, -1, 1, du_max=0.5), np.arange(600) % 10 > 0
    actions = scream.simulate(PLANT, controller, 0.05 * tones(600), missing=missing).actions
    assert abs(actions).max() <= 1
    assert abs(np.diff(actions, axis=0)).max() <= 0.5 + 1e-12
