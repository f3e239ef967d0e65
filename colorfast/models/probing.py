"""Learning what a graph does by running it on noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from colorfast.arrays import Floats
from colorfast.errors import BuildError
from colorfast.models.graph import replace_all
from colorfast.models.runtime import OnnxRuntime


def probe_images(count: int, shape: Sequence[int]) -> Floats:
    return np.random.default_rng(0).random((count, *shape), np.float32)


def tensor_values(model: onnx.ModelProto, images: Floats) -> dict[str, Any]:
    """Every node's outputs for `images`."""
    outputs = list(model.graph.output)
    names = [name for node in model.graph.node for name in node.output if name]
    replace_all(model.graph.output, [onnx.ValueInfoProto(name=name) for name in names])
    try:
        return dict(zip(names, OnnxRuntime().load(model)(images), strict=True))
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise BuildError(f"the model does not run on images of shape {images.shape[1:]}: {error}") from error
    finally:
        replace_all(model.graph.output, outputs)


def nearly_equal(actual: Floats, expected: Floats) -> bool:
    """Equal but for the order of float32 sums."""
    return actual.shape == expected.shape and np.allclose(actual, expected, 0, 1e-3 * np.abs(expected).max() + 1e-6)
