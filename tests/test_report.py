import html
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from cases import COST, PLANT, tones

import scream
from scream.studies import charts

TITLE = '<script>document.title = "ran"</script> & $x^$'


@pytest.fixture(scope="module")
def comparison():
    plant = scream.Plant(PLANT.A, PLANT.B, states=["<b>$a_$", "速度"])
    return scream.compare(scream.Scenario(plant, COST, tones(1500), TITLE, {"u_min": -3, "u_max": 3}))


def test_the_page_renders_in_chromium_and_text_stays_text(comparison, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("needs Chromium on the PATH")
    comparison.report(tmp_path / "r.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run"
    flags += " --disable-background-networking --disable-component-update --disable-sync"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        (tmp_path / "r.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert f"<h1>{html.escape(TITLE, quote=False)}</h1>" in page
    assert page.index("auto saves") < page.index("<table") < page.index("<img")
    assert re.findall(r'(?:src|srcset|href)="(.{22})', page) == ["data:image/png;base64,"] * 14
    assert f"scream-control {scream.__version__}" in page


def test_the_page_has_what_an_engineer_decides_from(comparison, tmp_path):
    comparison.report(tmp_path / "r.html")
    page, auto = (tmp_path / "r.html").read_text("utf-8"), comparison.controllers["auto"]
    run, after, before = auto.simulation, auto.controller.margins(), auto.controller.margins(adapted=False)
    error, u = run.states[:, 1], run.actions[:, 0]
    for row, figures, digits in (
        ("auto", [np.sqrt(np.mean(error**2)), abs(error).max()], 4),
        ("auto", [np.sqrt(np.mean(u**2)), abs(u).max(), abs(np.diff(u, prepend=0)).sum()], 4),
        ("K alone", [before.gain_up, before.gain_down, before.phase, before.delay, before.peak_sensitivity], 3),
        ("after learning", [after.gain_up, after.gain_down, after.phase, after.delay, after.peak_sensitivity], 3),
    ):
        assert f">{row}</th>" + "".join(f"<td>{each:.{digits}g}</td>" for each in figures) in page


def test_the_close_up_is_of_the_worst_stretch():
    d = tones(2000)
    d[1234] = 40
    shocked = scream.compare(scream.Scenario(PLANT, COST, d), [], hindsight=False)
    steps = charts.signals_and_actions(shocked, close_up=True).axes[0].lines[0].get_xdata()
    assert len(steps) == charts.CLOSE_UP_STEPS
    assert steps[20] < 1235 < steps[-20]


@pytest.mark.parametrize(("noise", "scale"), [(0.01, "log"), (1, "linear")])
def test_a_cost_that_lqrs_would_dwarf_is_drawn_on_a_logarithmic_axis(noise, scale):
    plant, cheap = scream.Plant(0.9, 1), scream.QuadraticCost(1, 1e-4)
    compared = scream.compare(scream.Scenario(plant, cheap, tones(5000, [0.1], noise=noise)), ["auto"], hindsight=False)
    assert charts.costs(compared).axes[0].get_yscale() == scale


def test_a_million_steps_stay_small_and_keep_their_peaks(tmp_path):
    d = np.random.default_rng(0).normal(size=(1_000_000, 2))
    d[654_321] = 300
    long = scream.compare(scream.Scenario(PLANT, COST, d), ["lqr"], hindsight=False)
    long.report(tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_size < 5e6
    drawn, states = (
        charts.signals_and_actions(long).axes[0].lines[0].get_ydata(),
        long.controllers["lqr"].simulation.states,
    )
    assert len(drawn) < 2100
    assert (drawn.min(), drawn.max()) == (states[:, 0].min(), states[:, 0].max())


def test_results_display_in_a_notebook(comparison):
    assert "auto saves" in comparison._repr_html_()
    assert "&lt;b&gt;" in comparison.controllers["auto"].simulation._repr_html_()
    assert comparison.to_frame().loc["lqr", "share_of_lqr"] == 1


@pytest.mark.parametrize(("R", "shown"), [(1e-4, True), (1e-9, False)])
def test_a_curve_in_the_legend_is_drawn_or_said_to_be_below_the_axis(R, shown):
    scenario = scream.Scenario(
        scream.Plant(0.9, 1, delay=1), scream.QuadraticCost(1, R), tones(5000, [0.1], noise=0.01)
    )
    scenario.disturbance[:2] = 0
    panel = charts.costs(scream.compare(scenario, ["auto"])).axes[0]
    line = next(line for line in panel.lines if line.get_label().startswith("clairvoyant"))
    assert (line.get_ydata()[-1] > panel.get_ylim()[0]) == shown
    assert line.get_label().endswith("(below the axis)") != shown
