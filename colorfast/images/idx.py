"""IDX files, the format of MNIST."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from colorfast.arrays import Pixels
from colorfast.errors import InvalidInputError


def is_idx_images(path: Path) -> bool:
    return bool(re.search(r"images[-.]idx3-ubyte(\.gz)?$", path.name))


def read_idx(images_file: Path, need_labels: bool) -> tuple[Pixels, Pixels]:
    """The images `[count, height, width]`, and the labels in the file beside them."""
    labels_file = images_file.with_name(re.sub(r"images([-.])idx3", r"labels\1idx1", images_file.name))
    images = _read_array(images_file, 3)
    labels = _read_array(labels_file, 1) if need_labels or labels_file.exists() else np.zeros(len(images), np.uint8)
    if len(images) != len(labels) or not images.size:
        raise InvalidInputError(f"{images_file} has {len(images)} images and {labels_file} has {len(labels)} labels")
    return images, labels


def _read_array(path: Path, rank: int) -> Pixels:
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInputError(f"{path} cannot be read: {error}") from error
    header = 4 + 4 * rank
    shape = [int.from_bytes(data[start : start + 4]) for start in range(4, header, 4)]
    if data[:4] != bytes([0, 0, 8, rank]) or len(data) != header + math.prod(shape):
        raise InvalidInputError(f"{path} is not a whole IDX file of bytes with {rank} dimensions")
    return np.frombuffer(data, np.uint8, offset=header).reshape(shape)
