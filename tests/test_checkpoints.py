import json
import pickle
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
from cases import CONTROLLERS, COST, FIXTURES, PLANT, drive, everything, tones
from numpy.testing import assert_allclose, assert_array_equal

import scream

STORED = FIXTURES / "version-1"
TRAINED = FIXTURES / "version-1-trained"
SELF_TUNING = {"AutoScream", "AutoScreamControl"}  # they have changed since version 1


def rewrite(path, parts=(), **changes):
    with np.load(path) as stored:
        arrays = dict(stored) | dict(parts)
    header = json.loads(arrays["header"].tobytes()) | changes
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


@pytest.mark.parametrize("name", [name for name in everything() if name not in SELF_TUNING])
def test_version_1_checkpoints_carry_on(name):
    key = name.replace(", ", "-").replace(" ", "-")
    with np.load(STORED / "continuations.npz") as expected:
        assert_allclose(drive(scream.load(STORED / f"{key}.npz"), expected["inputs"]), expected[key], atol=1e-9)


@pytest.mark.parametrize("name", everything())
def test_version_2_checkpoints_carry_on(name):
    key, folder = name.replace(", ", "-").replace(" ", "-"), FIXTURES / "version-2"
    with np.load(folder / "continuations.npz") as expected:
        assert_allclose(drive(scream.load(folder / f"{key}.npz"), expected["inputs"]), expected[key], atol=1e-7)


def test_a_version_2_checkpoint_keeps_its_plan_its_base_and_its_doubts():
    controller = scream.load(FIXTURES / "version-2/planning.npz")
    assert (controller.base.kp, len(controller.possible_plants), controller.y_max) == (0.02, 1, 3)
    with np.load(FIXTURES / "version-2/continuations.npz") as expected:
        d, x = 0.1 * expected["inputs"][:, :2], expected["planning/state"]
        run = scream.simulate(controller.plant, controller, d, initial_state=x)
        assert_allclose(run.actions, expected["planning/actions"], atol=1e-7)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("version-2-trained/[A-Z]*.npz")), ids=lambda path: path.stem)
def test_long_trained_version_2_checkpoints_carry_on(path):
    thing = scream.load(path)
    with np.load(path.with_name("continuations.npz")) as stored:
        rows = stored["inputs"]
        if isinstance(thing, scream.Learner):
            found = scream.play(thing, scream.SquaredLoss(rows, rows[:, 0])).decisions
        else:
            d, x = rows[:, : thing.plant.E.shape[1]], stored[f"{path.stem}/state"]
            forecast = rows[:, :1] if getattr(thing, "forecasts", 0) else None
            found = scream.simulate(thing.plant, thing, d, initial_state=x, forecast=forecast).actions
        assert_allclose(found, stored[path.stem], atol=1e-7)


@pytest.mark.parametrize("setting", ["plain", "limits", "reference", "sensors", "all"])
@pytest.mark.parametrize("name", CONTROLLERS)
def test_long_trained_version_1_checkpoints_carry_on(name, setting):
    key = f"{name}-{setting}"
    with pytest.warns(scream.ScreamWarning, match="earlier form") if name in SELF_TUNING else nullcontext():
        controller = scream.load(TRAINED / f"{key}.npz")
    with np.load(TRAINED / "continuations.npz") as stored:
        run = scream.simulate(controller.plant, controller, stored["disturbance"], initial_state=stored[f"{key}/state"])
        if name in SELF_TUNING:
            assert run.total_cost < 1.05 * stored[f"{key}/cost"]
        else:
            assert_allclose(run.actions, stored[f"{key}/actions"], atol=1e-9)


def test_the_first_self_tuning_controller_keeps_its_place_and_its_limits():
    with pytest.warns(scream.ScreamWarning, match="earlier form"):
        controller = scream.load(STORED / "AutoScreamControl.npz")
    with np.load(STORED / "AutoScreamControl.npz") as stored:
        assert controller.steps == stored["state/loop/now/steps"] > 0
        assert_array_equal(controller.state, stored["state/loop/state"])
    assert controller.u_max == 9


def test_every_option_survives(tmp_path):
    plant = scream.Plant(
        PLANT.A, PLANT.B, C=[1, 0], delay=1, x_op=[3, 0], u_op=1, sensor_covariance=0.1, inputs=["é=1"]
    )
    original = scream.AutoScreamControl(
        plant, scream.QuadraticCost(np.eye(2), 1, [0.1, 0]), u_max=4, du_max=3, K=[0.4, 1.2], forecasts=1
    )
    first = scream.simulate(plant, original, tones(300), reference=5, forecast=tones(300)[:, 0])
    original.take_over()
    scream.save(original, tmp_path / "state.npz")
    twin = scream.load(tmp_path / "state.npz")
    assert twin.plant.inputs == ("é=1",)
    assert_array_equal(
        *(scream.simulate(plant, each, tones(99), initial_state=first.final_state).actions for each in (original, twin))
    )


