"""Freeing a graph of its batch size, and of the wires that carry that size from the input across every cut."""

from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from colorfast.arrays import Floats
from colorfast.errors import BuildError
from colorfast.models.graph import GraphBuilder, attributes_of, copy_of, image_tensors, prune
from colorfast.models.probing import nearly_equal, tensor_values
from colorfast.models.runtime import OnnxRuntime


def with_any_batch_size(
    model: onnx.ModelProto, probe: Floats, values: dict[str, Any], *, declared_free: bool
) -> onnx.ModelProto:
    """`values` are the tensors for `probe`. The result is checked to give the same for it amid other images."""
    doubled = None
    # PyTorch's own attention puts the batch second, which only a larger batch shows.
    if declared_free and any(
        node.op_type == "Reshape" and values[node.output[0]].ndim > 2 for node in model.graph.node
    ):
        with suppress(BuildError):
            doubled = tensor_values(model, np.concatenate([probe, probe]))
    expected, crowd = values[model.graph.output[0].name], np.concatenate([1 - probe[:1], probe, probe[:1] / 2])
    for candidate in (_freed(model, values, len(probe), doubled), model):
        try:
            (actual,) = OnnxRuntime().load(candidate)(crowd)
        except Exception:  # ONNX Runtime's errors share no base class.
            actual = expected
        if len(actual) == len(crowd) and nearly_equal(actual[1:-1], expected):
            return candidate
    if len(actual) == len(crowd):
        raise BuildError(
            "the model's answer for an image depends on the others in its batch; "
            "export it in evaluation mode, with nothing that sums or normalises over the batch"
        )
    raise BuildError("the model only runs at its fixed batch size; export it again with a dynamic first axis")


def _freed(
    model: onnx.ModelProto, values: dict[str, Any], batch: int, doubled: dict[str, Any] | None
) -> onnx.ModelProto:
    """Each Reshape of data gets a constant target. Its free axis is the one that grows in `doubled`, or the first."""
    freed = copy_of(model)
    data = image_tensors(freed)
    for node in freed.graph.node:
        if node.op_type == "Reshape" and node.input[0] in data:
            target = np.array(values[node.output[0]].shape, np.int64)
            target[slice(1) if doubled is None else target != doubled[node.output[0]].shape] = -1
            node.input[1] = f"{node.output[0]}/free_shape{len(freed.graph.initializer)}"
            freed.graph.initializer.append(numpy_helper.from_array(target, node.input[1]))
    _share_masks(freed, values, batch, data)
    _repeat_class_tokens(freed, values, batch, data)
    return prune(freed)


def _share_masks(model: onnx.ModelProto, values: dict[str, Any], batch: int, data: set[str]) -> None:
    """An operand that is made anew for each batch, as an attention mask is, becomes one row that broadcasts."""
    rows: dict[str, str] = {}
    for node in model.graph.node:
        if node.op_type in ("Add", "Sub", "Mul", "Div", "Where") and node.output[0] in data:
            for index, name in enumerate(node.input):
                made = name in values and name not in data
                if made and values[name].ndim == values[node.output[0]].ndim and values[name].shape[:1] == (batch,):
                    node.input[index] = rows.setdefault(name, f"{name}/row{len(model.graph.initializer)}")
    model.graph.initializer.extend(numpy_helper.from_array(values[name][:1], row) for name, row in rows.items())


def _repeat_class_tokens(model: onnx.ModelProto, values: dict[str, Any], batch: int, data: set[str]) -> None:
    """A constant that is joined to each image's tokens takes the batch size from those tokens."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for position in reversed(range(len(model.graph.node))):
        node = model.graph.node[position]
        tokens = next((name for name in node.input if name in data), None)
        if node.op_type != "Concat" or tokens is None or data.issuperset(node.input):
            continue
        joined = values[node.output[0]]
        if len(joined) != batch or attributes_of(node)["axis"] % joined.ndim == 0 or joined.dtype != np.float32:
            continue
        graph = GraphBuilder(f"{node.output[0]}/repeated{len(model.graph.node)}")
        repeats = graph.op("Concat", graph.op("Shape", tokens, end=1), [1] * (joined.ndim - 1), axis=0)
        for index, name in enumerate(node.input):
            if name not in data:
                constant = numpy_helper.to_array(weights[name]) if name in weights else values[name]
                node.input[index] = graph.op("Expand", constant[:1], repeats)
        graph.insert_into(model, position)
