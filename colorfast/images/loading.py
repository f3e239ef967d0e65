"""Preprocess a whole data set, and set part of it aside."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from colorfast.arrays import Ints, Pixels
from colorfast.errors import ColorfastError, InvalidInputError
from colorfast.images.datasets import Dataset
from colorfast.images.preprocess import Preprocessing

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.2
HELD_OUT_LIMIT = 5000


@dataclass(frozen=True)
class LabelledPixels:
    pixels: Pixels
    """`[count, channels, height, width]`"""
    labels: Ints
    class_names: list[str]


def readable(dataset: Dataset, preprocessing: Preprocessing, indices: Ints) -> Iterator[tuple[int, Pixels]]:
    """Each index with its pixels. An unreadable image is named in the log, counted and left out."""
    failed = 0
    for index in tqdm(indices.tolist(), "Reading images", unit="image", leave=False, delay=1):
        try:
            yield index, dataset.pixels(index, preprocessing)
        except ColorfastError as error:
            failed += 1
            log.warning("Skipping %s: %s", dataset.items[index], error)
    if failed:
        log.warning("%d of %d images could not be read", failed, len(indices))


def load_pixels(dataset: Dataset, preprocessing: Preprocessing, indices: Ints | None = None) -> LabelledPixels:
    """The readable images among `indices` (by default all), in memory."""
    loaded = list(readable(dataset, preprocessing, np.arange(len(dataset)) if indices is None else indices))
    if not loaded:
        raise InvalidInputError("none of the images could be read")
    kept, pixels = zip(*loaded, strict=True)
    return LabelledPixels(np.stack(pixels), dataset.labels[list(kept)], dataset.class_names)


def hold_out(labels: Ints) -> tuple[Ints, Ints]:
    """Positions to learn from and positions to measure on, each shuffled, with every class in both where it can be.

    The split depends on the labels alone, so `train classifier` and `build` hold out the same images.
    """
    order = np.random.default_rng(0).permutation(len(labels))
    classes, counts = np.unique(labels, return_counts=True)
    limit = max(HELD_OUT_LIMIT // len(classes), 5)
    held = np.zeros(len(labels), bool)
    for label, count in zip(classes, counts, strict=True):
        size = min(limit, max(round(HELD_OUT_SHARE * count), 1), count - 1)
        held[np.flatnonzero(labels[order] == label)[:size]] = True
    return order[~held], order[held]


def fingerprint(pixels: Pixels) -> int:
    """A signed 64-bit hash of one preprocessed image, by which an audit knows the images a bundle was built from."""
    return int.from_bytes(hashlib.blake2b(pixels.tobytes(), digest_size=8).digest(), signed=True)
