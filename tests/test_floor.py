"""Floors under the margins."""

import numpy as np
import pytest
from cases import tones

import scream

PLANT = scream.Plant([[0.9, 0.2], [0, 0.7]], [0, 0.3], [0, 0.3])
COST, LOAD = scream.QuadraticCost(np.diag([1.0, 0.0]), 0.01), tones(600, [0.05, 0.11], noise=0.001).sum(axis=1)


def after(**floors):
    controller = scream.AutoScreamControl(PLANT, COST, **floors)
    return controller, scream.simulate(PLANT, controller, LOAD).total_cost


def test_the_floors_are_kept_for_part_of_the_saving():
    (free, least), plain = after(), scream.simulate(PLANT, scream.LQR(PLANT, COST), LOAD).total_cost
    (phased, one), (peaked, other) = after(phase_margin=45), after(peak_sensitivity=2)
    assert free.margins().phase < 45 <= phased.margins().phase
    assert peaked.margins().peak_sensitivity <= 2 < free.margins().peak_sensitivity
    assert least < min(one, other) <= max(one, other) < plain
    assert 0 < phased.authority < 1


def test_a_floor_that_the_base_misses_is_the_bases_and_can_be_lifted():
    controller = after(phase_margin=179)[0]
    assert controller.margins().phase >= controller.margins(adapted=False).phase
    controller.phase_margin = None
    scream.simulate(PLANT, controller, LOAD)
    assert controller.authority == 1


def test_a_floor_is_stored_and_only_a_frozen_export_takes_it(tmp_path):
    controller = after(phase_margin=45)[0]
    scream.save(controller, tmp_path / "c.npz")
    assert scream.load(tmp_path / "c.npz").margins() == controller.margins()
    with pytest.raises(ValueError, match="cannot audit its margins"):
        scream.export_c(controller, tmp_path / "c")
    exported = scream.export_c(controller, tmp_path / "c", frozen=True).controller
    scream.simulate(PLANT, exported, LOAD)
    assert exported.margins().phase >= 45
    assert 0 < exported.authority < 1
    with pytest.raises(ValueError, match="peak_sensitivity must be at least 1"):
        after(peak_sensitivity=0.5)
    with pytest.raises(ValueError, match="phase_margin must be"):
        after(phase_margin=-1)


def test_a_step_in_halves_is_audited_even_if_it_is_never_prepared():
    controller, x = scream.AutoScreamControl(PLANT, COST, phase_margin=45), np.zeros(2)
    for t, d in enumerate(LOAD, 1):
        x = PLANT.A @ x + PLANT.B @ (controller.act(x) + d)
        if t % 100:
            controller.prepare()
    assert controller.margins().phase >= 45
