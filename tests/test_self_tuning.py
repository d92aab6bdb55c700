import numpy as np
import pytest
from cases import COST, PLANT, random_problem, share_of_lqr, tones
from numpy.testing import assert_allclose
from scipy import signal

import scream
from scream._compile import bind
from scream._state import leaves
from scream._stateful import state_of
from scream.learning import hedge

WHITE = np.random.default_rng(0).normal(size=(6000, 2))


def test_white_noise_costs_nothing():
    assert share_of_lqr(PLANT, COST, WHITE) < 1.01


def test_nears_the_optimal_controller_for_coloured_noise():
    d = signal.lfilter([1], [1, -0.9], WHITE[:, :1], axis=0)
    plant = scream.Plant(PLANT.A, PLANT.B, [1, 0])
    # The optimum knows the colour: it is LQR on the plant with the last disturbance as a third state.
    knowing = scream.Plant([[1, 1, 0.9], [0, 1, 0], [0, 0, 0.9]], [0, 1, 0], [1, 0, 1])
    best = scream.simulate(knowing, scream.LQR(knowing, scream.QuadraticCost(np.diag([1, 1, 0]), 1)), WHITE[:, 0])
    assert scream.simulate(plant, scream.AutoScreamControl(plant, COST), d).total_cost < 1.02 * best.total_cost


@pytest.mark.parametrize("sensors", [False, True])
def test_results_do_not_depend_on_units(sensors):
    plant, cost = random_problem(np.random.default_rng(1))
    E, C, d = np.array([[1, 0], [0.5, 1], [0, 2]]), np.eye(2, 3), tones(1500)

    def actions(s, r, c, price):
        measured = {"C": C * s[:2, None] / s, "disturbance_covariance": c**2} if sensors else {}
        scaled = scream.Plant(s[:, None] * plant.A / s, s[:, None] * plant.B / r, s[:, None] * E / c, **measured)
        weights = scream.QuadraticCost(
            *(price * M / np.outer(a, b) for M, a, b in ((cost.Q, s, s), (cost.R, r, r), (cost.N, s, r)))
        )
        return scream.simulate(scaled, scream.AutoScreamControl(scaled, weights), d * c).actions / r

    plain = actions(np.ones(3), np.ones(2), np.ones(2), 1)
    assert_allclose(
        actions(np.array([1e6, 1, 1e-6]), np.array([1e-6, 1e3]), np.array([1e6, 1e-6]), 1e9), plain, atol=1e-7
    )


def test_adapts_as_fast_after_a_long_run_and_after_a_loud_spell():
    def cost_after(history, skip=30):
        result = scream.simulate(
            PLANT, scream.AutoScreamControl(PLANT, COST), np.vstack([history, tones(2000, (0.4, 0.7))])
        )
        return result.costs[len(history) + skip :].sum()

    assert cost_after(tones(200_000)) < 1.05 * cost_after(tones(1000))
    assert cost_after(100 * tones(1000), skip=1000) < 1.1 * cost_after(tones(1000), skip=1000)


@pytest.mark.parametrize(
    "d",
    [
        np.zeros((10_000, 2)),
        np.ones((10_000, 2)),
        tones(10_000, (0.3, 0.3), noise=0),
        np.outer(np.tile(WHITE[:, 0], 2), [1, 2]),
    ],
    ids=["zero", "constant", "tone", "collinear"],
)
def test_degenerate_disturbances_wind_nothing_up(d):
    controller = scream.AutoScreamControl(PLANT, COST)
    result = scream.simulate(PLANT, controller, np.vstack([d, tones(3000)]))
    fresh = scream.simulate(PLANT, scream.AutoScreamControl(PLANT, COST), tones(3000))
    assert all(np.isfinite(part).all() for _, part in leaves(state_of(controller).policy))
    assert result.costs[-2500:].sum() < 1.1 * fresh.costs[-2500:].sum()


