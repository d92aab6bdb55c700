"""What engineers bring: their own controller, their own kind of model, and changes while it runs."""

import copy

import control
import numpy as np
import pytest
from cases import COST, PLANT, rollout, tones
from numpy.testing import assert_allclose
from scipy import signal

import scream

HEATER, WEIGHTS = scream.Plant(0.95, 0.1, dt=2.0), scream.QuadraticCost(1, 0.01)
SPEAKER = np.concatenate([np.zeros(3), signal.lfilter([0.4, 0.1], [1, -0.9, 0.5], np.eye(1, 16)[0])])
WHITE = np.random.default_rng(0).normal(size=(12_000, 2))


def test_a_pid_is_the_textbook_one():
    integral, rate, last = np.zeros(3)

    def pid(t, x):
        nonlocal integral, rate, last
        integral, rate, last = integral + 2 * (3 - x[0]), (rate + x[0] - last) / (1 + 2), x[0]
        return np.array([1.5 * (3 - x[0]) + 0.2 * integral - 0.8 * rate])

    baseline = scream.Baseline(HEATER, WEIGHTS, scream.PID(1.5, 0.2, 0.8, filter=1.0))
    d = tones(200, [0.1])
    assert_allclose(scream.simulate(HEATER, baseline, d, reference=3).actions, rollout(HEATER, pid, d)[1], atol=1e-10)


@pytest.mark.parametrize("base", [scream.PID(1.5, 0.2), scream.LinearController(1, 0.4, 1, 1.9)], ids=["PID", "linear"])
def test_a_base_does_not_wind_up(base):
    d = np.repeat([-1.0, 0], 1000)
    states = scream.simulate(HEATER, scream.Baseline(HEATER, WEIGHTS, base, u_max=2), d).states
    assert states[999] < -10
    assert abs(states[1100:]).max() < 0.1


def test_it_learns_on_top_of_a_pid_and_measures_its_saving_against_that():
    base, d = scream.PID(1.5, 0.2), tones(3000, [0.2], noise=0.05)
    controller = scream.AutoScreamControl(HEATER, WEIGHTS, base=base)
    ours, plain = (scream.simulate(HEATER, each, d) for each in (controller, scream.Baseline(HEATER, WEIGHTS, base)))
    assert ours.total_cost < 0.2 * plain.total_cost
    assert controller.saving == pytest.approx(1 - ours.total_cost / plain.total_cost, abs=1e-3)


def test_with_next_to_no_budget_the_base_is_what_remains():
    base, d = scream.PID(1.5, 0.2), tones(200, [0.2])
    ours = scream.simulate(HEATER, scream.AutoScreamControl(HEATER, WEIGHTS, base=base, budget=1e-12), d)
    assert_allclose(ours.actions, scream.simulate(HEATER, scream.Baseline(HEATER, WEIGHTS, base), d).actions, atol=1e-4)


def test_a_base_of_the_wrong_sign_is_refused():
    with pytest.raises(ValueError, match=r"base does not stabilise.*sign"):
        scream.AutoScreamControl(HEATER, WEIGHTS, base=scream.PID(-1.5, -0.2))


def trained(**options):
    controller = scream.AutoScreamControl(PLANT, COST, **options)
    return controller, scream.simulate(PLANT, controller, tones(2300)[:2000])


def test_an_update_keeps_what_was_learnt_and_makes_no_bump():
    (controller, first), weaker, d = trained(), scream.Plant(PLANT.A, 0.7 * PLANT.B), tones(2300)
    unchanged = copy.deepcopy(controller).step(first.final_state)
    controller.update(plant=weaker, cost=scream.QuadraticCost(np.eye(2), 0.3))
    changed = scream.simulate(weaker, controller, d[2000:], initial_state=first.final_state)
    assert abs(changed.actions[0] - unchanged) < 0.25 * abs(np.diff(first.actions, axis=0)).std() + 0.05
    always = scream.simulate(weaker, scream.AutoScreamControl(weaker, controller.cost), d)
    fresh = scream.simulate(weaker, scream.AutoScreamControl(weaker, controller.cost), d[2000:])
    assert changed.costs[30:100].sum() < 1.1 * always.costs[2030:2100].sum() < 0.9 * fresh.costs[30:100].sum()


def test_an_update_to_the_same_limits_changes_nothing():
    (controller, first), (twin, _) = trained(u_max=1.5), trained(u_max=1.5)
    controller.update(u_max=1.5)
    runs = (scream.simulate(PLANT, each, tones(99), initial_state=first.final_state) for each in (controller, twin))
    assert_allclose(*(run.actions for run in runs), atol=1e-9)


