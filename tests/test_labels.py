"""Labelled and masked arguments."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from cases import COST, PLANT

import scream

NAMED = scream.Plant(PLANT.A, PLANT.B, states=["T [K]", "t"], disturbances=["slip", "wind"])


def action(x):
    return scream.LQR(NAMED, COST).step(x)[0]


def cost(disturbance):
    return scream.simulate(NAMED, scream.LQR(NAMED, COST), disturbance).total_cost


@pytest.mark.parametrize(
    "x",
    [
        pd.Series({"t": 2, "T [K]": 1}),
        pd.Series({"t": 2, "other": 7, "T": 1}),
        pd.DataFrame({"t": [2], "t_[k]": [1]}),
        pd.Series({"t": 2, "T [K]": 1}).to_frame(),
        pd.Series([1, 2]),
        pd.Series({"a": 1, "b": 2}),
    ],
)
def test_a_state_is_matched_by_name_or_else_by_position(x):
    assert action(x) == action([1, 2])


def test_labels_that_match_in_part_are_never_taken_in_silence():
    frame = pd.DataFrame([[1.0, 0], [0, 3], [0, 0]])
    with pytest.raises(ValueError, match="labelled wind, slp, with no 'slip'"):
        cost(frame.set_axis(["wind", "slp"], axis=1))
    with pytest.warns(scream.ScreamWarning, match="no 'slip', so it is read in order"):
        assert cost(frame.set_axis(["slp", "wind"], axis=1)) == cost(frame)
    with pytest.raises(ValueError, match="2 labels 'wind'"):
        cost(frame.set_axis(["wind", "wind"], axis=1))
    with pytest.raises(ValueError, match=r"no 'T \[K\]'"):
        action(pd.Series({"t": 2, "T [F]": 1}))
    assert cost([pd.Series({"wind": wind, "slip": slip}) for slip, wind in frame.to_numpy()]) == cost(frame)


def test_a_mask_is_never_dropped():
    masked = np.ma.masked_equal([[1.0, 0], [-999, 3]], -999)
    for disturbance in (masked, list(masked), [list(row) for row in masked]):
        with pytest.raises(ValueError, match="disturbance has masked entries"):
            cost(disturbance)
    assert cost(list(np.ma.array(masked.filled(0)))) == cost(masked.filled(0))


def test_too_many_rows_are_refused_before_they_are_copied():
    controller, disturbance = scream.LQR(NAMED, COST), np.broadcast_to(0.0, (20_000_001, 2))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="20,000,001 rows"):
            scream.simulate(NAMED, controller, disturbance)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
