"""Int8 forms of the graphs that no certificate depends on."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnxruntime
from onnxruntime import quantization

from colorfast.arrays import Floats


class _Images:
    """What ONNX Runtime's calibration reads."""

    def __init__(self, name: str, batches: Iterable[Floats]) -> None:
        self._feeds = ({name: batch} for batch in batches)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self._feeds, None)


@contextmanager
def _folded(source: Path) -> Iterator[Path]:
    """`source` with constants and batch normalisation folded, in standard operators only."""
    with TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(folder) / "folded.onnx")
        onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        # The quantiser advises on the root logger about steps that were just taken.
        logging.disable(logging.WARNING)
        try:
            yield Path(options.optimized_model_filepath)
        finally:
            logging.disable(logging.NOTSET)


def _before_convolutions(graph: onnx.GraphProto) -> Iterator[str]:
    """The nodes that prepare the pixels. Eight bits would save no time there, and can round a divisor to 0."""
    convolved: set[str] = set()
    for node in graph.node:
        if node.op_type == "Conv" or convolved.intersection(node.input):
            convolved.update(node.output)
        elif node.name:
            yield node.name


def quantise_static(source: Path, target: Path, batches: Iterable[Floats]) -> None:
    """Static int8, with scales fixed now from `batches`, so that no image's result depends on another's."""
    with _folded(source) as folded:
        graph = onnx.load(folded).graph
        quantization.quantize_static(
            folded,
            target,
            _Images(graph.input[0].name, batches),
            quant_format=quantization.QuantFormat.QOperator,
            op_types_to_quantize=["Conv", "Relu", "Clip", "MaxPool", "Add"],
            nodes_to_exclude=list(_before_convolutions(graph)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )


def quantise_dynamic(source: Path, target: Path) -> None:
    """Dynamic int8: a transformer's activations vary too much for fixed scales."""
    with _folded(source) as folded:
        quantization.quantize_dynamic(folded, target, op_types_to_quantize=["MatMul"], per_channel=True)
