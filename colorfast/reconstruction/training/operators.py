"""Random operators to train the refiner on. Each is a subset of one of three orthonormal bases."""

import math

import numpy as np
import torch
from torch import Tensor

from colorfast.arrays import Bools, Floats
from colorfast.reconstruction.patterns import mirrored
from colorfast.reconstruction.spec import Shape

FAMILIES = ("pixels", "pixels", "frequencies", "rotation")
"""Masks come twice: they have the most varied patterns and are the hardest to gain on."""


def family_bases(shape: Shape, device: torch.device) -> Tensor:
    """`[families, pixels, pixels]`, with one direction a row."""
    identity = torch.eye(math.prod(shape), device=device)
    spectra = torch.fft.fft2(identity.view(-1, *shape), norm="ortho").flatten(1)
    bases = {
        "pixels": identity,
        "frequencies": spectra.real - spectra.imag,  # Hartley's basis spans the same waves with real numbers.
        "rotation": torch.linalg.qr(torch.randn_like(identity)).Q,
    }
    return torch.stack([bases[family] for family in FAMILIES])


def random_selection(family: str, shape: Shape, random: np.random.Generator) -> Bools:
    """`[pixels]`: which directions of the family's basis are measured."""
    _, height, width = shape
    rows, columns = np.indices((height, width))
    pattern = random.random()
    if family == "rotation":
        kept: Bools = random.random(shape) < np.exp(random.uniform(np.log(0.015), np.log(0.7)))
    elif family == "frequencies":
        radius = np.hypot(*np.meshgrid(np.fft.fftfreq(width), np.fft.fftfreq(height)))
        # From a sharp low-pass filter to nearly uniform sampling. A wave and its mirror are measured together.
        chance = random.random(shape)
        chance = (chance + mirrored(chance)) % 1
        cost = chance + radius * np.exp(random.uniform(-2, 4))
        kept = cost <= np.quantile(cost, np.exp(random.uniform(np.log(0.03), np.log(0.7))))
    elif pattern < 0.8:  # Scattered values, or scattered pixels with all their channels.
        kept = random.random(shape if pattern < 0.5 else shape[1:]) < random.uniform(0.05, 0.95)
    elif pattern < 0.92:  # A hole.
        away = [abs(at - random.uniform(0, size)) / size for at, size in ((rows, height), (columns, width))]
        kept = (away[0] > random.uniform(0.1, 0.5)) | (away[1] > random.uniform(0.1, 0.5))
    else:  # A grid, or lines.
        kept = (rows + random.integers(6)) % random.integers(1, 4) == 0
        kept = kept & ((columns + random.integers(6)) % random.integers(1, 4) == 0)
    selection = np.broadcast_to(kept, shape).flatten()
    selection[random.integers(selection.size)] |= not selection.any()
    return selection


def random_variance(family: str, rank: int, random: np.random.Generator) -> Floats:
    """`[rank]`: none for most operators. A dense one may be ill-conditioned, which makes the noise uneven."""
    deviation = np.exp(random.uniform(np.log(0.005), np.log(0.4))) * (random.random() < 0.4)
    spread = 0 if family == "pixels" else max(random.uniform(-1.5, 1.5), 0)
    variance: Floats = ((deviation * np.exp(spread * random.standard_normal(rank))) ** 2).astype(np.float32)
    return variance
