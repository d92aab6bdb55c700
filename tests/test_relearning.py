"""Learning the plant while it runs: against the true plant's own response, and the controller that is told it."""

import copy
import runpy
import threading

import numpy as np
import pytest
from cases import ROOT, tones
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import scream
from scream.control.adaptive.review import judging
from scream.control.adaptive.review.fitting import Fit
from scream.control.adaptive.review.likelihood import Family, Score

BASE, STEPS, CHANGE = scream.PID(1.5, 0.06), 3000, 800
RNG = np.random.default_rng(0)
LOAD = signal.lfilter([0.02], [1, -0.99], RNG.normal(size=(STEPS, 1)), axis=0) + 0.3 * tones(STEPS, [0.05], 0)
NOISE, SET_POINTS = 0.003 * RNG.normal(size=(STEPS, 1)), np.repeat(RNG.uniform(-0.5, 0.5, 10), 300)


def lags(gain=1.0, delay=2, slow=25.0):
    A, B = [[-1 / slow, 1 / slow], [0, -1 / 3]], [0, gain / 3]
    return scream.Plant.from_continuous(
        A, B, [0, 1 / 3], dt=1, C=[1, 0], delay=delay, disturbance_covariance=0.02, sensor_covariance=1e-5
    )


def default(plant, **options):
    return scream.AutoScreamControl(
        plant, scream.QuadraticCost.on_outputs(plant, 1, 0, moves=0.02), -6, 6, base=BASE, **options
    )


def run(controller, after, stop=STEPS, before=None, **given):
    plants = [before or lags()] * CHANGE + [after] * (STEPS - CHANGE)
    cost = None if isinstance(controller, scream.Controller) else default(after).cost
    return scream.simulate(plants[:stop], controller, LOAD[:stop], cost=cost, sensor_noise=NOISE[:stop], **given)


def response(plant, frequency=0.15):
    z = np.exp(1j * frequency)
    return (plant.C @ np.linalg.solve(z * np.eye(len(plant.A)) - plant.A, plant.B)).item() * z**-plant.delay


@pytest.mark.parametrize("reference", [SET_POINTS, None], ids=["set points", "a regulator"])
@pytest.mark.parametrize("after", [lags(2.2, 4), lags(0.4, 5, 35)], ids=["stronger", "weaker"])
def test_a_changed_plant_is_learnt_and_costs_what_being_told_would(after, reference):
    controller, told = default(lags()), default(after, learn_plant=False)
    ours, theirs = run(controller, after, reference=reference), run(told, after, before=after, reference=reference)
    assert ours.costs[-700:].sum() < 1.3 * theirs.costs[-700:].sum()
    learnt = controller.learnt
    assert abs(response(learnt.plant) / response(after) - 1) < 0.3
    assert learnt.changes[0].step > CHANGE - 200
    assert controller.plant.delay == 2


