"""Orthonormal directions in the space of images, each as a forward map, `analyse`, and its adjoint, `synthesise`.

Images are `[..., pixels]` and coefficients are `[..., rank]`. `coverage` says how much of each pixel the weighted
directions see, from 0 to 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from colorfast.arrays import Doubles, Ints
from colorfast.reconstruction.spec import Shape
from colorfast.reconstruction.tensors import Array, library_of

HADAMARD_RADIX = 32

Transform = Callable[[Array], Array]
"""Orthonormal and its own inverse, on `[..., height, width]`."""


def hartley(pictures: Array) -> Array:
    """The real part of the Fourier transform less its imaginary part: the same waves, in real numbers."""
    spectra = library_of(pictures).fft.fft2(pictures, norm="ortho")
    return spectra.real - spectra.imag


def walsh_hadamard(pictures: Array) -> Array:
    """In Sylvester's order, in which the transform is a Kronecker product of small ones over the flat picture."""
    xp, size, done, result = library_of(pictures), math.prod(pictures.shape[-2:]), 1, pictures
    while done < size:
        radix = min(HADAMARD_RADIX, size // done)
        matrix = xp.asarray(_sylvester(radix), dtype=pictures.dtype, device=pictures.device)
        result = matrix @ result.reshape(-1, radix, done) if done > 1 else result.reshape(-1, radix) @ matrix
        done *= radix
    return result.reshape(pictures.shape)


@cache
def _sylvester(size: int) -> Doubles:
    signs: Doubles = (-1.0) ** np.bitwise_count(np.bitwise_and.outer(np.arange(size), np.arange(size)))
    return signs / math.sqrt(size)


@dataclass(frozen=True)
class Directions:
    rows: Array
    """`[rank, pixels]`"""

    def analyse(self, images: Array) -> Array:
        return images @ self.rows.mT

    def synthesise(self, coefficients: Array) -> Array:
        return coefficients @ self.rows

    def coverage(self, weights: Array) -> Array:
        return weights @ (self.rows * self.rows)


@dataclass(frozen=True)
class Positions:
    """Single pixels."""

    indices: Array
    """`[rank]`, distinct."""
    slots: Array
    """`[pixels]`: where each pixel is in `indices`, if it is `seen`."""
    seen: Array

    @classmethod
    def of(cls, indices: Ints, pixels: int) -> Positions:
        slots, seen = np.zeros(pixels, np.int64), np.zeros(pixels, np.float32)
        slots[indices], seen[indices] = np.arange(len(indices)), 1
        return cls(indices, slots, seen)

    def analyse(self, images: Array) -> Array:
        return images[..., self.indices]

    def synthesise(self, coefficients: Array) -> Array:
        return coefficients[..., self.slots] * self.seen

    coverage = synthesise


@dataclass(frozen=True)
class Waves:
    """Single coefficients of a transform of each channel."""

    transform: Transform
    positions: Positions
    shape: Shape

    def analyse(self, images: Array) -> Array:
        return self.positions.analyse(self._transformed(images))

    def synthesise(self, coefficients: Array) -> Array:
        return self._transformed(self.positions.synthesise(coefficients))

    def coverage(self, weights: Array) -> Array:
        channels = self.positions.synthesise(weights).reshape(self.shape[0], -1)
        return (library_of(weights).zeros_like(channels) + channels.mean(-1)[:, None]).reshape(-1)

    def _transformed(self, images: Array) -> Array:
        return self.transform(images.reshape(-1, *self.shape)).reshape(images.shape)


@dataclass(frozen=True)
class Tiling:
    """A rectangle of the image in which every tile has the same directions."""

    top: int
    left: int
    grid: tuple[int, int]
    """Tiles down and across."""
    rows: Array
    """`[rank, tile's height, tile's width]`"""


@dataclass(frozen=True)
class Tiles:
    """Directions within tiles. Tiles that the image's edge cuts short have directions of their own."""

    tilings: tuple[tuple[Tiling, ...], ...]
    """As they lie in the image. Their coefficients follow each other, each `[channels, *grid, rank]`."""
    shape: Shape

    def analyse(self, images: Array) -> Array:
        pictures, parts = images.reshape(-1, *self.shape[1:]), []
        for tiling in (tiling for band in self.tilings for tiling in band):
            (down, across), (rank, height, width) = tiling.grid, tiling.rows.shape
            area = pictures[:, tiling.top : tiling.top + down * height, tiling.left : tiling.left + across * width]
            tiles = area.reshape(-1, down, height, across, width).swapaxes(2, 3).reshape(-1, height * width)
            coefficients = tiles @ tiling.rows.reshape(rank, height * width).mT
            parts.append(coefficients.reshape(*images.shape[:-1], self.shape[0] * down * across * rank))
        return library_of(images).concatenate(parts, -1)

    def synthesise(self, coefficients: Array, power: int = 1) -> Array:
        xp, start, bands = library_of(coefficients), 0, []
        planes = math.prod(coefficients.shape[:-1]) * self.shape[0]
        for band in self.tilings:
            areas = []
            for tiling in band:
                (down, across), (rank, height, width) = tiling.grid, tiling.rows.shape
                stop = start + self.shape[0] * down * across * rank
                rows = (tiling.rows if power == 1 else tiling.rows**power).reshape(rank, height * width)
                tiles = coefficients[..., start:stop].reshape(planes * down * across, rank) @ rows
                area = tiles.reshape(planes, down, across, height, width).swapaxes(2, 3)
                areas.append(area.reshape(planes, down * height, across * width))
                start = stop
            bands.append(xp.concatenate(areas, -1))
        return xp.concatenate(bands, -2).reshape(*coefficients.shape[:-1], -1)

    def coverage(self, weights: Array) -> Array:
        return self.synthesise(weights, power=2)


Basis = Directions | Positions | Waves | Tiles
