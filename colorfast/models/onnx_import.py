"""Bring an ONNX graph from any exporter to one form: float NCHW images from 0 to 1 in, any batch size, one output."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from colorfast.errors import BuildError
from colorfast.models.batch_size import with_any_batch_size
from colorfast.models.class_scores import end_with_logits
from colorfast.models.graph import GraphBuilder, copy_of, float_tensor, prune, replace_all, shape_of
from colorfast.models.obstacles import blaming_unknown_operators, refuse_unsteady
from colorfast.models.plain_form import FLOAT_TYPES, drop_idle_casts, in_plain_form
from colorfast.models.probing import probe_images, tensor_values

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
    name: str
    channels: int
    height: int
    """0 where the model takes any, as for `width` and `batch`."""
    width: int
    batch: int
    axes: str
    """Such as NCHW or NHWC."""
    eight_bit: bool


def image_input(model: onnx.ModelProto) -> ImageInput:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [tensor for tensor in model.graph.input if tensor.name not in weights]
    if len(inputs) != 1 or (kind := inputs[0].type.tensor_type.elem_type) not in {*FLOAT_TYPES, onnx.TensorProto.UINT8}:
        found = ", ".join(helper.printable_value_info(tensor) for tensor in inputs)
        raise BuildError(f"the model must take one image tensor, of floats or uint8, and takes: {found}")
    shape = shape_of(inputs[0])
    if len(shape) not in (3, 4):
        raise BuildError(f"the model's input must be a batch of images, and has the shape {shape}")
    axes = "NHW" if len(shape) == 3 else "NHWC" if shape[3] in (1, 3) and shape[1] not in (1, 3) else "NCHW"
    sizes = {"C": 1} | dict(zip(axes, shape, strict=True))
    return ImageInput(
        inputs[0].name, sizes["C"] or 3, sizes["H"], sizes["W"], sizes["N"], axes, kind not in FLOAT_TYPES
    )


def standardise(model: onnx.ModelProto, shape: Sequence[int], normalisation: Normalisation) -> onnx.ModelProto:
    """A float32 graph from images of `shape` (C, H, W) to `model`'s first output, as logits. No weight is changed.

    Images are resized, or go from grey to RGB, if `model` takes another form.
    """
    source = image_input(model)
    probe = probe_images(source.batch or 1, shape)
    # The count keeps the new names apart from those of an earlier pass over the same model.
    count = len(model.graph.node)
    prefix = input_graph(shape, source, normalisation, f"{PREFIX}{count}").graph
    model = copy_of(model)
    replace_all(model.graph.output, [onnx.ValueInfoProto(name=model.graph.output[0].name)])
    refuse_unsteady(prune(model))
    with blaming_unknown_operators(model):
        model = in_plain_form(model)
        model.graph.initializer.extend(prefix.initializer)
        replace_all(model.graph.node, [*prefix.node, *model.graph.node])
        replace_all(model.graph.input, prefix.input)
        values = tensor_values(model, probe)
    drop_idle_casts(model, values)
    end_with_logits(model, values, len(probe), f"logits{count}")
    return with_any_batch_size(prune(model), probe, values, declared_free=not source.batch)


def without_input_graph(standardised: onnx.ModelProto, source: ImageInput) -> onnx.ModelProto:
    """The part that takes what any `input_graph` for `source` gives."""
    model = copy_of(standardised)
    model.graph.input[0].CopyFrom(float_tensor(source.name, list(source.axes)))
    return prune(model)


def input_graph(
    shape: Sequence[int], source: ImageInput, normalisation: Normalisation, name: str = PREFIX
) -> onnx.ModelProto:
    """From images of `shape` to the floats that the model's own input takes."""
    graph = GraphBuilder(name)
    values = graph.input(f"{source.name}/pixels", ["batch", *shape])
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
    return graph.finish({source.name: (values, list(source.axes))})
