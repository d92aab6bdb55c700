"""The theorem of docs/guarantees.md, against loops that share no code with the package."""

import runpy

import numpy as np
import pytest
from cases import COST, PLANT, ROOT, random_problem, tones
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_lyapunov

import scream
from scream._stateful import state_of
from scream.control.adaptive.protect import uncertainty
from scream.control.adaptive.protect.cost_to_go import coupling


def running_costs(true, policy, d, cost, reference=None, noise=None):
    """The cost so far at each step. With sensors, it is on the reading."""
    x, last, paid = np.zeros(len(true.A)), np.zeros(len(true.inputs)), []
    queue = [last] * true.delay
    for t, w in enumerate(d @ true.E.T):
        y = x[: len(cost.Q)] if true.C is None else true.C @ x + noise[t]
        u = policy(t, y)
        point = np.concatenate([y - (0 if reference is None else reference[t]), u])
        paid.append(point @ cost.joint @ point + (u - last) @ cost.moves @ (u - last))
        queue, last = [*queue, u], u
        x = true.A @ x + true.B @ queue.pop(0) + w
    return np.cumsum(paid)


def worst_ratio(true, controller, base, d, cost, **given):
    def policy(each):
        return lambda t, y: each.step(y, reference=given["reference"][t] if "reference" in given else None)

    ours, plain = (running_costs(true, policy(each), d, cost, **given) for each in (controller, base))
    return (ours[plain > 0] / plain[plain > 0]).max()


def search(ratio, d, rng, rounds):
    """Climbs toward the worst disturbance, by rescaling, flipping and rewriting stretches of it."""
    worst = ratio(d)
    for _ in range(rounds):
        trial, start = d.copy(), rng.integers(len(d))
        stretch = trial[start : start + rng.choice([1, 3, 10, len(d)])]
        stretch[:] = rng.choice([0, -1, 3, -3]) * stretch + rng.choice([0, 1]) * rng.normal(size=stretch.shape)
        if (found := ratio(trial)) > worst:
            worst, d = found, trial
    return worst


