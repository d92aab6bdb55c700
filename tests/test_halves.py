"""A step as `act` and `prepare`: the same loop, with the learning after the action."""

import copy

import numpy as np
import pytest
from cases import CONTROLLERS, COST, PLANT, random_problem, rollout, tones, total_cost
from numpy.testing import assert_allclose, assert_array_equal

import scream
from scream._stateful import state_of
from scream.control.adaptive.stages import NO_LEARNING


def in_halves(controller, quick, **signals):
    """A policy for `rollout`. It notes in `quick` whether each action came before the learning."""

    def policy(t, x):
        u = controller.act(x, **{name: values[t] for name, values in signals.items()})
        quick.append(state_of(controller).loop.now["pending"][0])
        controller.prepare()
        return u

    return policy


@pytest.mark.parametrize("options", [{}, {"effort": 6}, {"forecasts": 2}], ids=str)
def test_with_learning_stopped_the_prepared_law_is_the_whole_steps(options):
    (plant, cost), d = random_problem(np.random.default_rng(3)), tones(900, (0.1, 0.5, 2.0))
    signals = {"forecast": d[:, :2]} if "forecasts" in options else {}
    whole, quick = scream.AutoScreamControl(plant, cost, order=16, budget=None, **options), []
    x = scream.simulate(plant, whole, d[:800], **{name: each[:800] for name, each in signals.items()}).final_state
    state_of(whole).policy.now["frozen"] = NO_LEARNING
    policy, gaps = in_halves(copy.deepcopy(whole), quick, **signals), []
    for t in range(800, 900):
        u = whole.step(x, **{name: each[t] for name, each in signals.items()})
        gaps.append(abs(policy(t, x) - u).max())
        x = plant.A @ x + plant.B @ u + d[t]
    assert np.mean(quick) > 0.9
    assert np.median(gaps) < 1e-4


@pytest.mark.parametrize("options", [{}, {"u_min": -1.5, "u_max": 1.5, "du_max": 0.8}], ids=str)
def test_the_halves_cost_what_whole_steps_do_and_keep_the_limits(options):
    whole, quick = scream.AutoScreamControl(PLANT, COST, **options), []
    x, u = rollout(PLANT, in_halves(copy.deepcopy(whole), quick), tones(1500))
    assert total_cost(x, u, COST) == pytest.approx(scream.simulate(PLANT, whole, tones(1500)).total_cost, rel=0.03)
    assert np.mean(quick) > (0.05 if options else 0.9)
    assert abs(u).max() <= options.get("u_max", np.inf)
    assert abs(np.diff(u, axis=0)).max() <= options.get("du_max", np.inf) + 1e-12


@pytest.mark.parametrize("base", [None, scream.PID(1.5, 0.2)], ids=["K", "PID"])
def test_the_budget_holds_against_a_disturbance_that_punishes_each_offset(base):
    plant, cost, share = scream.Plant(0.9, 0.5), scream.QuadraticCost(1, 0.1), 0.02
    controller, quick = scream.AutoScreamControl(plant, cost, base=base, budget=share, possible_plants=[]), []
    plain = scream.LQR(plant, cost) if base is None else scream.Baseline(plant, cost, base)
    policy, ours, theirs, margin, least = in_halves(controller, quick), np.zeros(1), np.zeros(1), 0.0, np.inf
    for t in range(1500):
        u, v = policy(t, ours), plain.step(theirs)
        margin += (1 + share) * (theirs @ theirs + 0.1 * v @ v) - (ours @ ours + 0.1 * u @ u)
        least = min(least, margin)
        book, change = state_of(controller).policy.budget, u - state_of(controller).policy.budget.reference_action
        assert book.stakes[0] @ change @ change + 2 * book.slopes[0] @ change <= book.slacks[0] + 1e-9
        ours, theirs = 0.9 * ours + 0.5 * u, 0.9 * theirs + 0.5 * v
        d = np.sin(0.2 * t) if t % 500 < 100 else np.sign(ours - theirs)
        ours, theirs = ours + d, theirs + d
    assert least >= -1e-9
    assert 0.02 < np.mean(quick) < 0.98


def test_a_later_half_that_is_left_out_or_saved_is_taken_before_the_next_step(tmp_path):
    first = scream.AutoScreamControl(PLANT, COST)
    rollout(PLANT, in_halves(first, []), tones(300))
    x = first.state
    first.act(x)
    assert first.steps == 300
    second = copy.deepcopy(first)
    scream.save(first, tmp_path / "half.npz")
    first.prepare()
    u = first.step(x, last_action=[0.1])
    assert_array_equal(second.step(x, last_action=[0.1]), u)
    assert second.steps == 302 == first.steps
    loaded = scream.load(tmp_path / "half.npz")
    loaded.prepare()
    assert loaded.steps == 301


@pytest.mark.parametrize("name", ["LQR", "ScreamControl"])
def test_other_controllers_do_it_all_in_the_first_half(name):
    whole, halves = (CONTROLLERS[name](PLANT, COST) for _ in range(2))
    assert_allclose(
        rollout(PLANT, in_halves(halves, []), tones(50))[1], scream.simulate(PLANT, whole, tones(50)).actions
    )
