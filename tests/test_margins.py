import math

import control
import numpy as np
import pytest
from numpy.testing import assert_allclose

from scream.models.margins import margins


def loop_of(A, B, K):
    return lambda z: K @ np.linalg.solve(z[:, None, None] * np.eye(len(A)) - A, B[None])


def radius(matrix):
    return abs(np.linalg.eigvals(matrix)).max()


def regulated(seed, m):
    rng = np.random.default_rng(seed)
    A, B = rng.normal(size=(4, 4)), rng.normal(size=(4, m))
    A *= rng.uniform(0.8, 1.3) / radius(A)
    return A, B, control.dlqr(A, B, np.eye(4), np.eye(m))[0]


@pytest.mark.filterwarnings("ignore:stability_margins")
@pytest.mark.parametrize(
    ("top", "bottom", "dt"),
    [([2], [1, 3, 2, 0], 0.05), ([4], [1, 3, 3, 1], 0.2), ([3, 1], [0.1, 1, 0, 0], 0.1), ([6, 1], [1, 1, -2, 0], 0.1)],
)
def test_agrees_with_python_control(top, bottom, dt):
    system = control.c2d(control.tf(top, bottom), dt)
    ours = margins(lambda z: control.ss(system)(z, squeeze=False).transpose(2, 0, 1), dt)
    sampled = control.frd(system, np.geomspace(1e-2, 0.999 * np.pi / dt, 1500))
    gains, phases, distances, _, crossovers, _ = control.stability_margins(sampled, returnall=True)
    assert_allclose(ours.gain_up, gains[gains > 1].min(), rtol=1e-4)
    assert_allclose(ours.gain_down, gains[gains < 1].max(initial=0), rtol=1e-4)
    assert_allclose(ours.phase, abs(phases).min(), rtol=1e-4)
    assert_allclose(ours.delay, (np.radians(phases) / crossovers).min(), rtol=1e-4)
    assert_allclose(ours.peak_sensitivity, 1 / distances.min(), rtol=1e-4)


@pytest.mark.parametrize("m", [1, 2, 3])
@pytest.mark.parametrize("seed", range(6))
def test_each_margin_is_just_what_one_input_can_bear(seed, m):
    A, B, K = regulated(seed, m)
    found = margins(loop_of(A, B, K), 1)

    def worst(factor):
        return max(radius(A - B * np.where(np.arange(m) == i, factor, 1) @ K) for i in range(m))

    turn = np.exp(1j * np.radians(found.phase)) if math.isfinite(found.phase) else None
    for edge in filter(None, (found.gain_up, found.gain_down, turn)):
        assert_allclose(worst(edge), 1, atol=1e-7)
        assert all(worst(edge**share) < 1 for share in np.linspace(0, 0.999, 30))
    assert found.gain_down or worst(1e-6) < 1


@pytest.mark.parametrize("gain", [0.05, 0.11, 0.3])
def test_the_delay_margin_counts_the_steps_that_the_loop_bears(gain):
    steps = int(margins(lambda z: (gain / (z - 1))[:, None, None], 0.5).delay / 0.5)
    bearable, too_many = (abs(np.roots(np.polyadd([1, -1] + [0] * k, [gain]))).max() for k in (steps, steps + 1))
    assert bearable < 1 < too_many


def test_a_high_gain_at_the_highest_frequency_bears_no_step_of_delay():
    assert margins(lambda z: (-0.2 / (z + 0.9))[:, None, None], 1).delay <= 1
    assert abs(np.roots([1, 0.9, -0.2])).max() > 1


@pytest.mark.parametrize("damping", [1e-3, 1e-4, 1e-5])
def test_finds_a_lightly_damped_mode_between_the_points_of_any_grid(damping):
    pole = np.exp(0.7123 * (1j - damping))
    residue = -0.8 * (1 - abs(pole)) * pole  # a circle of diameter 0.8 towards -1
    found = margins(lambda z: (residue / (z - pole) + residue.conjugate() / (z - pole.conjugate()))[:, None, None], 1)
    assert_allclose([found.gain_up, found.peak_sensitivity], [1.25, 5], rtol=10 * damping)
    assert (found.phase, found.delay, found.gain_down) == (math.inf, math.inf, 0)


def test_a_long_filter_agrees_with_a_fine_fourier_transform():
    taps = np.append(0, 0.012 * np.random.default_rng(0).normal(size=512))
    found, L = margins(lambda z: np.polyval(taps[::-1], 1 / z)[:, None, None], 1), np.fft.rfft(taps, 2**22)
    assert_allclose(found.peak_sensitivity, 1 / abs(1 + L).min(), rtol=1e-5)
    assert_allclose(found.gain_up, -1 / L.real[1:][L.imag[1:] * L.imag[:-1] <= 0].min(), rtol=1e-3)


@pytest.mark.parametrize(
    ("loop", "message"),
    [
        (lambda z: z, "expected"),
        (lambda z: np.full((len(z), 1, 1), np.nan), "not finite"),
        (lambda z: 0.5 * np.sin(1e12 * z.real)[:, None, None], "jagged"),
    ],
)
def test_a_bad_response_is_explained(loop, message):
    with pytest.raises(ValueError, match=message):
        margins(loop, 1)