@pytest.mark.parametrize("seed", range(6))
def test_no_disturbance_that_an_adversary_finds_breaks_the_budget(seed):
    rng = np.random.default_rng(seed)
    plant = scream.Plant(np.eye(2) / 2 + random_problem(rng, 2)[0].A / 2, 0.15 * rng.normal(size=(2, 1 + seed % 2)))
    cost = scream.QuadraticCost(np.eye(2), 0.3 * np.eye(1 + seed % 2), moves=0.1 * (seed % 3 == 0))
    others, budget = plant.variants(gain=[0.6, 1.3], delay=[1]), (0.02, 0.25)[seed // 3]
    true, bait = [plant, *others][seed], np.tile(teasing(60), 2)

    def ratio(d):
        controller = scream.AutoScreamControl(plant, cost, budget=budget, possible_plants=others, order=8)
        return worst_ratio(true, controller, scream.LQR(plant, cost), d, cost)

    assert 1 + budget / 2 < search(ratio, bait, rng, 40) <= (1 + budget) * (1 + 1e-9)


def teasing(steps=200):
    """Steady spells, each ended by a growing swing the other way."""
    t = np.arange(steps)
    return (np.where(t % 40 < 25, 1.0, (-1.0) ** t) * 1.1**t)[:, None]


MODEL, WEIGHTS = scream.Plant(0.8, 0.5), scream.QuadraticCost(1, 0.5)
RESONANT = scream.Plant([[0.8, 0.2, 0], [0, 0, 0.9], [0, -0.9, 0]], [0.5, 0.3, 0], [1, 0, 0])


@pytest.mark.parametrize("true", [MODEL, scream.Plant(0.85, 0.8, delay=2), RESONANT], ids=["model", "late", "mode"])
@pytest.mark.parametrize("base", [None, scream.PID(0.3, 0.03, 0.1)], ids=["K", "PID"])
@pytest.mark.parametrize("reference", [None, np.repeat([[0.0], [3], [-2], [9]], 50, axis=0)], ids=["rest", "steps"])
def test_the_budget_holds_against_the_users_base_with_set_points_and_unmodelled_modes(true, base, reference):
    def ratio(budget):
        controller = scream.AutoScreamControl(MODEL, WEIGHTS, base=base, budget=budget, possible_plants=[true])
        plain = scream.LQR(MODEL, WEIGHTS) if base is None else scream.Baseline(MODEL, WEIGHTS, base)
        given = {} if reference is None else {"reference": reference}
        return worst_ratio(true, controller, plain, teasing(), WEIGHTS, **given)

    assert ratio(0.05) <= 1.05 + 1e-9 < ratio(None)
    assert ratio(0.25) <= 1.25 + 1e-9


@pytest.mark.parametrize("doubt", [{"gain": 1.5}, {"delay": 1}, {"resonance": 1.2}])
def test_with_sensors_the_budget_holds_for_the_cost_on_the_readings(doubt):
    plant = scream.Plant([[0.8, 0.3], [-0.3, 0.8]], [0, 1], [1, 0], C=[1, 0])
    cost, (true,) = scream.QuadraticCost.on_outputs(plant, 1, 0.5), plant.variants(**doubt)
    noise = 0.3 * np.random.default_rng(0).normal(size=(200, 1))

    def ratio(budget):
        controller = scream.AutoScreamControl(plant, cost, budget=budget, possible_plants=[true])
        return worst_ratio(true, controller, scream.LQR(plant, cost), teasing(), WEIGHTS, noise=noise)

    assert ratio(0.01) <= 1.01 + 1e-9 < ratio(None)


def test_a_forecaster_of_the_users_is_within_the_budget():
    true, cost = scream.Plant(0.8, 1.0), scream.QuadraticCost(1, 0.1)
    controller = scream.AutoScreamControl(MODEL, cost, possible_plants=[true], lookahead=2, forecaster=lambda d: [d, d])
    assert worst_ratio(true, controller, scream.LQR(MODEL, cost), tones(200, [2.0], 0), cost) <= 1.25 + 1e-9


def test_a_real_jump_is_within_the_budget_if_the_sensor_has_a_range():
    plant, d = scream.Plant(2, 1, sensor_min=-1e3, sensor_max=1e3), 0.01 * tones(200, [1.0], 0)
    d[100] = 10
    assert worst_ratio(plant, scream.AutoScreamControl(plant, WEIGHTS), scream.LQR(plant, WEIGHTS), d, WEIGHTS) <= 1.25


def test_actions_on_their_way_at_the_start_rule_out_no_plant():
    model = scream.Plant([[0.9, 0.3], [0, 0.8]], [0, 1], [1, 0])
    controller, x, waiting = scream.AutoScreamControl(model, COST), np.zeros(2), np.array([5.0])
    for d in tones(50, [0.3]):
        x, waiting = model.A @ x + model.B @ waiting + model.E @ d, controller.step(x)
    assert controller.health.suspected[0] == "the plant is nearer to one that acts 1 step later"


def test_a_plant_near_a_listed_one_keeps_the_weaker_bound():
    listed, true, K = scream.Plant(0.8, 0.75), scream.Plant(0.8, 0.8), scream.lqr(MODEL, WEIGHTS)[0].item()
    z = np.exp(1j * np.linspace(0, np.pi, 2000))
    effects = [np.array([b / (z - 0.8 + b * K), 0.5**0.5 * (z - 0.8) / (z - 0.8 + b * K)]) for b in (0.75, 0.8)]
    gap = (np.linalg.norm(effects[1] - effects[0], axis=0) / np.linalg.norm(effects[0], axis=0)).max()
    controller = scream.AutoScreamControl(MODEL, WEIGHTS, possible_plants=[listed])
    found = worst_ratio(true, controller, scream.LQR(MODEL, WEIGHTS), teasing(), WEIGHTS)
    assert found <= 1.25 / (1 - gap * (1 + 1.25**0.5)) ** 2 < 1.7


def test_old_savings_do_not_pay_for_new_harm():
    controller = scream.AutoScreamControl(PLANT, COST)
    scream.simulate(PLANT, controller, tones(12_000))
    assert controller.saving > 0.5  # so without fading, over 9,000 steps of the base's cost would be banked
    assert 300 < controller.health.budget_left < 1.25 * 1100
    assert scream.AutoScreamControl(PLANT, COST, budget=None).health.budget_left is None


def test_once_learning_has_paid_the_budget_changes_nothing():
    free, guarded = (
        scream.simulate(PLANT, scream.AutoScreamControl(PLANT, COST, budget=b), tones(3000)) for b in (None, 0.25)
    )
    assert_allclose(guarded.actions[500:], free.actions[500:], atol=1e-6)
    assert guarded.total_cost < 1.05 * free.total_cost


def test_a_plant_that_the_base_does_not_hold_is_named():
    with pytest.warns(scream.ScreamWarning, match=r"K does not stabilise possible_plants\[1\]"):
        scream.AutoScreamControl(PLANT, COST, possible_plants=PLANT.variants(gain=[1.1, 9]))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"budget": 0}, ValueError),
        ({"budget": np.nan}, ValueError),
        ({"possible_plants": [np.eye(2)]}, TypeError),
        ({"possible_plants": [scream.Plant(1, 1)]}, ValueError),
        ({"possible_plants": [scream.Plant(PLANT.A, PLANT.B, dt=2)]}, ValueError),
    ],
)
def test_bad_doubts_are_refused(options, error):
    with pytest.raises(error, match=next(iter(options))):
        scream.AutoScreamControl(PLANT, COST, **options)


