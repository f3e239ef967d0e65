import numpy as np
from scipy import optimize

from colorfast.reconstruction.sensing import decompose
from colorfast.reconstruction.stages import Evidence, trust
from tests.reconstruction.support import SMALL_SHAPE


def test_the_projection_solves_its_bounded_least_squares_problem(operator, random):
    matrix, noise, doubt = operator.matrix(SMALL_SHAPE), 0.1, 0.02
    start, measurements = random.random(12), matrix @ random.uniform(-0.5, 1.5, 12)
    system = np.vstack([np.eye(12) / doubt**0.5, matrix / noise])
    expected = optimize.lsq_linear(system, np.r_[start / doubt**0.5, measurements / noise], (0, 1), "bvls").x
    sensing = decompose(operator, SMALL_SHAPE, noise)
    coverage = sensing.basis.coverage(trust(sensing.variance))
    evidence = Evidence(sensing.basis, sensing.coefficients(measurements[None])[0], sensing.variance, coverage)
    np.testing.assert_allclose(evidence.project(start, doubt, 400), expected, atol=2e-3)
