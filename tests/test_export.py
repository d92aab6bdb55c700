"""Exported C and FMUs act as the controllers that they came from: on the host, and on an emulated Cortex-M."""

import copy
import json
import re
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import targets
from cases import CONTROLLERS, COST, GENERATED, PLANT, rollout, tones, total_cost
from numpy.testing import assert_allclose, assert_array_equal
from targets import built

import scream

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
LIMITS = {"u_min": -0.5, "u_max": 0.5, "du_max": 0.3}
REFUSED = -1
HOSTILE = 'a */ #error "x" /* <b>&amp; ??/ {{ 7 * 7 }} \\'


def trained(make=scream.AutoScreamControl, **options):
    controller = make(PLANT, COST, **options)
    scream.simulate(PLANT, controller, 0.3 * tones(400))
    return controller


def test_every_input_and_the_health_are_reachable_from_c(tmp_path):
    soft = {"x_min": -1.0, "x_max": 1.0, "violation_cost": [5, 0]}
    python = scream.AutoScreamControl(PLANT, COST, **LIMITS, **soft, lookahead=4, forecasts=1)
    record = 0.3 * tones(304)
    scream.simulate(PLANT, python, record[:100], forecast=record[:100, :1])
    _, make = built(python, tmp_path)
    c, other, x = make(), make(), python.state
    for t in range(300):
        given, reading = {"forecast": record[t, :1]}, x.copy()
        c.call("set_forecast", record[t, :1])
        if 40 <= t < 60:
            given["reference"] = [0.01 * t, 0.0]
            c.call("set_reference", given["reference"])
        if t % 50 == 7:
            given["last_action"] = [0.1]
            c.call("set_applied", [0.1])
        if t == 90:
            python.take_over(5)
            c.call("take_over", 5)
        if t >= 150 and t % 3:
            rows = {"disturbance": record[t : t + 4], "price": [[0.1], [0.2]], "reference": [[0.2, 0.0]] * 3}
            rows |= {"x_min": [[-0.5, -np.inf]], "x_max": [[0.8, np.inf], [0.6, np.inf]]}
            given["preview"] = scream.Preview(**rows)
            assert all(c.call(f"preview_{part}", values, len(values)) == 0 for part, values in rows.items())
        if t == 70:
            reading = [x[0], None]
            c.call("set_absent", 1)
        other.step(-x)
        u = python.step(None if t == 30 else reading, **given)
        assert_allclose(c.step(None if t == 30 else x), u, atol=1e-6, err_msg=f"step {t}")
        x = PLANT.A @ x + PLANT.B @ u + record[t]

    names = re.findall(r"CTL_HEALTH_(\w+),", (tmp_path / "ctl.h").read_text())
    figures, health = np.zeros(len(names)), python.health
    c.call("health", figures)
    found = dict(zip(map(str.lower, names), figures, strict=True))
    for name in ("saving", "authority", "budget_left", "limits_binding", "preview_trust"):
        assert found[name] == pytest.approx(getattr(health, name), rel=1e-5, abs=1e-6), name
    assert (found["least_saving"], found["most_saving"]) == pytest.approx(health.saving_range, abs=1e-6)
    assert found["model_fits"] == (-1 if health.model_fits is None else health.model_fits)

    before, u = c.memory.copy(), np.full(1, 7.0)
    for call in (
        ("step", [np.nan, 0], u),
        ("set_reference", [np.inf, 0]),
        ("set_applied", [np.nan]),
        ("resume", [np.nan]),
        ("set_forecast", [1e200]),
        ("set_absent", 2),
        ("take_over", 0),
        ("preview_price", np.zeros(5), 5),
        ("preview_x_max", [np.nan, 0], 1),
        ("sensor_fault", -1),
        ("actuator_failed", 1),
    ):
        assert c.call(*call) == REFUSED, call
    assert_array_equal(c.memory, before)
    assert u == 7.0


@pytest.mark.parametrize("name", ["LQR", "ScreamControl"])
def test_the_self_test_passes_and_can_fail_and_the_example_runs(name, tmp_path):
    options = {"C": [[1, 0]], "delay": 1, "u_op": [3.0]} if name == "LQR" else {}
    plant = scream.Plant(PLANT.A, PLANT.B, **options)
    controller = CONTROLLERS[name](plant, COST, u_min=-9, u_max=9)
    scream.simulate(plant, controller, tones(200))
    scream.export_c(controller, tmp_path, name="pump")

    def run(program):
        targets.run(tmp_path, "cc", *targets.STRICT, "pump.c", f"examples/pump_{program}.c", "-lm", "-o", program)
        return targets.run(tmp_path, f"./{program}")

    assert run("selftest").startswith("passed")
    assert "step  900" in run("example")
    text, changed = re.subn(r"(loop_K\[\d+\] = \{[^;]*?\d\.\d\d)", r"\g<1>99", (tmp_path / "pump.c").read_text())
    assert changed == 1
    (tmp_path / "pump.c").write_text(text)
    with pytest.raises(RuntimeError, match="FAILED"):
        run("selftest")


