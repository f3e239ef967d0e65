"""Bring an ONNX graph from any exporter to one form: float NCHW images from 0 to 1 in, any batch size, one output."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

from colorfast.arrays import Floats
from colorfast.errors import BuildError
from colorfast.models.graph import IR_VERSION, OPSET, GraphBuilder, attributes_of, float_tensor, shape_of
from colorfast.models.runtime import OnnxRuntime

PREFIX = "preprocess"


@dataclass(frozen=True)
class Normalisation:
    """What the model wants done to RGB or grey pixels from 0 to 1, in this order."""

    invert: bool = False
    padding: int = 0
    """Zeros on every side."""
    bgr: bool = False
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)


@dataclass(frozen=True)
class ImageInput:
    channels: int
    height: int
    """0 where the model takes any, as for `width` and `batch`."""
    width: int
    batch: int
    axes: str
    """Such as NCHW or NHWC."""


def image_input(model: onnx.ModelProto) -> ImageInput:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [tensor for tensor in model.graph.input if tensor.name not in weights]
    if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
        found = ", ".join(helper.printable_value_info(tensor) for tensor in inputs)
        raise BuildError(f"the model must take one float32 image tensor, and takes: {found}")
    shape = shape_of(inputs[0])
    if len(shape) not in (3, 4):
        raise BuildError(f"the model's input must be a batch of images, and has the shape {shape}")
    axes = "NHW" if len(shape) == 3 else "NHWC" if shape[3] in (1, 3) and shape[1] not in (1, 3) else "NCHW"
    sizes = {"C": 1} | dict(zip(axes, shape, strict=True))
    return ImageInput(sizes["C"] or 3, sizes["H"], sizes["W"], sizes["N"], axes)


def standardise(model: onnx.ModelProto, shape: Sequence[int], normalisation: Normalisation) -> onnx.ModelProto:
    """A graph from images of `shape` (C, H, W) to `model`'s first output. No weight is changed.

    Images are resized, or go from grey to RGB, if `model` takes another form. A closing softmax is taken off.
    """
    source = image_input(model)
    model = _plain_copy(model)
    graph = model.graph
    # The count keeps the new names apart from those of an earlier pass over the same model.
    builder, flat = GraphBuilder(f"{PREFIX}{len(graph.node)}"), f"flat{len(graph.node)}/output"
    prefix = _prefix(builder, shape, source, normalisation, graph.input[0].name).graph
    nodes = [*prefix.node, *graph.node]
    output = graph.output[0].name
    producers = {node.output[0]: node for node in nodes}
    while output in producers and producers[output].op_type in ("Identity", "Softmax", "LogSoftmax"):
        output = producers[output].input[0]
    graph.initializer.extend(prefix.initializer)
    _replace(graph.node, [*nodes, helper.make_node("Flatten", [output], [flat])])
    _replace(graph.input, prefix.input)
    _replace(graph.output, [onnx.ValueInfoProto(name=flat)])

    probe = np.random.default_rng(0).random((source.batch or 1, *shape), np.float32)
    values = tensor_values(model, probe)
    expected = values[flat]
    if values[output].ndim == 2 and output in producers:
        del graph.node[-1]
    else:
        output = flat
    _replace(graph.output, [float_tensor(output, ["batch", expected.shape[1]])])

    freed = _free_batch(model, values)
    for candidate in (freed, model):
        if _reproduces(candidate, probe, expected):
            return prune(candidate)
    raise BuildError("the model only runs at its fixed batch size; export it again with a dynamic first axis")


def _plain_copy(model: onnx.ModelProto) -> onnx.ModelProto:
    """At our opset or later, with every constant an initializer and no recorded shapes."""
    version = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    copy = onnx.ModelProto()
    try:
        copy.CopyFrom(version_converter.convert_version(model, OPSET) if version < OPSET else model)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise BuildError(f"the model's opset {version} cannot be brought to {OPSET}: {error}") from error
    copy.ir_version = IR_VERSION
    graph = copy.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "Dropout":
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1]))
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            value = attributes_of(node)["value"]
        elif node.op_type == "Identity" and node.input[0] in weights:
            value = weights[node.input[0]]
        else:
            nodes.append(node)
            continue
        graph.initializer.append(value)
        graph.initializer[-1].name = node.output[0]
        weights[node.output[0]] = graph.initializer[-1]
    _replace(graph.node, nodes)
    _replace(graph.input, [tensor for tensor in graph.input if tensor.name not in weights])
    del graph.value_info[:]
    return copy


def _prefix(
    graph: GraphBuilder, shape: Sequence[int], source: ImageInput, normalisation: Normalisation, output: str
) -> onnx.ModelProto:
    values = graph.input(f"{output}/pixels", ["batch", *shape])
    if normalisation.invert:
        values = graph.op("Sub", 1.0, values)
    if normalisation.padding:
        values = graph.op("Pad", values, [0, 0, normalisation.padding, normalisation.padding] * 2)
    padded = shape[1] + 2 * normalisation.padding, shape[2] + 2 * normalisation.padding
    if (size := (source.height or padded[0], source.width or padded[1])) != padded:
        values = graph.op("Resize", values, "", "", size, mode="linear", antialias=1, exclude_outside=1, axes=[2, 3])
    if shape[0] == 3 and source.channels == 1:
        values = graph.op("ReduceMean", values, [1])
    elif shape[0] == 1 and source.channels == 3:
        values = graph.op("Concat", values, values, values, axis=1)
    elif normalisation.bgr and source.channels == 3:
        values = graph.op("Gather", values, [2, 1, 0], axis=1)
    for name, numbers in (("mean", normalisation.mean), ("deviation", normalisation.std)):
        if len(numbers) not in (1, source.channels):
            raise BuildError(
                f"the model has {source.channels} channels, and {len(numbers)} values of {name} were given"
            )
    if min(normalisation.std) <= 0:
        raise BuildError(f"a deviation must be above 0, not {min(normalisation.std)}")
    mean, std = (np.reshape(numbers, (-1, 1, 1)).astype(float) for numbers in (normalisation.mean, normalisation.std))
    gain, offset = normalisation.scale / std, -mean / std
    if (gain != 1).any() or offset.any():
        values = graph.op("Add", graph.op("Mul", values, gain), offset)
    if source.axes == "NHWC":
        values = graph.op("Transpose", values, perm=[0, 2, 3, 1])
    elif source.axes == "NHW":
        values = graph.op("Squeeze", values, [1])
    return graph.finish({output: (values, [])})


def tensor_values(model: onnx.ModelProto, images: Floats) -> dict[str, Any]:
    """Every node's first output for `images`."""
    outputs = list(model.graph.output)
    names = [node.output[0] for node in model.graph.node]
    _replace(model.graph.output, [onnx.ValueInfoProto(name=name) for name in names])
    try:
        return dict(zip(names, OnnxRuntime().load(model)(images), strict=True))
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise BuildError(f"the model does not run on images of shape {images.shape[1:]}: {error}") from error
    finally:
        _replace(model.graph.output, outputs)


