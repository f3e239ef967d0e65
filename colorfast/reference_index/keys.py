"""The graphs that turn an image into the vector by which its reference is found. A guide is its own."""

import math

import onnx

from colorfast.models.graph import GraphBuilder, chain, shape_of

MAX_KEY_SIZE = 16_384


def pixels_key(shape: tuple[int, ...]) -> onnx.ModelProto:
    """The image or feature map itself, averaged down until it is a key of reasonable size."""
    graph = GraphBuilder("key")
    channels, height, width = shape
    values = graph.input("key/input", ["batch", *shape])
    step = min(math.ceil(math.sqrt(math.prod(shape) / MAX_KEY_SIZE)), height, width)
    if step > 1:
        values = graph.op("AveragePool", values, kernel_shape=[step, step], strides=[step, step])
    size = channels * (height // step) * (width // step)
    return graph.finish({"key/output": (graph.op("Flatten", values), ["batch", size])})


def layer_key(front: onnx.ModelProto) -> onnx.ModelProto:
    return chain(front, pixels_key(tuple(shape_of(front.graph.output[0])[1:])))


def encoder_key(encoder: onnx.ModelProto) -> onnx.ModelProto:
    """The embedding at unit length, so that the nearest is the most similar by cosine."""
    graph = GraphBuilder("key")
    shape: list[int | str] = ["batch", shape_of(encoder.graph.output[0])[1]]
    values = graph.input("key/input", shape)
    unit = graph.op("Div", values, graph.op("Max", graph.op("ReduceL2", values, [1]), 1e-12))
    return chain(encoder, graph.finish({"key/output": (unit, shape)}))
