"""Linear bounds (CROWN; Zhang et al., 2018) through the dense layers and ReLUs with which a classifier ends.

A model that was not trained for them gives intervals too wide to prove anything after two such layers.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx

from colorfast.arrays import Doubles, Ints
from colorfast.defense.certificates.intervals import UNDERFLOW, dense_parameters, rounding
from colorfast.models.graph import constants_of

MAX_PRODUCTS = 2**29
"""A hidden layer that would cost more multiplications than this gets interval bounds."""
_CHUNK_VALUES = 2**23
_ONE_SUM = 0.26
"""Of `rounding`, which allows for four float32 sums. Here there is one, and a hundredth covers higher orders (at most
0.4% of it) and the float64 arithmetic."""


@dataclass(frozen=True)
class _Dense:
    weight: Doubles
    bias: Doubles
    relu_before: bool
    rounding: float

    @cached_property
    def sizes(self) -> Doubles:
        return np.abs(self.weight)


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
            self._layers.insert(
                0, _Dense(weight.astype(float), biases, bool(relu), _ONE_SUM * rounding(weight.shape[1]))
            )
            self.source = (relu or node).input[0]
        self._layers = self._layers or [_Dense(np.eye(outputs), np.zeros((2, outputs)), False, 0.0)]
        weights = np.cumsum([layer.weight.size for layer in self._layers])
        self._tightened = [
            number
            for number, layer in enumerate(self._layers[1:-1], 1)
            if len(layer.weight) * weights[number] <= MAX_PRODUCTS
        ]

    def rival_leads(self, low: Doubles, high: Doubles, classes: list[int], places: Ints) -> Doubles:
        """For each box of `source`, the most that each of `classes` can exceed the one at its entry of `places`."""
        leads = np.full((len(places), len(classes)), np.nan)
        if low.shape[1] != self._layers[0].weight.shape[1]:
            return leads
        width = max(max(layer.weight.shape) for layer in self._layers)
        size = max(_CHUNK_VALUES // (width * (width if self._tightened else len(classes))), 1)
        for start in range(0, len(places), size):
            part = slice(start, start + size)
            with np.errstate(all="ignore"):
                leads[part] = self._rival_leads(low[part], high[part], classes, places[part])
        return leads

    def _rival_leads(self, low: Doubles, high: Doubles, classes: list[int], places: Ints) -> Doubles:
        relaxed: list[_Relaxed] = []
        in_range = np.asarray(np.isfinite(high - low).all(1))
        for number, layer in enumerate(self._layers):
            least, most = (np.maximum(side, 0) if layer.relu_before else side for side in (low, high))
            terms = np.maximum(most, -least) @ layer.sizes.T + np.abs(layer.bias).sum(0)
            error = layer.rounding * terms + UNDERFLOW
            relaxed.append(_Relaxed(layer, low, high, error))
            centre = (most + least) / 2 @ layer.weight.T + layer.bias.sum(0)
            radius = (most - least) / 2 @ layer.sizes.T + error
            low, high = centre - radius, centre + radius
            in_range &= (terms < 1e30).all(1)  # No partial sum can overflow.
            if number in self._tightened:
                rows = np.tile(np.eye(low.shape[1]), (len(low), 1, 1))
                low, high = np.maximum(low, -_most(-rows, relaxed)), np.minimum(high, _most(rows, relaxed))
        picks = np.equal.outer(classes, np.arange(low.shape[1])).astype(float)
        return np.where(in_range[:, None], _most(picks - picks[places, None], relaxed), np.nan)


def _most(rows: Doubles, relaxed: list[_Relaxed]) -> Doubles:
    """An upper bound of `rows` `[batch, count, outputs]` times the last layer's output, by substituting backward."""

    def times(matrices: Doubles, vectors: Doubles) -> Doubles:
        return np.asarray(matrices @ vectors[..., None])[..., 0]

    total = np.zeros(rows.shape[:2])
    for step in reversed(relaxed):
        total += rows @ step.layer.bias.sum(0) + times(np.abs(rows), step.error)
        rows = np.tensordot(rows, step.layer.weight, 1)
        if step.layer.relu_before:
            # A ReLU lies under its chord, and above both zero and its input.
            low, high = np.minimum(step.low, 0), np.maximum(step.high, 0)
            chord = high / np.maximum(high - low, 1e-300)
            total -= times(np.maximum(rows, 0), chord * low)
            rows = rows * np.where(rows > 0, chord[:, None], (high > -low)[:, None])
    first = relaxed[0]
    return total + times(rows, first.high + first.low) / 2 + times(np.abs(rows), first.high - first.low) / 2
