import numpy as np
import pytest

from privdl.protocols.regression.curvature import Curvature


@pytest.mark.parametrize("size", [4, 40])  # Solved whole, and by Woodbury's identity.
@pytest.mark.parametrize("damping", [0, 0.7])
def test_a_curvature_solves_as_its_whole_matrix_does(size, damping):
    rng = np.random.default_rng(size)
    curvature = Curvature(rng.uniform(1, 2, size), rng.normal(size=(2, size)), np.array([1, 0.5]))
    move, vector = rng.normal(size=(2, size))
    curvature = curvature.secant(move, 2 * move)
    whole = curvature.times(np.eye(size))
    assert whole @ move == pytest.approx(2 * move)
    assert curvature.entries == pytest.approx(whole.diagonal())
    expected = np.linalg.solve(whole @ whole + damping**2 * np.eye(size), whole @ vector)
    assert curvature.solve(vector, damping) == pytest.approx(expected)
