"""Linear bounds (CROWN; Zhang et al., 2018) through the dense layers and ReLUs with which a classifier ends.

A model that was not trained for them gives intervals too wide to prove anything after two such layers.
"""

from dataclasses import dataclass

import numpy as np
import onnx

from colorfast.arrays import Doubles
from colorfast.defense.certificates.intervals import UNDERFLOW, dense_parameters, rounding
from colorfast.models.graph import constants_of

MAX_PRODUCTS = 2**29
"""A hidden layer that would cost more multiplications than this gets interval bounds."""


@dataclass(frozen=True)
class _Dense:
    weight: Doubles
    bias: Doubles
    relu_before: bool
    rounding: float


@dataclass(frozen=True)
class _Relaxed:
    """A layer with the range of what comes before its ReLU, and the most that float32 can change each output."""

    layer: _Dense
    low: Doubles
    high: Doubles
    error: Doubles


class DenseTail:
    """The longest run of dense layers that ends in `model`'s output. `source` is the tensor at which it starts."""

    def __init__(self, model: onnx.ModelProto, outputs: int) -> None:
        constants = constants_of(model)
        producers = {node.output[0]: node for node in model.graph.node if node.domain in ("", "ai.onnx")}

        def made_by(tensor: str, *kinds: str) -> onnx.NodeProto | None:
            node = producers.get(tensor)
            if node and node.op_type == "Identity":
                return made_by(node.input[0], *kinds)
            return node if node and node.op_type in kinds and constants.keys() >= set(node.input[1:]) else None

        self.source = model.graph.output[0].name
        self._layers: list[_Dense] = []
        while True:
            added = made_by(self.source, "Add")
            if not (node := made_by(added.input[0] if added else self.source, "Gemm", "MatMul")):
                break
            weight, bias = dense_parameters(node, constants)
            # The two biases are kept apart in the rounding term, in case they cancel.
            extra = np.broadcast_to(constants[added.input[1]].reshape(-1), len(bias)) if added else np.zeros(len(bias))
            relu = made_by(node.input[0], "Relu")
            biases = np.stack([bias, extra]).astype(float)
            self._layers.insert(0, _Dense(weight.astype(float), biases, bool(relu), rounding(weight.shape[1])))
            self.source = (relu or node).input[0]
        self._layers = self._layers or [_Dense(np.eye(outputs), np.zeros((2, outputs)), False, 0.0)]

    def rises(self, low: Doubles, high: Doubles, classes: list[int], own: int) -> Doubles:
        """The most that each of `classes` can exceed the one at position `own`, with `source` from `low` to `high`."""
        if low.shape != self._layers[0].weight.shape[1:] or not np.isfinite(high - low).all():
            return np.full(len(classes), np.nan)
        relaxed: list[_Relaxed] = []
        for layer in self._layers:
            least, most = (np.maximum(side, 0) if layer.relu_before else side for side in (low, high))
            sizes = np.abs(layer.weight)
            # This share is four times what float32 needs, which covers the float64 arithmetic here many times over.
            error = layer.rounding * (sizes @ np.maximum(most, -least) + np.abs(layer.bias).sum(0)) + UNDERFLOW
            relaxed.append(_Relaxed(layer, low, high, error))
            centre = layer.weight @ (most + least) / 2 + layer.bias.sum(0)
            radius = sizes @ (most - least) / 2 + error
            low, high = centre - radius, centre + radius
            if not radius.max() + np.abs(centre).max() < 1e30:
                return np.full(len(classes), np.nan)
            cost = len(low) * sum(earlier.layer.weight.size for earlier in relaxed)
            if 1 < len(relaxed) < len(self._layers) and cost <= MAX_PRODUCTS:
                rows = np.eye(len(low))
                low, high = np.maximum(low, -_most(-rows, relaxed)), np.minimum(high, _most(rows, relaxed))
        rows = np.equal.outer(classes, np.arange(len(low))).astype(float)
        return _most(rows - rows[own], relaxed)


def _most(rows: Doubles, relaxed: list[_Relaxed]) -> Doubles:
    """An upper bound of `rows` times the last layer's output, by substituting each layer back to the first."""
    total = np.zeros(len(rows))
    for step in reversed(relaxed):
        total += rows @ step.layer.bias.sum(0) + np.abs(rows) @ step.error
        rows = rows @ step.layer.weight
        if step.layer.relu_before:
            # A ReLU lies under its chord, and above both zero and its input.
            low, high = np.minimum(step.low, 0), np.maximum(step.high, 0)
            chord = high / np.maximum(high - low, 1e-300)
            total -= np.maximum(rows, 0) @ (chord * low)
            rows = np.where(rows > 0, rows * chord, rows * (high > -low))
    first = relaxed[0]
    result: Doubles = total + rows @ (first.high + first.low) / 2 + np.abs(rows) @ (first.high - first.low) / 2
    return result
