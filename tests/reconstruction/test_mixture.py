import numpy as np
import torch
from scipy import special, stats

from colorfast.reconstruction.mixture import Mixture
from colorfast.reconstruction.sensing import decompose
from colorfast.reconstruction.tensors import converted
from tests.reconstruction.support import SMALL_SHAPE


def test_the_guess_is_the_textbook_posterior_mean_in_numpy_and_in_torch(operator, random):
    root = 0.1 * random.normal(size=(12, 12))
    arrays = np.log([0.2, 0.3, 0.5]), 0.2 * random.random((3, 12)), 0.2 * random.normal(size=(3, 2, 12)), root @ root.T
    mixture = Mixture(*(array.astype(np.float32) for array in arrays))
    matrix, noise = operator.matrix(SMALL_SHAPE), 0.2
    measurements = 0.3 * random.random((2, 12)) @ matrix.T + noise * random.normal(size=(2, len(matrix)))
    scores, means = [], []
    for log_weight, mean, factors in zip(*arrays[:3], strict=True):
        cross = matrix @ (factors.T @ factors + arrays[3])
        covariance = cross @ matrix.T + noise**2 * np.eye(len(matrix))
        scores.append(log_weight + stats.multivariate_normal(matrix @ mean, covariance).logpdf(measurements))
        means.append(mean + (measurements - matrix @ mean) @ np.linalg.solve(covariance, cross))
    expected = (special.softmax(scores, 0)[..., None] * means).sum(0)

    sensing = decompose(operator, SMALL_SHAPE, noise)
    given = mixture, sensing.basis, np.float32(sensing.variance), np.float32(sensing.coefficients(measurements))
    for convert in (np.asarray, torch.tensor):
        prior, basis, variance, coefficients = (converted(part, convert) for part in given)
        guess = prior.guess(prior.given(basis, variance), basis, coefficients)
        np.testing.assert_allclose(guess.tolist(), expected, atol=2e-4)
