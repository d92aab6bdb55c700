"""An export that is cut down to a budget keeps it on an emulated Cortex-M, and costs what its twin in Python does."""

import copy
import math
import re
import runpy
import shutil
from typing import NamedTuple

import numpy as np
import pytest
import targets
from cases import COST, PLANT, ROOT, rollout, tones, total_cost

import scream
from scream._checks import Array
from scream._compile import kernel
from scream._compiler.kinds import INT
from scream.control.adaptive.efforts import EFFORTS, FULL
from scream.export.c99.program import Entry, Translation
from scream.export.fitting import Fitted
from scream.export.trial import trial

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
needs_arm = pytest.mark.skipif(not targets.HAS_ARM, reason="needs gcc-arm-none-eabi, its newlib and qemu-system-arm")
LIMITS, MEMORY, INSTRUCTIONS = {"u_min": -0.5, "u_max": 0.5, "du_max": 0.3}, 16 * 1024, 25_000
RECORD = 0.3 * tones(600, seed=1) * np.repeat([1, 0.3], 300)[:, None]  # limits bind in its first half


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Its folder, the export, and the cost of the record in Python."""
    folder, full = (
        tmp_path_factory.mktemp("small"),
        scream.AutoScreamControl(PLANT, COST, **LIMITS, order=128, effort=7),
    )
    scream.simulate(PLANT, full, 0.3 * tones(600))
    export = scream.export_c(full, folder, precision="single", memory=MEMORY, instructions=INSTRUCTIONS)
    targets.write_plant(folder, export.controller, RECORD)
    twin = copy.deepcopy(export.controller)
    cost = total_cost(*rollout(PLANT, lambda _, x: twin.step(x), RECORD), COST)
    assert twin.health.limits_binding > 0.05
    return folder, export, cost


@pytest.fixture(scope="module")
def on_board(small):
    return targets.on_arm(small[0], "cortex-m4")


def test_it_says_what_was_cut_and_what_that_costs(small):
    folder, export, _ = small
    twin, note = export.controller, (folder / "ctl.md").read_text()
    fresh = (
        scream.AutoScreamControl(PLANT, COST, **LIMITS, order=a, effort=b)
        for a, b in ((twin.order, twin.effort), (128, 7))
    )
    ours, full = (scream.simulate(PLANT, each, 0.3 * tones(600)[-513:-1]).total_cost for each in fresh)
    assert export.cost_ratio == pytest.approx(ours / full, rel=1e-3)
    assert export.cost_ratio < 1.15
    assert f"costs {export.cost_ratio:.3f} of the full" in note
    assert f"at most {export.instructions:,} instructions" in note
    assert f"plans {EFFORTS[twin.effort].horizon} steps ahead" in note


def test_it_fits_the_memory_and_is_clean_under_the_sanitizers(small):
    folder, export, cost = small
    found = targets.on_host(folder, targets.SANITIZED)
    assert found["ram"] == export.ram <= MEMORY
    assert found["costs"] == [pytest.approx(cost, rel=1e-3)]


@needs_arm
def test_a_closed_loop_on_a_cortex_m4_costs_what_it_does_in_python(small, on_board):
    folder, export, cost = small
    assert on_board["costs"] == [pytest.approx(cost, rel=1e-3)]
    assert (on_board["ram"], on_board["static_ram"]) == (export.ram, 0)
    assert on_board["ten_thousand"] == pytest.approx(10_000, abs=20)  # the counter of instructions is right
    assert 0 < on_board["stack"] < 2048
    called = set(targets.run(folder, "arm-none-eabi-nm", "-uj", "ctl.o").split())
    assert not {name for name in called if re.fullmatch(r"malloc|free|__aeabi_d\w+", name)}  # nor any double


@needs_arm
def test_the_bound_is_above_the_worst_step_with_lost_samples_too_and_not_far_above(small, on_board):
    lossy = targets.on_arm(small[0], "cortex-m4", "-DLOSE=7", built=True)
    worst = max(*on_board["instructions"], *lossy["instructions"])
    assert worst <= small[1].instructions <= min(INSTRUCTIONS, 1.6 * worst)


@needs_arm
def test_the_urgent_half_takes_under_three_times_lqrs_instructions(small, on_board, tmp_path):
    halves = targets.on_arm(small[0], "cortex-m4", "-DHALVES", built=True)
    lqr = scream.export_c(scream.LQR(PLANT, COST, **LIMITS), tmp_path, precision="single")
    targets.write_plant(tmp_path, lqr.controller, RECORD)
    plain = np.median(targets.on_arm(tmp_path, "cortex-m4")["instructions"])
    assert np.quantile(halves["instructions"][400:], 0.9) < 3 * plain
    assert halves["costs"] == pytest.approx(on_board["costs"], rel=0.02)


def test_a_budget_that_cannot_be_met_is_refused_with_the_least_that_can(tmp_path):
    controller = scream.AutoScreamControl(scream.Plant(0.9, 1), scream.QuadraticCost(1, 1), order=2, effort=1)
    with pytest.raises(ValueError, match="memory = 10 and instructions = 10 is too little") as refusal:
        scream.export_c(controller, tmp_path / "out", memory=10, instructions=10)
    least = {name: int(value.replace(",", "")) for name, value in re.findall(r"(\w+) = ([\d,]+)", str(refusal.value))}
    assert not (tmp_path / "out").exists()
    export = scream.export_c(controller, tmp_path / "out", **least)
    assert {"memory": export.ram, "instructions": export.instructions} == least


def test_no_budget_lowers_the_effort_for_an_unstable_plant_behind_a_limit(tmp_path):
    def ram(memory=None, **options):
        controller = scream.AutoScreamControl(scream.Plant(1.2, 1), scream.QuadraticCost(1, 1), **options)
        export = scream.export_c(controller, tmp_path, memory=memory)
        assert export.controller.effort == controller.effort
        return export.ram

    least = ram(du_max=1, order=16, effort=3)
    assert ram(least, du_max=1, order=32, effort=3) == least
    with pytest.raises(ValueError, match=f"fits is memory = {least:,}.*can lose an unstable plant.*effort="):
        ram(least - 1, du_max=1, order=32, effort=3)


def test_a_cut_that_loses_the_plant_on_its_own_history_is_refused():
    """A plan of 8 steps keeps this soft limit at the price of the state's other modes."""
    _, plant, cost, record, limits = runpy.run_path(ROOT / "benchmarks/generated.py")["tight_limits"](4274)
    full, cut = (scream.AutoScreamControl(plant, cost, **limits, **each) for each in ({}, {"effort": 3, "order": 16}))
    scream.simulate(plant, full, record)
    with pytest.raises(ValueError, match="loses the plant on the disturbances that it last met"):
        trial(full, Fitted(cut, None, None, {"effort": 3}))


