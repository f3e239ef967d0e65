"""The tensors of a network that hold an image's features: maps, tokens and vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from colorfast.models.feature_shape import FeatureShape
from colorfast.models.graph import attributes_of, image_tensors, inputs_of

TOKENS, VECTOR = "NHC", "NC"
"""As axes. Tokens are the positions of a map that is one wide, and a vector is a map of one position."""


@dataclass(frozen=True)
class Place:
    tensor: str
    operator: str
    shape: FeatureShape
    axes: str
    convolutions: int
    """How many have run by here."""
    valid: bool
    """Whether everything that the rest of the model needs passes through this tensor."""


def find_places(model: onnx.ModelProto, values: dict[str, Any], batch: int) -> list[Place]:
    """In order, given the tensors for `batch` images. Vectors are the output and those that a dense layer reads."""
    data, nodes, output = image_tensors(model), model.graph.node, model.graph.output[0].name
    last_use = {name: position for position, node in enumerate(nodes) for name in inputs_of(node)} | {
        output: len(nodes)
    }
    vectors = {node.input[0] for node in nodes if node.op_type in ("Gemm", "MatMul")} | {output}
    # A tensor that depends on the input, if only on its shape, is live until its last use.
    live = {model.graph.input[0].name}
    axes: dict[str, str] = {}
    places, convolutions = [], 0
    for position, node in enumerate(nodes):
        if live.intersection(inputs_of(node)):
            live.update(node.output)
        live = {name for name in live if last_use.get(name, -1) > position}
        tensor, value = node.output[0], values[node.output[0]]
        if tensor not in data or not isinstance(value, np.ndarray):
            continue
        convolutions += node.op_type == "Conv" and value.ndim == 4
        if not (order := VECTOR if value.ndim == 2 and tensor in vectors else _axes(node, value.ndim, axes, data)):
            continue
        axes[tensor], sizes = order, {"H": 1, "W": 1} | dict(zip(order, value.shape, strict=True))
        shape = FeatureShape(sizes["C"], sizes["H"], sizes["W"])
        if sizes["N"] == batch and value.dtype == np.float32 and (shape.positions > 1 or order == VECTOR):
            places.append(Place(tensor, node.op_type, shape, order, convolutions, live == {tensor}))
    return places


def _axes(node: onnx.NodeProto, rank: int, known: dict[str, str], data: set[str]) -> str | None:
    """A convolution shows which axis of a map holds the channels, and a layer with weights shows that of tokens."""
    if rank == 4 and node.op_type == "Conv":
        return "NCHW"
    if rank == 3 and node.op_type in ("MatMul", "LayerNormalization") and node.input[1] not in data:
        return known.get(node.input[0]) if len(known.get(node.input[0], "")) == 3 else TOKENS
    inherited = next((known[name] for name in node.input if len(known.get(name, "")) == rank), None)
    if rank < 3 or not inherited or node.op_type == "Reshape":
        return None
    if node.op_type == "Transpose":
        return "".join(inherited[axis] for axis in attributes_of(node).get("perm", reversed(range(rank))))
    return inherited
