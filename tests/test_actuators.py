"""Valves and relays: the simulated ones, the commands that the default gives them, and what it spares them."""

import dataclasses
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import scream
from scream import Relay, Valve

PLANT = scream.Plant.from_transfer_function([1], [90, 33, 1], dt=1, dead_time=3, u_op=40, y_op=45)
COST, PI, STEPS = scream.QuadraticCost.on_outputs(PLANT, 1, 0, moves=0.002), scream.PID(2.3, 0.075), 5000
RNG = np.random.default_rng(7)
LOAD = 6 * np.sin(np.arange(STEPS) / 13) + lfilter([0.2], [1, -0.99], RNG.normal(size=STEPS))
NOISE = 0.03 * RNG.normal(size=STEPS)


def default(actuators=None, **options):
    return scream.AutoScreamControl(PLANT, COST, 20, 80, **{"base": PI, "actuators": actuators} | options)


def run(controller, actuators=None):
    return scream.simulate(PLANT, controller, LOAD, sensor_noise=NOISE, actuators=actuators)


def plain(actuators=None):
    return run(scream.Baseline(PLANT, COST, PI, u_min=20, u_max=80), actuators)


def late(result):
    """The cost and the travel, once it has learnt."""
    return np.array([result.costs[2000:].sum(), abs(np.diff(result.actions[2000:, 0])).sum()])


def reversals(moves):
    found, last = np.zeros(len(moves)), 0.0
    for t, move in enumerate(moves):
        found[t], last = move * last < 0, move or last
    return found


@pytest.mark.parametrize(
    ("actuator", "commands", "positions"),
    [
        (Valve(stiction=2), [41, 42, 42.5, 44, 40.4, 39], [40, 40, 42.5, 42.5, 40.4, 40.4]),
        (Valve(dead_band=2), [40.5, 43, 44, 42.5, 41, 42], [40, 42, 43, 43, 42, 42]),
        (Valve(dead_band=2, stiction=1), [42, 42.5, 43, 39.6, 39], [40, 41.5, 41.5, 41.5, 40]),
        (Valve(resolution=0.5), [40.2, 40.3, 47.74, 99], [40, 40.5, 47.5, 80]),
        (Relay(min_on=3, min_off=2), [70, 20, 20, 20, 80, 80, 49, 51], [80, 80, 80, 20, 20, 80, 80, 80]),
    ],
)
def test_the_simulated_actuators(actuator, commands, positions):
    feed, limits = iter(commands), {"u_min": 20, "u_max": 80}
    result = scream.simulate(
        PLANT, lambda y: [next(feed)], LOAD[: len(commands)], cost=COST, limits=limits, actuators=actuator
    )
    feed = iter(positions)
    assert_allclose(result.actions[:, 0], positions)
    assert_allclose(
        result.states, scream.simulate(PLANT, lambda y: [next(feed)], LOAD[: len(commands)], cost=COST).states
    )


def test_wear_is_charged():
    free, priced = plain(Valve(stiction=1)), plain(Valve(stiction=1, travel_cost=0.3, reversal_cost=2))
    moves = np.diff(free.actions[:, 0], prepend=40)
    assert_allclose(priced.costs - free.costs, 0.3 * abs(moves) + 2 * reversals(moves), atol=1e-9)


@pytest.mark.parametrize("true", [None, Valve(stiction=2), Valve(dead_band=2), Valve(resolution=2)])
def test_a_real_actuators_travel_stays_within_twice_the_bases(true):
    cost, travel = late(run(default(Valve()), true)) / late(plain(true))
    assert cost < 0.05
    assert travel < 2
    assert (late(run(default(), true)) / late(plain(true)))[1] > 2


def test_unless_the_cost_gains_clearly_from_more():
    """The PI hardly answers a fast tone, and cancelling that takes many times its travel."""
    tone = 15 * np.sin(0.5 * np.arange(STEPS))
    cost = scream.QuadraticCost.on_outputs(PLANT, 1, 0, moves=1e-4)
    both = scream.AutoScreamControl(PLANT, cost, base=PI, actuators=Valve()), scream.Baseline(PLANT, cost, PI)
    ours, base = (late(scream.simulate(PLANT, each, tone)) for each in both)
    assert ours[1] > 4 * base[1]
    assert ours[0] < 0.1 * base[0]


@pytest.mark.parametrize(
    "valve", [Valve(stiction=2), Valve(dead_band=2), Valve(dead_band=1, stiction=2, resolution=0.5)]
)
def test_declaring_a_valve_pays(valve):
    declared = late(run(default(valve)))
    assert declared[0] < 0.8 * late(run(default(Valve()), valve))[0]
    assert declared[1] < 2 * late(plain(valve))[1]


def test_commands_are_ones_that_the_valve_follows_within_the_limits():
    controller = default(Valve(stiction=2, resolution=0.5), du_max=4)
    commands = np.array([controller.step(reading)[0] for reading in 45 + LOAD[:1500] + 30 * NOISE[:1500]])
    moves = abs(np.diff(commands))
    assert (commands.min(), commands.max(), moves.max()) == (20, 80, 4)
    assert_allclose(commands % 0.5, 0)
    assert moves[moves > 0].min() > 2


@pytest.mark.parametrize("per", [100, 1000])
@pytest.mark.parametrize("more", [{}, {"stiction": 1, "resolution": 0.4}])
def test_caps_hold_in_every_stretch(per, more):
    valve = Valve(max_travel=0.5 * per, max_reversals=round(0.08 * per), per=per, **more)
    result = run(default(valve))
    moves = np.diff(result.actions[:, 0], prepend=40)
    assert 0.3 * per < sliding_window_view(abs(moves), per).sum(axis=1).max() <= 0.5 * per
    assert sliding_window_view(reversals(moves), per).sum(axis=1).max() <= 0.08 * per
    assert late(result)[0] < 0.5 * late(plain())[0]


