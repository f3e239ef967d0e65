"""Resize, one axis after another. PyTorch's own knows only a few of ONNX's ways to place and weigh the samples."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from colorfast.arrays import Floats

# Where in the input each output lies, from its index, the scale and the two lengths. In float32, as in ONNX Runtime,
# so that a place half way between two pixels rounds alike.
PLACES: dict[str, Callable[[Floats, np.float32, int, int], Any]] = {
    "half_pixel": lambda at, scale, old, new: (at + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda at, scale, old, new: (old - new / scale) / 2 + (at + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda at, scale, old, new: (at + 0.5) / scale - 0.5 if new > 1 else at,
    "align_corners": lambda at, scale, old, new: at * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda at, scale, old, new: at / scale,
}
ROUNDINGS: dict[str, Callable[[Floats], Any]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize(
    x: Tensor,
    roi: Any = None,  # For tf_crop_and_resize, which is refused, as is `extrapolation_value`.
    scales: Sequence[float] | None = None,
    sizes: Sequence[int] | None = None,
    *,
    axes: Sequence[int] = (),
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0.0,
) -> Tensor:
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    lengths = np.array([x.shape[axis] for axis in axes], np.float32)
    factors = np.array(sizes, np.float32) / lengths if sizes else np.array(scales, np.float32)
    if sizes and keep_aspect_ratio_policy != "stretch":
        factors[:] = factors.min() if keep_aspect_ratio_policy == "not_larger" else factors.max()
    targets = (factors * lengths + (0.5 if sizes else 0)).astype(int).tolist()
    for axis, scale, new in zip(axes, factors, targets, strict=True):
        if scale == 1:
            continue
        old = x.shape[axis]
        places = PLACES[coordinate_transformation_mode](np.arange(new, dtype=np.float32), scale, old, new)
        if mode == "nearest":
            x = _picked(x, axis, ROUNDINGS[nearest_mode](places))
            continue
        stretch = min(float(scale), 1) if antialias else 1
        reach = int(np.ceil((1 if mode == "linear" else 2) / stretch))
        taps = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
        distances = np.abs(taps - places[:, None]) * stretch
        weights = np.maximum(1 - distances, 0) if mode == "linear" else _cubic(distances, cubic_coeff_a)
        if exclude_outside:
            weights *= (taps >= 0) & (taps < old)
        shares = x.new_tensor(weights / weights.sum(1, keepdims=True))
        gathered = _picked(x, axis, taps.ravel()).unflatten(axis, taps.shape)
        x = (gathered * shares.reshape(*taps.shape, *[1] * (x.ndim - 1 - axis))).sum(axis + 1)
    return x


def _picked(x: Tensor, axis: int, places: Any) -> Tensor:
    """A place outside stands for the edge."""
    return x.index_select(axis, torch.tensor(places.clip(0, x.shape[axis] - 1).astype(np.int64), device=x.device))


def _cubic(distance: Any, a: float) -> Any:
    """Keys's kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))
