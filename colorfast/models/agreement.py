"""A GPU has to agree with the CPU before it is relied on."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from colorfast.arrays import Floats
from colorfast.errors import DeviceError
from colorfast.models.runtime import OnnxRuntime, Runtime

log = logging.getLogger(__name__)

EXACT, FLOAT32, FAST = 1e-4, 5e-3, 5e-2
"""How far an image's results in each arithmetic may be from the CPU's, as a share of their length."""


def load_checked[Loaded](
    runtime: Runtime, load: Callable[[Runtime], Loaded], check: Callable[[Loaded, Loaded], None]
) -> Loaded:
    """`load(runtime)`. On a GPU, `check` first gets that and the CPU's float32 version, and raises if they differ."""
    if runtime.device == "cpu":
        return load(runtime)
    host = OnnxRuntime(spin=False)
    host.runs_int8 = False
    expected = load(host)  # What fails here is not the GPU's fault.
    try:
        check(actual := load(runtime), expected)
    except Exception as error:  # The libraries' errors share no base class.
        if not runtime.fallback:
            raise DeviceError(f"the GPU failed its check: {error}; see docs/gpu.md") from error
        log.warning("Using the CPU, as the GPU failed its check: %s", error)
        return load(runtime.fallback)
    return actual


def trial_images(shape: Sequence[int]) -> Floats:
    """Random blocks of four sizes, since a bundle holds no image."""
    random, (_, height, width) = np.random.default_rng(0), shape
    images = []
    for blocks in (2, 4, 8, 32):
        rows, columns = (np.arange(side) * blocks // side for side in (height, width))
        images.append(random.random((shape[0], blocks, blocks), np.float32)[:, rows[:, None], columns])
    return np.ascontiguousarray(images)


def require_close(what: str, actual: Any, expected: Any, tolerance: float) -> None:
    """Row by row. Values that are not finite on the CPU are left out, and one on the GPU alone is a mismatch."""
    if actual.shape != expected.shape:
        raise DeviceError(f"{what} have the shape {actual.shape}, and on the CPU {expected.shape}")
    rows = [
        np.where(np.isfinite(expected), each, 0).reshape(len(each), -1).astype(float) for each in (actual, expected)
    ]
    error = np.max(np.linalg.norm(rows[0] - rows[1], axis=1) / (np.linalg.norm(rows[1], axis=1) + 1e-12))
    if not error <= tolerance:
        raise DeviceError(f"{what} differ from the CPU's by {error:.2%}, and {tolerance:.2%} is allowed")
