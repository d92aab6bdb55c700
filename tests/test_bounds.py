"""Measured regret against every explicit bound, on seeded and adversarial sequences."""

import math
from dataclasses import replace

import numpy as np
import pytest
from cases import random_problem, rollout
from scipy.special import softmax

import scream
from scream import DisturbanceActionPolicy as Policy
from scream import bounds

T, BALL = 2000, scream.Ball(2, 1.0)


def adversary(kind, learner, rng, rounds=T):
    """Gradients of norm 1. All but the first two are chosen after seeing the learner's decision."""
    last = learner.decision
    random, jitter = rng.normal(size=(rounds, 2, len(last))).transpose(1, 0, 2)
    gradients = 1e-6 * jitter
    if kind in ("random", "drifting"):
        gradients += random if kind == "random" else np.cos(np.arange(rounds)[:, None] // 250 * 2 + range(len(last)))
        return gradients / np.linalg.norm(gradients, axis=1, keepdims=True)
    for gradient in gradients:
        w = learner.decision
        gradient += w - last if kind == "reversing" else w - w.mean() if len(w) > 2 else w
        gradient /= math.sqrt(gradient @ gradient)
        learner.update(gradient)
        last = w
    return gradients


def comparators(gradients, domain=BALL):
    for segments in (1, 8, 100):
        sums = gradients.reshape(segments, -1, domain.dim).sum(axis=1)
        yield np.repeat([domain.project(-1e9 * total) for total in sums], len(gradients) // segments, axis=0)


kinds = pytest.mark.parametrize("kind", ["random", "drifting", "opposing", "reversing"])
weights = pytest.mark.parametrize("weight", [0.0, 1.0, 30.0])


@kinds
@weights
def test_gradient_descent_stays_under_its_bounds(kind, weight):
    for step in (0.003, 0.3):
        gradients = adversary(kind, scream.GradientDescent(BALL, step_size=step), np.random.default_rng(0))
        run = scream.play(
            scream.GradientDescent(BALL, step_size=step), scream.LinearLoss(gradients, switching_cost=weight)
        )
        given = {"step_size": step, "horizon": T, "gradient_bound": 1, "diameter": 2}
        assert (run.movement <= step * (1 + 1e-12)).all()  # Lemma 10
        for comparator in comparators(gradients):
            P, regret = scream.path_length(comparator)[-1], scream.policy_regret(run, comparator)[-1]
            unary = (run.unary_losses - run.loss.unary_values(comparator)).sum()
            assert unary <= bounds.theorem_5(**given, path_length=P)
            assert regret <= bounds.theorem_1(**given, switching_weight=weight, path_length=P)
            assert regret + weight * P <= bounds.theorem_17(**given, switching_weight=weight, path_length=P)
            assert regret + weight * P <= bounds.corollary_11(**given, switching_weight=weight, path_length=P)
            assert P > 0 or regret <= bounds.theorem_13(**given, switching_weight=weight)


@kinds
def test_entropic_descent_stays_under_theorem_9_and_corollary_12(kind):
    for floor in (0.0, 0.02):
        domain, given = scream.Simplex(4, floor), {"horizon": T, "switching_weight": 2}
        gradients = adversary(
            kind, scream.MirrorDescent(domain, step_size=0.02, mirror="entropic"), np.random.default_rng(1)
        )
        run = scream.play(scream.MirrorDescent(domain, step_size=0.02, mirror="entropic"), scream.LinearLoss(gradients))
        moved = scream.path_length(run.decisions, norm=1)
        assert (np.diff(moved) <= 0.02 * abs(gradients[:-1]).max(axis=1) + 1e-12).all()  # Lemma 10
        for comparator in list(comparators(gradients, domain))[: 3 if floor else 1]:
            paid, P = (
                scream.policy_regret(run, comparator)[-1] + 2 * moved[-1],
                scream.path_length(comparator, norm=1)[-1],
            )
            if floor:
                reach = {"divergence": -np.log(floor), "divergence_lipschitz": -np.log(floor)}
                assert paid <= bounds.theorem_9(step_size=0.02, gradient_bound=1, path_length=P, **reach, **given)
            else:
                assert paid <= bounds.corollary_12(meta_rate=0.02, loss_bound=1, prior=0.25, **given)


@kinds
@weights
@pytest.mark.parametrize("form", ["plain", "lazy", "anytime", "doubling"])
def test_scream_stays_under_its_bounds(kind, weight, form):
    given = {"horizon": T, "gradient_bound": 1, "switching_weight": weight}

    def make():
        return scream.Scream.from_bounds(BALL, **given, **({} if form == "plain" else {form: True}))

    gradients = adversary(kind, make(), np.random.default_rng(2))
    run = scream.play(make(), scream.LinearLoss(gradients, switching_cost=weight), record=True)
    _, p, points = run.record
    members_move = (p[1:] * np.linalg.norm(np.diff(points, axis=0), axis=2)).sum(axis=1)
    assert (run.movement[1:] <= members_move + 2 * abs(np.diff(p, axis=0)).sum(axis=1) + 1e-14).all()  # Lemma 8
    bound = bounds.theorem_2 if form == "plain" else getattr(bounds, f"{form}_scream")
    for comparator in comparators(gradients):
        P, regret = scream.path_length(comparator)[-1], scream.policy_regret(run, comparator)[-1]
        assert regret <= bound(
            **given, diameter=2, path_length=P, **({"members": p.shape[1]} if form == "anytime" else {})
        )
        meta, base = bounds.decompose(run, make(), comparator, switching_weight=weight)
        assert (regret + weight * P <= meta + base + 1e-9).all()  # (6)
        if form == "plain":
            assert (
                meta <= 2 * np.sqrt(2 * (2 * weight + 1) * (weight + 1) * T) * (1 + np.log(np.arange(2, len(meta) + 2)))
            ).all()  # (27)
            enough = bounds.equation_29(diameter=2, path_length=P)
            assert make().step_sizes[enough - 1] >= np.sqrt((4 + 4 * P) / (2 * (1 + weight) * T))
            assert base[:enough].min() <= 2 * np.sqrt(2 * (1 + weight) * (4 + 4 * P) * T)  # (29), as B.4 uses it


def test_a_learner_without_the_switching_term_is_caught():
    """Turning gradients reward the fast members, whose moves cost more than they gain."""
    rounds, weight = 1_000_000, 10.0
    angles = 0.15 * np.arange(rounds)
    loss = scream.LinearLoss(np.column_stack([np.cos(angles), np.sin(angles)]), switching_cost=weight)
    given = {"horizon": rounds, "gradient_bound": 1, "switching_weight": weight}
    sound = scream.Scream.from_bounds(BALL, **given)
    mutant = scream.Scream(BALL, step_sizes=sound.step_sizes, meta_rate=sound.meta_rate, switching_weight=0)
    sound_regret, mutant_regret = (
        scream.policy_regret(scream.play(each, loss), [0, 0])[-1] for each in (sound, mutant)
    )
    assert sound_regret < bounds.theorem_2(**given, diameter=2) < mutant_regret


def test_true_memory_is_covered_by_the_papers_lambda():
    rng = np.random.default_rng(3)
    loss = scream.FilteredLoss(scream.HuberLoss(rng.normal(size=(T, 2)), rng.normal(size=T)), taps=[1, -0.8, 0.5])
    given = {"horizon": T, "gradient_bound": loss.gradient_bound(BALL), "switching_weight": loss.switching_weight(BALL)}
    run = scream.play(scream.Scream.from_bounds(BALL, **given), loss)
    assert abs(run.losses - run.unary_losses).sum() <= given["switching_weight"] * run.movement.sum()  # (14)
    assert scream.policy_regret(run, scream.hindsight.best_fixed(loss, BALL))[-1] <= bounds.theorem_2(
        **given, diameter=2
    )


def sampled(plant, cost, W, rng):
    """Constants, and policies and disturbances at the edge of what they allow."""
    c = bounds.control_constants(plant, cost, horizon=60, disturbance_bound=W)
    n, m = plant.B.shape
    M = rng.normal(size=(60, c.memory, m, n)) + 2
    M *= (c.radii / np.linalg.norm(M, 2, axis=(2, 3)))[:, :, None, None]
    w = rng.normal(size=(60, n)) + 2
    return c, scream.lqr(plant, cost)[0], M, W * w / np.linalg.norm(w, axis=1, keepdims=True)


def truncated(policy, w):
    """Definition 2's state and action: the point at which the truncated loss asks for the cost."""
    asked = []
    policy.truncated_loss(scream.ConvexCost(lambda *point: asked.append(point) or 0.0, lambda x, u: (x, u)), w)
    return asked[-1]


@pytest.mark.parametrize(("seed", "W", "input_unit"), [(0, 1, 1), (1, 1e4, 1), (2, 1e-3, 1), (3, 1, 1e-4), (4, 5, 30)])
def test_the_corrected_constants_bound_sampled_values(seed, W, input_unit):
    rng = np.random.default_rng(seed)
    plant, cost = random_problem(rng)
    plant = scream.Plant(plant.A / 2, plant.B * input_unit)
    c, K, M, w = sampled(plant, cost, W, rng)
    states, actions = rollout(plant, lambda t, x: Policy(plant, K, M[t]).action(x, w[:t]), w)
    size, state_gap, action_gap = bounds.lemma_19(c)
    lipschitz, gradient_bound, diameter = bounds.lemma_20(c)
    gap = 0.0
    for t in range(60):
        policy = Policy(plant, K, M[: t + 1])
        y, v = truncated(policy, w[:t])
        assert max(map(np.linalg.norm, (states[t], actions[t], y, v))) <= size
        assert np.linalg.norm(states[t] - y) <= state_gap
        assert np.linalg.norm(actions[t] - v) <= action_gap
        assert np.linalg.norm(Policy(plant, K, M[t]).truncated_gradient(cost, w[:t])) <= gradient_bound
        changed = M[: t + 1].copy()
        changed[-1 - t % 3] *= -1
        apart = np.linalg.norm(changed - M[: t + 1])
        assert apart <= diameter
        assert (
            abs(policy.truncated_loss(cost, w[:t]) - Policy(plant, K, changed).truncated_loss(cost, w[:t]))
            <= lipschitz * apart
        )
        gap += cost.value(states[t], actions[t]) - policy.truncated_loss(cost, w[:t])
    assert abs(gap) <= bounds.theorem_16(c, horizon=60)
    for i, transfer in enumerate(Policy(plant, K, M).transfer_matrices(7)):
        assert np.linalg.norm(transfer, 2) <= bounds.lemma_21(c, i=i, h=7)
    result = scream.simulate(plant, scream.ScreamControl.from_bounds(plant, cost, horizon=60, disturbance_bound=W), w)
    best = scream.hindsight.best_policy(plant, cost, w, memory=1, breaks=[30], acts_on="w")
    assert np.linalg.norm(best.M, 2, axis=(2, 3)).max() <= c.tau
    assert scream.control_regret(result, best)[-1] <= bounds.theorem_4(c, horizon=60, path_length=best.path_length)


@pytest.mark.parametrize(("W", "input_unit"), [(1e4, 1), (1, 1e-4)])
def test_lemma_20_and_40_as_printed_fail(W, input_unit):
    plant, cost = scream.Plant(0.5, input_unit), scream.QuadraticCost(1, 1)
    c, K, M, w = sampled(plant, cost, W, np.random.default_rng(0))
    printed_lipschitz = 3 * np.sqrt(c.memory * c.cost_gradient * c.state_bound * W) * c.kappa_B * c.kappa**3
    printed_gradient_bound = 3 * c.memory * c.cost_gradient * W * c.kappa_B * c.kappa**3 / c.gamma
    changed = M.copy()
    changed[-1] = 0
    change = Policy(plant, K, M).truncated_loss(cost, w) - Policy(plant, K, changed).truncated_loss(cost, w)
    assert abs(change) > 10 * printed_lipschitz * np.linalg.norm(M[-1])
    assert np.linalg.norm(Policy(plant, K, M[0]).truncated_gradient(cost, w)) > 1000 * printed_gradient_bound
    assert replace(c, kappa=3.0, gamma=0.1, kappa_B=1.0, memory=1).state_bound < 0


def test_the_end_of_b4_misplaces_the_logarithm():
    """Corollary 12 at Theorem 2's rate has 1 + ln(i + 1) outside the root, as (27) says."""
    rate = scream.Scream.from_bounds(BALL, horizon=T, gradient_bound=1, switching_weight=1).meta_rate
    meta = bounds.corollary_12(meta_rate=rate, horizon=T, loss_bound=4, switching_weight=2, prior=1 / 36)
    assert meta == pytest.approx(2 * np.sqrt(12 * T) * (1 + np.log(6)))


@kinds
def test_gradient_descent_stays_under_theorem_14(kind):
    taps = np.array([3.0, -3, 1])  # they sum to 1, so the unary gradients are the adversary's
    for step in (0.003, 0.3):
        gradients = adversary(kind, scream.GradientDescent(BALL, step_size=step), np.random.default_rng(0))
        loss = scream.FilteredLoss(scream.LinearLoss(gradients), taps=taps)
        regret = scream.policy_regret(
            scream.play(scream.GradientDescent(BALL, step_size=step), loss), next(comparators(gradients))
        )
        given = {"step_size": step, "horizon": T, "gradient_bound": 1, "diameter": 2}
        assert regret[-1] <= bounds.theorem_14(**given, memory=2, lipschitz=np.linalg.norm(taps))
    assert bounds.theorem_14(step_size=1, horizon=10, gradient_bound=2, diameter=3, memory=4, lipschitz=5) == 1698


def test_lemma_18_holds_along_a_run_and_is_tight():
    rng = np.random.default_rng(4)
    plant, cost = random_problem(rng)
    controller = scream.GPC(plant, cost, memory=4, step_size=1e-3)
    for _ in range(10):
        scream.simulate(plant, controller, rng.normal(size=(20, 3)))
        norms = bounds.lemma_18(controller.policy)
        assert 0 < norms.summed <= norms.summed_bound
        assert norms.frobenius <= norms.frobenius_bound
    assert bounds.lemma_18(np.ones((4, 1, 1)))[:2] == pytest.approx((4, 4))
    assert bounds.lemma_18([np.eye(2, 3)])[2:] == pytest.approx((2**0.5, 2**0.5))


@pytest.mark.parametrize("B", [1e-4, 0.3, 1.0])
def test_58_as_printed_fails_for_a_weak_actuator_and_the_corrected_form_holds(B):
    plant, cost, target, w = scream.Plant(0.5, B), scream.QuadraticCost(1, 1), 0.4, (-1.0) ** np.arange(200)[:, None]
    c = bounds.control_constants(plant, cost, horizon=200, disturbance_bound=1, memory=3, K=0)
    other = scream.strong_stability(plant, target)
    c = replace(c, kappa=max(c.kappa, other.kappa), gamma=min(c.gamma, other.gamma))
    linear = scream.simulate(plant, scream.LQR(plant, cost, K=target), w)
    gap = -scream.control_regret(linear, Policy.from_linear(plant, 0, target, memory=3))[-1]
    printed = 200 * 4 * c.cost_gradient * c.state_bound * 3 * B**2 * c.kappa**6 * (1 - c.gamma) ** 2 / c.gamma
    assert abs(gap) <= bounds.lemma_22(c, horizon=200)
    assert (gap > 1000 * printed) == (B == 1e-4)


def test_the_fall_of_the_anytime_rate_moves_the_weights_by_at_most_its_logarithm():
    index = np.arange(1, 9)
    prior, worst = 1 / (index * (index + 1)), 0.0
    for t in (2, 3, 50):
        for losses in np.random.default_rng(t).exponential(5 * np.sqrt(t), (300, 8)):
            before, after = (softmax(np.log(prior) - losses / np.sqrt(s)) for s in (t - 1, t))
            worst = max(worst, abs(after - before).sum() / (np.log(8 * 9) * np.log(t / (t - 1))))
    assert 0.1 < worst <= 1
