import control
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from scream.models.conversions import realise

Z = np.exp(1j * np.geomspace(1e-3, 3, 40))
SYSTEMS = {
    "lag": ([2], [5, 1], 1, 1),
    "lead": ([3, 1], [1, 2], 0.1, 1),
    "double integrator": ([1], [1, 0, 0], 0.1, 2),
    "unstable": ([1, 3], [1, 0, -4], 0.05, 2),
    "undamped": ([4], [1, 0, 4], 0.3, 2),
    "inverse response": ([-4, 1], [6, 5, 1], 0.5, 2),
    "cancelled pole": (np.poly([-1, -3]), np.poly([-1, -2, -5]), 0.1, 2),
    "cancelled integrator": ([1, 0], [1, 1, 0], 0.1, 1),
    "eight equal lags": ([1], np.poly([-1] * 8), 0.2, 8),
    "stiff": ([1e3], np.poly([-1e-2, -1, -1e2]), 0.01, 3),
    "disk drive": ([4e17], np.polymul([1, 0, 0], [1, 600, 9e8]), 2e-5, 4),
    "slow and integrating": ([1e-9], np.poly([0, -1e-4, -1e-3]), 60, 3),
}


def at(system, z):
    A, B, C, D, delay = system
    return (C @ np.linalg.solve(z[:, None, None] * np.eye(len(A)) - A, B[None]) + D) * z[:, None, None] ** -delay


def step_response(system, steps, column=0):
    A, B, C, D, delay = system
    u = np.zeros((steps, B.shape[1]))
    u[delay:, column] = 1
    return signal.dlsim((A, B, C, D, 1), u)[1]


def exact_step(top, bottom, times):
    return np.array([signal.step((top, bottom), T=[0, t])[1][1] if t > 0 else 0.0 for t in times])


@pytest.mark.parametrize("name", SYSTEMS)
def test_agrees_with_python_control_in_the_fewest_states(name):
    top, bottom, dt, order = SYSTEMS[name]
    ours = realise(top, bottom, dt=dt)
    theirs = control.c2d(control.ss(control.tf(top, bottom)), dt)(Z)
    assert_allclose(at(ours, Z)[:, 0, 0], theirs, rtol=1e-6, atol=1e-12 * abs(theirs).max())
    assert (len(ours.A), ours.delay) == (order, 0)
    assert np.linalg.norm(ours.A, 2) < 3


@pytest.mark.parametrize("name", ["lag", "lead", "double integrator", "unstable", "inverse response"])
@pytest.mark.parametrize("steps", [0.25, 2.6, 7.999])
def test_part_of_a_step_of_dead_time_is_exact(name, steps):
    top, bottom, dt, order = SYSTEMS[name]
    ours = realise(top, bottom, dt=dt, dead_time=steps * dt)
    expected = exact_step(top, bottom, dt * (np.arange(30) - steps))
    assert_allclose(step_response(ours, 30)[:, 0], expected, rtol=1e-8, atol=1e-11)
    assert (len(ours.A), ours.delay) == (order + 1, int(steps))
    assert not ours.D.any()


def test_a_whole_dead_time_costs_no_state_despite_round_off():
    system = realise(1, [1, 1], dt=0.1, dead_time=0.3)
    assert (len(system.A), system.delay) == (1, 3)


def test_a_column_with_four_dead_times_and_outputs_in_far_different_units():
    gains, lags = np.array([[12.8, -18.9], [6.6e-13, -19.4e-13]]), np.array([[16.7, 21], [10.9, 14.4]])
    late = np.array([[1.2, 3], [7, 3.5]])
    ours = realise(gains[..., None], [[[lag, 1] for lag in row] for row in lags], dt=1, dead_time=late)
    for j in range(2):
        expected = 1 - np.exp(-np.maximum(np.arange(60)[:, None] - late[:, j], 0) / lags[:, j])
        assert_allclose(step_response(ours, 60, j) / gains[:, j], expected, atol=1e-9)
    assert ours.delay == 1


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("discrete", [False, True])
def test_entries_that_share_poles_share_states(seed, discrete):
    rng = np.random.default_rng(seed)
    A, B, C, D = (rng.normal(size=shape) for shape in ((4, 4), (4, 2), (3, 4), (3, 2)))
    given = control.ss(A / 2, B, C, D, 0.2 if discrete else 0)
    ratio = control.tf(given)
    ours = realise(ratio.num, ratio.den, dt=0.2, discrete=discrete)
    assert len(ours.A) == 4
    assert_allclose(at(ours, Z), (given if discrete else control.c2d(given, 0.2))(Z).transpose(2, 0, 1), rtol=1e-7)


@pytest.mark.parametrize(
    ("top", "bottom", "order", "delay"),
    [([1], [1, -0.5, 0, 0, 0], 1, 3), ([2], [1, 0, 0], 1, 1), ([1, 2, 3], [1, 0, 0], 2, 0), ([1, 0], [2, -1], 1, 0)],
)
def test_poles_at_zero_become_dead_time(top, bottom, order, delay):
    ours = realise(top, bottom, dt=1, discrete=True)
    assert (len(ours.A), ours.delay) == (order, delay)
    assert_allclose(at(ours, Z)[:, 0, 0], np.polyval(top, Z) / np.polyval(bottom, Z))


def test_scipys_rows_are_outputs_and_a_gain_has_no_states():
    given = signal.TransferFunction([[0, 1], [1, 0]], [1, 3, 2])
    expected = signal.dstep(given.to_ss().to_discrete(0.1), n=20)[1][0]
    assert_allclose(step_response(realise(given.num, given.den, dt=0.1), 20), expected, atol=1e-12)
    gain = realise(3, 2, dt=1)
    assert (gain.A.shape, gain.D.tolist()) == ((0, 0), [[1.5]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"numerator": [1, 2, 3]}, "degree 2 over a denominator of degree 1"),
        ({"numerator": [0]}, "numerator is zero"),
        ({"denominator": [0, 0]}, "denominator is zero"),
        ({"numerator": [1, np.nan]}, r"numerator\[1\] is nan"),
        ({"numerator": [[[1], [1]], [[1]]]}, "one for each input"),
        ({"numerator": [[[1], [1]]], "denominator": [[[1, 1]], [[1, 2]]]}, "expected the same"),
        ({"dead_time": -1}, "at least 0"),
        ({"dead_time": [1, 2]}, "dead_time has shape"),
        ({"dead_time": 0.5, "discrete": True}, "between steps"),
        ({"denominator": [1, -1e4]}, "overflows"),
        ({"numerator": [[[1], [1]]], "dead_time": [0, 1e9]}, "dead times differ"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        realise(**{"numerator": [1], "denominator": [1, 1], "dt": 1} | arguments)
