"""The bundles and images that the speed benchmarks use. They are made once and kept in `benchmarks/.cache`."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from PIL import Image

import colorfast
from colorfast.bundle.classifier_spec import FRONT_INT8, SELECTOR, stage_file
from colorfast.bundle.storage import BUILT_IN, Bundle, open_bundle
from colorfast.models.graph import chain

CACHE = Path(__file__).parent / ".cache"
IMAGENETTE_LABELS = Path(__file__).parent.parent / "docs/examples/imagenette-labels.txt"


@dataclass(frozen=True)
class Workload:
    title: str
    bundle: Bundle
    files: list[Path]

    def plain_model(self, int8: bool) -> Path:
        """The undefended model in one graph, for the peers."""
        path = CACHE / f"{self.bundle.digest[:12]}-{'int8' if int8 else 'float32'}.onnx"
        if not path.exists():
            onnx.save(whole_model(self.bundle, int8), path)
        return path


def whole_model(bundle: Bundle, int8: bool = False) -> onnx.ModelProto:
    return chain(*(onnx.load(bundle.file(name)) for name in (FRONT_INT8 if int8 else stage_file(0), stage_file(1))))


def digits() -> Path:
    """900 distinct files: the shipped test digits, each moved by up to a pixel."""
    root = CACHE / "digits"
    for file in (BUILT_IN / "samples/digits").glob("*/*.png"):
        (root / file.parent.name).mkdir(parents=True, exist_ok=True)
        for shift in product((-1, 0, 1), repeat=2):
            if not (path := root / file.parent.name / f"{file.stem}_{shift[0]}_{shift[1]}.png").exists():
                Image.fromarray(np.roll(np.asarray(Image.open(file)), shift, (0, 1))).save(path)
    return root


def widened(model: onnx.ModelProto, factor: int) -> onnx.ModelProto:
    """The same function with every filter repeated: the arithmetic of a wider VGG16, without hours of training."""
    layers = [node for node in model.graph.node if node.op_type in ("Conv", "Gemm")]
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}

    def change(name: str, values: np.ndarray) -> None:
        tensors[name].CopyFrom(numpy_helper.from_array(values, name))

    for node in layers:
        weight, bias = (numpy_helper.to_array(tensors[name]) for name in node.input[1:])
        if node is not layers[0]:
            weight = weight.repeat(factor, 1) / factor
        if node is not layers[-1]:
            weight, bias = weight.repeat(factor, 0), bias.repeat(factor)
        change(node.input[1], weight)
        change(node.input[2], bias)
    for node in model.graph.node:
        if node.op_type == "Reshape":
            change(node.input[1], numpy_helper.to_array(tensors[node.input[1]]) * [1, factor])
    return model


def quarter_width() -> Workload:
    return Workload("Quarter-width VGG16, 32 x 32", open_bundle("mnist"), sorted(digits().glob("*/*.png")))


def full_width() -> Workload:
    small = quarter_width()
    out = CACHE / f"full-{small.bundle.digest[:12]}"
    if not out.exists():
        onnx.save(widened(whole_model(small.bundle), 4), CACHE / "full.onnx")
        margin = small.bundle.manifest.spec["margin"]
        colorfast.build(
            CACHE / "full.onnx", digits(), out, guide=small.bundle.file(SELECTOR), epsilon=0.3, margin=margin
        )
    return Workload("Full-width VGG16, 32 x 32", open_bundle(out), small.files)


def photos(imagenette: Path, built: Path | None = None) -> Workload:
    if not (out := built or CACHE / "imagenette").exists():
        colorfast.build("timm/vgg16.tv_in1k", imagenette, out, labels=IMAGENETTE_LABELS)
    files = sorted(imagenette.glob("val/*/*"))
    return Workload("ImageNet VGG16, 224 x 224 JPEG", open_bundle(out), files[:: max(len(files) // 300, 1)])
