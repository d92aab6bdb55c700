"""The rival controllers of the literature, against plain transcriptions and against their promised rates and bounds."""

import cvxpy as cp
import numpy as np
import pytest
from cases import random_problem, tones
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import scream

SENSED = scream.Plant([[0.5, 1], [-0.2, 0.3]], [0, 1], C=[1, 0], sensor_covariance=0.1)
ON_READINGS = scream.QuadraticCost.on_outputs(SENSED, 1, 0.1)
MARKOV = np.array([0, *((SENSED.C @ np.linalg.matrix_power(SENSED.A, i) @ SENSED.B).item() for i in range(99))])


def exponent(sizes, regrets):
    return np.polyfit(np.log(sizes), np.log(regrets), 1)[0]


def readings(run, noise):
    return (run.states @ SENSED.C.T).ravel() + noise


def lagged(signal, count):
    return np.column_stack([np.append(np.zeros(lag), signal[: len(signal) - lag]) for lag in range(count)])


@pytest.mark.parametrize("most", [np.inf, 0.2])
def test_drc_without_feedback_is_descent_on_natures_y_and_the_markov_operator(most):
    d, noise = tones(90), 0.3 * np.random.default_rng(1).normal(size=90)
    controller = scream.DisturbanceResponseControl(
        SENSED, ON_READINGS, memory=3, step_size=0.002, radii=0.1, K=[0, 0], u_max=most
    )
    run = scream.simulate(SENSED, controller, d, sensor_noise=noise, initial_state=[1, -1])
    actions, M = run.actions.ravel(), np.zeros(3)
    nature = readings(run, noise) - lfilter(MARKOV, 1, actions)
    recent = lagged(nature, 3)
    for past, effect, y, action in zip(recent, lfilter(MARKOV, 1, recent, axis=0), nature, actions, strict=True):
        assert action == pytest.approx(min(M @ past, most), abs=1e-10)
        M = np.clip(M - 0.002 * (2 * (y + M @ effect) * effect + 0.2 * (M @ past) * past), -0.1, 0.1)
    assert abs(M).max() == 0.1


def test_drc_has_the_square_root_rate_against_the_best_response_policy():
    def regret(T):
        rng = np.random.default_rng(T)
        d, noise = tones(T, noise=0.3, seed=T), 0.3 * rng.normal(size=T)
        learner = scream.DisturbanceResponseControl(
            SENSED, ON_READINGS, memory=4, step_size=0.05 / np.sqrt(T), radii=1.0, K=[0, 0]
        )
        run = scream.simulate(SENSED, learner, d, sensor_noise=noise)
        y, u = readings(run, noise), run.actions.ravel()
        nature = y - lfilter(MARKOV, 1, u)
        design = np.vstack([lfilter(MARKOV, 1, lagged(nature, 4), axis=0), np.sqrt(0.1) * lagged(nature, 4)])
        M, least = np.linalg.lstsq(design, np.append(-nature, np.zeros(T)))[:2]
        assert abs(M).max() < 1
        return y @ y + 0.1 * u @ u - least.item()

    horizons = [3000, 30_000, 300_000]
    assert exponent(horizons, [regret(T) for T in horizons]) == pytest.approx(0.5, abs=0.1)


def test_drc_works_around_lqg_on_an_unstable_plant_with_delay_and_a_set_point():
    plant = scream.Plant([[1.02, 1], [0, 0.6]], [0, 1], [1, 0], C=[1, 0], delay=1, x_op=[5, 0], u_op=2)
    cost, d = scream.QuadraticCost.on_outputs(plant, 1, 0.01, moves=0.01), np.sin(0.3 * np.arange(6000))
    rivals = scream.DisturbanceResponseControl(plant, cost, memory=4, step_size=1e-4), scream.LQR(plant, cost)
    ours, lqg = (scream.simulate(plant, each, d, reference=8).costs[-1000:].sum() for each in rivals)
    assert ours < 0.05 * lqg


def test_bandit_gpc_descends_the_delayed_one_point_estimate():
    """With two entries in M, an action and the unit length of a direction tell which direction was drawn."""
    plant, cost = scream.Plant(0.3, 1.0), scream.QuadraticCost(1, 0.5, moves=0.2)
    learner = scream.BanditGPC(plant, cost, memory=2, step_size=1e-3, exploration=0.2, radii=9.0, K=0.1)
    d, held = np.random.default_rng(0).normal(size=60), []
    run = scream.simulate(plant, learner, d, recorder=lambda _: held.append(learner.policy.ravel()))
    held, past = np.array(held), lagged(d, 3)[:, 1:]
    sums = -np.diff(held, axis=0)[2:] / (1e-3 * 2 / 0.2 * run.costs[1:-2, None])  # of the directions t - 1 and t
    explored = ((run.actions + 0.1 * run.states).ravel() - (held * past).sum(axis=1)) / 0.2
    # Each direction is the first, with alternating signs, plus sums. The actions fix the first.
    signs = (-1.0) ** np.arange(len(sums) + 1)[:, None]
    known = signs * np.vstack([np.zeros(2), np.cumsum(signs[1:] * sums, axis=0)])
    first = np.linalg.lstsq(signs * past[:-2], explored[:-2] - (known * past[:-2]).sum(axis=1))[0]
    assert_allclose(((known + signs * first) * past[:-2]).sum(axis=1), explored[:-2], atol=1e-7)
    assert_allclose(np.linalg.norm(known + signs * first, axis=1), 1, atol=1e-7)


