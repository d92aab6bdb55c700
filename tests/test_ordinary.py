"""The README's promise in ordinary operation, with no option set."""

import runpy

import numpy as np
import pytest
from cases import ROOT, share_of_lqr, tones
from numpy.testing import assert_allclose

import scream

ORDINARY = runpy.run_path(str(ROOT / "benchmarks/ordinary.py"))
AXIS, WEIGHTS = scream.Plant([[1, 0.1], [0, 0.9]], [0, 0.2]), scream.QuadraticCost(np.eye(2), 0.01)
T = np.arange(600)


@pytest.mark.parametrize("seed", [*range(0, 40, 2), 140, 360, 774, 100_791, 101_045, 102_509, 103_013, 103_709])
def test_a_generated_case_stays_within_the_budget_and_raises_no_warning(seed):
    _, ratio, said = ORDINARY["judge"](seed)
    assert not ratio > 1.25
    assert said == []


def worst_share(controller, path, **given):
    K, steps = scream.lqr(AXIS, WEIGHTS)[0], iter(path)
    ours = scream.simulate(AXIS, controller, np.zeros((len(path), 2)), **given).costs.cumsum()
    plain = scream.simulate(
        AXIS, lambda x, reference: -K @ (x - next(steps)), np.zeros((len(path), 2)), cost=WEIGHTS, reference=path
    ).costs.cumsum()
    return (ours[plain > 0] / plain[plain > 0]).max()


@pytest.mark.parametrize(
    "height",
    [1.0 * (T % 70 == 7), np.clip(T % 70 / 4, 0, 1) + T // 70, 0.1 * np.random.default_rng(0).integers(0, 2, len(T))],
    ids=["pulses", "short ramps", "dither"],
)
def test_any_set_point_is_within_the_budget_at_every_step(height):
    path = np.outer(height, [1, 0])
    assert worst_share(scream.AutoScreamControl(AXIS, WEIGHTS), path, reference=path) <= 1.25 + 1e-9
    assert worst_share(scream.AutoScreamControl(AXIS, WEIGHTS, budget=None), path, reference=path) > 1.25


def test_a_wrong_preview_is_within_the_budget():
    d, shown = 0.01 * tones(600), 0.01 * tones(600)
    shown[300:310] = 5.0
    ours, free = (
        scream.simulate(
            AXIS,
            scream.AutoScreamControl(AXIS, WEIGHTS, lookahead=20, budget=b),
            d,
            preview=scream.Preview(disturbance=shown),
        )
        for b in (0.25, None)
    )
    plain = scream.simulate(AXIS, scream.LQR(AXIS, WEIGHTS), d).total_cost
    assert ours.total_cost <= 1.25 * plain < free.total_cost


def test_the_budget_and_the_saving_count_the_bill_and_the_violations():
    room, hour = scream.Plant(0.95, 0.2, 0.05, u_op=2), np.arange(24 * 20) % 24
    preview = scream.Preview(price=np.where(hour < 8, 0.1, 0.4), x_min=np.where(hour > 7, -0.5, -3.0))
    cost, base, soft = scream.QuadraticCost(0, 1e-3), scream.PID(1, 0.1), {"x_max": 3, "violation_cost": 5}
    controller = scream.AutoScreamControl(room, cost, 0, 6, base=base, lookahead=24, **soft)
    ours, plain = (
        scream.simulate(room, each, tones(len(hour), [0.26], 0), preview=preview, limits=soft).costs
        for each in (controller, scream.Baseline(room, cost, base, u_min=0, u_max=6))
    )
    assert controller.saving == pytest.approx(1 - ours[:-1].sum() / plain[:-1].sum(), abs=1e-6)
    assert controller.saving > 0.3


@pytest.mark.parametrize("entry", [[1, 0], [0, 1]])
def test_a_cost_on_a_state_that_is_not_read_is_within_the_budget_wherever_the_load_enters(entry):
    plant, d = scream.Plant([[0.95, 0.1], [0, 0.8]], [0, 0.2], C=[1, 0]), tones(1500, [0.3], 0) * entry
    controller = scream.AutoScreamControl(plant, WEIGHTS)
    ours, plain = (scream.simulate(plant, each, d).total_cost for each in (controller, scream.LQR(plant, WEIGHTS)))
    assert ours < 1.26 * plain
    least, most = controller.health.saving_range
    assert least - 0.05 < 1 - ours / plain < most + 0.05


def test_a_plant_that_is_scheduled_at_each_step_costs_little_more_than_one_that_is_held():
    d, made = tones(460, [0.05], 0.02) * [0, 0.2], scream.AutoScreamControl(AXIS, WEIGHTS)

    def drifting(t):
        return scream.Plant(AXIS.A, AXIS.B * (1 + 0.005 * max(t - 400, 0)))

    def scheduled(x):
        made.update(plant=drifting(made.steps))
        return made.step(x)

    ours = scream.simulate(drifting, scheduled, d, cost=WEIGHTS).costs[400:].sum()
    assert ours < 1.2 * scream.simulate(AXIS, scream.AutoScreamControl(AXIS, WEIGHTS), d).costs[400:].sum()


def test_a_relay_that_is_reported_is_no_worse_than_the_base():
    room = scream.Plant([[0.994, 7e-4], [0, 0.93]], [0, 0.07], [1, 0], C=[1, 0], u_op=40)
    cost, base = scream.QuadraticCost.on_outputs(room, 1, 0, moves=0.001), scream.PID(30, 0.2)

    def error(controller, reported):
        x, applied, total = np.zeros(2), None, 0.0
        for t in range(3000):
            u = controller.step(x[0], last_action=applied if reported else None)[0]
            on = round(0.3 * u) if t % 30 == 0 else on  # noqa: F821
            applied = 100.0 * (t % 30 < on)
            x = room.A @ x + room.B[:, 0] * (applied - 40) + [0.012 * np.sin(t / 230), 0]
            total += x[0] ** 2
        return total

    plain = error(scream.Baseline(room, cost, base, u_min=0, u_max=100), reported=False)
    assert error(scream.AutoScreamControl(room, cost, 0, 100, base=base), reported=True) < 1.1 * plain


def test_while_the_users_pid_drives_the_saving_is_what_driving_would_have_saved():
    plant, base = scream.Plant.from_transfer_function([0.4], [40, 1], dt=2.0, dead_time=4.0), scream.PID(5, 0.15)
    cost, d, applied = scream.QuadraticCost.on_outputs(plant, 1, 0, moves=0.01), tones(3000, [0.1], 0.1), [None]
    watching, pid = scream.AutoScreamControl(plant, cost, base=base), scream.Baseline(plant, cost, base)

    def theirs(y):
        watching.step(y, last_action=applied[-1])
        applied.append(pid.step(y))
        return applied[-1]

    plain = scream.simulate(plant, theirs, d, cost=cost).total_cost
    truth = 1 - scream.simulate(plant, scream.AutoScreamControl(plant, cost, base=base), d).total_cost / plain
    assert_allclose([watching.saving, *watching.health.saving_range[1:]], truth, atol=0.03)


def test_doubts_that_the_run_refutes_cease_to_cost():
    """Deadbeat feedback only just holds twice the gain."""
    assert share_of_lqr(scream.Plant(0.5, 1), scream.QuadraticCost(1, 1e-4), tones(3000, [0.1], 0)) < 0.05
