"""The built-in `photo`."""

import numpy as np
import pytest

from colorfast.errors import InvalidInputError
from colorfast.models.torch_runtime import TorchRuntime
from colorfast.reconstruction import Fourier, Gaussian, Mask, Reconstructor, strips
from colorfast.reconstruction.audit.linear import quality
from colorfast.reconstruction.patterns import typical_operator
from tests.reconstruction.support import scene

SHAPE = (1, 64, 64)
every_family = pytest.mark.parametrize("family", ["mask", "fourier", "hadamard", "blocks", "matrix"])


@pytest.fixture(scope="module")
def photo():
    return Reconstructor("photo", threads=1)


def psnr(pixels, image):
    return quality(pixels.reshape(1, -1), image.reshape(1, -1))["psnr"]


@every_family
@pytest.mark.parametrize("shape", [SHAPE, (3, 16, 32)])
def test_an_image_comes_back_and_agrees_with_its_measurements(photo, family, shape):
    image, prepared = scene(shape), photo.prepare(typical_operator(family, shape, 0.25, seed=1), shape=shape)
    (answer,) = photo.solve(prepared, measurements := prepared.operator.measure([image]))
    least_squares = prepared.least_squares(prepared.coefficients(measurements))
    assert psnr(answer.pixels, image) > max(psnr(least_squares, image), psnr(answer.stage_pixels["guess"], image)) + 1
    assert (answer.shape, answer.fits_prior) == (shape, True)
    assert answer.residual < 1e-3 * np.linalg.norm(measurements)


@pytest.mark.parametrize("family", ["mask", "fourier", "hadamard", "blocks"])
def test_stated_noise_is_removed_rather_than_fitted(photo, family):
    image, operator = scene(SHAPE), typical_operator(family, SHAPE, 0.5, seed=1)
    noisy = operator.measure(image) + 0.1 * np.random.default_rng(0).normal(size=operator.length_for(SHAPE))
    told, untold = (photo.reconstruct(noisy, operator, noise, SHAPE) for noise in (0.1, 0))
    assert psnr(told.pixels, image) > psnr(untold.pixels, image)
    assert told.fits_prior


@pytest.mark.parametrize("level", [0.05, 0.9])
def test_a_flat_image_is_found_from_very_few_measurements(photo, level):
    image, operator = np.full(SHAPE, level), Gaussian(count=25, seed=0)
    assert psnr(photo.reconstruct(operator.measure(image), operator, shape=SHAPE).pixels, image) > 30


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 1, 9), (1, 37, 2), (3, 35, 41)])
@pytest.mark.parametrize("family", ["mask", "fourier", "blocks"])
def test_any_size_will_do_and_complete_measurements_give_the_image_itself(photo, shape, family):
    image, operator = np.random.default_rng(0).random(shape), typical_operator(family, shape, 1, seed=0)
    np.testing.assert_allclose(
        photo.reconstruct(operator.measure(image), operator, shape=shape).pixels, image.ravel(), atol=1e-3
    )


def test_strips_change_nothing(photo, monkeypatch):
    shape = 3, 110, 18
    operator = typical_operator("mask", shape, 0.3, seed=0)
    measurements = operator.measure(scene(shape))
    whole = photo.reconstruct(measurements, operator, shape=shape)
    monkeypatch.setattr(strips, "STRIP_PIXELS", 500)
    np.testing.assert_allclose(photo.reconstruct(measurements, operator, shape=shape).pixels, whole.pixels, atol=1e-4)


@every_family
def test_an_answer_does_not_depend_on_its_batch_and_absurd_measurements_are_flagged(photo, family):
    shape = 3, 16, 16
    operator = typical_operator(family, shape, 0.3, seed=0)
    measurements = operator.measure(scene(shape))
    absurd, together = photo.reconstruct([np.full_like(measurements, 1e30), measurements], operator, shape=shape)
    np.testing.assert_allclose(
        together.pixels, photo.reconstruct(measurements, operator, shape=shape).pixels, atol=1e-3
    )
    assert np.isfinite(absurd.pixels).all() and not absurd.fits_prior
    assert np.isfinite(photo.reconstruct(measurements, operator, 1e30, shape).pixels).all()


def test_a_shifted_spectrum_and_8_bit_values_do_not_fit_the_prior(photo):
    image, indices = scene(SHAPE), np.flatnonzero(np.hypot(*np.indices(SHAPE[1:]) - 32) < 16)
    shifted = np.fft.fftshift(np.fft.fft2(image, norm="ortho")).ravel()[indices]
    assert not photo.reconstruct(shifted, Fourier(indices=indices), shape=SHAPE).fits_prior
    assert not photo.reconstruct(255 * image.ravel()[indices], Mask(indices=indices), shape=SHAPE).fits_prior


def test_the_shape_is_never_guessed(photo):
    with pytest.raises(InvalidInputError, match="give the shape"):
        photo.reconstruct([1], Mask(indices=[0]))


def test_the_torch_runtime_gives_the_same_images(photo):
    operator = typical_operator("blocks", shape := (1, 21, 30), 0.3, seed=0)
    found, expected = (
        each.reconstruct(operator.measure(scene(shape)), operator, shape=shape).pixels
        for each in (Reconstructor("photo", TorchRuntime("cpu")), photo)
    )
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_hardening_cut_the_risk_and_the_bundle_is_small(photo):
    hardening = photo.bundle.manifest.recipe["hardening"]
    assert hardening["hardened"]["risk_pgd"] < 0.7 * hardening["plain"]["risk_pgd"]
    assert sum(file.stat().st_size for file in photo.bundle.path.iterdir()) <= 5e6