@pytest.mark.parametrize(
    ("cost", "schedule"),
    [
        (
            COST,
            [scream.QuadraticCost(np.diag([1e3, 1]), 1e4)] * 1500 + [scream.QuadraticCost(30 * np.eye(2), 0.1)] * 1500,
        ),
        (scream.ConvexCost(lambda x, u: abs(x).sum() + 0.1 * u @ u, lambda x, u: (np.sign(x), 0.2 * u)), None),
        (scream.ConvexCost(lambda x, u: (x[0] - 5) ** 2 + u @ u, lambda x, u: ([2 * x[0] - 10, 0], 2 * u)), None),
    ],
    ids=["changing", "absolute", "off-centre"],
)
def test_learns_changing_and_general_costs(cost, schedule):
    d = tones(3000 if schedule else 1200)
    ours, lqr = (
        scream.simulate(PLANT, kind(PLANT, cost), d, cost=schedule) for kind in (scream.AutoScreamControl, scream.LQR)
    )
    assert ours.total_cost < 0.5 * lqr.total_cost


@pytest.mark.parametrize("noise", [0, 1e-6, 1e-3])
def test_the_budget_lets_a_cost_pull_the_state_away_from_rest(noise):
    plant, d = scream.Plant(0.9, 1.0), noise * np.random.default_rng(0).normal(size=1500)
    cost = scream.ConvexCost(lambda x, u: (x[0] - 1) ** 2 + 0.1 * u @ u, lambda x, u: (2 * x - 2, 0.2 * u))
    result = scream.simulate(plant, scream.AutoScreamControl(plant, cost), d)
    assert result.states[-200:].mean() == pytest.approx(1 / 1.001, abs=0.01)  # the best steady state


def test_a_hundred_states_are_practical():
    plant, cost = random_problem(np.random.default_rng(2), 100, 4)
    d = tones(400, np.linspace(0.02, 0.5, 100))
    assert share_of_lqr(plant, cost, d) < 0.98


@pytest.mark.parametrize("K", [None, [0.2, 0.9]])
def test_policy_is_what_the_controller_does(K):
    d = signal.lfilter([1], [1, -1.2, 0.7], WHITE, axis=0)
    controller = scream.AutoScreamControl(PLANT, COST, K=K)
    first = scream.simulate(PLANT, controller, d[:5980])
    M, run = controller.policy, scream.simulate(PLANT, controller, d[5980:], initial_state=first.final_state)
    offsets = run.actions + run.states @ controller.K.T
    frozen = np.array([np.einsum("ikc,ic->k", M, d[t - 1 : t - 513 : -1]) for t in range(5980, 6000)])
    assert np.linalg.norm(offsets - frozen) < 0.05 * np.linalg.norm(offsets)  # it goes on learning meanwhile


def test_weights_and_saving_tell_the_truth():
    controller = scream.AutoScreamControl(PLANT, COST)
    scream.simulate(PLANT, controller, tones(2000))
    assert controller.saving == pytest.approx(1 - share_of_lqr(PLANT, COST, tones(2000)), abs=0.005)
    assert sum(controller.weights.values()) == pytest.approx(1)
    assert controller.weights["lqr"] < 0.01


def test_the_policy_becomes_that_of_the_true_autoregression():
    plant, cost = scream.Plant(0.9, 1), scream.QuadraticCost(1, 4)
    controller, (K, P) = scream.AutoScreamControl(plant, cost), scream.lqr(plant, cost)
    scream.simulate(plant, controller, signal.lfilter([1], [1, -1.2, 0.7], WHITE.ravel()))
    companion, decay = np.array([[1.2, -0.7], [1, 0]]), 0.9 - K.item()
    expected = -(P / (4 + P)).item() * (companion @ np.linalg.inv(np.eye(2) - decay * companion))[0]
    assert_allclose(controller.policy[:4].ravel(), [*expected, 0, 0], atol=0.03)


def test_self_tuned_hedge_meets_its_bound_on_every_interval():
    rng, meta, share = np.random.default_rng(3), hedge.hedge(np.ones(4)), 1e-3
    update, gains, slack = bind(hedge.reweigh_by_variance, meta, 1.0, 0.0, share, 0.999), [], []
    for t in range(3000):
        losses, weights = rng.standard_t(3, 4) - np.eye(4)[t // 500 % 4], meta.weights.copy()
        meta.losses[:] = losses - weights @ losses
        update(1.0, 0.0, share, 0.999)
        z = meta.now["rate"] * meta.losses
        gains.append(weights @ z - z)
        slack.append(weights @ z**2 - np.log1p(-share))
    excess = np.cumsum(np.array(gains) - np.array(slack)[:, None], axis=0)
    worst = (excess - np.minimum.accumulate(excess)).max()
    assert 0.5 * np.log(4 / share) < worst <= np.log(4 / share)