@pytest.mark.parametrize("limits", [{"u_min": -0.6, "u_max": 0.4}, {"du_max": 0.1}])
def test_the_saving_is_against_the_base_behind_the_same_actuator(limits):
    controller, d = scream.AutoScreamControl(MODEL, WEIGHTS, **limits), tones(1500, [0.2])
    ours, plain = (scream.simulate(MODEL, each, d).costs for each in (controller, scream.LQR(MODEL, WEIGHTS, **limits)))
    assert controller.saving == pytest.approx(1 - ours[:-1].sum() / plain[:-1].sum(), abs=1e-9)


def test_the_saving_is_on_the_error_from_the_set_point():
    controller, d, reference = scream.AutoScreamControl(MODEL, WEIGHTS), tones(500, [0.2]), np.full((500, 1), 2.0)
    ours, plain = (
        running_costs(MODEL, lambda _, y, each=each: each.step(y, reference=2), d, WEIGHTS, reference)
        for each in (controller, scream.LQR(MODEL, WEIGHTS))
    )
    assert controller.saving == pytest.approx(1 - ours[-2] / plain[-2], abs=1e-9)


def test_the_saving_counts_each_inputs_own_clipping():
    (plant, cost), d = random_problem(np.random.default_rng(1)), tones(500, (0.1, 0.5, 2.0))
    limits = {"u_min": [-2, -0.3], "u_max": [0.4, 0.2]}
    controller = scream.AutoScreamControl(plant, cost, **limits)
    ours, plain = (scream.simulate(plant, each, d).costs for each in (controller, scream.LQR(plant, cost, **limits)))
    assert controller.saving == pytest.approx(1 - ours[:-1].sum() / plain[:-1].sum(), abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_a_budget_of_almost_nothing_holds_for_each_of_several_inputs(seed):
    plant, cost = scream.Plant(0.3 * np.eye(2), np.eye(2)), scream.QuadraticCost(np.eye(2), np.diag([0.1, 5.0]))
    controller = scream.AutoScreamControl(plant, cost, budget=1e-3, possible_plants=[])
    d = teasing() * np.random.default_rng(seed).normal(size=2)
    assert worst_ratio(plant, controller, scream.LQR(plant, cost), d, cost) <= 1.001 + 1e-9


def test_in_the_background_the_saving_is_what_driving_would_have_saved():
    driving, watching = (scream.AutoScreamControl(MODEL, WEIGHTS, budget=None) for _ in range(2))
    d, applied = tones(1500, [0.2]), [None]

    def operator(x):
        watching.step(x, last_action=applied[-1])
        applied.append(0.3 - 0.1 * x)
        return applied[-1]

    scream.simulate(MODEL, driving, d)
    scream.simulate(MODEL, operator, d, cost=WEIGHTS)
    assert watching.saving == pytest.approx(driving.saving, abs=1e-6)


def test_the_models_own_account_stays_open_when_it_is_ruled_out():
    model = scream.Plant([[0.9, 0.3], [0, 0.8]], [0, 1], [1, 0])
    controller = scream.AutoScreamControl(model, COST, possible_plants=model.variants(gain=1.5), budget=0.01)
    scream.simulate(model.variants(gain=1.5)[0], controller, teasing())
    assert controller.health.model_fits is False
    assert state_of(controller).policy.residuals.possible.tolist() == [1, 1]


@pytest.mark.parametrize("pole", [0.5, 0.99, 1 - 1e-6, 1.01], ids=["short", "long", "ringing", "unstable"])
def test_the_cost_to_go_of_a_long_delay_line_is_that_of_the_lyapunov_equation(pole):
    dynamics, weights = np.eye(210, k=1), np.diag(np.eye(210)[0] + 0.1 * np.eye(210)[-1])
    dynamics[0, 0], dynamics[:200, -1] = pole, np.random.default_rng(0).normal(size=200)
    found = coupling(dynamics, weights, slice(208, 210))
    if pole > 1:
        assert found is None
    else:
        expected = dynamics[:, 208:].T @ solve_discrete_lyapunov(dynamics.T, weights) @ dynamics
        assert_allclose(found, expected, atol=1e-7 * abs(expected).max())


@pytest.mark.parametrize("base", [None, scream.PID(0.02, 0.001)], ids=["LQG", "PID"])
def test_carrying_the_innovation_as_a_state_changes_no_account_and_no_residual(base, monkeypatch):
    rng = np.random.default_rng(0)
    B, E, C = rng.normal(size=(3, 16))
    plant = scream.Plant(np.diag(rng.uniform(0.2, 0.9, 16)), abs(B), E, C=abs(C))
    cost, d, found = scream.QuadraticCost.on_outputs(plant, 1, 0.1), np.sin(0.2 * np.arange(300)), []
    for least in (uncertainty.FACTORED, np.inf):
        monkeypatch.setattr(uncertainty, "FACTORED", least)
        controller = scream.AutoScreamControl(plant, cost, base=base, learn_plant=False)
        scream.simulate(plant, controller, d + 0.1 * np.random.default_rng(1).normal(size=300))
        found.append(state_of(controller).policy)
    factored, plain = found
    assert len(factored.budget.dynamics.values) < 0.6 * len(plain.budget.dynamics.values)
    assert plain.budget.effects.any()
    np.testing.assert_allclose(factored.budget.slacks, plain.budget.slacks, rtol=1e-6)
    np.testing.assert_allclose(factored.residuals.ratios, plain.residuals.ratios, rtol=1e-6)


def test_doubts_are_ruled_out_where_the_delay_is_written_as_states():
    """The input shows in the last state alone. Unheard, the doubt of a step's delay would hold back the saving."""
    _, plant, cost, d = runpy.run_path(str(ROOT / "benchmarks/generated.py"))["scenario"](319)
    ours, free = (scream.simulate(plant, scream.AutoScreamControl(plant, cost, budget=b), d) for b in (0.25, None))
    assert ours.costs[200:].sum() < 1.01 * free.costs[200:].sum()
