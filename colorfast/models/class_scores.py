"""Finding a model's class scores among its outputs, and making logits of them."""

import logging
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
from onnx import helper

from colorfast.errors import BuildError
from colorfast.models.graph import (
    SCORES_PROPERTY,
    GraphBuilder,
    attributes_of,
    float_tensor,
    inputs_of,
    producers_of,
    replace_all,
    shape_of,
)
from colorfast.models.plain_form import FLOAT_TYPES

log = logging.getLogger(__name__)

LEAST_PROBABILITY = 1e-30

_LAYERS = {"Gemm", "MatMul", "Conv"}
_SOFTMAXES = {"Softmax", "LogSoftmax"}
_RESHAPING = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}


def keep_scores(model: onnx.ModelProto, name: str | None) -> None:
    """Leaves `model` one output: the tensor called `name`, or else the one that holds the class scores."""
    outputs = list(model.graph.output)
    if name is not None and name not in producers_of(model):
        raise BuildError(f"the model has no output {name!r}; it has {_listed(outputs)}")
    chosen = _scores(model) if name is None else next((each for each in outputs if each.name == name), None)
    if chosen and not _is_vector(chosen):
        raise BuildError(f"a classifier gives a float score for each class, and this model gives {_listed([chosen])}")
    if chosen and name is None and len(outputs) > 1:
        log.info("Taking the class scores from the output %s; --output names another", chosen.name)
    replace_all(model.graph.output, [chosen or onnx.ValueInfoProto(name=name)])


def keep_embedding(model: onnx.ModelProto) -> None:
    """Leaves an encoder one output: its first that is one vector an image, or else its first."""
    outputs = model.graph.output
    replace_all(outputs, [next(filter(_is_vector, outputs), outputs[0])])


def _is_vector(output: onnx.ValueInfoProto) -> bool:
    floats = not output.HasField("type") or output.type.tensor_type.elem_type in FLOAT_TYPES
    return floats and sum(size > 1 for size in shape_of(output)[1:]) <= 1


def _listed(outputs: list[onnx.ValueInfoProto]) -> str:
    return ", ".join(helper.printable_value_info(output).lstrip("%") for output in outputs)


def _scores(model: onnx.ModelProto) -> onnx.ValueInfoProto:
    producers, outputs = producers_of(model), list(model.graph.output)
    # Logits, probabilities and the best few of them all come from the same last layers. The widest has every class.
    by_layers: dict[frozenset[str], onnx.ValueInfoProto] = {}
    for output in sorted(filter(_is_vector, outputs), key=lambda output: -math.prod(shape_of(output)[1:])):
        ends = {*_LAYERS, "Split", "Slice"}
        nodes = _upstream(producers, output.name, ends)
        by_layers.setdefault(frozenset(name for name, node in nodes.items() if node.op_type in ends), output)
    # An embedding comes from layers that another output goes on from.
    before = {layers: _upstream(producers, output.name).keys() for layers, output in by_layers.items()}
    last = [
        output
        for layers, output in by_layers.items()
        if not any(other != layers and layers <= before[other] for other in by_layers)
    ]
    if len(last) == 1:
        return last[0]
    if last:
        raise BuildError(f"several outputs could be the class scores: {_listed(last)}; name one with --output")
    picks = [node.input[0] for node in model.graph.node if node.op_type in ("ArgMax", "TopK")]
    hint = f"; if it takes its label from scores, try --output {picks[-1]}" if picks else ""
    raise BuildError(f"a classifier gives a float score for each class, and this model gives {_listed(outputs)}{hint}")


def _upstream(
    producers: dict[str, onnx.NodeProto], tensor: str, ends: Collection[str] = ()
) -> dict[str, onnx.NodeProto]:
    """The tensors whose values lead to `tensor`, with their nodes, as far back as operators in `ends`."""
    found, pending = {}, [tensor]
    while pending:
        if (name := pending.pop()) in producers and name not in found:
            node = found[name] = producers[name]
            pending += [] if node.op_type in ends or node.op_type == "Shape" else inputs_of(node)
    return found


def end_with_logits(model: onnx.ModelProto, values: dict[str, Any], batch: int, name: str) -> None:
    """Makes the output `[batch, classes]` logits in the same order as the model's scores. One score becomes two.

    `values` are the tensors for `batch` images, and gain the new output's. New tensors' names start with `name`.
    """
    producers, tensor = producers_of(model), model.graph.output[0].name
    if tensor not in values or np.asarray(values[tensor]).dtype != np.float32:
        raise BuildError(f"the model's output {tensor} does not hold float scores; name another with --output")
    taken_off = set()
    while _keeps_order(producers[tensor], values, batch):
        taken_off.add(producers[tensor].op_type)
        tensor = producers[tensor].input[0]
    if values[tensor].shape[:1] != (batch,):
        raise BuildError(f"the model gives {list(values[tensor].shape)} for {batch} images, and not a row for each")
    graph, scores = GraphBuilder(name), values[tensor].reshape(batch, -1)
    if not np.isfinite(scores).all():
        raise BuildError("the model gives NaN or infinity for an ordinary image; check its weights, and --scale")
    squashed = any(node.op_type in ("Softmax", "Sigmoid") for node in _upstream(producers, tensor, _LAYERS).values())
    probable = squashed and scores.min() >= 0 and scores.max() <= 1
    output = tensor if values[tensor].ndim == 2 else graph.op("Flatten", tensor)
    if scores.shape[1] == 1 and probable:
        output, scores = (
            graph.op("Concat", graph.op("Sub", 1.0, output), output, axis=1),
            np.hstack([1 - scores, scores]),
        )
    elif scores.shape[1] == 1:
        # The softmax of these two is the sigmoid of the one, and a dense layer has bounds.
        halves = np.array([[-0.5, 0.5]], np.float32)
        output, scores = graph.op("Gemm", output, halves), scores @ halves
    if probable and np.allclose(scores.sum(1), 1, atol=1e-3):  # As an ensemble's mean is.
        output = graph.op("Log", graph.op("Max", output, LEAST_PROBABILITY))
        scores = np.log(np.maximum(scores, np.float32(LEAST_PROBABILITY)))
    elif values[tensor].size > batch and (probable or ("Sigmoid" in taken_off and not taken_off & _SOFTMAXES)):
        # Each class is scored on its own, as in a model that can give several labels.
        model.metadata_props.add(key=SCORES_PROPERTY, value="plain" if probable else "sigmoid")
    graph.insert_into(model)
    replace_all(model.graph.output, [float_tensor(output, ["batch", scores.shape[1]])])
    values[output] = scores


def _keeps_order(node: onnx.NodeProto, values: dict[str, Any], batch: int) -> bool:
    """Whether each image's scores rank the same before `node` as after it."""
    before = values.get(node.input[0]) if node.input else None
    if not isinstance(before, np.ndarray):
        return False
    classes = before.size // batch
    if node.op_type in _SOFTMAXES:
        return bool(before.shape[attributes_of(node).get("axis", -1)] == classes)
    if node.op_type == "Transpose":
        return len(before) == batch and attributes_of(node).get("perm", [-1])[0] == 0 and classes in before.shape[1:]
    if node.op_type in _RESHAPING:
        # Past a reshape that gathers each image's rows, the first axis would no longer be the batch.
        return bool(before.shape[:1] == (batch,) or values[node.output[0]].shape[:1] != (batch,))
    return node.op_type == "Sigmoid"
