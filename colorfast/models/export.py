"""From PyTorch to ONNX, the only stored form of a network."""

import logging
import warnings
from collections.abc import Mapping, Sequence

import onnx
import torch

from colorfast.models.graph import IR_VERSION, OPSET


def export(module: torch.nn.Module, inputs: Mapping[str, Sequence[int]], outputs: Sequence[str]) -> onnx.ModelProto:
    """`module` in evaluation mode, with a free batch size. `inputs` gives each input's shape without the batch."""
    modes = [(part, part.training) for part in module.modules()]
    device = next((parameter.device for parameter in module.parameters()), None)
    examples = tuple(torch.zeros(2, *shape, device=device) for shape in inputs.values())
    batch = torch.export.Dim("batch")
    # The exporter reports every torchvision operator that it cannot register, and its own deprecations.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                examples,
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_shapes=tuple({0: batch} for _ in examples),
                opset_version=OPSET,
                verbose=False,
            )
    finally:
        for part, training in modes:
            part.training = training
    model: onnx.ModelProto = program.model_proto  # type: ignore[union-attr]
    model.ir_version = IR_VERSION
    graph = model.graph
    # The exporter's notes hold stack traces with the paths of the machine that it ran on.
    for notes in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        notes.ClearField("metadata_props")
    return model
