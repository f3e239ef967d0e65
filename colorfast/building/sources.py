"""A user's model, in whichever form it comes, as an ONNX graph with the preprocessing that it expects."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx
from google.protobuf.message import DecodeError

from colorfast.building.options import BuildOptions
from colorfast.errors import BuildError
from colorfast.images.labels import read_labels
from colorfast.images.preprocess import Preprocessing
from colorfast.models.class_names import class_names
from colorfast.models.class_scores import keep_embedding, keep_scores
from colorfast.models.onnx_import import Normalisation, image_input

if TYPE_CHECKING:
    from torch import nn

log = logging.getLogger(__name__)

type ModelSource = str | Path | nn.Module

MAX_MODEL_BYTES = 2**31 - 2**24
"""A graph has to fit one protocol buffer."""

_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")


@dataclass(frozen=True)
class SourceModel:
    graph: onnx.ModelProto
    sizing: dict[str, Any] = field(default_factory=dict)
    normalisation: Normalisation = field(default_factory=Normalisation)
    labels: dict[int, str] = field(default_factory=dict)
    mismatch: str | None = None
    """How the model's own resizing differs from `sizing`."""


def load_source(
    source: ModelSource, size: tuple[int, int] | None, *, encoder: bool = False, output: str | None = None
) -> SourceModel:
    """With one output. `size` is the height and width to export at, where the source does not fix them."""
    is_file = isinstance(source, str | Path) and Path(source).is_file()
    suffix = Path(source).suffix.lower() if isinstance(source, str | Path) else ""
    if not is_file and suffix in (".onnx", *_WEIGHT_SUFFIXES):
        raise BuildError(f"{source} does not exist")
    if isinstance(source, str | Path) and is_file and suffix not in _WEIGHT_SUFFIXES:
        graph = read_onnx(Path(source))
        levels = Normalisation(scale=255.0 if image_input(graph).eight_bit else 1.0)
        model = SourceModel(graph, normalisation=levels, labels=class_names(graph))
    else:
        model = _from_pytorch(source, size, encoder)
    if encoder:
        keep_embedding(model.graph)
    else:
        keep_scores(model.graph, output)
    return model


def _from_pytorch(source: ModelSource, size: tuple[int, int] | None, encoder: bool) -> SourceModel:
    """PyTorch is imported only here, so that reading an ONNX file does not need it."""
    from torch import nn

    from colorfast.building.hub import load_from_hub
    from colorfast.building.vgg_weights import read_weights, vgg_from_weights
    from colorfast.models.export import export

    def exported(module: nn.Module, shape: tuple[int, ...]) -> onnx.ModelProto:
        try:
            return export(module, {"images": shape}, ["output"])
        except RuntimeError as error:
            reason = str(error.__cause__ or error).strip().splitlines()[0]
            raise BuildError(f"the model cannot be exported for images of shape {shape}: {reason}") from error

    if isinstance(source, nn.Module):
        if size is None:
            raise BuildError("a PyTorch module does not say what size it takes; give size=(height, width)")
        channels = next((part.in_channels for part in source.modules() if isinstance(part, nn.Conv2d)), 3)
        return SourceModel(exported(source, (channels, *size)))
    if Path(source).is_file():
        return SourceModel(exported(*vgg_from_weights(read_weights(Path(source)), size)))
    found = load_from_hub(str(source), size, encoder=encoder)
    graph = exported(found.module, (found.shape[0], *(size or found.shape[1:])))
    return SourceModel(graph, found.sizing, found.normalisation, found.labels, found.mismatch)


def read_onnx(path: Path) -> onnx.ModelProto:
    try:
        graph = onnx.load(path, format="protobuf")
    except (DecodeError, OSError, ValueError, onnx.checker.ValidationError) as error:
        raise BuildError(f"{path} cannot be read as an ONNX model: {error}") from error
    if not graph.graph.node:
        raise BuildError(f"{path} cannot be read as an ONNX model: it has no nodes")
    halves = onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16
    if (
        sum(tensor.ByteSize() * (1 + (tensor.data_type in halves)) for tensor in graph.graph.initializer)
        > MAX_MODEL_BYTES
    ):
        raise BuildError(f"{path} is larger in float32 than the limit of 2 GB")
    return graph


def labels_of(model: SourceModel, options: BuildOptions, outputs: int) -> list[str]:
    """The name of each output: from --labels, or else from the model, or else its number."""
    own = model.labels
    if outputs == 2 and own.keys() == {0}:  # One score, which has become two classes.
        own = {0: f"not {own[0]}", 1: own[0]}
    elif own and own.keys() != set(range(outputs)):
        log.warning("Passing over the model's %d class names, which are not for outputs 0 to %d", len(own), outputs - 1)
        own = {}
    named = own | (read_labels(options.labels, outputs) if options.labels else {})
    return [named.get(output, str(output)) for output in range(outputs)]


def input_size(options: BuildOptions) -> tuple[int, int] | None:
    """What the network sees: --size, and the padding around it."""
    return options.size and (options.size[0] + 2 * options.padding, options.size[1] + 2 * options.padding)


def preprocessing_of(model: SourceModel, options: BuildOptions) -> tuple[Preprocessing, Normalisation]:
    """The user's options over the model's own configuration."""
    if model.mismatch and not options.fit:
        raise BuildError(f"the model's image processor {model.mismatch}; to build all the same, choose a --fit")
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
