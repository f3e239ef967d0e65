"""Photos of any size from a data set, and the patches that the generator learns from."""

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from colorfast.arrays import Pixels, to_picture
from colorfast.errors import ColorfastError, InvalidInputError
from colorfast.images.datasets import Dataset
from colorfast.images.decode import decode
from colorfast.images.files import read_image_file
from colorfast.images.preprocess import Preprocessing
from colorfast.reconstruction.grid_solver import guess
from colorfast.reconstruction.spec import Shape
from colorfast.reconstruction.training.grid_problems import LARGEST_SIDE, Problems

log = logging.getLogger(__name__)

MAX_PHOTOS = 2000
MAX_AREA = 512 * 512
"""Larger photos are shrunk to this, which bounds the memory."""
PATCH_SIDE = 28
"""For the generator. Every problem holds two by two of them."""
CLEAN_SHARE = 0.4


def load_photos(dataset: Dataset, count: int = MAX_PHOTOS) -> list[Pixels]:
    """Up to `count` random photos `[3, height, width]`. What is unreadable or too small is named and left out."""
    photos = []
    for index in tqdm(np.random.default_rng(0).permutation(len(dataset))[:count], "Reading", leave=False, delay=1):
        item = dataset.items[int(index)]
        try:
            picture = decode(read_image_file(item)) if isinstance(item, Path) else Image.fromarray(item)
            scale = min((MAX_AREA / (picture.width * picture.height)) ** 0.5, 1)
            size = round(scale * picture.width), round(scale * picture.height)
            if min(size) < LARGEST_SIDE:
                raise InvalidInputError(f"it has a side of less than {LARGEST_SIDE} pixels")
            photos.append(np.asarray(picture.convert("RGB").resize(size)).transpose(2, 0, 1))
        except ColorfastError as error:
            log.warning("Skipping %s: %s", item if isinstance(item, Path) else f"image {index}", error)
    return photos


def crops(photos: Sequence[Pixels], shape: Shape, count: int) -> Pixels:
    """`[count, *shape]`, from random places in each of the photos in turn."""
    random, parts = np.random.default_rng(0), []
    for photo in itertools.islice(itertools.cycle(photos), count):
        top, left = random.integers(np.subtract(photo.shape[1:], shape[1:]) + 1)
        crop = to_picture(photo[:, top : top + shape[1], left : left + shape[2]])
        parts.append(Preprocessing(*shape).from_picture(crop))
    return np.stack(parts)


@torch.no_grad()
def generator_patches(problems: Problems, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Flat patches `[count, pixels]`, and what the encoder is given for each: its first guess, or else itself."""
    random = np.random.default_rng(seed)
    parts: list[Tensor] = []
    while sum(part.shape[1] for part in parts) < count:
        problem = problems.draw(6, random)
        clean = random.random() < CLEAN_SHARE
        pairs = torch.stack([problem.truth, problem.truth if clean else guess(problem.plan, problem.coefficients)])
        patches = pairs.unfold(2, PATCH_SIDE, PATCH_SIDE).unfold(3, PATCH_SIDE, PATCH_SIDE)
        parts.append(patches.reshape(2, -1, PATCH_SIDE**2))
    truth, guesses = (torch.cat(parts, 1)[:, :count] + 0.5).clamp(0, 1)
    return truth, guesses
