"""The package's own solvers of matrix equations, against SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov

import scream
from scream.models import riccati
from scream.models.lyapunov import lyapunov, lyapunov_root
from scream.models.model import Model


@pytest.mark.parametrize("states", [4, 130])
def test_the_sum_and_its_root_solve_the_lyapunov_equation(states):
    rng = np.random.default_rng(states)
    A, C = 0.9 * np.eye(states, k=1), rng.normal(size=(2, states))
    A[-1, 0] = 1.1
    expected, (root, converged) = solve_discrete_lyapunov(A.T, C.T @ C), lyapunov_root(A, C)
    assert converged
    assert_allclose(root.T @ root, expected, atol=1e-9)
    assert_allclose(lyapunov(A, C.T @ C).total, expected, atol=1e-9)
    assert_allclose(lyapunov(A, C.T @ C, 1).total, C.T @ C + A.T @ C.T @ C @ A, atol=1e-12)


@pytest.mark.parametrize("pole", [1.0, 1.001, 50.0])
def test_a_sum_that_does_not_converge_says_so(pole):
    assert not lyapunov(np.diag([0.5, pole]), np.eye(2)).converged


@pytest.mark.parametrize("moves", [0, 0.5])
def test_a_long_impulse_response_gets_its_gain_without_dense_passes(moves, monkeypatch):
    taps = np.random.default_rng(0).normal(size=(56, 2, 2)) * np.append(0, 0.95 ** np.arange(55))[:, None, None]
    plant = scream.Plant.from_impulse_response(taps)
    plant = scream.Plant(plant.A, plant.B)
    cost = scream.QuadraticCost(np.diag(np.arange(110) < 2).astype(float), [1, 0.1], moves=moves)
    for name in ("_doubled", "_balanced", "_unbalanced"):
        monkeypatch.setattr(riccati, name, None)
    model = Model(plant, cost)
    n, joint = model.size, model.joint
    expected = solve_discrete_are(model.A, model.B, joint[:n, :n], joint[n:, n:], s=joint[:n, n:])
    assert_allclose(model.optimum[1], expected, atol=1e-9)
