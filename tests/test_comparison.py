import dataclasses
import json
import sys
from pathlib import Path

import daqp
import numpy as np
import pytest
from cases import COST, FIXTURES, GENERATED, PLANT, tones
from numpy.testing import assert_allclose

import scream
from scream.analysis.hindsight import limited
from scream.files.problem import account_of
from scream.models.limits import actuator
from scream.studies.contenders import contender

LAG, LAG_COST = scream.Plant(0.8, 0.5), scream.QuadraticCost(1, 0.1)
MINE = """
import scream

class Cancel(scream.CustomController):
    def __init__(self, plant, cost, *, share=0.5, u_max=None):
        super().__init__(plant, cost, u_max=u_max)
        self.share = share

    def offset(self):
        return -self.share * self.disturbance[-1:]
"""


def costs(comparison):
    return comparison.to_frame()["total_cost"].to_dict()


@pytest.fixture(scope="module")
def everything():
    return scream.compare(scream.load_scenario(FIXTURES / "version-2/scenario.toml"))


def test_the_rows_suit_the_scenario_and_the_verdict_is_against_the_base(everything):
    total = costs(everything)
    assert list(total) == ["lqr", "base", "mpc", "auto", "clairvoyant"]
    assert everything.verdict.startswith(f"auto saves {1 - total['auto'] / total['base']:.1%} of your PID's cost.")
    assert everything.verdict.endswith("the best rival, mpc, which was tuned in hindsight.")
    assert min(total, key=total.get) == "clairvoyant"
    mpc = everything.controllers["mpc"].controller
    assert (mpc.lookahead, mpc.du_max, mpc.y_min, mpc.x_max[0]) == (6, 3, 39, 44)


def test_the_figures_in_units_are_those_of_the_run(everything):
    entry, ahead = (
        json.loads(json.dumps(everything.to_dict(), allow_nan=False))["controllers"],
        everything.scenario.preview,
    )
    run = everything.controllers["base"].simulation
    u, y = run.actions[:, 0], run.states[:, 1] + 0.02 * (np.append(30, run.actions[:-1, 0]) - 30)
    error, excess, moves = (
        y - ahead.reference[:, 0],
        abs(y - np.clip(y, 39, ahead.y_max[:, 0])),
        abs(np.diff(u, prepend=30)),
    )
    assert entry["base"]["signals"]["reading [degC]"] == pytest.approx(
        {
            "rms_error": np.sqrt(np.mean(error**2)),
            "peak_error": abs(error).max(),
            "time_outside": np.mean(excess > 0),
            "rms_excess": np.sqrt(np.mean(excess**2)),
            "peak_excess": excess.max(),
        }
    )
    assert list(entry["base"]["signals"]) == ["reading [degC]", "block [degC]"]
    work = entry["base"]["inputs"]["power [%]"]
    assert (work["travel"], entry["base"]["bill"]) == pytest.approx((moves.sum(), u @ ahead.price[:, 0]))
    u = everything.controllers["auto"].simulation.actions[:, 0]
    work = entry["auto"]["inputs"]["power [%]"]
    assert 0 < work["time_at_limit"] == np.mean(u > 35 - 1e-5)
    assert 0 < work["time_at_rate_limit"] == np.mean(abs(np.diff(u, prepend=30)) > 3 - 1e-6)
    assert entry["auto"]["health"]["limits_binding"] > 0


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("delay", [0, 2])
def test_the_clairvoyant_is_the_optimum_within_the_limits(unit, delay):
    """Against a dense program in the actions and the excesses, with the states eliminated."""
    T, d, price = 40, 2 * np.sin(0.3 * np.arange(40)), 0.5 * np.cos(np.arange(40))
    lags = np.subtract.outer(np.arange(T), np.arange(T)) - 1
    G, free = np.where(lags >= delay, 0.5 * 0.8 ** (lags - delay), 0), np.where(lags >= 0, 0.8**lags, 0) @ d
    moves, one, none = np.eye(T) - np.eye(T, k=-1), np.eye(T), np.zeros((T, T))
    H = 2 * np.block([[G.T @ G + 0.1 * one + 0.3 * moves.T @ moves, none], [none, 4 * one]])
    rows = np.block([[one, none], [moves, none], [G, -one]])
    upper, lower = np.concatenate([[2.0] * T, [0.7] * T, 1 - free]), np.repeat([-1.5, -0.7, -1e30], T)
    least = daqp.solve(H, np.append(2 * G.T @ (free - 0.2) + price, [0] * T), rows, upper, lower)[1]
    scenario = scream.Scenario(
        scream.Plant(0.8, 0.5, delay=delay),
        scream.QuadraticCost(1, 0.1, moves=0.3),
        unit * d,
        options={"u_min": -1.5 * unit, "u_max": 2 * unit, "du_max": 0.7 * unit},
        reference=[0.2 * unit],
        soft_limits={"x_max": unit, "violation_cost": 4},
        preview=scream.Preview(price=unit * price),
        lookahead=1,
    )
    found = costs(scream.compare(scenario, []))["clairvoyant"]
    assert found / unit**2 == pytest.approx(least + ((free - 0.2) ** 2).sum(), rel=1e-6)


