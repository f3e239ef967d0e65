"""Every operator in one form: noisy coefficients of the image in some orthonormal directions.

Scale, repeated rows and rank are dealt with here, so that the stages never meet them.
"""

import math
from dataclasses import dataclass

import numpy as np

from colorfast.reconstruction.measurements import Doubles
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
class Sensing:
    """The operator as `mixing @ basis`."""

    basis: Basis
    mixing: Doubles
    """`[rank, length]`: from coefficients to measurements."""
    unmixing: Doubles
    """`[length, rank]`: from measurements to the coefficients that explain them best."""
    variance: Doubles
    """`[rank]`: of the noise in each coefficient."""

    def measure(self, images: Array) -> Array:
        return self.basis.analyse(images) @ self.mixing


def decompose(operator: Operator, shape: Shape, noise: float) -> Sensing:
    """`noise` is the standard deviation of each measurement's error."""
    if isinstance(operator, Mask):
        indices, slot_of_measurement, repeats = np.unique(operator.indices, return_inverse=True, return_counts=True)
        slots, seen = np.zeros(math.prod(shape), np.int64), np.zeros(math.prod(shape), np.float32)
        slots[indices], seen[indices] = np.arange(len(indices)), 1
        mixing = np.equal.outer(np.arange(len(indices)), slot_of_measurement).astype(np.float64)
        variance = np.minimum(noise**2 / repeats, MAX_VARIANCE)
        return Sensing(Positions(indices, slots, seen), mixing, mixing.T / repeats, variance)

    matrix = operator.matrix(shape)
    # Exact measurements are equally good whatever their units, so a large row must not drown a small one. A row
    # that is zero but for rounding stays small.
    sizes = np.abs(matrix).max(1)
    units = np.full_like(sizes, sizes.max()) if noise else np.maximum(sizes, 1e-9 * sizes.max())
    left, gains, rows = np.linalg.svd(matrix / units[:, None], full_matrices=False)
    rank = int((gains > ROUNDING * gains[0]).sum())
    left, gains = left[:, :rank], gains[:rank]
    deviation = np.hypot(noise / units.max(), ROUNDING * gains[0]) / gains
    return Sensing(
        Directions(rows[:rank].astype(np.float32)),
        (left * gains * units[:, None]).T,
        left / gains / units[:, None],
        np.minimum(deviation, math.sqrt(MAX_VARIANCE)) ** 2,
    )
