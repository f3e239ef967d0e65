"""The images that a classifier is audited on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from colorfast.arrays import Ints, Pixels
from colorfast.bundle.classifier_spec import SEEN_IMAGES, ClassifierSpec
from colorfast.bundle.storage import Bundle
from colorfast.errors import InvalidInputError
from colorfast.images.datasets import open_dataset
from colorfast.images.labels import match_classes, read_labels
from colorfast.images.loading import fingerprint, readable


@dataclass(frozen=True)
class Sample:
    """In random order, so that any prefix is a random sample too."""

    pixels: Pixels
    labels: Ints
    """The model's outputs."""
    seen: int
    """Images that were drawn and left out, because the bundle was built from them."""
    unreadable: int


def outputs_of(class_names: list[str], spec: ClassifierSpec, labels: Path | None) -> Ints:
    """The model's output for each class."""
    named = read_labels(labels, len(spec.labels)) if labels else {}
    outputs = match_classes(class_names, [named.get(output, name) for output, name in enumerate(spec.labels)])
    return np.array(outputs)


def draw_sample(bundle: Bundle, images: Path, size: int, seed: int = 0, labels: Path | None = None) -> Sample:
    spec, dataset = bundle.spec(ClassifierSpec), open_dataset(images, "test")
    outputs = outputs_of(dataset.class_names, spec, labels)[dataset.labels]
    built_from = set(np.load(bundle.file(SEEN_IMAGES)).tolist())
    queue, kept = np.random.default_rng(seed).permutation(len(dataset)), dict[int, Pixels]()
    seen = 0
    while len(queue) and len(kept) < size:
        batch, queue = np.split(queue, [size - len(kept)])
        for index, pixels in readable(dataset, spec.preprocessing, batch):
            if fingerprint(pixels) in built_from:
                seen += 1
            else:
                kept[index] = pixels
    unreadable = len(dataset) - len(queue) - seen - len(kept)
    if not kept:
        raise InvalidInputError(
            f"{images} leaves nothing to audit: the bundle was built from {seen} of its images and {unreadable} "
            "cannot be read; give images that the build has not seen"
        )
    return Sample(np.stack(list(kept.values())), outputs[list(kept)], seen, unreadable)
