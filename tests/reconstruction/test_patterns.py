import numpy as np
import pytest
from scipy.linalg import hadamard

from colorfast.reconstruction.patterns import hadamard_speeds, typical_operator


@pytest.mark.parametrize("side", [1, 2, 64])
def test_a_hadamard_waves_speed_is_how_often_it_changes_sign(side):
    np.testing.assert_array_equal(side * hadamard_speeds(side), np.count_nonzero(np.diff(hadamard(side)), axis=1))


@pytest.mark.parametrize("family", ["mask", "fourier", "hadamard", "blocks", "matrix"])
def test_a_share_counts_independent_real_measurements(family):
    matrix = typical_operator(family, (1, 16, 32), 0.25, seed=0).matrix((1, 16, 32))
    assert np.linalg.matrix_rank(matrix) == pytest.approx(128, abs=2)
