"""What the networks for any size learn from: random patches of photos, measured by random operators."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from colorfast.arrays import Floats, Pixels, to_picture, to_unit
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
        scaled = (_scaled(photo, scale) for photo in photos for scale in SCALES)
        self._photos = [photo for photo in scaled if min(photo.shape[1:]) >= LARGEST_SIDE]
        sizes = np.array([photo.size**0.7 for photo in self._photos])
        self._chances, self._device = sizes / sizes.sum(), device
        self._rotations: dict[int, Floats] = {}

    def draw(self, planes: int, random: np.random.Generator) -> Problem:
        """About so many planes, all under one operator."""
        kind = str(random.choice(list(KINDS), p=list(KINDS.values())))
        channels = 3 if random.random() < COLOUR_SHARE else 1
        block = int(random.choice(BLOCK_SIDES))
        side = block * round(SIDE / block) if kind == "blocks" else SIDE
        shape = channels, side, side
        basis = self._blocks(block, shape, random) if kind == "blocks" else _selection(kind, shape, random)
        images = np.stack([self._patch(shape, random).ravel() for _ in range(max(planes // channels, 1))])
        coefficients = basis.analyse(images)
        deviation = _log_uniform(0.004, 0.2, random) * (random.random() < NOISY_SHARE[kind])
        spread = max(random.uniform(-2, 1), 0) if kind == "blocks" else 0
        deviations = deviation * np.exp(spread * random.standard_normal(coefficients.shape[1]))
        coefficients = coefficients + deviations * random.standard_normal(coefficients.shape)
        plan = GridPlan.of(basis, (deviations**2).astype(np.float32), shape)
        problem = Problem(plan, coefficients.astype(np.float32), plan.planes(images))
        return converted(problem, lambda array: torch.as_tensor(array, device=self._device))

    def _patch(self, shape: Shape, random: np.random.Generator) -> Floats:
        """The busier of two, since a flat patch teaches little, in any orientation and with its contrast changed."""
        patch = max((self._crop(shape[1], random) for _ in range(2)), key=lambda crop: np.diff(crop[1]).std())
        patch = np.rot90(patch[:, :: random.choice([-1, 1])], int(random.integers(4)), (1, 2))
        if shape[0] == 1:
            patch = np.tensordot(_LUMA if random.random() < 0.6 else np.eye(3)[random.integers(3)], patch, 1)
        contrast = random.uniform(0.7, 1.25) * random.choice([1, 1, -1])
        result: Floats = (0.5 + contrast * (patch - 0.5)).clip(0, 1).astype(np.float32)
        return result

    def _crop(self, side: int, random: np.random.Generator) -> Floats:
        photo = self._photos[random.choice(len(self._photos), p=self._chances)]
        top, left = (random.integers(length - side + 1) for length in photo.shape[1:])
        return to_unit(photo[:, top : top + side, left : left + side])

    def _blocks(self, block: int, shape: Shape, random: np.random.Generator) -> Tiles:
        """Random rows of one rotation with random signs, which is far quicker than a new rotation."""
        size = block**2
        if block not in self._rotations:
            normal = np.random.default_rng(block).standard_normal((size, size))
            self._rotations[block] = np.linalg.qr(normal).Q.astype(np.float32)
        rank = max(round(size * _log_uniform(0.06, 0.62, random)), 1)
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


def _scaled(photo: Pixels, scale: float) -> Pixels:
    _, height, width = photo.shape
    return np.asarray(to_picture(photo).resize((round(scale * width), round(scale * height)))).transpose(2, 0, 1)
