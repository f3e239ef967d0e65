"""Taking an exporter's habits out of a graph: old opsets, functions, constants as nodes, and other number types."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, inliner, numpy_helper, version_converter

from colorfast.errors import BuildError
from colorfast.models.graph import IR_VERSION, OPSET, GraphBuilder, attributes_of, replace_all

FLOAT_TYPES = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE}

_MOVING = {"Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Gather", "Slice"}
_PLAIN_CONSTANTS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def in_plain_form(model: onnx.ModelProto) -> onnx.ModelProto:
    """In float32, at our opset or later, with every constant an initializer and no recorded shapes. Uses `model` up."""
    version = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    try:
        model = inliner.inline_local_functions(model) if model.functions else model
        model = version_converter.convert_version(model, OPSET) if version < OPSET else model
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise BuildError(f"the model's opset {version} cannot be brought to {OPSET}: {error}") from error
    model.ir_version = IR_VERSION
    _gather_constants(model.graph)
    _make_float32(model.graph)
    for tensor in model.graph.input:
        if tensor.type.tensor_type.elem_type == TensorProto.UINT8:
            _take_floats(model, tensor.name)
    return model


def _gather_constants(graph: onnx.GraphProto) -> None:
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "Dropout":
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1]))
        form = node.attribute[0].name if node.op_type == "Constant" else ""
        if form == "value":
            value = attributes_of(node)[form]
        elif form in _PLAIN_CONSTANTS:
            value = numpy_helper.from_array(np.array(attributes_of(node)[form], _PLAIN_CONSTANTS[form]))
        elif node.op_type == "Identity" and node.input[0] in weights:
            value = weights[node.input[0]]
        else:
            nodes.append(node)
            continue
        graph.initializer.append(value)
        graph.initializer[-1].name = node.output[0]
        weights[node.output[0]] = graph.initializer[-1]
    replace_all(graph.node, nodes)
    replace_all(graph.input, [tensor for tensor in graph.input if tensor.name not in weights])


def _make_float32(graph: onnx.GraphProto) -> None:
    """Float32 holds every half-precision weight exactly, and is the arithmetic that proofs cover."""
    others = FLOAT_TYPES - {TensorProto.FLOAT}
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type in others:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i in others:
            attribute.i = TensorProto.FLOAT
        if attribute.HasField("g"):
            _make_float32(attribute.g)
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type in others:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    del graph.value_info[:]


def _take_floats(model: onnx.ModelProto, name: str) -> None:
    """Most uint8 models start by casting to floats, and then need no rounding, which would hide gradients."""
    graph = model.graph

    def only_cast(tensor: str) -> bool:
        return all(
            node.op_type == "Shape"
            or (node.op_type == "Cast" and attributes_of(node)["to"] == TensorProto.FLOAT)
            or (node.op_type in _MOVING and only_cast(node.output[0]))
            for node in graph.node
            if tensor in node.input
        )

    if only_cast(name):
        return
    rounding = GraphBuilder(f"{name}/uint8")
    levels = rounding.op("Cast", rounding.op("Round", rounding.op("Clip", name, 0.0, 255.0)), to=TensorProto.UINT8)
    for node in graph.node:
        node.input[:] = [levels if each == name else each for each in node.input]
    rounding.insert_into(model, 0)


def drop_idle_casts(model: onnx.ModelProto, values: dict[str, Any]) -> None:
    """A cast from float32 to float32 would stand in the way of bounds. One of a constant is made now."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type in ("Cast", "CastLike"):
            source, result = node.input[0], values[node.output[0]]
            if source in constants and result.dtype == np.float32:
                tensor = numpy_helper.from_array(result)
                node.CopyFrom(helper.make_node("Constant", [], node.output, value=tensor))
            elif source in values and values[source].dtype == result.dtype:
                node.CopyFrom(helper.make_node("Identity", [source], node.output))
    _gather_constants(model.graph)