@pytest.mark.parametrize("seed", [34, 90])
def test_a_probe_does_not_ring_a_loop_that_the_base_now_barely_holds(seed, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    plain, told, ours, _ = runpy.run_path(str(ROOT / "benchmarks/changing.py"))["judge"](seed)
    assert ours[0] < 1.25 * plain[0]
    assert ours[1] < 2 * told[1]


def test_a_direction_free_of_noise_does_not_make_the_others_seem_known():
    """The exact posterior of two parameters: their sum is read without noise, and their difference not at all."""
    score = Score(0.0, np.zeros(1), np.array([[1e9, 1e9]]), np.eye(1))
    spread = Fit(Family(np.zeros(2), np.eye(2)), 0, np.zeros(2), score, 100, 100).spread
    assert_allclose(spread.T @ spread, [[0.5, -0.5], [-0.5, 0.5]], atol=1e-6)


def test_the_right_model_is_kept_and_never_probed():
    controller, probed = default(lags()), []
    ours = run(controller, lags(), reference=SET_POINTS, recorder=lambda _: probed.append(controller.health.probing))
    assert (controller.learnt.changes, controller.learnt.plant, any(probed)) == ((), controller.plant, False)
    assert_array_equal(ours.actions, run(default(lags(), learn_plant=False), lags(), reference=SET_POINTS).actions)


def test_an_unknown_plant_starts_as_its_pid_and_ends_as_if_told():
    controller = default(scream.Plant.unknown(), probing=0.25)
    assert controller.learnt.plant is None
    with pytest.raises(ValueError, match="still unknown"):
        controller.margins()
    ours, told = run(controller, lags()), run(default(lags()), lags())
    plain = run(scream.Baseline(lags(), default(lags()).cost, BASE), lags())
    assert_allclose(ours.actions[:20], plain.actions[:20], atol=1e-9)
    assert ours.costs[:300].sum() < 1.25 * plain.costs[:300].sum()
    assert ours.costs[-700:].sum() < 1.3 * told.costs[-700:].sum() < 0.5 * plain.costs[-700:].sum()


def test_an_unknown_plant_needs_the_default_and_a_base():
    plant = scream.Plant.unknown(inputs=["valve"], outputs=1, dt=2.0)
    cost = scream.QuadraticCost.on_outputs(plant, 1, 0, moves=0.1)
    with pytest.raises(ValueError, match="give base="):
        scream.AutoScreamControl(plant, cost)
    with pytest.raises(ValueError, match="needs a model"):
        scream.LQR(plant, cost)


def test_probing_can_be_forbidden():
    controller, probed = default(lags(), probing=0), []
    run(controller, lags(2.2, 4), 1500, recorder=lambda _: probed.append(controller.health.probing))
    assert not any(probed)


def test_a_weak_actuator_is_named_with_an_interval_that_holds_the_truth():
    controller = default(lags())
    with pytest.warns(scream.ScreamWarning, match="u1 seems dead or weak"):
        run(controller, lags(0.15), reference=0.2 * SET_POINTS)
    ((low, high),) = controller.learnt.gains
    assert 0.05 < low < 0.15 < high < 0.25
    assert f"it has {low:.2g} to {high:.2g} of its effect" in controller.health.suspected[0]


def test_the_suggested_pid_beats_the_old_one_on_the_new_plant():
    controller, after = default(lags()), lags(0.4, 2)
    run(controller, after, reference=SET_POINTS)
    old, new = (
        run(scream.Baseline(after, controller.cost, each), after, before=after, reference=SET_POINTS)
        for each in (BASE, controller.learnt.pid)
    )
    assert new.total_cost < 0.8 * old.total_cost
    assert (
        scream.AutoScreamControl(after, controller.cost, base=controller.learnt.pid)
        .margins(adapted=False)
        .peak_sensitivity
        < 1.9
    )


def test_a_checkpoint_or_a_copy_taken_at_any_time_carries_on_exactly(tmp_path):
    """Some of these are taken while a review is under way."""
    after, held, expected = lags(2.2, 4), [default(lags())], run(original := default(lags()), lags(2.2, 4), 1400)

    def restarting(y):
        if held[0].steps > CHANGE and held[0].steps % 58 == 0:
            scream.save(held[0], tmp_path / "state.npz")
            held[0] = scream.load(tmp_path / "state.npz") if held[0].steps % 116 else copy.deepcopy(held[0])
        return held[0].step(y)

    assert_array_equal(run(restarting, after, 1400).actions, expected.actions)
    assert len(held[0].learnt.changes) == len(original.learnt.changes) > 0


def test_an_update_keeps_the_learnt_plant_unless_it_gives_another():
    controller = default(lags())
    run(controller, lags(2.2, 4), 1400)
    learnt = controller.learnt.plant
    controller.u_max = 5
    assert controller.learnt.plant is learnt is not controller.plant
    controller.plant = lags(2.2, 4)
    assert (controller.learnt.plant, controller.learnt.changes) == (controller.plant, ())


def test_an_update_that_repeats_the_plant_keeps_the_learnt_one():
    controller = default(lags())
    run(controller, lags(2.2, 4), 1500, reference=SET_POINTS[:1500])
    learnt = controller.learnt.plant
    controller.update(plant=lags(), u_max=5)
    assert controller.learnt.plant is learnt is not controller.plant


def test_a_review_that_fails_is_told_of_and_control_goes_on(monkeypatch):
    def fail(*_, **__):
        raise MemoryError

    monkeypatch.setattr(judging.Review, "__call__", fail)
    with pytest.warns(scream.ScreamWarning, match="review of the plant failed with MemoryError"):
        ours = run(default(lags()), lags(), 400)
    assert_array_equal(ours.actions, run(default(lags(), learn_plant=False), lags(), 400).actions)


def test_in_real_time_no_step_waits_for_a_review(monkeypatch):
    released, started, begun = threading.Event(), threading.Event(), []

    def slow(self, belief, *given, **more):
        begun.append(threading.current_thread())
        started.set()
        assert released.wait(60)
        return belief

    monkeypatch.setattr(judging.Review, "__call__", slow)
    run(default(lags(), realtime=True), lags(), 600)
    assert started.wait(60)
    assert len(begun) == 1
    assert begun[0].is_alive()
    released.set()
