import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from colorfast.errors import InvalidInputError
from colorfast.models.torch_runtime import TorchRuntime
from colorfast.reconstruction import Fourier, Gaussian, Mask, Matrix, Reconstructor, random_mask
from colorfast.reconstruction.audit.linear import quality
from colorfast.reconstruction.patterns import typical_operator
from colorfast.reconstruction.solver import MISFIT_FLOOR

SHAPE = (1, 28, 28)
MASK = random_mask(784, 0.6, seed=1)
GAUSSIAN = Gaussian(count=150, seed=1)
FOURIER = Fourier(indices=np.flatnonzero(np.hypot(*np.meshgrid(*[np.fft.fftfreq(28)] * 2)) < 0.2))
BINNING = Matrix(rows=np.kron(*[np.kron(np.eye(14), [0.5, 0.5])] * 2))
every_kind = pytest.mark.parametrize("operator", [MASK, GAUSSIAN, FOURIER, BINNING], ids=lambda each: each.kind)


def pixels_of(answers):
    return np.stack([answer.pixels for answer in answers])


def psnr(answers, digits, stage="refined"):
    return quality(np.stack([answer.stage_pixels[stage] for answer in answers]), digits.reshape(-1, 784))["psnr"]


@every_kind
def test_digits_come_back_and_agree_with_their_measurements(reconstructor, digits, operator):
    measurements = operator.measure(digits)
    answers = reconstructor.reconstruct(measurements, operator)
    assert psnr(answers, digits) > max(28, psnr(answers, digits, "guess") + 2)
    assert 0 <= pixels_of(answers).min() <= pixels_of(answers).max() <= 1
    for answer, given in zip(answers, measurements, strict=True):
        residual = np.linalg.norm(operator.measure(answer.pixels.reshape(answer.shape)) - given)
        assert answer.residual == pytest.approx(residual, abs=1e-5)
        assert answer.residual < 0.01 * np.linalg.norm(given)
        assert answer.residual < answer.stages["generator"]
        assert answer.fits_prior


@every_kind
def test_stated_noise_is_removed_rather_than_fitted(reconstructor, digits, operator):
    noisy = operator.measure(digits) + 0.1 * np.random.default_rng(0).normal(size=(len(digits), operator.length))
    answers = reconstructor.reconstruct(noisy, operator, noise=0.1)
    assert psnr(answers, digits) > psnr(reconstructor.reconstruct(noisy, operator), digits) + 0.3
    assert all(0.3 < answer.residual / (0.1 * operator.length**0.5) < 1.2 for answer in answers)
    assert all(answer.fits_prior for answer in answers)


@every_kind
def test_an_answer_does_not_depend_on_its_batch(reconstructor, digits, operator):
    measurements = operator.measure(digits)
    batch = np.vstack([np.full((35, operator.length), 1e30), measurements])
    alone = [reconstructor.reconstruct(vector, operator) for vector in measurements]
    together = reconstructor.reconstruct(batch, operator)
    np.testing.assert_allclose(pixels_of(together[35:]), pixels_of(alone), atol=1e-3)
    assert np.isfinite(pixels_of(together)).all()
    assert np.isfinite(together[0].residual) and not together[0].fits_prior


@every_kind
def test_zero_measurements_give_a_black_image(reconstructor, operator):
    assert reconstructor.reconstruct(np.zeros(operator.length), operator).pixels.max() < 0.05


@every_kind
def test_other_images_do_not_fit_the_prior(reconstructor, digits, operator):
    others = np.concatenate([1 - digits[:2], np.random.default_rng(0).random((2, *SHAPE)), 255 * digits[:2]])
    assert not any(answer.fits_prior for answer in reconstructor.reconstruct(operator.measure(others), operator))


@pytest.mark.parametrize("scale", [1e-20, 1e-3, 1e3, 1e20])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_the_operators_scale_changes_only_the_residual(reconstructor, digits, scale, noise):
    measurements = GAUSSIAN.measure(digits[0])
    expected = reconstructor.reconstruct(measurements, GAUSSIAN, noise)
    scaled = Matrix(rows=scale * GAUSSIAN.matrix(SHAPE))
    answer = reconstructor.reconstruct(scale * measurements, scaled, scale * noise)
    np.testing.assert_allclose(answer.pixels, expected.pixels, atol=1e-3)
    assert answer.misfit == pytest.approx(expected.misfit, rel=1e-2)


def test_one_operator_written_in_many_ways_gives_one_image(reconstructor, digits):
    rows, random = MASK.matrix(SHAPE), np.random.default_rng(0)
    expected = reconstructor.reconstruct(MASK.measure(digits[0]), MASK).pixels
    for operator in (
        Mask(indices=np.r_[MASK.indices[::-1], MASK.indices[:50]]),
        Matrix(rows=np.vstack([rows, rows[:9] + rows[9:18], np.zeros((2, 784))])),
        Matrix(rows=rows * 10 ** random.uniform(-4, 4, (len(rows), 1))),
    ):
        answer = reconstructor.reconstruct(operator.measure(digits[0]), operator)
        np.testing.assert_allclose(answer.pixels, expected, atol=1e-3)


