"""Every operator in one form: noisy coefficients of the image in some orthonormal directions.

Scale, repeated rows and rank are dealt with here, so that the stages never meet them.
"""

import math
from dataclasses import dataclass

import numpy as np

from colorfast.arrays import Doubles, Floats, Ints
from colorfast.reconstruction.bases import Basis, Directions, Positions, Tiles, Tiling, Waves, hartley, walsh_hadamard
from colorfast.reconstruction.operators import Blocks, Fourier, Hadamard, Mask, Operator
from colorfast.reconstruction.spec import Shape

ROUNDING = 1e-6
"""Measurements are trusted to about single precision, relative to the operator's largest gain."""
MAX_VARIANCE = 1e6
"""Noise of this variance, in pixels that run from 0 to 1, already hides everything."""


@dataclass(frozen=True)
class _Averaging:
    """Each reading is of one coefficient, which is the mean of its readings."""

    slots: Ints
    paired: bool
    """A Fourier coefficient's real and imaginary parts give readings of two of Hartley's."""

    def __call__(self, measurements: Doubles) -> Doubles:
        if self.paired:
            real, imaginary = measurements[:, ::2], measurements[:, 1::2]
            measurements = np.hstack([real - imaginary, real + imaginary])
        sums: Doubles = np.stack([np.bincount(self.slots, row) for row in measurements])
        return sums / np.bincount(self.slots)


@dataclass(frozen=True)
class _Unmixing:
    """A matrix for each area of the image's grid of blocks. An operator without blocks has just one."""

    grid: Shape
    areas: tuple[tuple[slice, slice, Doubles], ...]

    def __call__(self, measurements: Doubles) -> Doubles:
        count = len(measurements)
        blocks = measurements.reshape(count, *self.grid, -1)
        return np.hstack([(blocks[:, :, down, across] @ each).reshape(count, -1) for down, across, each in self.areas])


@dataclass(frozen=True)
class Sensing:
    basis: Basis
    variance: Doubles
    """`[rank]`: of the noise in each coefficient."""
    coefficients: _Averaging | _Unmixing
    """From measurements `[count, length]` to the coefficients `[count, rank]` that explain them best."""


def decompose(operator: Operator, shape: Shape, noise: float) -> Sensing:
    """`noise` is the standard deviation of each measurement's error."""
    if isinstance(operator, Mask | Fourier | Hadamard):
        return _selection(operator, shape, noise)
    if isinstance(operator, Blocks):
        return _blocks(operator, shape, noise)
    matrix = operator.matrix(shape)
    rows, variance, unmixing = _singular(matrix, _units(matrix, noise), noise)
    return Sensing(Directions(rows), variance, _Unmixing((1, 1, 1), ((slice(1), slice(1), unmixing),)))


def _selection(operator: Mask | Fourier | Hadamard, shape: Shape, noise: float) -> Sensing:
    read, paired = operator.indices, isinstance(operator, Fourier)
    if paired:
        channel, row, column = np.unravel_index(read, shape)
        read = np.concatenate([read, np.ravel_multi_index((channel, -row, -column), shape, mode="wrap")])
    repeats = np.bincount(read)
    positions = Positions.of(np.flatnonzero(repeats), math.prod(shape))
    variance = np.minimum((1 + paired) * noise**2 / repeats[positions.indices], MAX_VARIANCE)
    basis = positions if isinstance(operator, Mask) else Waves(hartley if paired else walsh_hadamard, positions, shape)
    return Sensing(basis, variance, _Averaging(positions.slots[read], paired))


def _blocks(operator: Blocks, shape: Shape, noise: float) -> Sensing:
    """The padding is known to be zero, so a block at the edge is measured by the columns for its real pixels alone."""
    side, units = operator.side, _units(operator.rows, noise)
    patterns = operator.rows.reshape(-1, side, side)
    bands, variances, areas = [], [], []
    for first_down, down, height in _runs(shape[1], side):
        band = []
        for first_across, across, width in _runs(shape[2], side):
            rows, variance, unmixing = _singular(patterns[:, :height, :width].reshape(len(patterns), -1), units, noise)
            band.append(Tiling(first_down * side, first_across * side, (down, across), rows.reshape(-1, height, width)))
            variances.append(np.tile(variance, shape[0] * down * across))
            areas.append((slice(first_down, first_down + down), slice(first_across, first_across + across), unmixing))
        bands.append(tuple(band))
    unmixing_all = _Unmixing(operator.grid(shape), tuple(areas))
    return Sensing(Tiles(tuple(bands), shape), np.concatenate(variances), unmixing_all)


def _runs(length: int, side: int) -> list[tuple[int, int, int]]:
    """The whole blocks along one side, and the cut one: where each run starts, its blocks, and their size."""
    whole, rest = divmod(length, side)
    return [run for run in ((0, whole, side), (whole, 1, rest)) if run[1] and run[2]]


def _units(matrix: Doubles, noise: float) -> Doubles:
    """Exact measurements are equally good whatever their units, so a large row must not drown a small one. A row
    that is zero but for rounding stays small."""
    sizes = np.abs(matrix).max(1)
    units: Doubles = np.full_like(sizes, sizes.max()) if noise else np.maximum(sizes, 1e-9 * sizes.max())
    return units


def _singular(matrix: Doubles, units: Doubles, noise: float) -> tuple[Floats, Doubles, Doubles]:
    """The directions that `matrix` sees, the variance in each, and the matrix from measurements to coefficients."""
    left, gains, rows = np.linalg.svd(matrix / units[:, None], full_matrices=False)
    floor = ROUNDING * max(gains[0], 1)
    rank = int((gains > floor).sum())
    deviation = np.hypot(noise / units.max(), floor) / gains[:rank]
    variance = np.minimum(deviation, math.sqrt(MAX_VARIANCE)) ** 2
    return rows[:rank].astype(np.float32), variance, left[:, :rank] / gains[:rank] / units[:, None]
