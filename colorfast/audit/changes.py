"""Ordinary changes to a picture, which are no attack and lie far outside any radius."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from colorfast.arrays import Floats, Ints
from colorfast.attacks.scoreboard import defended_ids, undefended_logits
from colorfast.audit.baselines import jpeg
from colorfast.audit.figures import percent
from colorfast.defense.pipeline import Pipeline


def ordinary_changes(side: int) -> dict[str, Callable[[Floats], Any]]:
    pixels, blur = max(side // 32, 3), round(max(side / 150, 0.7), 1)
    return {
        f"Shifted by {pixels} pixels": partial(ndimage.shift, shift=(0, 0, 0, pixels), order=0, mode="nearest"),
        "Turned by 10 degrees": partial(ndimage.rotate, angle=10, axes=(2, 3), reshape=False, order=1, mode="nearest"),
        "JPEG quality 50": partial(jpeg, quality=50),
        f"Blurred by {blur:g} pixels": partial(ndimage.gaussian_filter, sigma=(0, 0, blur, blur)),
        "Contrast at 70%": lambda images: 0.7 * images + 0.3 * images.mean((1, 2, 3), keepdims=True),
    }


def among_classes(served: Pipeline, logits: Floats) -> Ints:
    """The model's choice if it had only the bundle's classes, as the defense has."""
    return np.asarray(served.classes[logits[:, served.classes].argmax(1)])


def changed_accuracy(served: Pipeline, images: Floats, labels: Ints) -> list[dict[str, Any]]:
    rows = []
    for name, change in ordinary_changes(images.shape[3]).items():
        changed = change(images).clip(0, 1)
        undefended, defended = among_classes(served, undefended_logits(served, changed)), defended_ids(served, changed)
        rows.append(
            {"name": name, "undefended": percent(undefended == labels), "defended": percent(defended == labels)}
        )
    return rows
