"""Interval bounds of an ONNX graph, as another ONNX graph.

An interval holds every value that the original graph can *compute* in float32, in any order of summation, and is
itself computed in float32.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from colorfast.errors import UnsupportedOperatorError
from colorfast.models.graph import GraphBuilder, attributes_of, constants_of, producers_of

UNIT_ROUNDOFF = 2.0**-24
UNDERFLOW = 1e-30
MAX_TERMS = 2**16

_REARRANGING = {
    *("Flatten", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Identity"),
    *("Gather", "Slice", "MaxPool", "GlobalMaxPool"),
}


def rounding(terms: int) -> float:
    """Float32 error of a sum of `terms` products, as a share of the sum of their sizes.

    One such sum errs by at most about `terms` roundoffs. Three are in play (the original's, the centre's and the
    radius's), and the fourth share covers the few operations around them and the higher orders.
    """
    if terms > MAX_TERMS:
        raise UnsupportedOperatorError(f"a sum of {terms} terms is too long to bound in float32")
    return 4 * (terms + 4) * UNIT_ROUNDOFF


def dense_parameters(node: onnx.NodeProto, constants: dict[str, Any]) -> tuple[Any, Any]:
    """The weight `[outputs, inputs]` and the bias of a Gemm or a MatMul."""
    attributes, operands = attributes_of(node), [constants.get(name) for name in node.input[1:] if name]
    plain = node.op_type in ("Gemm", "MatMul") and not attributes.get("transA")
    if not plain or any(operand is None for operand in operands) or constants[node.input[1]].ndim != 2:
        raise UnsupportedOperatorError(f"no bounds for {node.op_type} where a dense layer with fixed weights is needed")
    weight, bias = (np.asarray(operand) for operand in [*operands, 0.0][:2])
    weight = attributes.get("alpha", 1.0) * (weight if attributes.get("transB") else weight.T)
    return weight, np.broadcast_to(attributes.get("beta", 1.0) * bias.reshape(-1), len(weight))


@dataclass(frozen=True)
class Interval:
    low: str
    high: str
    non_negative: bool = False


class Bounds:
    """Adds to `graph` the bounds of `model`'s tensors, given the intervals of some of them in `known`."""

    def __init__(self, graph: GraphBuilder, model: onnx.ModelProto, known: dict[str, Interval]) -> None:
        self._graph, self._known = graph, dict(known)
        self._constants = constants_of(model)
        self._producers = producers_of(model)

    def rival_leads(self, logits: str, winner: str) -> str:
        """`[batch, classes]`: how far each logit can rise above the one at position `winner`.

        The last layer's rows are subtracted before they are bounded, which is much tighter than bounding each logit.
        """
        op = self._graph.op
        node = self._producers[logits]
        while node.op_type == "Identity" and node.input[0] in self._producers:
            node = self._producers[node.input[0]]
        values, (weight, bias) = self.of(node.input[0]), dense_parameters(node, self._constants)
        centre = op("Gemm", op("Add", values.high, values.low), weight / 2, bias, transB=1)
        share = rounding(weight.shape[1])
        error = op("Gemm", self._size(values), share * np.abs(weight), share * np.abs(bias) + UNDERFLOW, transB=1)
        column = op("Unsqueeze", winner, [1])
        differences = op("Abs", op("Sub", weight / 2, op("Gather", weight / 2, column)))
        width = op("Unsqueeze", op("Sub", values.high, values.low), [2])
        spread = op("Squeeze", op("MatMul", differences, width), [2])
        winner_low = op("GatherElements", op("Sub", centre, error), column, axis=1)
        return op("Add", op("Sub", op("Add", centre, error), winner_low), spread)

    def of(self, tensor: str) -> Interval:
        if tensor not in self._known:
            node = self._producers.get(tensor)
            if node is None or tensor != node.output[0]:
                raise UnsupportedOperatorError(f"no bounds for the tensor {tensor}")
            self._known[tensor] = self._through(node)
        return self._known[tensor]

    def _through(self, node: onnx.NodeProto) -> Interval:
        op, kind, attributes = self._graph.op, node.op_type, attributes_of(node)
        if node.domain not in ("", "ai.onnx"):
            raise UnsupportedOperatorError(f"no bounds for the operator {node.domain}.{kind}")
        if kind in ("Add", "Sub", "Mul", "Div"):
            return self._arithmetic(node)
        if kind in ("Gemm", "MatMul"):
            weight, bias = dense_parameters(node, self._constants)
            return self._linear(self.of(node.input[0]), kind, weight, bias, {"transB": 1})
        if kind == "Conv":
            weight, *rest = self._operands(node)
            bias = rest[0] if rest else np.zeros(len(weight))
            return self._linear(self.of(node.input[0]), kind, weight, bias, attributes)
        if kind not in {"Relu", "Clip", "AveragePool", *_REARRANGING}:
            raise UnsupportedOperatorError(f"no bounds for the operator {kind}")
        values, operands = self.of(node.input[0]), self._operands(node)
        low, high = (op(kind, side, *operands, **attributes) for side in (values.low, values.high))
        if kind == "AveragePool":
            size = op(kind, self._size(values), **attributes)
            return self._widened(Interval(low, high), size, math.prod(attributes["kernel_shape"]))
        if kind == "Clip":
            return Interval(low, high, len(operands) == 2 and min(operands) >= 0)
        return Interval(low, high, kind == "Relu" or values.non_negative)

    def _operands(self, node: onnx.NodeProto) -> list[Any]:
        """The inputs after the first, which must be constants."""
        names = list(node.input[1:])
        while names and not names[-1]:
            names.pop()
        if not all(name in self._constants for name in names):
            raise UnsupportedOperatorError(f"no bounds for {node.op_type} with operands that are not constant")
        return [self._constants[name] for name in names]

    def _linear(self, values: Interval, kind: str, weight: Any, bias: Any, attributes: dict[str, Any]) -> Interval:
        op, share = self._graph.op, rounding(weight[0].size)
        if values.non_negative:
            width = op("Sub", op("Mul", values.high, 1 + 2 * share), values.low)
        else:
            width = op("Add", op("Sub", values.high, values.low), op("Mul", self._size(values), 2 * share))

        def layer(inputs: str, weight: Any, bias: Any) -> str:
            if kind == "MatMul":  # Unlike Gemm, it also takes tokens.
                return op("Add", op(kind, inputs, weight.T), bias)
            return op(kind, inputs, weight, bias, **attributes)

        centre = layer(op("Add", values.high, values.low), weight / 2, bias)
        radius = layer(width, np.abs(weight) / 2, share * np.abs(bias) + UNDERFLOW)
        return Interval(op("Sub", centre, radius), op("Add", centre, radius))

    def _arithmetic(self, node: onnx.NodeProto) -> Interval:
        op, kind = self._graph.op, node.op_type
        first, second = (self._operand(name) for name in node.input)
        if kind == "Div" and not np.all(self._constants.get(node.input[1], 0)):
            raise UnsupportedOperatorError("no bounds for Div by anything but a constant other than zero")
        corners = [op(kind, a, b) for a in (first.low, first.high) for b in (second.low, second.high)]
        result = Interval(op("Min", *corners), op("Max", *corners))
        size = op("Add", self._size(first), self._size(second)) if kind in ("Add", "Sub") else self._size(result)
        # A runtime may fold this node into the sum before it, where a bias rounds once with every term.
        return self._widened(result, size, MAX_TERMS // 3)

    def _operand(self, name: str) -> Interval:
        if name not in self._constants:
            return self.of(name)
        value = self._graph.constant(self._constants[name])
        return Interval(value, value)

    def _size(self, values: Interval) -> str:
        op = self._graph.op
        return values.high if values.non_negative else op("Max", values.high, op("Neg", values.low))

    def _widened(self, values: Interval, size: str, terms: int) -> Interval:
        op = self._graph.op
        error = op("Add", op("Mul", size, rounding(terms)), UNDERFLOW)
        return Interval(op("Sub", values.low, error), op("Add", values.high, error))