def test_a_later_algorithm_carries_on_from_the_history(tmp_path, monkeypatch):
    d, controller, learner = tones(3200), scream.AutoScreamControl(PLANT, COST), scream.AutoScream(scream.Ball(2, 1))
    x = scream.simulate(PLANT, controller, d[:3000]).final_state
    drive(learner, d[:50])
    scream.save(controller, tmp_path / "controller")
    scream.save(learner, tmp_path / "learner")
    for kind in (scream.AutoScreamControl, scream.AutoScream):
        monkeypatch.setattr(kind, "_REVISION", 99)
    with pytest.warns(scream.ScreamWarning, match="earlier form"):
        later, later_learner = scream.load(tmp_path / "controller"), scream.load(tmp_path / "learner")
    assert later.steps == 3000
    assert_array_equal(later_learner.decision, learner.decision)
    ours, exact = (scream.simulate(PLANT, each, d[3000:], initial_state=x).total_cost for each in (later, controller))
    assert ours == pytest.approx(exact, rel=0.03)


def test_functions_are_given_again(tmp_path):
    cost = scream.ConvexCost(COST.value, COST.gradient)
    original = scream.GPC(PLANT, cost, memory=2, step_size=1e-3)
    drive(original, tones(9))
    scream.save(original, tmp_path / "state")
    with pytest.raises(ValueError, match=r"pass cost=\.\.\."):
        scream.load(tmp_path / "state")
    assert_array_equal(drive(scream.load(tmp_path / "state", cost=cost), tones(9)), drive(original, tones(9)))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-300]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(b"scream-checkpoint", b"scream-checkpoinT")),
            "damaged",
        ),
        (lambda path: np.savez(path, A=np.eye(2)), "not a checkpoint"),
        (lambda path: np.savez(path, header=np.array([{}], object)), "not a checkpoint"),
        (lambda path: rewrite(path, version=4), "newer"),
        (lambda path: rewrite(path, revisions={"algorithm": 99, "loop": 3}), "newer"),
        (lambda path: rewrite(path, {"state/loop/action": np.zeros(2)}), "damaged"),
        (lambda path: rewrite(path, {"state/loop/action": np.array([np.nan])}), "damaged"),
        (lambda path: rewrite(path, {"state/loop/sensing/gaps": np.zeros(2)}), "damaged"),
        (lambda path: rewrite(path, object={"class": "simulate", "options": {}}), "does not have"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, spoil, message):
    path = tmp_path / "state.npz"
    scream.save(scream.LQR(PLANT, COST), path)
    spoil(path)
    with pytest.raises(ValueError, match=rf"state\.npz.*{message}"):
        scream.load(path)


def test_a_kill_during_a_save_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "state.npz"
    scream.save(scream.AutoScream(scream.Ball(2, 1)), path)
    before = path.read_bytes()
    script = (
        "import os, sys, numpy, scream\n"
        "numpy.savez = lambda file, **arrays: (file.write(b'half'), file.flush(), os.kill(os.getpid(), 9))\n"
        "scream.save(scream.load(sys.argv[1]), sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == -9
    assert path.read_bytes() == before


def test_no_flipped_bit_loads_a_wrong_state(tmp_path):
    path, original, refused = tmp_path / "state.npz", scream.GradientDescent(scream.Ball(3, 1), step_size=0.1), 0
    drive(original, np.eye(3))
    scream.save(original, path)
    sound = path.read_bytes()
    for at in range(0, len(sound), 7):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :])
        try:
            assert pickle.dumps(scream.load(path)) == pickle.dumps(original)
        except ValueError as error:
            refused += "state.npz" in str(error) or pytest.fail(str(error))
    assert refused > len(sound) / 14


@pytest.mark.parametrize("make", everything().values(), ids=everything())
def test_unpickling_from_read_only_buffers(make):
    original, buffers, inputs = make(), [], tones(9, (0.1, 0.2, 0.3))
    drive(original, inputs)
    frame = pickle.dumps(original, 5, buffer_callback=buffers.append)
    twin = pickle.loads(frame, buffers=[bytes(each.raw()) for each in buffers])
    assert_array_equal(drive(twin, inputs), drive(original, inputs))


def test_an_archive_that_would_unpack_past_the_limit_is_refused(tmp_path, monkeypatch):
    scream.save(scream.AutoScreamControl(PLANT, COST), tmp_path / "whole.npz")
    with np.load(tmp_path / "whole.npz") as stored:
        np.savez_compressed(packed := tmp_path / "packed.npz", **stored)
    assert scream.load(packed).steps == 0
    monkeypatch.setattr("scream.files.checkpoints._MAX_BYTES", packed.stat().st_size)
    with pytest.raises(ValueError, match="not a checkpoint"):
        scream.load(packed)
