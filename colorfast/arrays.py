"""The array types that cross module boundaries, and the conversions between them."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]


def to_unit(pixels: Pixels) -> Floats:
    """8-bit pixels on the 0 to 1 scale that every graph and every radius uses."""
    return np.divide(pixels, 255, dtype=np.float32)


def to_pixels(images: Floats) -> Pixels:
    return np.rint(images * 255).astype(np.uint8)


def to_picture(pixels: Pixels) -> Image.Image:
    """`pixels` are `[channels, height, width]`."""
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
