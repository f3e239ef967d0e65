import numpy as np
import pytest

from colorfast.reconstruction.sensing import decompose
from tests.reconstruction.support import SMALL_SHAPE


@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_decomposition_is_the_operator(operator, noise):
    sensing, matrix = decompose(operator, SMALL_SHAPE, noise), operator.matrix(SMALL_SHAPE)
    directions, unmixing = sensing.basis.analyse(np.eye(12)), sensing.coefficients(np.eye(len(matrix)))
    np.testing.assert_allclose(directions.T @ directions, np.eye(np.linalg.matrix_rank(matrix)), atol=1e-5)
    np.testing.assert_allclose(sensing.basis.synthesise(np.eye(directions.shape[1])), directions.T)
    np.testing.assert_allclose(sensing.measure(np.eye(12)), matrix.T, atol=1e-5)
    np.testing.assert_allclose(matrix.T @ unmixing, directions, atol=1e-5)
    np.testing.assert_allclose(noise**2 * unmixing.T @ unmixing, np.diag(sensing.variance), atol=1e-6)
    expected = np.trace(matrix @ (np.tri(12) @ np.tri(12).T + 0.5 * np.eye(12)) @ matrix.T)
    assert sensing.energy(np.tri(12) @ np.tri(12).T, 0.5) == pytest.approx(expected, rel=1e-5)
