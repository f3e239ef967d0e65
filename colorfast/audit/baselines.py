"""The preprocessing defenses that the paper compares itself with."""

from collections.abc import Callable
from functools import partial
from io import BytesIO

import numpy as np
from PIL import Image
from scipy.ndimage import median_filter

from colorfast.arrays import Floats, to_picture, to_pixels, to_unit


def reduce_depth(images: Floats, bits: int) -> Floats:
    levels = np.float32(2**bits - 1)
    return np.asarray(np.rint(images * levels) / levels)


def median(images: Floats, side: int) -> Floats:
    return median_filter(images, size=(1, 1, side, side))


def jpeg(images: Floats, quality: int) -> Floats:
    result = np.empty_like(images)
    for image, target in zip(images, result, strict=True):
        to_picture(to_pixels(image)).save(file := BytesIO(), "JPEG", quality=quality)
        target[:] = to_unit(np.atleast_3d(np.asarray(Image.open(file))).transpose(2, 0, 1))
    return result


BASELINES: dict[str, Callable[[Floats], Floats]] = {
    "No defense": lambda images: images,
    "Bit depth 1": partial(reduce_depth, bits=1),
    "Median 2 × 2": partial(median, side=2),
    "Median 3 × 3": partial(median, side=3),
    "JPEG quality 10": partial(jpeg, quality=10),
    "JPEG quality 75": partial(jpeg, quality=75),
}