def test_bandit_gpc_has_the_three_quarters_rate_on_a_cost_with_a_kink():
    """On a smooth cost, exploring is cheaper and the rate better. Here the radius binds, which is such a kink."""
    plant, cost = scream.Plant(0.0, 1.0), scream.QuadraticCost(1, 0.01)

    def regret(T):
        tuning = {"step_size": 0.1 * T**-0.75, "exploration": T**-0.25}
        run = scream.simulate(plant, scream.BanditGPC(plant, cost, memory=2, radii=0.25, **tuning), np.ones(T))
        return run.total_cost - T * (0.5**2 + 0.01 * 0.5**2)  # both blocks at -0.25

    horizons = [10_000, 100_000, 1_000_000]
    assert exponent(horizons, [regret(T) for T in horizons]) == pytest.approx(0.75, abs=0.05)


def peak_gain(plant, controller, root):
    """The largest singular value, over frequency, of the response of root' [x; u] to d."""
    K, n = controller.K, len(plant.A)
    z = np.exp(1j * np.linspace(0, np.pi, 2000))[:, None, None]
    states = np.linalg.solve(z * np.eye(n) - plant.A + plant.B @ K, plant.E[None] + 0j)
    return np.linalg.norm(root.T @ np.vstack([np.eye(n), -K]) @ states, 2, axis=(1, 2)).max()


@pytest.mark.parametrize("seed", range(4))
def test_h_infinity_keeps_its_level_which_is_the_least_of_the_matrix_inequality(seed):
    rng = np.random.default_rng(seed)
    stable, cost = random_problem(rng)
    plant, root = scream.Plant(1.4 * stable.A, stable.B, rng.normal(size=(3, 2))), np.linalg.cholesky(cost.joint)
    X, Y, square = cp.Variable((3, 3), symmetric=True), cp.Variable((2, 3)), cp.Variable()
    moved, weighed = plant.A @ X + plant.B @ Y, root.T @ cp.vstack([X, Y])
    bounded_real = cp.bmat(
        [
            [X - plant.E @ plant.E.T, moved, np.zeros((3, 5))],
            [moved.T, X, weighed.T],
            [np.zeros((5, 3)), weighed, square * np.eye(5)],
        ]
    )
    least = np.sqrt(cp.Problem(cp.Minimize(square), [bounded_real >> 0]).solve(cp.CLARABEL))
    controller = scream.HInfinity(plant, cost, slack=0.01)
    assert controller.level == pytest.approx(1.01 * least, rel=1e-3)
    assert 0.999 * least < peak_gain(plant, controller, root) <= controller.level
    assert controller.level < peak_gain(plant, scream.LQR(plant, cost), root)
    assert_allclose(scream.HInfinity(plant, cost, slack=1e4).K, scream.lqr(plant, cost)[0], atol=1e-6)


def test_h_infinity_keeps_its_level_against_the_worst_disturbance_and_noise_with_sensors_delay_and_moves():
    plant = scream.Plant(SENSED.A, SENSED.B, C=[1, 0], sensor_covariance=0.09, delay=1)
    cost, T = scream.QuadraticCost.on_outputs(plant, 1, 0.1, moves=0.25), 150

    def worst_gain(make):
        columns = []
        for impulse in np.eye(3):
            given = np.outer(np.arange(T) == 0, impulse)
            run = scream.simulate(plant, make(plant, cost), given[:, :2], sensor_noise=0.3 * given[:, 2])
            u = run.actions.ravel()
            weighed = readings(run, 0.3 * given[:, 2]), np.sqrt(0.1) * u, 0.5 * np.diff(u, prepend=0)
            columns.append(np.vstack([lagged(signal, T) for signal in weighed]))
        return np.linalg.norm(np.hstack(columns), 2)

    level = scream.HInfinity(plant, cost).level
    assert level / 1.06 < worst_gain(scream.HInfinity) <= level < worst_gain(scream.LQR)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_h_infinity_does_not_depend_on_units(unit):
    plant, cost = random_problem(np.random.default_rng(9))
    states, first = np.diag([1, unit, 1]), scream.HInfinity(plant, cost)
    back = np.linalg.inv(states)
    scaled = scream.HInfinity(
        scream.Plant(states @ plant.A @ back, states @ plant.B / unit, states * unit),
        scream.QuadraticCost(back @ cost.Q @ back, cost.R / unit**2, back @ cost.N / unit),
    )
    assert scaled.level / unit == pytest.approx(first.level, rel=1e-3)
    assert_allclose(scaled.K @ states / unit, first.K, rtol=1e-2)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (scream.HInfinity, {"slack": 0}, "slack"),
        (scream.DisturbanceResponseControl, {"memory": 2, "step_size": -1}, "step_size"),
        (scream.BanditGPC, {"memory": 1, "step_size": 1, "exploration": 0.1, "radii": 1}, "memory"),
        (scream.BanditGPC, {"memory": 2, "step_size": 1, "exploration": 0.5, "radii": [1, 0.5]}, "no room"),
    ],
)
def test_bad_input_is_named(kind, options, message):
    with pytest.raises(ValueError, match=message):
        kind(SENSED, ON_READINGS, **options)


def test_the_rivals_are_tuned_on_a_scenario_by_name():
    scenario = scream.Scenario(SENSED, ON_READINGS, tones(8000))
    totals = scream.compare(scenario, ["lqr", "drc", "bandit-gpc", "hinf"]).to_frame()["total_cost"]
    assert totals["drc"] < totals["bandit-gpc"] < totals["lqr"]
    assert totals["hinf"] < totals["lqr"]
