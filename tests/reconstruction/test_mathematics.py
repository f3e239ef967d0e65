import numpy as np
import pytest
import torch
from scipy import optimize, special, stats
from torch import nn

from colorfast.reconstruction import Fourier, Mask, Matrix
from colorfast.reconstruction.mixture import Mixture
from colorfast.reconstruction.sensing import decompose
from colorfast.reconstruction.stages import Evidence, trust
from colorfast.reconstruction.tensors import converted
from colorfast.reconstruction.training.hardening import LipschitzPenalty
from colorfast.reconstruction.training.risk import Fit, measure_risks, standardised_fit, worst_linear_shift

SHAPE = (1, 3, 4)


@pytest.fixture(params=range(12))
def random(request):
    return np.random.default_rng(request.param)


@pytest.fixture(params=["mask", "fourier", "deficient", "tall"])
def operator(request, random):
    return {
        "mask": Mask(indices=random.integers(12, size=8)),
        "fourier": Fourier(indices=random.integers(12, size=4)),
        "deficient": Matrix(rows=random.normal(size=(7, 4)) @ random.normal(size=(4, 12))),
        "tall": Matrix(rows=random.normal(size=(20, 12))),
    }[request.param]


@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_decomposition_is_the_operator(operator, noise):
    sensing, matrix = decompose(operator, SHAPE, noise), operator.matrix(SHAPE)
    directions, unmixing = sensing.basis.analyse(np.eye(12)), sensing.coefficients(np.eye(len(matrix)))
    np.testing.assert_allclose(directions.T @ directions, np.eye(np.linalg.matrix_rank(matrix)), atol=1e-5)
    np.testing.assert_allclose(sensing.basis.synthesise(np.eye(directions.shape[1])), directions.T)
    np.testing.assert_allclose(sensing.measure(np.eye(12)), matrix.T, atol=1e-5)
    np.testing.assert_allclose(matrix.T @ unmixing, directions, atol=1e-5)
    np.testing.assert_allclose(noise**2 * unmixing.T @ unmixing, np.diag(sensing.variance), atol=1e-6)
    expected = np.trace(matrix @ (np.tri(12) @ np.tri(12).T + 0.5 * np.eye(12)) @ matrix.T)
    assert sensing.energy(np.tri(12) @ np.tri(12).T, 0.5) == pytest.approx(expected, rel=1e-5)


def test_the_guess_is_the_textbook_posterior_mean_in_numpy_and_in_torch(operator, random):
    root = 0.1 * random.normal(size=(12, 12))
    arrays = np.log([0.2, 0.3, 0.5]), 0.2 * random.random((3, 12)), 0.2 * random.normal(size=(3, 2, 12)), root @ root.T
    mixture = Mixture(*(array.astype(np.float32) for array in arrays))
    matrix, noise = operator.matrix(SHAPE), 0.2
    measurements = 0.3 * random.random((2, 12)) @ matrix.T + noise * random.normal(size=(2, len(matrix)))
    scores, means = [], []
    for log_weight, mean, factors in zip(*arrays[:3], strict=True):
        cross = matrix @ (factors.T @ factors + arrays[3])
        covariance = cross @ matrix.T + noise**2 * np.eye(len(matrix))
        scores.append(log_weight + stats.multivariate_normal(matrix @ mean, covariance).logpdf(measurements))
        means.append(mean + (measurements - matrix @ mean) @ np.linalg.solve(covariance, cross))
    expected = (special.softmax(scores, 0)[..., None] * means).sum(0)

    sensing = decompose(operator, SHAPE, noise)
    given = mixture, sensing.basis, np.float32(sensing.variance), np.float32(sensing.coefficients(measurements))
    for convert in (np.asarray, torch.tensor):
        prior, basis, variance, coefficients = (converted(part, convert) for part in given)
        guess = prior.guess(prior.given(basis, variance), basis, coefficients)
        np.testing.assert_allclose(guess.tolist(), expected, atol=2e-4)


def test_the_projection_solves_its_bounded_least_squares_problem(operator, random):
    matrix, noise, doubt = operator.matrix(SHAPE), 0.1, 0.02
    start, measurements = random.random(12), matrix @ random.uniform(-0.5, 1.5, 12)
    system = np.vstack([np.eye(12) / doubt**0.5, matrix / noise])
    expected = optimize.lsq_linear(system, np.r_[start / doubt**0.5, measurements / noise], (0, 1), "bvls").x
    sensing = decompose(operator, SHAPE, noise)
    coverage = sensing.basis.coverage(trust(sensing.variance))
    evidence = Evidence(sensing.basis, sensing.coefficients(measurements[None])[0], sensing.variance, coverage)
    np.testing.assert_allclose(evidence.project(start, doubt, 400), expected, atol=2e-3)


@pytest.mark.parametrize("residual_size", [0, 0.1, 10])
def test_no_shift_is_worse_than_the_closed_form(random, residual_size):
    jacobian = torch.tensor(random.normal(size=(1, 6, 3)))
    residual = torch.tensor(residual_size * random.normal(size=(1, 6)))
    shift = worst_linear_shift(jacobian, residual, 0.5)
    others = 0.5 * nn.functional.normalize(torch.tensor(random.normal(size=(20_000, 3))))
    losses = (residual - torch.cat([shift, others]) @ jacobian[0].T).square().sum(1)
    assert shift.norm().item() == pytest.approx(0.5)
    assert losses[0] >= losses[1:].max() - 1e-9


def test_pgd_meets_the_closed_form_on_a_linear_generator_and_random_directions_do_not():
    torch.manual_seed(0)
    fit = Fit(nn.Linear(20, 40), torch.randn(16, 20), torch.rand(16, 40), (torch.arange(40) % 4 > 0).float())
    risks = measure_risks(fit)
    assert risks["fitting_loss"] < risks["risk_random"] < 0.95 * risks["risk_closed_form"]
    assert risks["risk_pgd"] == pytest.approx(risks["risk_closed_form"], rel=1e-4)
    assert measure_risks(fit, thorough=False)["risk_pgd"] == pytest.approx(risks["risk_closed_form"], rel=1e-2)


def test_spreading_the_latents_does_not_lower_the_risk():
    torch.manual_seed(0)
    encoder, generator, images, mask = nn.Linear(9, 3), nn.Linear(3, 9), torch.rand(30, 9), torch.ones(9)
    scale = torch.tensor([1.0, 10.0, 100.0])
    spread = standardised_fit(lambda x: encoder(x) * scale, lambda z: generator(z / scale), images, mask)
    assert measure_risks(spread) == pytest.approx(measure_risks(standardised_fit(encoder, generator, images, mask)))


def test_the_regularisers_are_the_papers():
    torch.manual_seed(0)
    generator = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 8), nn.Sigmoid())
    mask = (torch.arange(8) < 5).float()
    penalty = LipschitzPenalty(generator, torch.zeros(1, 3), mask)
    first, last = generator[0].weight, generator[2].weight
    expected = sum((torch.eye(weight.shape[1]) - weight.T @ weight).square().sum() for weight in (first, last))
    expected = expected + torch.linalg.matrix_norm(mask[:, None] * last, 2)
    found = [penalty.step() for _ in range(200)][-1]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found, last), torch.autograd.grad(expected, last), atol=1e-3, rtol=0)
