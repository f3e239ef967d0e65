"""A user's model, in whichever form it comes, as an ONNX graph with the preprocessing that it expects."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from torch import nn

from colorfast.building.hub import load_from_hub
from colorfast.building.options import BuildOptions
from colorfast.building.vgg_weights import read_weights, vgg_from_weights
from colorfast.errors import BuildError
from colorfast.images.preprocess import Preprocessing
from colorfast.models.export import export
from colorfast.models.graph import LABELS_PROPERTY
from colorfast.models.onnx_import import Normalisation, image_input

ModelSource = str | Path | nn.Module

MAX_MODEL_BYTES = 2**31 - 2**24
"""A graph has to fit one protocol buffer."""

_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")


@dataclass(frozen=True)
class SourceModel:
    graph: onnx.ModelProto
    sizing: dict[str, Any] = field(default_factory=dict)
    normalisation: Normalisation = field(default_factory=Normalisation)
    labels: dict[int, str] = field(default_factory=dict)


def load_source(source: ModelSource, size: tuple[int, int] | None, *, encoder: bool = False) -> SourceModel:
    """`size` is the height and width to export at, where the source does not fix them."""
    if isinstance(source, nn.Module):
        if size is None:
            raise BuildError("a PyTorch module does not say what size it takes; give size=(height, width)")
        channels = next((part.in_channels for part in source.modules() if isinstance(part, nn.Conv2d)), 3)
        return SourceModel(_exported(source, (channels, *size)))
    path = Path(source)
    if path.is_file() and path.suffix.lower() in _WEIGHT_SUFFIXES:
        return SourceModel(_exported(*vgg_from_weights(read_weights(path), size)))
    if path.is_file():
        graph = read_onnx(path)
        names = {entry.key: entry.value for entry in graph.metadata_props}.get(LABELS_PROPERTY, "[]")
        return SourceModel(graph, labels=dict(enumerate(json.loads(names))))
    if path.suffix.lower() in (".onnx", *_WEIGHT_SUFFIXES):
        raise BuildError(f"{path} does not exist")
    found = load_from_hub(str(source), size, encoder=encoder)
    graph = _exported(found.module, (found.shape[0], *(size or found.shape[1:])))
    return SourceModel(graph, found.sizing, found.normalisation, found.labels)


def read_onnx(path: Path) -> onnx.ModelProto:
    try:
        graph = onnx.load(path, format="protobuf")
    except (DecodeError, OSError, ValueError, onnx.checker.ValidationError) as error:
        raise BuildError(f"{path} cannot be read as an ONNX model: {error}") from error
    if not graph.graph.node:
        raise BuildError(f"{path} cannot be read as an ONNX model: it has no nodes")
    if sum(tensor.ByteSize() for tensor in graph.graph.initializer) > MAX_MODEL_BYTES:
        raise BuildError(f"{path} is larger than the limit of 2 GB")
    return graph


def _exported(module: nn.Module, shape: tuple[int, ...]) -> onnx.ModelProto:
    try:
        return export(module, {"images": shape}, ["output"])
    except RuntimeError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise BuildError(f"the model cannot be exported for images of shape {shape}: {reason}") from error


def input_size(options: BuildOptions) -> tuple[int, int] | None:
    """What the network sees: --size, and the padding around it."""
    return options.size and (options.size[0] + 2 * options.padding, options.size[1] + 2 * options.padding)


def preprocessing_of(model: SourceModel, options: BuildOptions) -> tuple[Preprocessing, Normalisation]:
    """The user's options over the model's own configuration."""
    takes = image_input(model.graph)
    wanted, fixed = input_size(options), (takes.height, takes.width)
    if wanted and all(fixed) and wanted != fixed:
        raise BuildError(
            f"the model takes {fixed[0]} x {fixed[1]} pixels, and the options give {wanted[0]} x {wanted[1]}"
        )
    if not wanted and not all(fixed):
        raise BuildError("the model takes images of any size; say which it was trained on with --size")
    height, width = (side - 2 * options.padding for side in wanted or fixed)
    cropped: dict[str, Any] = {"fit": "crop"} if options.crop_fraction else {}
    sizing = cropped | model.sizing | options.given("fit", "crop_fraction", "interpolation", "background")
    normalisation = replace(model.normalisation, **options.given("padding", "invert", "bgr", "scale", "mean", "std"))
    # For a model that inverts its input, blank paper is white.
    paper: dict[str, Any] = {"background": (255, 255, 255)} if normalisation.invert else {}
    return Preprocessing(takes.channels, height, width, **paper | sizing), normalisation
