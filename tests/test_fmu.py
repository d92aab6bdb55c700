"""FMUs under FMPy's masters, and under masters written here from the standard."""

import copy
import ctypes
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import targets
from cases import COST, GENERATED, PLANT, rollout, tones, total_cost
from numpy.testing import assert_allclose

import scream

fmpy = pytest.importorskip("fmpy")
pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
DT, X, U = 1 / 30, ["x[1]", "x[2]"], ["u[1]"]
TIMED = scream.Plant(PLANT.A, PLANT.B, dt=DT)


class Unit:
    def __init__(self, controller, folder, **options):
        self.python, self.path = controller, str(folder / "loop.fmu")
        scream.export_fmu(controller, self.path, **options)
        self.folder = fmpy.extract(self.path, str(folder / "unpacked"))
        self.description = fmpy.read_model_description(self.path)
        self.at = {variable.name: variable.valueReference for variable in self.description.modelVariables}

    def references(self, names):
        return [self.at[name] for name in names]

    def started(self, *, foresee=True, stop=None):
        slave = fmpy.instantiate_fmu(self.folder, self.description)
        slave.setupExperiment(startTime=0.0, stopTime=stop)
        slave.setBoolean([self.at["foresee"]], [foresee])
        slave.enterInitializationMode()
        slave.exitInitializationMode()
        return slave

    def closed_loop(self, record, parts):
        """The cost under `simulate_fmu`, which takes `parts` steps a period. The plant has each output's mean."""
        states, actions, outputs = [np.zeros(2)], [], [[0.0]]

        def exchange(_, recorder):
            if len(outputs) == parts:
                actions.append(np.mean(outputs, axis=0))
                states.append(PLANT.A @ states[-1] + PLANT.B @ actions[-1] + record[len(actions) - 1])
                outputs.clear()
            outputs.append(recorder.fmu.getReal(self.references(U)))
            recorder.fmu.setReal(self.references(X), list(states[-1]))
            return True

        fmpy.simulate_fmu(self.folder, stop_time=len(record) * DT, output_interval=DT / parts, step_finished=exchange)
        return total_cost(np.array(states[:-1]), np.array(actions), COST)


@pytest.fixture(scope="module")
def auto(tmp_path_factory):
    return Unit(scream.AutoScreamControl(TIMED, COST, order=8, lookahead=3), tmp_path_factory.mktemp("auto"))


@pytest.fixture(scope="module")
def lqr(tmp_path_factory):
    return Unit(scream.LQR(TIMED, COST), tmp_path_factory.mktemp("lqr"))


def python_run(unit, record):
    twin = copy.deepcopy(unit.python)
    return rollout(PLANT, lambda _, x: twin.step(x), record)


def test_it_is_valid_and_runs_with_no_arguments_and_for_long(auto, lqr):
    from fmpy.validation import validate_fmu

    assert validate_fmu(auto.path) == []
    assert fmpy.simulate_fmu(auto.path)["time"][-1] == pytest.approx(500 * DT)
    for kind, x in (("CoSimulation", 0.0), ("ModelExchange", 1.0)):
        held = fmpy.simulate_fmu(lqr.path, stop_time=5000 * DT, fmi_type=kind, start_values={"x[1]": x})
        assert held["time"][-1] == pytest.approx(5000 * DT)
        assert_allclose(held["u[1]"], -lqr.python.K[0, 0] * x)


@pytest.mark.parametrize("parts", [1, 2, 7])
def test_a_master_that_exchanges_between_steps_gets_pythons_cost_with_a_sample_of_delay(auto, lqr, parts):
    record, late = tones(200), scream.Plant(PLANT.A, PLANT.B, delay=1)
    for unit, options in ((lqr, {}), (auto, {"order": 8, "lookahead": 3, "learn_plant": False})):
        told = scream.simulate(late, type(unit.python)(late, COST, **options), record)
        expected = total_cost(told.states, np.vstack([[0], told.actions[:-1]]), COST)
        assert unit.closed_loop(record, parts) == pytest.approx(expected, rel=1e-7)


def test_with_short_steps_the_cost_is_near_pythons_with_no_delay(auto):
    record = tones(200)
    assert auto.closed_loop(record, 40) == pytest.approx(total_cost(*python_run(auto, record), COST), rel=0.02)


@pytest.mark.parametrize("interval", [0.3 * DT, DT, 7.5 * DT])
@pytest.mark.parametrize("kind", ["CoSimulation", "ModelExchange"])
def test_fmpy_gives_pythons_actions_at_any_step_size(auto, kind, interval):
    states, actions = python_run(auto, tones(60))
    table = np.array([(t * DT, *x) for t, x in enumerate(states)], [(name, float) for name in ("time", *X)])
    found = fmpy.simulate_fmu(
        auto.folder,
        stop_time=59.5 * DT,
        fmi_type=kind,
        input=table,
        output_interval=interval,
        start_values={"foresee": False},
    )
    # A row of co-simulation has the action of the step that ends there.
    samples = np.floor(found["time"] / DT + (1e-6 if kind == "ModelExchange" else -1e-6)).astype(int).clip(0)
    last = np.append(np.diff(found["time"]) > 1e-9, True)  # at an event, the row after it
    assert len(set(samples)) == 60
    assert_allclose(found["u[1]"][last], actions[samples[last], 0], atol=1e-8)


