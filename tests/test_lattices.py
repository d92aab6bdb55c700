"""A lattice's paths and gains are those of its autoregression, written out as a matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from scream._compile import bind
from scream.control.adaptive.predict import lattices


@pytest.mark.parametrize("horizon", [1, 6, 19])
@pytest.mark.parametrize("order", [1, 2, 3, 7, 20])
def test_paths_and_gains_follow_the_powers_of_the_transition(order, horizon):
    random = np.random.default_rng(order)
    response = random.normal(size=(1, horizon, 2))
    bank = lattices.lattices([lattices.Design(order, 50, 0.0, 16)], response)
    k = bank.reflections[0] = random.uniform(-0.9, 0.9, order)
    bank.backward[0] = random.normal(size=order)
    # With no error left, the forward error of stage s is what the stages from s on predict.
    forward = np.triu(np.tile(k, (order, 1)))
    F = np.vstack([forward[0], (np.eye(order) - k[:, None] * forward)[:-1]])
    readouts = np.array([k @ np.linalg.matrix_power(F, j) for j in range(horizon)])

    path = np.ones(horizon)
    bind(lattices.add_path, bank, 0, 0, 0, 0.0, path)(0, 0, order, 0.5, path)
    assert_allclose(path, 1 + 0.5 * readouts @ bank.backward[0], atol=1e-12)
    bind(lattices.refold, bank)()
    assert_allclose(bank.gains[0], response[0].T @ readouts, atol=1e-12)
