"""Writing and reading ONNX graphs without a framework."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 18
IR_VERSION = 10
LABELS_PROPERTY = "colorfast.labels"
RECIPE_PROPERTY = "colorfast.recipe"

Shape = Sequence[int | str]


class GraphBuilder:
    """Builds a float32 graph. A tensor is its name; any other operand becomes a constant."""

    def __init__(self, name: str) -> None:
        self._graph = onnx.GraphProto(name=name)
        self._count = 0

    def _fresh(self, hint: str) -> str:
        self._count += 1
        return f"{self._graph.name}/{hint}_{self._count}"

    def input(self, name: str, shape: Shape) -> str:
        self._graph.input.append(float_tensor(name, shape))
        return name

    def constant(self, value: Any) -> str:
        """Floats are stored as float32 and integers as int64."""
        array = np.asarray(value)
        name = self._fresh("constant")
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def op(self, operator: str, *operands: Any, **attributes: Any) -> str:
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        output = self._fresh(operator)
        self._graph.node.append(helper.make_node(operator, inputs, [output], output, **attributes))
        return output

    def finish(self, outputs: Mapping[str, tuple[str, Shape]]) -> onnx.ModelProto:
        """`outputs` maps each public name to its tensor and shape."""
        for name, (tensor, shape) in outputs.items():
            self._graph.node.append(helper.make_node("Identity", [tensor], [name]))
            self._graph.output.append(float_tensor(name, shape))
        return helper.make_model(self._graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def float_tensor(name: str, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, list(shape))


def shape_of(tensor: onnx.ValueInfoProto) -> list[int]:
    """A dimension that is not fixed reads as 0."""
    return [max(dimension.dim_value, 0) for dimension in tensor.type.tensor_type.shape.dim]


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def constants_of(model: onnx.ModelProto) -> dict[str, Any]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def chain(first: onnx.ModelProto, second: onnx.ModelProto) -> onnx.ModelProto:
    """`first`, with its output fed to the one input of `second`. A name in both must mean the same in both."""
    model = onnx.ModelProto()
    model.CopyFrom(first)
    link = helper.make_node("Identity", [first.graph.output[0].name], [second.graph.input[0].name])
    model.graph.node.extend([link] * (link.input != link.output) + list(second.graph.node))
    shared = {tensor.name for tensor in first.graph.initializer}
    model.graph.initializer.extend(tensor for tensor in second.graph.initializer if tensor.name not in shared)
    model.graph.output[0].CopyFrom(second.graph.output[0])
    return model