def test_a_master_may_ask_for_the_action_before_the_step_and_give_previews(auto):
    slave, python, record = auto.started(), copy.deepcopy(auto.python), tones(103)
    cells = auto.references(f"preview.disturbance[{row},{i}]" for row in (1, 2, 3) for i in (1, 2))

    def policy(t, x):
        slave.setInteger([auto.at["preview_rows.disturbance"]], [3 * (t % 2)])
        slave.setReal(cells, list(record[t : t + 3].ravel()))
        for guess in (x + 1, x):
            slave.setReal(auto.references(X), list(guess))
            u = slave.getReal(auto.references(U))
        slave.doStep(DT * t, DT)
        return np.array(u)

    def expected(t, x):
        return python.step(x, preview=scream.Preview(disturbance=record[t : t + 3]) if t % 2 else None)

    assert_allclose(*(rollout(PLANT, each, record[:100])[1] for each in (policy, expected)), atol=1e-8)


def test_a_long_step_is_lost_samples_under_the_action_that_was_held(lqr):
    slave, x = lqr.started(), np.array([1.0, -2.0])
    slave.setReal(lqr.references(X), list(x))
    slave.doStep(0, 3 * DT)
    assert_allclose(slave.getReal(lqr.references(U)), -lqr.python.K @ np.linalg.matrix_power(PLANT.A, 3) @ x)


@pytest.mark.parametrize(("now", "length"), [(DT, DT), (0, 0), (0, np.nan), (0, 11 * DT)])
def test_a_step_out_of_turn_or_past_the_stop_time_is_an_error(lqr, now, length):
    with pytest.raises(Exception, match="fmi2DoStep"):
        lqr.started(stop=10 * DT).doStep(now, length)


def test_a_state_goes_back_and_one_that_is_damaged_or_anothers_is_refused(lqr, tmp_path):
    other = Unit(scream.LQR(TIMED, scream.QuadraticCost(np.eye(2), 7)), tmp_path).started()
    slave = lqr.started()
    slave.setReal(lqr.references(X), [1.0, 2.0])
    slave.doStep(0, DT)
    saved = slave.serializeFMUstate(slave.getFMUstate())
    slave.setBoolean([lqr.at["lost"]], [True])
    slave.doStep(DT, DT)
    twin = lqr.started()
    twin.setFMUstate(twin.deSerializeFMUstate(saved))
    twin.setBoolean([lqr.at["lost"]], [True])
    twin.doStep(DT, DT)
    assert twin.getReal(lqr.references(U)) == slave.getReal(lqr.references(U)) != [0.0]
    foreign = other.serializeFMUstate(other.getFMUstate())
    assert len(foreign) == len(saved)
    for wrong in (foreign, saved[:-1], *(saved[:i] + bytes([saved[i] ^ 1]) + saved[i + 1 :] for i in (60, -30))):
        with pytest.raises(Exception, match="fmi2DeSerializeFMUstate"):
            twin.deSerializeFMUstate(wrong)
    with pytest.raises(Exception, match="fmi2SetFMUstate"):
        twin.setFMUstate(other.getFMUstate())


def test_the_sources_build_with_the_standards_headers_and_have_every_function_with_its_prefix(lqr, tmp_path):
    headers = shutil.copytree(Path(fmpy.__file__).with_name("c-code"), tmp_path / "headers")
    sources, text = Path(lqr.folder, "sources"), (headers / "fmi2Functions.h").read_text()
    files = lqr.description.buildConfigurations[0].sourceFileSets[0].sourceFiles
    pasted = "JOINED(FMI2_FUNCTION_PREFIX, name)\n#define JOINED(a, b) PASTED(a, b)\n#define PASTED(a, b) a##b"
    # FMPy's copy has been changed to leave the prefix out.
    (headers / "fmi2Functions.h").write_text(text.replace("fmi2FullName(name) name", f"fmi2FullName(name) {pasted}"))
    targets.run(sources, "cc", *targets.STRICT, f"-I{headers}", "-shared", "-fPIC", *files, "-lm")
    lines = text.splitlines()
    names = [line.split()[-1].rstrip(";") for line in lines if "FMI2_Export fmi2" in line]
    library = ctypes.CDLL(str(sources / "a.out"))
    assert len(names) > 40
    assert all(hasattr(library, f"ctl_{name}") and not hasattr(library, name) for name in names)


@pytest.mark.parametrize(("machine", "folder"), [("x86_64", "linux64"), ("aarch64", "aarch64-linux")])
def test_a_binary_is_labelled_with_its_processor(machine, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr("sys.platform", "linux")
    scream.export_fmu(scream.LQR(PLANT, COST), tmp_path / "a.fmu")
    with zipfile.ZipFile(tmp_path / "a.fmu") as archive:
        assert f"binaries/{folder}/ctl.so" in archive.namelist()


def test_the_clock_counts_seconds_whatever_the_models_unit(cli):
    Path("s.toml").write_text(GENERATED.replace("[cost]", 'time_unit = "h"\n[cost]'))
    scream.save(scream.LQR(PLANT, COST), "c.npz")
    dt = scream.load_scenario("s.toml").plant.dt
    for arguments, seconds in (["s.toml", "--controller", "lqr"], 3600 * dt), (["c.npz", "--time-unit", "ms"], 1e-3):
        assert cli("export", *arguments, "--out", "s.fmu")[0] == 0
        assert float(fmpy.read_model_description("s.fmu").defaultExperiment.stepSize) == seconds
    assert "leave out --time-unit" in cli("export", "s.toml", "--time-unit", "s")[2]
    with pytest.raises(ValueError, match="time_unit must be one of"):
        scream.export_fmu(scream.LQR(PLANT, COST), "s.fmu", time_unit="hours")
