"""Names for the array types that cross module boundaries."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]


def to_unit(pixels: Pixels) -> Floats:
    """8-bit pixels on the 0 to 1 scale that every graph and every radius uses."""
    return np.divide(pixels, 255, dtype=np.float32)