def test_after_a_pause_a_jump_of_the_state_is_no_disturbance_and_makes_no_bump(tmp_path):
    observer, x = scream.DisturbanceObserver(PLANT, COST, bandwidth=0.01), np.array([50.0, 0.0])
    observer.step([0, 0])
    _, make = built(observer, tmp_path)
    told, untold = make(), make()
    told.call("resume", [0.3])
    assert_allclose(told.step(x), [0.3])
    assert_allclose(untold.step(x), observer.step(x))
    for _ in range(80):
        x = PLANT.A @ x + PLANT.B @ (told.step(x) if _ else [0.3])
    assert abs(x).max() < 1e-6  # an observer that had taken the jump in would still hold half of it


def test_an_export_starts_from_the_plant_that_was_learnt_and_falls_back_when_the_actuator_dies(tmp_path):
    plant = scream.Plant.unknown(inputs=1, outputs=1)
    python = scream.AutoScreamControl(
        plant, scream.QuadraticCost.on_outputs(plant, 1, 0.1), base=scream.PID(0.3, 0.03), order=8
    )
    with pytest.raises(ValueError, match="still unknown"):
        scream.export_c(python, tmp_path)
    record, x, queue = tones(3600, [0.1], noise=0.1)[:, 0], 0.0, [0.0, 0.0]
    for t, d in enumerate(record):
        if t == 3000:
            assert python.learnt.plant is not None
            export, make = built(python, tmp_path)
            c, python = make(), export.controller
        u = python.step([x]) if t < 3000 else c.step([x])
        if 3000 <= t < 3200:
            assert_allclose(u, python.step([x]), atol=1e-8)
            assert c.call("actuator_failed", 0) == 0
        queue.append(u[0])
        x = 0.9 * x + 0.5 * queue.pop(0) * (t < 3200) + d
    assert c.call("actuator_failed", 0) == 1
    targets.run(tmp_path, "cc", "ctl.c", "examples/ctl_selftest.c", "-lm")
    assert targets.run(tmp_path, "./a.out").startswith("passed")


@pytest.mark.parametrize("effort", [4, 8, 9])
def test_the_self_test_passes_in_single_precision_behind_a_slow_filter(effort, tmp_path, cli):
    """Round-off must not pass for an operator, nor move the step at which learning resumes after the lost sample."""
    cli("examples", "step-test")
    cli("identify", "step-test.csv", "--inputs=valve", "--outputs=temperature", "--time=time", "--pid=kp=2.5,ti=60")
    controller = scream.load_scenario("step-test.toml").controller()
    controller.update(effort=effort, order=32, u_min=0, u_max=100)
    scream.export_c(controller, tmp_path / "c", precision="single")
    targets.run(tmp_path / "c", "cc", "ctl.c", "examples/ctl_selftest.c", "-lm")
    assert targets.run(tmp_path / "c", "./a.out").startswith("passed")


def test_a_frozen_export_keeps_its_filter(tmp_path):
    controller = trained(order=32)
    export, make = built(controller, tmp_path, frozen=True)
    c, twin, record = make(), copy.deepcopy(export.controller), 0.3 * tones(300, seed=2)
    states, actions = rollout(PLANT, lambda _, x: c.step(x), record)
    assert_allclose(actions, rollout(PLANT, lambda _, x: twin.step(x), record)[1], atol=1e-9)
    assert twin.weights == controller.weights
    assert total_cost(states, actions, COST) < 0.8 * scream.simulate(PLANT, scream.LQR(PLANT, COST), record).total_cost
    assert "lattices_fit" not in (tmp_path / "ctl.c").read_text()
    scream.simulate(PLANT, controller, record)
    assert twin.weights != controller.weights  # the original still learns


def test_names_and_titles_stay_text(cli):
    Path("s.toml").write_text(
        f"title = {json.dumps(HOSTILE + chr(10) + '#error')}\n"
        + GENERATED.replace("[cost]", f'states = [{json.dumps(HOSTILE)}, "b"]\n[cost]')
    )
    for out in ("c", "s.fmu"):
        status, _, errors = cli("export", "s.toml", "--controller", "lqr", "--out", out)
        assert status == 0, errors
    targets.run("c", "cc", *targets.STRICT, "-c", "ctl.c")
    assert Path("c/ctl.h").read_text().count("{{ 7 * 7 }}") == 2
    with zipfile.ZipFile("s.fmu") as archive:
        assert ElementTree.fromstring(archive.read("modelDescription.xml")).get("description") == f"{HOSTILE} #error"


