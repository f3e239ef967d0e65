"""The second half of a certificate: whatever the image, a reference gives its class."""

import math

import numpy as np
import onnx

from colorfast.arrays import Bools, Doubles, Floats, Ints
from colorfast.defense.certificates.guide import stays_ahead
from colorfast.defense.certificates.intervals import UNDERFLOW, UNIT_ROUNDOFF, Bounds, Interval, rounding
from colorfast.defense.certificates.linear_bounds import DenseTail
from colorfast.models.feature_shape import FeatureShape
from colorfast.models.graph import GraphBuilder, attributes_of, constants_of, shape_of
from colorfast.models.runtime import OnnxRuntime

WHITENING_SLACK = 1.001
STRENGTHS = np.array([*(2.0**-halvings for halvings in (0, 1, 2, 3, 4, 5, 7, 9, 11, 13, 15, 17, 19, 21)), 0])
"""Shares of a reference's spread around its mean that the colouring may be held to."""


def coloured_range(statistics: Floats, shape: FeatureShape) -> tuple[Floats, Floats, Floats]:
    """For each reference and channel, as `[batch, C, 1, 1]`: the mean, how far any coloured value can be from it,
    and how far the coloured values' average can be from it."""
    mean, factor = statistics[:, 0].astype(np.float64), statistics[:, 1:].astype(np.float64)
    channels, positions = shape.channels, shape.positions
    # A channel's deviations are its row of F Fᵀ times P, so their norm is at most that row's.
    reach = np.sqrt(np.maximum((factor * (factor @ factor.transpose(0, 2, 1) @ factor)).sum(1), 0))
    share = rounding(channels + positions)
    polar_norm = WHITENING_SLACK + share * min(channels, positions)
    # Rounding in the centring and in the two products, by Cauchy–Schwarz on the sizes of their terms.
    sizes = np.linalg.norm(factor, axis=1) * np.linalg.norm(factor, axis=(1, 2))[:, None] * polar_norm
    drift = share * sizes + 8 * UNIT_ROUNDOFF * np.abs(mean) + UNDERFLOW
    # Of n numbers that sum to zero, none has more than √(1 − 1/n) of their norm.
    deviation = reach * polar_norm * math.sqrt(1 - 1 / positions) + 2 * drift
    parts = np.stack([mean, deviation, drift]).astype(np.float32)[..., None, None]
    return parts[0], parts[1], parts[2]


class ReferenceProver:
    """Bounds the model's last stage over everything that colouring with a reference can produce."""

    def __init__(self, tail: onnx.ModelProto, classes: list[int]) -> None:
        self._shape, self._classes = FeatureShape(*shape_of(tail.graph.input[0])[1:]), classes
        self._dense = DenseTail(tail, shape_of(tail.graph.output[0])[1])
        self._range = OnnxRuntime().load(_range_graph(tail, self._shape, self._dense.source))

    def rival_leads(self, statistics: Floats, places: Ints) -> Doubles:
        """`[batch, len(classes)]`: the most that each can exceed the class at the reference's place in `classes`."""
        low, high = (side.astype(np.float64) for side in self._range(*coloured_range(statistics, self._shape)))
        return self._dense.rival_leads(low, high, self._classes, places)

    def prove(self, statistics: Floats, places: Ints) -> tuple[Floats, Bools]:
        """Each reference's statistics at the greatest strength that bisection proves, and whether it proves any.

        At full strength, chosen features can often really change an ordinary model's answer. A reference that is
        not proven at any strength comes back as it was.
        """
        result = statistics.copy()
        failed, held = np.full(len(places), -1), np.full(len(places), len(STRENGTHS))
        while len(pending := np.flatnonzero(held - failed > 1)):
            tried, weakened = (failed + held)[pending] // 2, statistics[pending]
            weakened[:, 1:] *= np.sqrt(STRENGTHS[tried, None, None])
            holds = stays_ahead(self.rival_leads(weakened, places[pending]), places[pending], 0.0)
            held[pending[holds]], failed[pending[~holds]] = tried[holds], tried[~holds]
            result[pending[holds]] = weakened[holds]
        return result, held < len(STRENGTHS)


def _range_graph(tail: onnx.ModelProto, shape: FeatureShape, tensor: str) -> onnx.ModelProto:
    """The three parts of `coloured_range` to the `low` and `high` ends of `tensor`, flattened."""
    graph = GraphBuilder("proof")
    source = tail.graph.input[0]
    mean, deviation, drift = (graph.input(name, ["batch", shape.channels, 1, 1]) for name in ("mean", "range", "drift"))
    low, high = graph.op("Sub", mean, deviation), graph.op("Add", mean, deviation)
    whole_map = [1, 1, shape.height, shape.width]
    known = {source.name: Interval(graph.op("Expand", low, whole_map), graph.op("Expand", high, whole_map))}

    # Intervals forget that the features are centred, so a pool over the whole map is bounded here.
    constants = constants_of(tail)
    size = graph.op("Add", graph.op("Abs", mean), deviation)
    error = graph.op("Add", drift, graph.op("Mul", size, rounding(shape.channels + shape.positions)))
    for node in tail.graph.node:
        if node.input[:1] == [source.name] and _pools_whole_map(node, shape, constants):
            sides = [graph.op("Sub", mean, error), high if "Max" in node.op_type else graph.op("Add", mean, error)]
            if attributes_of(node).get("keepdims") == 0:
                sides = [graph.op("Flatten", side) for side in sides]
            known[node.output[0]] = Interval(sides[0], sides[1])
    found = Bounds(graph, tail, known).of(tensor)
    ends = {"low": found.low, "high": found.high}
    return graph.finish({name: (graph.op("Flatten", end), ["batch", "size"]) for name, end in ends.items()})


def _pools_whole_map(node: onnx.NodeProto, shape: FeatureShape, constants: dict[str, Ints]) -> bool:
    attributes = attributes_of(node)
    if node.op_type in ("MaxPool", "AveragePool"):
        plain = not any(attributes.get("pads", [])) and attributes.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
        dense = all(step == 1 for step in attributes.get("dilations", []))
        return plain and dense and attributes["kernel_shape"] == [shape.height, shape.width]
    if node.op_type == "ReduceMean" and len(node.input) == 2 and node.input[1] in constants:
        return sorted(constants[node.input[1]] % 4) == [2, 3]
    return node.op_type in ("GlobalMaxPool", "GlobalAveragePool")
