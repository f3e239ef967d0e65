"""Operators as people use them, for training, its checks and the benchmarks."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colorfast.arrays import Bools, Doubles
from colorfast.reconstruction.operators import Blocks, Fourier, Gaussian, Hadamard, Operator, random_mask
from colorfast.reconstruction.spec import Family, Shape

GAUSSIAN_ENTRIES = 2**20
"""A larger matrix takes seconds to decompose."""


def typical_operator(family: Family, shape: Shape, share: float, seed: int, block: int = 16) -> Operator:
    """One that takes a `share` as many real measurements as the image has values, or fewer for a large matrix."""
    (channels, height, width), pixels, random = shape, math.prod(shape), np.random.default_rng(seed)
    if family == "mask":
        return random_mask(pixels, share, seed)
    if family == "matrix":
        return Gaussian(count=min(math.ceil(share * pixels), max(GAUSSIAN_ENTRIES // pixels, 1)), seed=seed)
    if family == "blocks":
        size = min(block, height, width) ** 2
        return Blocks(rows=np.linalg.qr(random.standard_normal((size, max(round(share * size), 1)))).Q.T)
    chances = random.random((channels, height, width))
    if family == "hadamard":
        kept = variable_density(hadamard_speeds(height), hadamard_speeds(width), chances, share)
        return Hadamard(indices=np.flatnonzero(kept))
    kept = variable_density(fourier_speeds(height), fourier_speeds(width), (chances + mirrored(chances)) % 1, share)
    places = np.arange(pixels).reshape(shape)
    return Fourier(indices=np.flatnonzero(kept & (places <= mirrored(places))))


def mirrored(spectra: NDArray[Any]) -> NDArray[Any]:
    """Each wave in the place of its opposite, which for a real image tells the same. `spectra` are `[C, H, W]`."""
    return np.roll(spectra[:, ::-1, ::-1], 1, (1, 2))


def fourier_speeds(side: int) -> Doubles:
    """Of the waves along one side, in NumPy's order, from 0 to 1."""
    return np.abs(2 * np.fft.fftfreq(side)).astype(np.float64)


def hadamard_speeds(side: int) -> Doubles:
    """The same in Sylvester's order: how often each wave changes its sign."""
    bits, speeds = (side - 1).bit_length(), np.arange(side)
    gray = speeds ^ (speeds >> 1)
    places = sum((((gray >> bit) & 1) << (bits - 1 - bit) for bit in range(bits)), np.zeros_like(gray))
    return (np.argsort(places) / side).astype(np.float64)


def variable_density(down: Doubles, across: Doubles, chances: Doubles, share: float, power: float = 2) -> Bools:
    """`[..., height, width]`: a `share` of the waves, each kept with a chance that falls as its speed to the `power`.

    Most of a photo is in the slow waves. `chances` are uniform random numbers, one for each wave.
    """
    cost = chances * (np.hypot(down[:, None], across) + 0.01) ** power
    kept: Bools = cost <= np.quantile(cost, share)
    return kept
