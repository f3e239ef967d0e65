"""What a transformers image processor does, found by running it, since each kind reads its settings in its own way."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from colorfast.arrays import Doubles
from colorfast.errors import BuildError
from colorfast.images.preprocess import Fit, Interpolation, Preprocessing
from colorfast.models.onnx_import import Normalisation

TOLERANCE = 0.25
"""The mean difference, in levels of 255, that rounding explains. A crop that is a pixel off makes tens of them."""

_FITS: tuple[Fit, ...] = ("stretch", "crop", "pad")
_FILTERS: dict[int, Interpolation] = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box"}


@dataclass(frozen=True)
class Imitation:
    preprocessing: Preprocessing
    normalisation: Normalisation
    mismatch: str | None
    """How the processor's resizing differs from `preprocessing`, which is the nearest that we have."""


def imitate(name: str, processor: Any, channels: int) -> Imitation:
    def process(picture: Image.Image) -> Doubles:
        try:
            return np.asarray(processor(images=picture)["pixel_values"][0], np.float64)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise BuildError(f"{name}'s image processor fails on an ordinary picture: {error}") from error

    mode, rng = "L" if channels == 1 else "RGB", np.random.default_rng(0)
    colours = [(0, 0, 0), (255, 255, 255), (200, 120, 30)]
    flat = [process(Image.new("RGB", (96, 96), colour).convert(mode)) for colour in colours]
    if flat[0].ndim != 3 or len(flat[0]) != channels:
        raise BuildError(f"{name}'s image processor gives {list(flat[0].shape)}, not one image of {channels} channels")
    _, height, width = flat[0].shape
    black, white, tinted = (values[:, height // 2, width // 2] for values in flat)
    wanted = np.asarray(Image.new("RGB", (1, 1), colours[2]).convert(mode)).reshape(-1)
    with np.errstate(all="ignore"):
        levels = 255 * (tinted - black) / (white - black)
    bgr = not np.allclose(levels, wanted, atol=TOLERANCE)
    if (white <= black).any() or not np.allclose(levels[::-1] if bgr else levels, wanted, atol=TOLERANCE):
        raise BuildError(
            f"{name}'s image processor does more to colours than scale and shift them; "
            "export the model to ONNX with that step inside it"
        )
    # The processor's own scale is kept, so that --mean and --std mean what its settings do.
    scale = round(255 * processor.rescale_factor, 6) if getattr(processor, "do_rescale", None) else 255.0
    std = scale / (white - black)
    normalisation = Normalisation(bgr=bgr, scale=scale, mean=_tidy(-black * std), std=_tidy(std))

    # Wide and tall, larger and smaller than the model's size, and with odd and even numbers of pixels to cut.
    sizes = [
        (int(width * across) + odd, int(height * down)) for across, down in ((1.7, 1.2), (0.6, 0.9)) for odd in range(3)
    ]
    noise = Image.fromarray(rng.integers(0, 256, (height // 3 + 2, width // 3 + 2, 3), np.uint8)).convert(mode)
    pictures = [noise.resize(size) for size in sizes]
    results = [process(picture) for picture in pictures]
    candidates = _candidates(processor, Preprocessing(channels, height, width))
    if any(result.shape != flat[0].shape for result in results):
        return Imitation(candidates[0], normalisation, "gives images whose size varies, and a bundle has one size")
    targets = [255 * (result - black[:, None, None]) / (white - black)[:, None, None] for result in results]

    def difference(candidate: Preprocessing) -> float:
        ours = (candidate.from_picture(picture)[:: -1 if bgr else 1] for picture in pictures)
        return max(float(np.abs(each - target).mean()) for each, target in zip(ours, targets, strict=True))

    differences = list(map(difference, candidates))
    best, least = candidates[int(np.argmin(differences))], min(differences)
    mismatch = f"resizes in a way of its own: the nearest, --fit {best.fit}, is {least:.1f} of 255 levels off on noise"
    return Imitation(best, normalisation, mismatch if least > TOLERANCE else None)


def _tidy(values: Doubles) -> tuple[float, ...]:
    """Without the processor's float32 rounding."""
    return tuple(float(f"{value:.6g}") + 0.0 for value in values)


def _candidates(processor: Any, plain: Preprocessing) -> list[Preprocessing]:
    """Each fit, after resizing to each side that some processor takes from these settings."""
    size = getattr(processor, "size", None) or {}
    side = size.get("shortest_edge") or size.get("height") or plain.height
    sides = {plain.height, side, int(side * 256 / 224), int(side / (getattr(processor, "crop_pct", None) or 1))}
    interpolation = _FILTERS.get(getattr(processor, "resample", 2), "bilinear")
    return [
        replace(plain, fit=fit, crop_fraction=plain.height / resized, interpolation=interpolation, crop_rounding="down")
        for resized, fit in product(sorted(sides), _FITS)
        if resized >= plain.height
    ]