@pytest.mark.parametrize("family", ["mask", "fourier", "blocks", "matrix"])
def test_digits_come_back_better_than_by_least_squares(reconstructor, digits, family):
    operator = typical_operator(family, SHAPE, 0.2, seed=1)
    measurements = operator.measure(digits)
    least_squares = (measurements @ np.linalg.pinv(operator.matrix(SHAPE), 1e-9).T).clip(0, 1)
    expected = quality(least_squares, digits.reshape(-1, 784))["psnr"]
    assert psnr(reconstructor.reconstruct(measurements, operator), digits) > expected + 3


def test_the_expected_error_is_that_of_the_shared_covariance(reconstructor):
    matrix, solver = FOURIER.matrix(SHAPE), reconstructor.solver
    expected = np.trace(matrix @ (solver.mixture.shared + MISFIT_FLOOR * np.eye(784)) @ matrix.T)
    assert solver.expected_energy(FOURIER.forward, SHAPE) == pytest.approx(expected, rel=1e-5)


def test_a_bundle_of_one_size_refuses_another(reconstructor):
    assert reconstructor.shape_for("1,28,28") == SHAPE
    with pytest.raises(InvalidInputError, match="photo takes any size"):
        reconstructor.prepare(MASK, shape=(1, 32, 32))


def test_a_pixel_measured_twice_gets_the_mean(reconstructor):
    answer = reconstructor.reconstruct([0.2, 0.6], {"kind": "mask", "indices": [406, 406]})
    assert answer.pixels[406] == pytest.approx(0.4, abs=1e-5)
    assert answer.residual == pytest.approx(0.08**0.5, abs=1e-5)


def test_complete_measurements_give_the_image_itself(reconstructor):
    image = np.random.default_rng(0).random(SHAPE)
    answer = reconstructor.reconstruct(np.fft.fft2(image, norm="ortho").ravel(), Fourier(indices=np.arange(784)))
    np.testing.assert_allclose(answer.pixels, image.ravel(), atol=1e-4)


def test_overwhelming_noise_still_gives_an_image(reconstructor):
    for operator in (MASK, Matrix(rows=1e-29 * np.eye(3, 784))):
        assert np.isfinite(reconstructor.reconstruct(np.ones(operator.length), operator, 1e30).pixels).all()


@pytest.mark.parametrize(
    ("measurements", "noise", "words"),
    [
        ([1, 2], 0, "length mismatch: the operator takes 3 measurements, and a vector has 2"),
        ([[1, 2, 3], [1, 2]], 0, "ragged"),
        ([[1, 2, 3], [1, float("nan"), 3]], 0, "NaN in row 1, position 1"),
        ([1, 2, float("inf")], 0, "finite"),
        ([1, None, 3], 0, "null"),
        (["1", "2", "3"], 0, "text"),
        ([], 0, "shape"),
        ([1, 2, 3], -1, "noise"),
        ([1, 2, 3], float("nan"), "noise"),
    ],
)
def test_bad_measurements_are_refused_by_name(reconstructor, measurements, noise, words):
    with pytest.raises(InvalidInputError, match=words):
        reconstructor.reconstruct(measurements, Mask(indices=[1, 2, 3]), noise)


def test_the_png_holds_the_pixels(reconstructor, digits):
    answer = reconstructor.reconstruct(MASK.measure(digits[0]), MASK)
    np.testing.assert_allclose(np.asarray(Image.open(io.BytesIO(answer.png()))).ravel(), 255 * answer.pixels, atol=0.5)


def test_threads_share_a_bounded_cache(reconstructor, digits):
    small = Reconstructor(reconstructor.bundle, cache_bytes=5 * 2**20)
    assert small.prepare(GAUSSIAN) is small.prepare(GAUSSIAN.model_dump(), 0)
    operators = [Gaussian(count=100, seed=seed % 6) for seed in range(18)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda each: small.reconstruct(each.measure(digits[0]), each), operators))
    np.testing.assert_allclose(pixels_of(answers[:6]), pixels_of(answers[12:]), atol=1e-4)
    assert 0 < sum(value.nbytes for value in small.cache._values.values()) <= 5 * 2**20


def test_the_torch_runtime_gives_the_same_images(reconstructor, digits):
    other = Reconstructor(reconstructor.bundle, TorchRuntime("cpu"))
    found, expected = (pixels_of(each.reconstruct(MASK.measure(digits), MASK)) for each in (other, reconstructor))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_reconstruction_does_not_import_torch():
    script = (
        "import sys; from colorfast.reconstruction import Reconstructor;"
        "Reconstructor().reconstruct([1], {'kind': 'mask', 'indices': [400]}); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_a_complex_column_from_complex_patterns_gives_one_image(reconstructor, digits):
    patterns = np.random.default_rng(0).normal(size=(100, 28, 28, 2)) @ [1, 1j]
    column = patterns.reshape(100, -1) @ digits[0].reshape(-1, 1)
    assert psnr([reconstructor.reconstruct(column, Matrix(rows=patterns))], digits[:1]) > 30
