"""Writing and reading ONNX graphs without a framework."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 18
IR_VERSION = 10
LABELS_PROPERTY = "colorfast.labels"
SCORES_PROPERTY = "colorfast.scores"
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

    def insert_into(self, model: onnx.ModelProto, position: int | None = None) -> None:
        """Adds the nodes to another graph, whose tensors they may read: before its node at `position`, or last."""
        nodes = list(model.graph.node)
        position = len(nodes) if position is None else position
        replace_all(model.graph.node, [*nodes[:position], *self._graph.node, *nodes[position:]])
        model.graph.initializer.extend(self._graph.initializer)

    def name(self, tensor: str, name: str) -> str:
        self._graph.node.append(helper.make_node("Identity", [tensor], [name]))
        return name

    def finish(self, outputs: Mapping[str, tuple[str, Shape]]) -> onnx.ModelProto:
        """`outputs` maps each public name to its tensor and shape."""
        for name, (tensor, shape) in outputs.items():
            self._graph.output.append(float_tensor(self.name(tensor, name), shape))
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
    model = copy_of(first)
    link = helper.make_node("Identity", [first.graph.output[0].name], [second.graph.input[0].name])
    model.graph.node.extend([link] * (link.input != link.output) + list(second.graph.node))
    shared = {tensor.name for tensor in first.graph.initializer}
    model.graph.initializer.extend(tensor for tensor in second.graph.initializer if tensor.name not in shared)
    model.graph.output[0].CopyFrom(second.graph.output[0])
    return model


def inputs_of(node: onnx.NodeProto) -> list[str]:
    """With the tensors that the branches of an If or the body of a Loop read from outside."""
    inner = (part for attribute in node.attribute for part in attribute.g.node)
    return [*node.input, *(name for part in inner for name in inputs_of(part))]


def producers_of(model: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    return {output: node for node in model.graph.node for output in node.output}


def image_tensors(model: onnx.ModelProto) -> set[str]:
    """The tensors that depend on the input's values, and not only on its shape."""
    found = {model.graph.input[0].name}
    for node in model.graph.node:
        if node.op_type not in ("Shape", "Size") and found.intersection(inputs_of(node)):
            found.update(node.output)
    return found


def prune(model: onnx.ModelProto) -> onnx.ModelProto:
    """Drops, in place, what is not needed to get from the inputs to the outputs."""
    graph = model.graph
    given = {tensor.name for tensor in graph.input}
    needed = {tensor.name for tensor in graph.output}
    for position in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[position].output) - given:
            needed.update(inputs_of(graph.node[position]))
        else:
            del graph.node[position]
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]
    return model


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def replace_all(field: Any, items: Iterable[Any]) -> None:
    """Sets a repeated field, to items that may be its own."""
    copies = [type(item).FromString(item.SerializeToString()) for item in items]
    del field[:]
    field.extend(copies)
