"""The graphs that turn an image into the vector by which its reference is found."""

import math

import numpy as np
import onnx

from colorfast.arrays import Floats
from colorfast.models.graph import GraphBuilder, chain, shape_of

MAX_SIZE = 16_384
SKETCH_SIZE = 128
SKETCH_RIDGE = 0.01


def pixel_embedding(shape: tuple[int, ...]) -> onnx.ModelProto:
    """The image or feature map itself, averaged down until it is of reasonable size."""
    graph = GraphBuilder("key")
    channels, height, width = shape
    values = graph.input("key/input", ["batch", *shape])
    step = min(math.ceil(math.sqrt(math.prod(shape) / MAX_SIZE)), height, width)
    if step > 1:
        values = graph.op("AveragePool", values, kernel_shape=[step, step], strides=[step, step])
    size = channels * (height // step) * (width // step)
    return graph.finish({"key/output": (graph.op("Flatten", values), ["batch", size])})


def layer_embedding(front: onnx.ModelProto) -> onnx.ModelProto:
    return chain(front, pixel_embedding(tuple(shape_of(front.graph.output[0])[1:])))


def encoder_embedding(encoder: onnx.ModelProto) -> onnx.ModelProto:
    """The embedding at unit length, so that the nearest is the most similar by cosine."""
    graph = GraphBuilder("key")
    shape: list[int | str] = ["batch", shape_of(encoder.graph.output[0])[1]]
    unit = _unit(graph, graph.input("key/input", shape))
    return chain(encoder, graph.finish({"key/output": (unit, shape)}))


def with_sketch(guide: onnx.ModelProto, sample: Floats) -> onnx.ModelProto:
    """`guide`, giving its logits, and its embedding at unit length joined to a sketch of the pixels.

    A guide is trained to ignore all that it can, so in its embedding a shoe may lie close to a digit. Distance between
    sketches is Mahalanobis distance under the `sample` images, which tells how unfamiliar an image is.
    """
    values = sample.reshape(len(sample), -1) - sample.reshape(len(sample), -1).mean(0)
    variances, mixes = np.linalg.eigh(values @ values.T if len(values) < values.shape[1] else values.T @ values)
    variances = np.maximum(variances, 1e-6)
    axes = values.T @ mixes / np.sqrt(variances) if len(values) < values.shape[1] else mixes
    ridge = SKETCH_RIDGE * values.var() * len(values) + 1e-6
    directions = np.random.default_rng(0).normal(size=(values.shape[1], SKETCH_SIZE))
    sketch = directions - axes @ ((1 - np.sqrt(ridge / (variances + ridge)))[:, None] * (axes.T @ directions))
    sketch /= np.linalg.norm(values @ sketch, axis=1).mean() + 1e-12

    graph = GraphBuilder("key")
    pixels = graph.op("MatMul", graph.op("Flatten", guide.graph.input[0].name), sketch)
    size = shape_of(guide.graph.output[1])[1] + SKETCH_SIZE
    key = graph.op("Concat", _unit(graph, guide.graph.output[1].name), pixels, axis=1)
    extra = graph.finish({"key": (key, ["batch", size])}).graph
    model = onnx.ModelProto()
    model.CopyFrom(guide)
    model.graph.node.extend(extra.node)
    model.graph.initializer.extend(extra.initializer)
    model.graph.output[1].CopyFrom(extra.output[0])
    return model


def _unit(graph: GraphBuilder, values: str) -> str:
    return graph.op("Div", values, graph.op("Max", graph.op("ReduceL2", values, [1]), 1e-12))
