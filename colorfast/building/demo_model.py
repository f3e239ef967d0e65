"""Train an ordinary, undefended VGG16, for the demos and the benchmarks."""

import hashlib
import json
from pathlib import Path

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from torch import Tensor
from torch.nn import functional

from colorfast.arrays import Ints, Pixels, to_unit
from colorfast.building.augment import jitter
from colorfast.building.vgg import VGG16, WIDTHS
from colorfast.bundle.outputs import check_file, check_place, write_file
from colorfast.images.datasets import open_dataset
from colorfast.images.loading import hold_out, load_pixels
from colorfast.models.export import export
from colorfast.models.graph import LABELS_PROPERTY, RECIPE_PROPERTY
from colorfast.models.runtime import OnnxRuntime
from colorfast.training_loop import Schedule, fit


def train_classifier(
    pixels: Pixels, labels: Ints, width: float, epochs: int, seed: int, device: str, checkpoint: Path | None = None
) -> VGG16:
    """`width` scales the number of filters: 1 is VGG16 itself."""
    torch.manual_seed(seed)
    widths = [max(round(filters * width), 1) for filters in WIDTHS]
    model = VGG16(pixels.shape[1:], widths, widths[-2:], int(labels.max()) + 1, batch_norm=True).to(device)
    images, targets = torch.tensor(pixels, device=device), torch.tensor(labels, device=device)

    def loss(batch: Tensor, _: Tensor) -> Tensor:
        return functional.cross_entropy(model(jitter(images[batch] / 255)), targets[batch])

    schedule = Schedule(epochs, learning_rate=2e-3, weight_decay=0.1, seed=seed)
    fit(model, loss, len(labels), schedule, "Training the classifier", checkpoint)
    return model


def train_to_file(images: Path, out: Path, width: float, epochs: int, seed: int, device: str) -> float:
    """Writes an ONNX model that names its outputs, and returns its accuracy on the images that `build` holds out."""
    dataset = open_dataset(images, "train")
    check_place(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    check_file(out, "a model that this command trained", _was_trained_here, [images, *dataset.files])
    data = load_pixels(dataset, dataset.native_preprocessing())
    training, held_out = hold_out(data.labels)
    recipe = json.dumps({"width": width, "epochs": epochs, "seed": seed, "device": device})
    run = hashlib.sha256(recipe.encode() + data.labels.tobytes() + data.pixels.tobytes()).hexdigest()[:12]
    checkpoint = out.with_name(f"{out.name}.{run}.checkpoint")
    model = train_classifier(
        data.pixels[training], data.labels[training], width, epochs, seed, device, checkpoint
    ).cpu()
    graph = export(model, {"images": data.pixels.shape[1:]}, ["logits"])
    graph.metadata_props.add(key=LABELS_PROPERTY, value=json.dumps(data.class_names))
    graph.metadata_props.add(key=RECIPE_PROPERTY, value=recipe)
    write_file(out, graph.SerializeToString())
    checkpoint.unlink()
    program = OnnxRuntime().load(graph)
    batches = np.array_split(held_out, len(held_out) // 64 + 1)
    answers = np.concatenate([program(to_unit(data.pixels[batch]))[0].argmax(1) for batch in batches])
    return float(np.mean(answers == data.labels[held_out]))


def _was_trained_here(path: Path) -> bool:
    try:
        properties = onnx.load_from_string(path.read_bytes()).metadata_props
    except DecodeError:
        return False
    return {LABELS_PROPERTY, RECIPE_PROPERTY} <= {entry.key for entry in properties}
