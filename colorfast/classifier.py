"""The Python interface to a classifier bundle."""

import os
from collections.abc import Iterable
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from colorfast.answers import Answer, Explanation, Measured, Question, Ranked
from colorfast.arrays import Doubles, Floats, Ints, to_unit
from colorfast.bundle.storage import Bundle, open_bundle
from colorfast.defense.pipeline import Pipeline, Verdicts
from colorfast.defense.scores import MODEL_SCORES
from colorfast.defense.selectors.base import Selection
from colorfast.errors import DeviceError, InvalidInputError, validated
from colorfast.images.decode import normalise
from colorfast.images.files import read_image_file
from colorfast.images.labels import display_name
from colorfast.models.agreement import EXACT, FAST, FLOAT32, load_checked, require_close, trial_images
from colorfast.models.device import Device, select_runtime
from colorfast.models.runtime import Runtime
from colorfast.reference_index.statistics import Statistics

ImageSource = bytes | str | os.PathLike[str] | Image.Image | np.ndarray[Any, Any]
Columns = dict[str, list[Any]]
"""Fields of `Answer`, each with a value for every image of a batch."""

FLAGS = ("suspicious", "unfamiliar", "outside_references")

# A batch has about this many pixels: enough to fill the device, and on a CPU few enough to stay near its caches.
_BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23}
_BATCH_IMAGES = {"cpu": 32, "cuda": 1024}


