"""An ONNX graph as a PyTorch function: gradients for the audit, and exact arithmetic on a GPU."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import onnx
import torch
from torch import Tensor

from colorfast.errors import UnsupportedOperatorError
from colorfast.models.graph import attributes_of, constants_of
from colorfast.models.operators.table import LEAST_OPSETS, OPERATORS, PLAIN_INPUTS, TYPES, VALUES

_STANDARD_DOMAINS = ("", "ai.onnx")


class Interpreter:
    """Call it with the graph's inputs for a list of its outputs. `overrides` stand in for operators."""

    def __init__(
        self, model: onnx.ModelProto, device: str = "cpu", overrides: Mapping[str, Callable[..., Any]] | None = None
    ) -> None:
        if obstacles := _obstacles(model):
            raise UnsupportedOperatorError(f"PyTorch cannot run {', '.join(obstacles)} here")
        operators, constants = {**OPERATORS, **(overrides or {})}, constants_of(model)
        self._inputs = [tensor.name for tensor in model.graph.input if tensor.name not in constants]
        self._outputs = [tensor.name for tensor in model.graph.output]
        self._constants: dict[str, Any] = {"": None}
        last_use = {name: position for position, node in enumerate(model.graph.node) for name in node.input}
        self._steps = []
        for position, node in enumerate(model.graph.node):
            # Constant ones are converted now, so that a GPU need not be waited for.
            plain = PLAIN_INPUTS.get(node.op_type, ())
            names = [f"{name}/plain" if i in plain and name in constants else name for i, name in enumerate(node.input)]
            for name, source in zip(names, node.input, strict=True):
                if name != source:
                    self._constants[name] = constants[source].tolist()
                elif name in constants and name not in self._constants:
                    tensor = torch.tensor(constants[name], device=device)
                    # Features follow the layout of the filters, and convolutions are fastest with the channels last.
                    filters = node.op_type == "Conv" and tensor.ndim == 4
                    self._constants[name] = tensor.to(memory_format=torch.channels_last) if filters else tensor
            attributes = attributes_of(node)
            if node.op_type == "ConstantOfShape":  # It has no tensor to take the device from.
                attributes["device"] = device
            elif node.op_type == "Split":
                attributes["num_outputs"] = len(node.output)
            spent = {name for name in names if name and last_use.get(name) == position and name not in self._outputs}
            self._steps.append((operators[node.op_type], names, plain, attributes, list(node.output), spent))

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        values = self._constants | dict(zip(self._inputs, inputs, strict=True))
        for function, names, plain, attributes, outputs, spent in self._steps:
            operands = [values[name] for name in names]
            for i in plain:
                if i < len(operands) and isinstance(operands[i], Tensor):
                    operands[i] = operands[i].tolist()
            result = function(*operands, **attributes)
            values.update(zip(outputs, result if isinstance(result, tuple) else (result,), strict=False))
            for name in spent:
                del values[name]
        return [values[name] for name in self._outputs]


def _obstacles(model: onnx.ModelProto) -> list[str]:
    """All that the graph asks for and the operators do not implement. Nothing is ignored."""
    graph, found = model.graph, set()
    opset = max((entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS), default=0)
    read = {name for node in graph.node for name in node.input if name} | {tensor.name for tensor in graph.output}
    tensors = [*graph.initializer, *(each.t for node in graph.node for each in node.attribute if each.HasField("t"))]
    for code in {tensor.data_type for tensor in tensors} - TYPES.keys():
        found.add(f"constants of the type {onnx.TensorProto.DataType.Name(code)}")
    for node in graph.node:
        kind = node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        if kind not in OPERATORS:
            found.add(f"the operator {kind}")
            continue
        if opset < LEAST_OPSETS.get(kind, 0):
            found.add(f"{kind} of opset {opset}")
        if kind != "Split" and read.intersection(node.output[1:]):
            found.add(f"the further outputs of {kind}")
        for name, value in attributes_of(node).items():
            known = inspect.isfunction(OPERATORS[kind]) and name in inspect.signature(OPERATORS[kind]).parameters
            if not known or (name in VALUES and value not in VALUES[name]):
                found.add(f"{kind} with {name}={value}")
    return sorted(found)