@pytest.mark.parametrize("kind", [scream.LQR, scream.AutoScreamControl])
def test_assigning_to_an_attribute_works_or_raises(kind):
    controller = kind(PLANT, COST)
    controller.u_max = 0.1
    assert controller.step([-50, 0]) == 0.1
    controller.cost = scream.QuadraticCost(np.eye(2), 100)
    assert_allclose(controller.K, scream.lqr(PLANT, controller.cost)[0])
    for name, value in {"plant": HEATER, "steps": 3, "u_min": 5, "state": 0, "umax": 1}.items():
        with pytest.raises((AttributeError, ValueError)):
            setattr(controller, name, value)
    with pytest.raises(ValueError, match="read-only"):
        controller.u_max[0] = 9
    with pytest.raises(TypeError, match="no setting 'umax'"):
        controller.update(umax=1)


def readings(plant, actions):
    feed = iter(actions)
    run = scream.simulate(
        plant, lambda y: [next(feed)], np.zeros(len(actions)), cost=scream.QuadraticCost.on_outputs(plant, 1, 1)
    )
    return run.states @ plant.C[0]


def test_an_impulse_response_is_a_convolution():
    plant = scream.Plant.from_impulse_response(SPEAKER)
    assert_allclose(readings(plant, WHITE[:99, 0]), signal.lfilter(SPEAKER, 1, WHITE[:99, 0]), atol=1e-12)


def cancelled(make, noise, upstream, path):
    """Decibels, over the last third."""
    plant = scream.Plant.from_impulse_response(SPEAKER)
    controller = make(plant, scream.QuadraticCost.on_outputs(plant, 1, 1e-4), forecasts=int(upstream is not None))
    actions, heard = np.zeros(len(path)), np.zeros(len(noise))
    for t in range(len(noise)):
        actions[1:] = actions[:-1]
        heard[t] = noise[t] + path[1:] @ actions[1:]
        actions[0] = controller.step(heard[t], forecast=None if upstream is None else upstream[t])[0]
    return 10 * np.log10(noise.var() / heard[-len(noise) // 3 :].var())


@pytest.mark.parametrize("late", [0, 1])
@pytest.mark.parametrize("broadband", [False, True])
def test_noise_is_cancelled_as_well_as_by_filtered_x_even_a_sample_late(broadband, late):
    source = signal.lfilter(*signal.butter(3, 0.15), WHITE[:, 0]) if broadband else None
    clean = (
        signal.lfilter([0] * 12 + [0.6], [1, -1, 0.6], source) if broadband else tones(12_000, [0.15, 0.4], 0).sum(1)
    )
    noise, path = clean + 0.03 * WHITE[:, 1], np.append([0] * late, SPEAKER)
    rival = cancelled(
        lambda *problem, **more: scream.FilteredXLMS(*problem, rate=0.3 if broadband else 0.03, **more),
        noise,
        source,
        path,
    )
    assert rival > 20
    assert cancelled(scream.AutoScreamControl, noise, source, path) > rival - 1


@pytest.mark.parametrize("adapted", [False, True])
def test_margins_are_those_of_python_control(adapted):
    plant, cost = scream.Plant([[1, 0.1], [0, 0.9]], [0, 0.1], [0, 0.1], dt=0.1), scream.QuadraticCost(np.eye(2), 0.1)
    controller = scream.AutoScreamControl(plant, cost, order=8)
    scream.simulate(plant, controller, signal.lfilter([1], [1, -0.8], WHITE[:3000, 0]))
    z, frequencies = control.tf([1, 0], 1, 0.1), np.geomspace(0.01, np.pi / 0.1, 3000)
    feedback = control.ss(plant.A, plant.B, controller.K, 0, 0.1)(np.exp(0.1j * frequencies))
    # The disturbance enters with the input, so the policy answers whatever the plant got that was not commanded.
    policy = np.polyval(controller.policy[::-1, 0, 0], 1 / z(np.exp(0.1j * frequencies))) / z(
        np.exp(0.1j * frequencies)
    )
    loop = (feedback - adapted * policy) / (1 + adapted * policy)
    _, phase, *_ = control.stability_margins(control.frd(loop, frequencies, smooth=True))
    found = controller.margins(adapted=adapted)
    assert found.phase == pytest.approx(phase, abs=0.1)
    assert found.peak_sensitivity == pytest.approx(1 / abs(1 + loop).min(), rel=1e-3)
    assert adapted == (found.phase < controller.margins(adapted=False).phase - 5)


def test_simulate_takes_an_adversary_and_a_plant_that_varies():
    def plant(t):
        return scream.Plant(0.5, 1 + t)

    run = scream.simulate(plant, scream.LQR(plant(0), WEIGHTS, K=0.25), lambda t, x, u: 1 - u, steps=3)
    assert_allclose(run.states.ravel(), [0, 1, 0.5 - 0.5 + 1.25])
    assert_allclose(run.disturbance.ravel(), 1 - run.actions.ravel())


def test_limits_given_as_deviations_are_warned_of():
    with pytest.warns(scream.ScreamWarning, match="u_op = .* is outside"):
        scream.AutoScreamControl(scream.Plant(0.9, 1, u_op=30), WEIGHTS, -10, 10)