class Classifier:
    """A bundle, loaded: a folder, or the name of a built-in one."""

    def __init__(
        self,
        bundle: str | Path | Bundle = "mnist",
        device: Device | Runtime = "cpu",
        statistics: Statistics | None = None,
    ) -> None:
        self.bundle = bundle if isinstance(bundle, Bundle) else open_bundle(bundle, "classifier")
        runtime = select_runtime(device) if isinstance(device, str) else device
        self.pipeline = open_pipeline(self.bundle, runtime, statistics)
        self.spec = self.pipeline.spec
        self.labels = [display_name(label) for label in self.spec.labels]
        pixels, place = self.spec.preprocessing.height * self.spec.preprocessing.width, self.pipeline.runtime.device
        self.batch_size = int(np.clip(_BATCH_PIXELS[place] // pixels, 1, _BATCH_IMAGES[place]))

    def classify(self, image: ImageSource, **options: Any) -> Answer:
        """`image` is a file's path or bytes, a Pillow image, or an array that `preprocess` takes.

        `options` are the fields of `Question`: `defended`, `epsilon`, `top`, `explain` and `flags`.
        """
        return self.classify_many([image], **options)[0]

    def classify_many(self, images: Iterable[ImageSource], **options: Any) -> list[Answer]:
        question = validated(Question, options)
        batches = batched(map(self.preprocess, images), self.batch_size, strict=False)
        return [answer for batch in batches for answer in self.answer(np.stack(batch), question)]

    def preprocess(self, image: ImageSource) -> Floats:
        """The pixels that a certificate speaks of, `[C, H, W]` from 0 to 1.

        An array of uint8 is a picture, `[H, W]` or `[H, W, C]`. An array of floats is taken as already preprocessed.
        """
        preprocessing = self.spec.preprocessing
        if isinstance(image, bytes):
            return to_unit(preprocessing.from_bytes(image))
        if isinstance(image, np.ndarray) and image.dtype.kind == "f":
            if image.shape != preprocessing.shape or not (image.min() >= 0 and image.max() <= 1):
                raise InvalidInputError(f"float pixels must have the shape {preprocessing.shape} and lie from 0 to 1")
            return image.astype(np.float32)
        if isinstance(image, np.ndarray):
            image = _picture(image)
        if isinstance(image, Image.Image):
            return to_unit(preprocessing.from_picture(normalise(image.copy(), preprocessing.background)))
        return self.preprocess(read_image_file(Path(image)))

    def answer(self, images: Floats, question: Question) -> list[Answer]:
        """One batch of preprocessed images."""
        columns = self._defended(images, question) if question.defended else self._undefended(images, question)
        origin: dict[str, Any] = {"threat": self.spec.threat, "model": self.bundle.name, "bundle": self.bundle.digest}
        rows = (dict(zip(columns, row, strict=True)) | origin for row in zip(*columns.values(), strict=True))
        return [Answer(self.labels[row["class_id"]], defended=question.defended, **row) for row in rows]

    def _undefended(self, images: Floats, question: Question) -> Columns:
        logits = self.pipeline.undefended(images)
        columns: Columns = {"class_id": logits.argmax(1).tolist(), "certified_epsilon": [0.0] * len(images)}
        if question.top:
            scores = MODEL_SCORES[self.spec.model_scores](logits)
            columns["top"] = self._ranked(scores, np.arange(len(self.labels)), logits.argmax(1), question.top)
        return columns

    def _defended(self, images: Floats, question: Question) -> Columns:
        pipeline, radius = self.pipeline, self.spec.epsilon if question.epsilon is None else question.epsilon
        selection = pipeline.selector.select(on_device := pipeline.runtime.put(images))
        if radius == "max":
            radii = pipeline.largest_radii(on_device, selection)
        else:
            radii = pipeline.certify(on_device, selection, radius) * np.float64(radius)
        columns: Columns = {"certified_epsilon": radii.tolist()}
        if question.flags:
            class_ids = (found := pipeline.defend(images, selection=selection)).class_ids
            columns |= {flag: getattr(found, flag).tolist() for flag in FLAGS}
            if question.explain:
                columns["explanation"] = self._explanations(images, selection, found)
        else:
            class_ids = pipeline.labels(images, selection)
        if question.top:
            columns["top"] = self._ranked(
                pipeline.scores(selection, class_ids), pipeline.classes, class_ids, question.top
            )
        return columns | {"class_id": class_ids.tolist()}

    def _ranked(self, scores: Doubles, classes: Ints, answers: Ints, count: int) -> list[list[Ranked]]:
        """`scores` are for `classes`. Each answer comes first, and the others follow by their scores."""
        order = np.lexsort((-scores, classes != answers[:, None]))[:, :count]
        rows = zip(classes[order].tolist(), np.take_along_axis(scores, order, 1).tolist(), strict=True)
        return [
            [
                Ranked(label=self.labels[class_id], class_id=class_id, score=score)
                for class_id, score in zip(*row, strict=True)
            ]
            for row in rows
        ]

    def _explanations(self, images: Floats, selection: Selection, found: Verdicts) -> list[Explanation]:
        pipeline, spec = self.pipeline, self.spec
        model_ids = found.model_ids if pipeline.one_front else pipeline.undefended(images).argmax(1)

        def measured(score: float, threshold: float) -> Measured:
            return Measured(score=float(score) if np.isfinite(score) else None, threshold=threshold)

        return [
            Explanation(
                model_label=self.labels[model_ids[row]],
                shortlist=[self.labels[class_id] for class_id in pipeline.classes[listed]],
                suspicious=measured(found.suspicion[row], spec.suspicious_above),
                unfamiliar=measured(found.distance[row], spec.unfamiliar_above),
                outside_references=measured(found.outside[row], spec.outside_above),
                faint=measured(1 - float(found.contrast[row]), 1 - spec.faint_below),
            )
            for row, listed in enumerate(pipeline.selector.shortlist(selection))
        ]


def open_pipeline(bundle: Bundle, runtime: Runtime, statistics: Statistics | None = None) -> Pipeline:
    """On a GPU only if that agrees with the CPU on this bundle."""
    return load_checked(runtime, lambda each: Pipeline(bundle, each, statistics), _compare)


def _compare(gpu: Pipeline, cpu: Pipeline) -> None:
    """Each step starts from the CPU's results on both sides, so that rounding cannot tip a choice and grow."""
    spec, numpy = cpu.spec, gpu.runtime.numpy
    images = trial_images(spec.preprocessing.shape)
    (features,) = cpu.front(images)
    require_close("the features", numpy(gpu.front(images)[0]), features, FAST)
    selected, selection = gpu.selector.select(images), cpu.selector.select(images)
    require_close("the votes", selected.votes, selection.votes, FLOAT32 if spec.certifier == "none" else EXACT)
    require_close("the embeddings", selected.embeddings, selection.embeddings, FLOAT32)
    leads = (each.certifier.rival_leads(images, selection.votes, spec.epsilon) for each in (gpu, cpu))
    require_close("the bounds", next(leads), next(leads), EXACT)
    groups = np.arange(len(images)) % selection.votes.shape[1]
    (_, distances), (references, expected) = (each.index.search(selection.embeddings, groups) for each in (gpu, cpu))
    require_close("the search's distances", distances, expected, FLOAT32)
    require_close("the model's logits", numpy(gpu.rest(features)), cpu.rest(features), FLOAT32)
    # Whitening magnifies rounding a thousandfold in the weakest directions.
    require_close("the recoloured logits", numpy(gpu.rest(features, references)), cpu.rest(features, references), FAST)
    # From end to end, a label may differ only where the choice was close.
    labels, settled = gpu.defend(images, spec.epsilon).class_ids, cpu.settled_classes(selection)
    if ((labels != settled) & (settled >= 0) & (settled == gpu.settled_classes(selected))).any():
        raise DeviceError("a proven label differs from the CPU's")


def _picture(array: np.ndarray[Any, Any]) -> Image.Image:
    if array.dtype != np.uint8 or not array.size or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InvalidInputError(
            f"a picture is uint8 [H, W] or [H, W, C], and this is {array.dtype} {list(array.shape)}"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
