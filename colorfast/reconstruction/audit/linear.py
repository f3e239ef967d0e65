"""The classical estimate that a generator has to beat, and the measure of both."""

from dataclasses import dataclass

import numpy as np

from colorfast.arrays import Doubles, Pixels
from colorfast.reconstruction.tensors import Array

RIDGE = 1e-4
MAX_PSNR = 60.0
"""8-bit pixels hold no more, and one exact image must not make a mean infinite."""


@dataclass(frozen=True)
class LinearEstimate:
    """The mean image given the measurements, if images were Gaussian. It is clipped to 0 to 1, which only helps it."""

    offset: Array
    gain: Array

    def __call__(self, measurements: Array) -> Array:
        return (self.offset + measurements @ self.gain).clip(0, 1)


class GaussianPrior:
    def __init__(self, pixels: Pixels) -> None:
        images = pixels.reshape(len(pixels), -1) / 255
        self.mean = images.mean(0)
        images -= self.mean
        self.covariance = images.T @ images / len(images) + RIDGE * np.eye(len(self.mean))

    def estimate(self, matrix: Doubles, noise: float) -> LinearEstimate:
        """`matrix` must have full row rank, unless there is noise."""
        cross = matrix @ self.covariance
        gain = np.linalg.solve(cross @ matrix.T + noise**2 * np.eye(len(matrix)), cross)
        return LinearEstimate(self.mean - matrix @ self.mean @ gain, gain)


def quality(estimates: Array, images: Array) -> dict[str, float]:
    """The mean PSNR in dB and the mean squared error a pixel, of NumPy arrays `[count, pixels]`."""
    errors = np.square(estimates - images).mean(1)
    psnr = -10 * np.log10(np.maximum(errors, 10 ** (-MAX_PSNR / 10)))
    return {"psnr": float(psnr.mean()), "error": float(errors.mean())}
