"""One suite over every learner and controller."""

import copy
import pickle
import random

import numpy as np
import pytest
from cases import drive, everything, tones
from numba.core import event
from numpy.testing import assert_array_equal

import scream

INPUTS = tones(120, (0.1, 0.2, 0.3))
# A controller that is fed states which ignore its actions rightly finds its model wrong.
pytestmark = pytest.mark.filterwarnings("ignore:at step.*fell back")
each = pytest.mark.parametrize("make", everything().values(), ids=everything())


def test_the_suite_covers_every_class():
    found = {getattr(scream, name) for name in scream.__all__}
    bases = (scream.Learner, scream.Controller)
    concrete = {kind for kind in found if isinstance(kind, type) and issubclass(kind, bases)} - set(bases)
    assert concrete == {type(make()) for make in everything().values()}


@each
def test_is_deterministic_and_leaves_inputs_and_global_randomness_alone(make):
    given, before = INPUTS.copy(), pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002
    first = drive(make(), given)
    assert_array_equal(first, drive(make(), given))
    assert_array_equal(given, INPUTS)
    assert np.ptp(first, axis=0).any()
    assert pickle.dumps((np.random.get_state(), random.getstate())) == before  # noqa: NPY002


@each
@pytest.mark.parametrize("way", ["pickle", "deepcopy", "checkpoint"])
def test_a_copy_carries_on_bit_for_bit(make, way, tmp_path):
    original = make()
    drive(original, INPUTS[:61])
    scream.save(original, tmp_path / "state")
    twin = {
        "pickle": lambda: pickle.loads(pickle.dumps(original)),
        "deepcopy": lambda: copy.deepcopy(original),
        "checkpoint": lambda: scream.load(tmp_path / "state"),
    }[way]()
    assert_array_equal(drive(twin, INPUTS[61:]), drive(original, INPUTS[61:]))


@each
@pytest.mark.parametrize("bad", [[np.nan] * 3, [np.inf] * 3, [1e200] * 3, [1.0], ["a"] * 3, [1j] * 3])
def test_a_refusal_changes_nothing(make, bad):
    thing = make()
    drive(thing, INPUTS[:30])
    before = pickle.dumps(thing)
    with pytest.raises(ValueError, match=r"^(x|gradient)\b"):
        drive(thing, [np.array(bad)])
    assert pickle.dumps(thing) == before


@each
def test_takes_any_spelling_of_a_vector(make):
    whole = np.round(4 * INPUTS)
    locked = whole.copy()
    locked.flags.writeable = False
    forms = (
        whole.tolist(),
        whole.astype(int),
        whole.astype("f4"),
        whole.astype(">f8"),
        np.asfortranarray(whole),
        locked,
        whole[:, :, None],
    )
    for form in forms:
        assert_array_equal(drive(make(), form), drive(make(), whole))


@each
def test_results_are_the_callers_and_nothing_compiles_in_a_step(make):
    thing, twin = make(), make()
    with event.install_recorder("numba:compile") as compiles:
        for row in INPUTS[:9]:
            result = thing.decision if isinstance(thing, scream.Learner) else thing.step(row[:2])
            result[:] = 77
            drive(twin, [row])
            if isinstance(thing, scream.Learner):
                thing.update(row)
    assert not compiles.buffer
    assert_array_equal(drive(thing, INPUTS), drive(twin, INPUTS))