def test_the_command_exports_a_checkpoint_with_what_it_has_learnt(cli, tmp_path):
    scream.save(trained(CONTROLLERS["ScreamControl"]), "state.npz")
    status, output, errors = cli("export", "state.npz", "--name", "fan", "--memory", "64kB", "--json")
    assert status == 0, errors
    assert all(Path(file).is_file() for file in json.loads(output)["files"])
    assert "after 400 steps" in (tmp_path / "fan/fan.h").read_text()
    for flags, problem in (["--memory", "lots"], "--memory must be"), (["--fresh"], "for a scenario"):
        status, _, errors = cli("export", "state.npz", *flags)
        assert status != 0
        assert problem in errors


@pytest.mark.parametrize(
    ("more", "held", "free"), [("", 40, True), ("[controller]\nu_max = 9\n[reference]\noffset = 42\n", 42, False)]
)
def test_an_export_states_its_set_point_a_lack_of_limits_and_its_cost_against_the_base(cli, more, held, free):
    Path("s.toml").write_text(
        'version = 2\n[plant]\ntime = "discrete"\nA = 0.9\nB = 1\nx_op = 40\n[cost]\nQ = 1\nR = 1\n[base]\nkp = 0.1\n'
        f"{more}[disturbance]\nvalues = [1, -2, 3]\nrepeat = true\nsteps = 50\n"
    )
    costs = json.loads(cli("run", "s.toml", "--json", "--controller", "hinf")[1])["controllers"]
    output = cli("export", "s.toml", "--controller", "lqr")[1]
    for text in (output, Path("ctl/ctl.md").read_text()):
        assert f"its set point is {held}." in text
        assert ("Nothing limits input 0." in text) == free
        assert f"{costs['lqr']['total_cost'] / costs['base']['total_cost']:.3f} of your controller's" in text


def test_a_yardstick_that_diverges_stops_no_export_and_a_controller_that_does_is_not_written(cli):
    Path("s.toml").write_text(
        'version = 2\n[plant]\ntime = "discrete"\nA = 0.9\nB = 1\n[true_plant]\nB = -1\n[cost]\nQ = 1\nR = 0.01\n'
        "[base]\nkp = 0.01\n[disturbance]\nvalues = [1, -2, 3]\nrepeat = true\nsteps = 600\n"
    )
    status, _, errors = cli("export", "s.toml", "--controller", "lqr")
    assert (status, "diverged" in errors, Path("ctl").exists()) == (2, True, False)
    status, output, errors = cli("export", "s.toml", "--controller", "base", "--json")
    assert status == 0, errors
    assert json.loads(output)["total_cost"].keys() == {"base", "exported"}


class OwnStep(scream.LQR):
    def step(self, x):
        return 2 * super().step(x)


@pytest.mark.parametrize(
    ("make", "options", "problem"),
    [
        (lambda: scream.LQR(PLANT, COST), {"name": "my pump"}, "C identifier"),
        (lambda: scream.LQR(PLANT, COST), {"name": "../up"}, "C identifier"),
        (lambda: scream.LQR(PLANT, COST), {"name": "math"}, "already means something"),
        (lambda: scream.LQR(PLANT, COST), {"precision": "half"}, "precision must be"),
        (lambda: scream.LQR(PLANT, COST), {"memory": 100}, "the least that this controller fits is memory = "),
        (lambda: scream.LQR(PLANT, COST), {"frozen": True}, "for an AutoScreamControl"),
        (lambda: scream.LQR(PLANT, COST, u_max=1e60), {"precision": "single"}, "beyond single"),
        (lambda: OwnStep(PLANT, COST), {}, "your own Python"),
        (
            lambda: scream.LQR(PLANT, scream.ConvexCost(lambda x, u: x @ x + u @ u, lambda x, u: (2 * x, 2 * u))),
            {},
            "ConvexCost",
        ),
    ],
)
def test_what_cannot_be_exported_is_refused_and_nothing_is_written(make, options, problem, tmp_path):
    controller = make()
    for export, path in (scream.export_c, "out"), (scream.export_fmu, "out.fmu"):
        with pytest.raises(ValueError, match=problem):
            export(controller, tmp_path / path, **options)
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_leaves_the_folder_as_it_was(tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    scream.export_c(scream.LQR(PLANT, COST), tmp_path / "old")
    before = contents()
    for folder in ("old", "new"):
        calls = iter(range(4))

        def fsync(_, calls=calls):
            if next(calls, None) is None:
                raise OSError("No space left on device")

        monkeypatch.setattr("os.fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            scream.export_c(scream.LQR(PLANT, COST, u_max=1), tmp_path / folder)
        assert contents() == before
    assert not (tmp_path / "new").exists()


def test_a_file_of_the_users_is_never_replaced(tmp_path):
    (tmp_path / "ctl.c").write_text("mine")
    with pytest.raises(FileExistsError, match="not written by an export"):
        scream.export_c(scream.LQR(PLANT, COST), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
