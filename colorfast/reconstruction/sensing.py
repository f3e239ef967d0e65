"""Every operator in one form: noisy coefficients of the image in some orthonormal directions.

Scale, repeated rows and rank are dealt with here, so that the stages never meet them.
"""

import math
from dataclasses import dataclass

import numpy as np

from colorfast.arrays import Doubles, Ints
from colorfast.reconstruction.operators import Mask, Operator
from colorfast.reconstruction.spec import Shape
from colorfast.reconstruction.tensors import Array

ROUNDING = 1e-6
"""Measurements are trusted to about single precision, relative to the operator's largest gain."""
MAX_VARIANCE = 1e6
"""Noise of this variance, in pixels that run from 0 to 1, already hides everything."""


@dataclass(frozen=True)
class Directions:
    rows: Array
    """`[rank, pixels]`, orthonormal."""

    def analyse(self, images: Array) -> Array:
        return images @ self.rows.mT

    def synthesise(self, coefficients: Array) -> Array:
        return coefficients @ self.rows

    def coverage(self, weights: Array) -> Array:
        """How much of each pixel the weighted directions see, from 0 to 1."""
        return weights @ (self.rows * self.rows)


@dataclass(frozen=True)
class Positions:
    """Directions that are single pixels, which need no matrix."""

    indices: Array
    """`[rank]`, distinct."""
    slots: Array
    """`[pixels]`: where each pixel is in `indices`, if it is `seen`."""
    seen: Array

    def analyse(self, images: Array) -> Array:
        return images[..., self.indices]

    def synthesise(self, coefficients: Array) -> Array:
        return coefficients[..., self.slots] * self.seen

    coverage = synthesise


Basis = Directions | Positions


@dataclass(frozen=True)
class MaskSensing:
    basis: Positions
    variance: Doubles
    """`[rank]`: of the noise in each coefficient."""
    indices: Ints
    """`[length]`: the pixel of each measurement."""

    def measure(self, images: Array) -> Array:
        return images[..., self.indices]

    def coefficients(self, measurements: Doubles) -> Doubles:
        """Those `[count, rank]` that explain the measurements best: here, the mean of each pixel's."""
        slots = self.basis.slots[self.indices]
        return np.stack([np.bincount(slots, row) for row in measurements]) / np.bincount(slots)

    def energy(self, covariance: Array, floor: float) -> float:
        """The expected squared norm of the measurements of an error with `covariance + floor * identity`."""
        return float((covariance.diagonal()[self.indices] + floor).sum())


@dataclass(frozen=True)
class DenseSensing:
    """The same for any matrix, through its singular value decomposition."""

    basis: Directions
    variance: Doubles
    mixing: Doubles
    """`[rank, length]`: from coefficients to measurements."""
    unmixing: Doubles

    def measure(self, images: Array) -> Array:
        return self.basis.analyse(images) @ self.mixing

    def coefficients(self, measurements: Doubles) -> Doubles:
        return measurements @ self.unmixing

    def energy(self, covariance: Array, floor: float) -> float:
        within = self.basis.analyse(self.basis.analyse(covariance).T)
        return float((self.mixing * (within @ self.mixing + floor * self.mixing)).sum())


Sensing = MaskSensing | DenseSensing


def decompose(operator: Operator, shape: Shape, noise: float) -> Sensing:
    """`noise` is the standard deviation of each measurement's error."""
    if isinstance(operator, Mask):
        indices, repeats = np.unique(operator.indices, return_counts=True)
        slots, seen = np.zeros(math.prod(shape), np.int64), np.zeros(math.prod(shape), np.float32)
        slots[indices], seen[indices] = np.arange(len(indices)), 1
        variance = np.minimum(noise**2 / repeats, MAX_VARIANCE)
        return MaskSensing(Positions(indices, slots, seen), variance, operator.indices)

    matrix = operator.matrix(shape)
    # Exact measurements are equally good whatever their units, so a large row must not drown a small one. A row
    # that is zero but for rounding stays small.
    sizes = np.abs(matrix).max(1)
    units = np.full_like(sizes, sizes.max()) if noise else np.maximum(sizes, 1e-9 * sizes.max())
    left, gains, rows = np.linalg.svd(matrix / units[:, None], full_matrices=False)
    rank = int((gains > ROUNDING * gains[0]).sum())
    left, gains = left[:, :rank], gains[:rank]
    deviation = np.hypot(noise / units.max(), ROUNDING * gains[0]) / gains
    return DenseSensing(
        Directions(rows[:rank].astype(np.float32)),
        np.minimum(deviation, math.sqrt(MAX_VARIANCE)) ** 2,
        (left * gains * units[:, None]).T,
        left / gains / units[:, None],
    )
