"""What a generator bundle holds."""

import re
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from colorfast.errors import InvalidInputError, TooLargeError

Shape = tuple[int, int, int]
Architecture = Literal["wide", "dense", "convolutional", "grid"]
Hardening = Literal["attack", "regularisers"]
Stage = Literal["guess", "generator", "refined"]
Family = Literal["mask", "fourier", "hadamard", "blocks", "matrix"]
"""The kinds of operator, with `gaussian` counted as a matrix."""

MAX_SIDE = 2048

ENCODER = "encoder.onnx"
GENERATOR = "generator.onnx"
REFINER = "refiner.onnx"
MIXTURE = "mixture.npz"


class _Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    latent_steps: int
    rounds: int
    """Of the refiner. With none, the first guess is the answer."""
    misfit_limit: float
    """Measurements whose misfit is above this do not fit the prior."""
    left_out: dict[Family, tuple[Stage, ...]] = {}
    """The stages that did harm on held-out images. Without the guess, the answer is that of least squares."""


class GeneratorSpec(_Spec):
    """For images of one size."""

    shape: Shape
    """Channels, height and width."""
    state_shape: Shape
    """Of the refiner's memory between rounds."""


class GridSpec(_Spec):
    """For images of any size."""

    any_size: Literal[True] = True
    state_channels: int


def parse_shape(value: Any) -> Shape:
    """From three whole numbers, or from text such as `1,256,256`."""
    if isinstance(value, str) and re.fullmatch(r"\[?( *[0-9]{1,9} *[,x]){2} *[0-9]{1,9} *\]?", value):
        value = [int(side) for side in re.findall("[0-9]+", value)]
    sides = value.tolist() if isinstance(value, np.ndarray) else value
    if not (isinstance(sides, list | tuple) and len(sides) == 3 and all(map(_is_size, sides))):
        raise InvalidInputError("the shape must be three whole numbers above 0: channels, height, width")
    channels, height, width = map(int, sides)
    if channels not in (1, 3):
        raise InvalidInputError(
            "the shape must start with the channels, 1 or 3, and then give the height and the width"
        )
    if max(height, width) > MAX_SIDE:
        raise TooLargeError(f"the shape is too large: the limit is {MAX_SIDE:,} pixels a side")
    return channels, height, width


def _is_size(side: Any) -> bool:
    return isinstance(side, int | np.integer) and not isinstance(side, bool) and bool(side > 0)