@pytest.mark.parametrize("valve", [Valve(travel_cost=1), Valve(reversal_cost=1)])
def test_a_price_on_wear_lowers_the_whole_cost(valve):
    controller = default(valve, base=None)
    priced = run(controller)
    assert late(priced)[0] < 0.5 * late(run(default(base=None), valve))[0]


def test_a_relay_keeps_its_least_times_and_is_planned_for():
    relay, commands = Relay(min_on=4, min_off=7), []
    controller = default(relay)
    result = scream.simulate(PLANT, lambda y: commands.append(controller.step(y)) or commands[-1], LOAD, cost=COST)
    switches = np.flatnonzero(np.diff(result.actions[:, 0])) + 1
    spells, on = np.diff(switches), result.actions[switches[:-1], 0] == 80
    assert set(result.actions[:, 0]) == {20, 80}
    assert (spells[on].min(), spells[~on].min()) == (4, 7)
    assert late(result)[0] < 0.7 * late(plain(relay))[0]
    assert late(result)[0] < late(run(default(), relay))[0]


def test_a_relays_price_is_as_good_as_the_best_least_time_and_its_cap_holds():
    def whole(relay):
        result = run(default(relay))
        return late(result)[0] + (10 - relay.switch_cost) * np.count_nonzero(np.diff(result.actions[2000:, 0]))

    assert whole(Relay(switch_cost=10)) < 1.1 * min(whole(Relay(min_on=n, min_off=n)) for n in (2, 3, 4, 5, 7, 10))
    switches = np.diff(run(default(Relay(max_switches=20, per=100))).actions[:, 0]) != 0
    assert 10 < sliding_window_view(switches, 100).sum(axis=1).max() <= 20


def test_two_inputs_of_two_kinds():
    plant = scream.Plant(np.diag([0.9, 0.95]), [[0.1, 0.02], [0, 0.05]], u_op=[0, 0.5])
    cost, d = scream.QuadraticCost([1, 1], [1e-3, 1e-3]), 0.01 * np.column_stack([LOAD, LOAD[::-1] / 5])
    controller = scream.AutoScreamControl(plant, cost, [-5, 0], [5, 1], actuators=[None, Relay(min_on=3)])
    result = scream.simulate(plant, controller, d)
    assert set(result.actions[:, 1]) == {0, 1}
    assert len(set(result.actions[:, 0])) > 1000
    assert result.total_cost < 0.05 * scream.simulate(plant, lambda x: [0, 0.5], d, cost=cost).total_cost


def test_it_is_saved_updated_and_exported(tmp_path):
    controller = default(Valve(stiction=2, max_travel=60, per=100), order=32)
    run(controller)
    scream.save(controller, tmp_path / "a.npz")
    loaded = scream.load(tmp_path / "a.npz")
    assert vars(loaded.actuators[0]) == vars(controller.actuators[0])
    loaded.update(actuators=Valve(resolution=5))
    assert [loaded.step(50 + noise) for noise in NOISE[:30]][-1] % 5 == 0
    scream.export_c(controller, tmp_path / "c")
    sources = ["-I", tmp_path / "c", tmp_path / "c/ctl.c", tmp_path / "c/examples/ctl_selftest.c"]
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run(["cc", *flags, *sources, "-lm", "-o", tmp_path / "selftest"], check=True)
    subprocess.run([tmp_path / "selftest"], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Valve(stiction=-1), "stiction must be"),
        (lambda: Valve(max_travel=10), "give both or neither"),
        (lambda: Valve(max_travel=5, per=60, stiction=2), "hardly a move"),
        (lambda: default(Valve(stiction=70)), "could not move"),
        (lambda: default([Valve(), Valve()]), "one for each of: u1"),
        (lambda: default(Relay(), du_max=5), "no du_max below"),
        (lambda: scream.AutoScreamControl(PLANT, COST, actuators=Relay()), "its two levels"),
        (lambda: default({"stiction": 2}), "must be a scream.Valve"),
    ],
)
def test_bad_declarations(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make()


def test_a_scenario_declares_or_only_simulates_and_the_verdict_gives_the_travel(cli):
    cli("examples", "valve")
    text, scenario = Path("valve.toml").read_text(), scream.load_scenario("valve.toml")
    compared = scream.compare(scenario, ["auto"], hindsight=False)
    ours, base = (abs(np.diff(compared.controllers[name].simulation.actions[:, 0])) for name in ("auto", "base"))
    assert min(ours[ours > 0].min(), base[base > 0].min()) > 2
    assert f"The actuator travels {ours.sum() / base.sum():.2g} times as far." in compared.verdict
    Path("valve.toml").write_text(text.replace("[actuators.", "[true_actuators."))
    hidden = scream.load_scenario("valve.toml")
    assert (hidden.controller().actuators, hidden.true_actuators[0].stiction) == (None, 2)
    assert dataclasses.replace(hidden, true_actuators=None).simulate(hidden.controller(scream.Baseline)).total_cost < (
        hidden.simulate(hidden.controller(scream.Baseline)).total_cost
    )
    for old, new, words in (
        ("stiction = 2", "stikshun = 2", "stiction"),
        ("stiction = 2", "stiction = 2\nmin_on = 5", "keep to one kind"),
        ("actuators.valve", "actuators.vlave", "vlave"),
        ("stiction = 2", "min_on = 5", "no du_max below"),
    ):
        Path("valve.toml").write_text(text.replace(old, new))
        status, _, errors = cli("run", "valve.toml")
        assert status == 2
        assert words in errors
