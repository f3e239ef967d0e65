import dataclasses

import numpy as np

from colorfast.reconstruction import Reconstructor
from colorfast.reconstruction.patterns import typical_operator
from colorfast.reconstruction.training.calibration import calibrate


def calibrated(images, **parts):
    reconstructor = Reconstructor()
    reconstructor.solver = dataclasses.replace(reconstructor.solver, **parts)
    spec, figures = calibrate(reconstructor, [images], seed=0)
    reconstructor.solver = dataclasses.replace(reconstructor.solver, spec=spec)
    assert all(psnr["served"] >= psnr["least_squares"] for psnr in figures.values())
    return reconstructor


def test_a_refiner_that_helps_is_kept(digits):
    assert not any("refined" in stages for stages in calibrated(digits).solver.spec.left_out.values())


def test_a_refiner_that_does_harm_is_left_out(reconstructor, digits):
    def brightening(planes, state):
        change, doubt, state = reconstructor.solver.refiner(planes, state)
        return change + 0.2, doubt, state

    answer = calibrated(digits, refiner=brightening).reconstruct([1], {"kind": "mask", "indices": [400]})
    np.testing.assert_array_equal(answer.pixels, answer.stage_pixels["guess"])


def test_a_prior_that_misleads_gives_way_to_least_squares():
    rows, columns = np.indices((28, 28))
    waves = np.stack([0.5 + 0.4 * np.cos(np.pi * (rows + turn * columns) / 14) for turn in (0, 1)])[:, None]
    operator = typical_operator("fourier", (1, 28, 28), 0.1, seed=0)
    measurements = operator.measure(waves[1])
    least_squares = (np.linalg.pinv(operator.matrix((1, 28, 28)), 1e-9) @ measurements).clip(0, 1)
    assert np.abs(Reconstructor().reconstruct(measurements, operator).pixels - least_squares).max() > 0.1
    np.testing.assert_allclose(calibrated(waves).reconstruct(measurements, operator).pixels, least_squares, atol=1e-5)