@pytest.mark.parametrize("lacking", ["cvxpy", "time"])
def test_a_clairvoyant_that_ignores_the_limits_says_so(monkeypatch, lacking):
    scenario = scream.Scenario(LAG, LAG_COST, tones(300)[:, 0], options={"u_max": 0.3})
    exact = scream.compare(scenario, []).hindsight["clairvoyant"]
    if lacking == "cvxpy":
        monkeypatch.setitem(sys.modules, "cvxpy", None)
    else:
        monkeypatch.setattr(limited, "MAX_ENTRIES", 10)
    bound = scream.compare(scenario, []).hindsight["clairvoyant"]
    assert (exact.notes, exact.simulation.actions.max()) == ((), pytest.approx(0.3))
    assert "lower bound" in bound.notes[0]
    assert bound.simulation.total_cost < 0.9 * exact.simulation.total_cost


def test_your_own_controller_runs_under_any_label():
    scenario = scream.Scenario(LAG, LAG_COST, tones(300)[:, 0])
    mine = scream.LQR(LAG, LAG_COST, K=0.1)
    made = {"observer": mine, "made": lambda plant, cost, horizon: scream.LQR(plant, cost, K=30 / horizon), "a": "auto"}
    comparison = scream.compare(scenario, made, hindsight=False)
    total = costs(comparison)
    assert (list(total), mine.steps) == (["lqr", "observer", "made", "a"], 0)
    assert total["observer"] == total["made"] == scenario.simulate(mine).total_cost
    assert "observer costs" in comparison.verdict
    assert "rival" not in comparison.verdict
    for controllers, message in (
        ({"lqr": mine}, "another label"),
        ({"clairvoyant": mine}, "another label"),
        ({"x": lambda x: -x}, r"called with \(plant, cost\)"),
        ({"x": lambda plant, cost: 3}, "must return a controller"),
        ({"x": 3}, "must be a name"),
        ([mine], "a label"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            scream.compare(scenario, controllers)


def test_a_controller_that_breaks_the_limits_is_pointed_out():
    scenario = scream.Scenario(LAG, LAG_COST, tones(300)[:, 0], options={"du_max": 0.05})
    (warning,) = scream.compare(scenario, {"mine": scream.LQR(LAG, LAG_COST)}, hindsight=False).to_dict()["warnings"]
    assert warning.startswith("mine: It broke the actuator's limits")


def test_module_and_name_on_the_command_line_and_in_a_sweep(cli):
    Path("cancelling.py").write_text(MINE)
    Path("s.toml").write_text(GENERATED + "[controller]\nu_max = 1\n")
    summary = json.loads(cli("run", "s.toml", "--controller", "cancelling:Cancel", "--json")[1])
    assert (list(summary["controllers"]), summary["warnings"]) == (["lqr", "cancelling:Cancel"], [])
    Path("p.toml").write_text(
        'scenarios = ["s.toml"]\ncontrollers = [{name = "cancelling:Cancel", grid = {share = [0, 0.5]}}]'
    )
    assert "pass --controller cancelling:Cancel" in cli("sweep", "p.toml")[2]
    assert cli("sweep", "p.toml", "--controller", "cancelling:Cancel", "--workers", 1)[0] == 0
    shares = [json.loads(path.read_text())["share_of_lqr"] for path in Path("p-results/cells").iterdir()]
    assert sorted(shares) == pytest.approx(sorted([1, summary["controllers"]["cancelling:Cancel"]["share_of_lqr"]]))


def test_tuned_gpc_does_not_depend_on_where_a_tone_is_sampled():
    d = np.sin(2 * np.pi * (np.arange(2000) + 2) / 16)
    scenario = scream.Scenario(LAG, LAG_COST, d)
    totals = [
        costs(scream.compare(each, ["gpc"], hindsight=False))
        for each in (scenario, dataclasses.replace(scenario, true_plant=LAG))
    ]
    assert totals[0] == totals[1]
    assert totals[0]["gpc"] < 0.7 * totals[0]["lqr"]
    assert_allclose(contender("gpc", scenario, {"memory": 4, "step_size": 1}).controller.plant.E, 0.5**0.5, rtol=1e-3)


def test_filtered_x_is_a_row_where_there_is_noise_to_cancel():
    total = costs(scream.compare(scream.load_scenario(FIXTURES / "version-2/response.toml"), hindsight=False))
    assert total["fxlms"] < 0.2 * total["lqr"]
    assert "stable plant" in scream.compare(scream.Scenario(PLANT, COST, tones(50)), "fxlms", hindsight=False).verdict


def test_a_refuted_model_is_among_the_warnings():
    true = scream.Plant(PLANT.A, 0.5 * PLANT.B, [1, 0])
    scenario = scream.Scenario(scream.Plant(PLANT.A, PLANT.B, [1, 0]), COST, tones(600)[:, 0], true_plant=true)
    summary = scream.compare(scenario, ["auto"], hindsight=False).to_dict()
    assert summary["controllers"]["auto"]["health"]["model_fits"] is False
    assert any("0.5 times the gain" in warning for warning in summary["warnings"])


def test_default_covariances_leave_the_result_free_of_the_disturbances_units():
    def share(units):
        plant = scream.Plant([[0.9, 0.2], [0, 0.7]], [0, 1], np.diag(units), C=[[1, 0]])
        scenario = scream.Scenario(plant, COST, tones(400) / units)
        return scream.compare(scenario, ["auto"], hindsight=False).to_frame().loc["auto", "share_of_lqr"]

    assert share([1e-3, 1e4]) == pytest.approx(share([1.0, 1.0]), rel=1e-6)


def test_earnings_are_never_told_as_a_share():
    paid = scream.Scenario(LAG, LAG_COST, tones(300)[:, 0], preview=scream.Preview(price=-50), lookahead=2)
    comparison = scream.compare(paid, ["mpc"], hindsight=False)
    assert comparison.to_dict()["controllers"]["mpc"]["share_of_lqr"] is None
    assert comparison.verdict.startswith("mpc costs -")


def test_the_two_clairvoyants_agree_where_no_limit_binds():
    """One is dynamic programming, and the other a quadratic program."""
    plant, ahead = scream.Plant(0.8, 0.5, x_op=20, u_op=3), scream.Preview(price=tones(200)[:, 1])
    cost = scream.QuadraticCost(1, 0.1, moves=0.4)
    scenario = scream.Scenario(plant, cost, tones(200)[:, 0], reference=21, preview=ahead, lookahead=1)
    free = scream.compare(scenario, []).hindsight["clairvoyant"].simulation
    solved = limited.clairvoyant_within(account_of(scenario), actuator(plant, {}), free)
    assert_allclose(solved.actions, free.actions, atol=1e-6)


def test_a_convex_cost_is_compared_too():
    cost = scream.ConvexCost(lambda x, u: x @ x + 0.1 * u @ u, lambda x, u: (2 * x, 0.2 * u))
    first, second = (
        scream.compare(scream.Scenario(LAG, each, tones(60)[:, 0], base=scream.PID(0.2)), [], hindsight=False).to_dict()
        for each in (cost, LAG_COST)
    )
    assert first["verdict"] == second["verdict"]
    assert first["verdict"].startswith("Your PID costs")
