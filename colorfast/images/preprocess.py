"""The one preprocessor, shared by building, auditing and serving.

It only sizes the picture. Channel order, scale, mean and deviation are part of the model's graph, so that a radius
always means the same thing: a change to RGB or grey pixels on the 0 to 1 scale.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from colorfast.arrays import Pixels
from colorfast.errors import InvalidInputError
from colorfast.images.decode import Colour, decode
from colorfast.images.limits import MAX_PIXELS

Fit = Literal["stretch", "crop", "pad"]
Interpolation = Literal["bilinear", "bicubic", "lanczos", "box", "nearest"]


@dataclass(frozen=True)
class Preprocessing:
    channels: int
    height: int
    width: int
    fit: Fit = "stretch"
    crop_fraction: float = 1.0
    """The central share of each side that is kept: 0.875 is "resize to 256, crop 224"."""
    interpolation: Interpolation = "bilinear"
    background: Colour = (0, 0, 0)
    crop_rounding: Literal["even", "down"] = "even"
    """Where a crop starts if an odd number of pixels is cut: torchvision rounds half to even, and transformers down."""

    def __post_init__(self) -> None:
        if self.channels not in (1, 3):
            raise InvalidInputError(f"images have 1 or 3 channels, not {self.channels}")
        if min(self.height, self.width) < 1:
            raise InvalidInputError(f"the size must be positive, not {self.height} x {self.width}")
        if not 0 < self.crop_fraction <= 1:
            raise InvalidInputError(f"the crop fraction must be above 0 and at most 1, not {self.crop_fraction}")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    def from_bytes(self, data: bytes, max_pixels: int = MAX_PIXELS) -> Pixels:
        """An image file as `[channels, height, width]`."""
        # Twice the final size leaves the antialiasing to our own filter rather than the JPEG decoder's.
        at_least = round(2 * max(self.height, self.width) / self.crop_fraction)
        return self.from_picture(decode(data, self.background, at_least, max_pixels))

    def from_picture(self, picture: Image.Image) -> Pixels:
        """A decoded picture in mode L or RGB as `[channels, height, width]`."""
        mode = "L" if self.channels == 1 else "RGB"
        if picture.mode != mode:
            picture = picture.convert(mode)
        if picture.size != (self.width, self.height) or self.crop_fraction < 1:
            picture = self._resize(picture)
        return np.asarray(picture).reshape(self.height, self.width, self.channels).transpose(2, 0, 1)

    def _resize(self, picture: Image.Image) -> Image.Image:
        target, source = np.array([self.width, self.height]), np.array(picture.size)
        scale = np.floor(target / self.crop_fraction + 1e-6) / source
        if self.fit != "stretch":
            scale[:] = scale.max() if self.fit == "crop" else scale.min()
        scaled = np.maximum(np.floor(source * scale + 1e-6), 1)
        # Only the part that survives the crop is resampled, so that a long thin image is never blown up whole.
        kept = np.minimum(scaled, target)
        corner = (np.round if self.crop_rounding == "even" else np.floor)((scaled - kept) / 2)
        left, top, right, bottom = np.concatenate([corner * source / scaled, (corner + kept) * source / scaled])
        size = int(kept[0]), int(kept[1])
        picture = picture.resize(size, Image.Resampling[self.interpolation.upper()], (left, top, right, bottom))
        if size == (self.width, self.height):
            return picture
        canvas = Image.new("RGB", (self.width, self.height), self.background).convert(picture.mode)
        canvas.paste(picture, ((self.width - size[0]) // 2, (self.height - size[1]) // 2))
        return canvas