class Row(NamedTuple):
    values: Array


@kernel
def _up_to(row: Row, count: int) -> float:
    total = 0.0
    for i in range(count):
        if row.values[i] > 0.0:
            total += math.exp(row.values[i])
    return total


def test_a_loop_of_unknown_length_counts_as_far_as_its_array_goes_and_by_its_dearer_branch():
    def bound(length):
        row = Row(np.arange(1.0, length + 1))
        return Translation("t", row, [Entry("run", _up_to, (row, INT), "")], single=True).instructions("run")

    assert 100 * 90 < bound(200) - bound(100) < 100 * 110


@pytest.mark.parametrize("effort", [0, 4, FULL - 1])
def test_each_effort_keeps_the_limits_and_a_checkpoint_keeps_it(effort, tmp_path):
    controller = scream.AutoScreamControl(PLANT, COST, **LIMITS, effort=effort, order=16)
    run = scream.simulate(PLANT, controller, RECORD)
    assert abs(run.actions).max() <= 0.5
    assert run.total_cost < scream.simulate(PLANT, scream.LQR(PLANT, COST, **LIMITS), RECORD).total_cost
    scream.save(controller, tmp_path / "state.npz")
    assert scream.load(tmp_path / "state.npz").step(run.final_state) == controller.step(run.final_state)


def test_a_lean_controller_leaves_no_offset_under_a_load_that_its_channels_leave_out():
    model, true = scream.Plant(0.9 * np.eye(2), np.eye(2), E=[1, 0]), scream.Plant(0.9 * np.eye(2), np.eye(2))
    lean = scream.AutoScreamControl(model, scream.QuadraticCost(np.eye(2), [0, 0], moves=1.0), effort=4)
    assert abs(scream.simulate(true, lean, 1 + 0.01 * tones(800)).states[400:].mean(axis=0)).max() < 1e-3