def _free_batch(model: onnx.ModelProto, values: dict[str, Any]) -> onnx.ModelProto:
    """Gives each Reshape of image data a constant target with a free first axis.

    That frees a fixed batch size, and removes the wires that carry the batch size from the input across every cut.
    """
    freed = onnx.ModelProto()
    freed.CopyFrom(model)
    data = image_tensors(freed)
    for node in freed.graph.node:
        if node.op_type == "Reshape" and node.input[0] in data:
            node.input[1] = f"{node.output[0]}/free_shape"
            target = np.array([-1, *values[node.output[0]].shape[1:]])
            freed.graph.initializer.append(numpy_helper.from_array(target, node.input[1]))
    return prune(freed)


def _reproduces(model: onnx.ModelProto, probe: Floats, expected: Floats) -> bool:
    try:
        (actual,) = OnnxRuntime().load(model)(np.concatenate([1 - probe[:1], probe, probe[:1] / 2]))
    except Exception:
        return False
    return len(actual) == len(probe) + 2 and nearly_equal(actual[1:-1], expected)


def nearly_equal(actual: Floats, expected: Floats) -> bool:
    """Equal but for the order of float32 sums."""
    return actual.shape == expected.shape and np.allclose(actual, expected, 0, 1e-3 * np.abs(expected).max() + 1e-6)


def image_tensors(model: onnx.ModelProto) -> set[str]:
    """The tensors that depend on the input's values, and not only on its shape."""
    found = {model.graph.input[0].name}
    for node in model.graph.node:
        if node.op_type not in ("Shape", "Size") and found.intersection(node.input):
            found.update(node.output)
    return found


def prune(model: onnx.ModelProto) -> onnx.ModelProto:
    """Drops, in place, what the outputs do not need."""
    graph = model.graph
    needed = {tensor.name for tensor in graph.output}
    for position in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[position].output):
            needed.update(graph.node[position].input)
        else:
            del graph.node[position]
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]
    return model


def _replace(field: Any, items: Iterable[Any]) -> None:
    copies = [type(item).FromString(item.SerializeToString()) for item in items]
    del field[:]
    field.extend(copies)
