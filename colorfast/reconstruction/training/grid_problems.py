"""What the networks for any size learn from: random patches of photos, measured by random operators."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from colorfast.arrays import Floats, Pixels, to_picture
from colorfast.reconstruction.bases import Basis, Positions, Tiles, Tiling, Waves, hartley, walsh_hadamard
from colorfast.reconstruction.grid_solver import GridPlan
from colorfast.reconstruction.patterns import fourier_speeds, hadamard_speeds, mirrored, variable_density
from colorfast.reconstruction.spec import Shape
from colorfast.reconstruction.tensors import converted
from colorfast.reconstruction.training.operators import random_selection

SIDE = 64
"""Of a patch, unless it is to hold a whole number of blocks."""
LARGEST_SIDE = 72
SCALES = (1, 0.75, 0.55)
KINDS = {"blocks": 0.58, "mask": 0.18, "fourier": 0.12, "hadamard": 0.12}
"""Blocks come most often: they hide the most from a plain guess, and leave the most to learn."""
BLOCK_SIDES = (8, 13, 16, 21, 24, 29, 30, 31, 32, 33, 34, 35)
SCARCE_SHARE = 0.1
"""Of the blocks, this share gets very few measurements."""
COLOUR_SHARE = 0.08
NOISY_SHARE = {"blocks": 0.15, "mask": 0.4, "fourier": 0.4, "hadamard": 0.4}
_SIGNS = np.array([-1, 1], np.float32)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Problem:
    plan: GridPlan
    coefficients: Tensor
    truth: Tensor
    """`[planes, height, width]`"""


class Problems:
    """`photos` are `[3, height, width]`, with no side below `LARGEST_SIDE`."""

    def __init__(self, photos: Sequence[Pixels], device: str) -> None:
        pixels, sizes = bytearray(), []
        for photo, scale in itertools.product(photos, SCALES):
            height, width = (round(scale * side) for side in photo.shape[1:])
            if min(height, width) >= LARGEST_SIDE:
                pixels += to_picture(photo).resize((width, height)).tobytes()
                sizes.append((height, width))
        # One table of all the pixels, from which the device cuts many patches at once.
        self._pixels = torch.frombuffer(pixels, dtype=torch.uint8).view(-1, 3).to(device)
        self._sizes, areas = np.array(sizes), np.prod(sizes, 1)
        self._starts, self._chances = areas.cumsum() - areas, areas**0.7 / (areas**0.7).sum()
        self._put = partial(torch.as_tensor, device=device)
        self._rotations: dict[int, Floats] = {}

    def draw(self, planes: int, random: np.random.Generator) -> Problem:
        """About so many planes, all under one operator."""
        kind = str(random.choice(list(KINDS), p=list(KINDS.values())))
        channels = 3 if random.random() < COLOUR_SHARE else 1
        block = int(random.choice(BLOCK_SIDES))
        side = block * round(SIDE / block) if kind == "blocks" else SIDE
        shape = channels, side, side
        basis = self._blocks(block, shape, random) if kind == "blocks" else _selection(kind, shape, random)
        deviation = _log_uniform(0.004, 0.2, random) * (random.random() < NOISY_SHARE[kind])
        spread = max(random.uniform(-2, 1), 0) if kind == "blocks" else 0
        rank = basis.analyse(np.zeros(math.prod(shape), np.float32)).size
        deviations = (deviation * np.exp(spread * random.standard_normal(rank))).astype(np.float32)
        plan = converted(GridPlan.of(basis, deviations**2, shape), self._put)
        images = self._patches(max(planes // channels, 1), shape, random).flatten(1)
        noise = self._put(deviations * random.standard_normal((len(images), rank), np.float32))
        return Problem(plan, plan.basis.analyse(images) + noise, plan.planes(images))

    def _patches(self, count: int, shape: Shape, random: np.random.Generator) -> Tensor:
        """Each is the busier of two, since a flat patch teaches little, and has its contrast changed."""
        first, second = (self._crops(count, shape[1], random) for _ in range(2))
        busier = first[..., 1].diff().std((1, 2)) > second[..., 1].diff().std((1, 2))
        grey = np.where(random.random((count, 1)) < 0.6, _LUMA, np.eye(3)[random.integers(3, size=count)])
        contrast = random.uniform(0.7, 1.25, count) * random.choice([1, 1, -1], count)
        mixes = (contrast[:, None, None] * (grey[:, None] if shape[0] == 1 else np.eye(3))).astype(np.float32)
        patches = first.where(busier[:, None, None, None], second).flatten(1, 2).mT - 0.5
        return (0.5 + self._put(mixes) @ patches).clamp(0, 1)

    def _crops(self, count: int, side: int, random: np.random.Generator) -> Tensor:
        """`[count, side, side, 3]`, in any of the eight orientations."""
        photos = random.choice(len(self._sizes), count, p=self._chances)
        sizes = self._sizes[photos]
        strides = np.stack([sizes[:, 1], np.ones(count, int)], 1)
        corners = self._starts[photos] + (random.integers(sizes - side + 1) * strides).sum(1)
        steps = np.where(random.random((count, 2, 1)) < 0.5, np.arange(side), np.arange(side)[::-1])
        offsets = self._put(random.permuted(strides, axis=1)[..., None] * steps)
        return self._pixels[self._put(corners)[:, None, None] + offsets[:, 0, :, None] + offsets[:, 1, None]] / 255

    def _blocks(self, block: int, shape: Shape, random: np.random.Generator) -> Tiles:
        """Random rows of one rotation with random signs, which is far quicker than a new rotation."""
        size = block**2
        if block not in self._rotations:
            normal = np.random.default_rng(block).standard_normal((size, size))
            self._rotations[block] = np.linalg.qr(normal).Q.astype(np.float32)
        shares = (0.008, 0.06) if random.random() < SCARCE_SHARE else (0.06, 0.62)
        rank = max(round(size * _log_uniform(*shares, random)), 1)
        rows = self._rotations[block][random.permutation(size)[:rank]] * random.choice(_SIGNS, size)
        count = shape[1] // block
        return Tiles(((Tiling(0, 0, (count, count), rows.reshape(rank, block, block)),),), shape)


def _selection(kind: str, shape: Shape, random: np.random.Generator) -> Basis:
    if kind == "mask":
        kept = random_selection("pixels", shape, random)
        if random.random() < 0.4:  # Few scattered pixels, which are the hardest to fill.
            kept = random.random(kept.shape) < _log_uniform(0.08, 0.5, random)
        return Positions.of(np.flatnonzero(kept), kept.size)
    speeds = (fourier_speeds if kind == "fourier" else hadamard_speeds)(shape[1])
    lines = kind == "fourier" and random.random() < 0.15  # As in magnetic resonance.
    chances = random.random((shape[0] if random.random() < 0.5 else 1, shape[1], 1 if lines else shape[2]))
    if kind == "fourier":  # A wave and its mirror are measured together.
        chances = (chances + mirrored(chances)) % 1
    share, power = _log_uniform(0.06, 0.6, random), _log_uniform(1, 6, random)
    kept = np.broadcast_to(variable_density(speeds, speeds[:1] if lines else speeds, chances, share, power), shape)
    return Waves(hartley if kind == "fourier" else walsh_hadamard, Positions.of(np.flatnonzero(kept), kept.size), shape)


def _log_uniform(low: float, high: float, random: np.random.Generator) -> float:
    return float(low * (high / low) ** random.random())
