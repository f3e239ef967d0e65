"""The defense. The server, the command line, the library, the build and the audit all call this."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx

from colorfast.arrays import Bools, Floats, Ints
from colorfast.bundle.classifier_spec import FRONT_INT8, KEY, KEY_INT8, ClassifierSpec, stage_file
from colorfast.bundle.storage import Bundle
from colorfast.defense.certificates.references import guide_bounds_graph, stays_ahead
from colorfast.defense.whitening import wct_graph
from colorfast.models.runtime import Program, Runtime
from colorfast.reference_index.search import IndexData, ReferenceIndex
from colorfast.reference_index.statistics import Statistics, StatisticsFile

RESIDENT_BYTES = 4 * 2**30
"""Statistics up to this size live on the GPU. Larger ones are sent batch by batch."""


@dataclass(frozen=True)
class Verdicts:
    """The defense's results for a batch, one entry an image."""

    class_ids: Ints
    undefended_ids: Ints
    certified: Bools
    references: Ints
    disagreement: Floats
    """Between the defense and the protected model; 0 where they agree."""
    distance: Floats
    """From the image to its reference."""
    suspicious: Bools
    unfamiliar: Bools

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


class Defense:
    """Every method takes preprocessed images `[batch, C, H, W]` from 0 to 1, and may be called from several threads."""

    def __init__(self, bundle: Bundle, runtime: Runtime, statistics: Statistics | None = None) -> None:
        self.bundle, self.runtime = bundle, runtime
        self.spec = spec = bundle.spec(ClassifierSpec)
        self.classes, self._proven = np.array(spec.classes), np.array(spec.proven)
        self._places = np.full(len(spec.labels), -1)
        self._places[self.classes] = np.arange(len(self.classes))
        on_gpu, file = runtime.device == "cuda", StatisticsFile(bundle)
        self.index = ReferenceIndex(IndexData.open(bundle), on_gpu)
        self.statistics = statistics or file
        self._resident = runtime.put(file.rows) if on_gpu and file.rows.nbytes <= RESIDENT_BYTES else None

        # Nothing in a certificate depends on the front, so it alone may run in less than float32.
        front = self._variant(stage_file(0), FRONT_INT8)
        self.front = self._undefended_front = runtime.load(bundle.file(front), half=True)
        if front == FRONT_INT8 and not spec.int8_undefended:
            self._undefended_front = runtime.load(bundle.file(stage_file(0)))
        self._stages = [runtime.load(bundle.file(stage_file(i + 1))) for i in range(len(spec.layers))]
        self._wcts = [runtime.load(wct_graph(layer.shape)) for layer in spec.layers]
        self._key = _load_key(runtime, bundle.file(self._variant(KEY, KEY_INT8)))
        self._bounds = runtime.load(guide_bounds_graph(onnx.load(bundle.file(KEY)))) if any(spec.proven) else None

    def _variant(self, original: str, int8: str) -> str:
        return int8 if self.runtime.runs_int8 and int8 in self.bundle.manifest.files else original

    def undefended(self, images: Floats) -> Floats:
        """The protected model's logits."""
        return self._rest(self._undefended_front(images)[0])

    def defend(self, images: Floats, epsilon: Floats | float = 0.0) -> Verdicts:
        """`epsilon` is the radius to certify, for all images or for each."""
        spec, runtime, rows = self.spec, self.runtime, np.arange(len(images))
        on_device = runtime.put(images)
        (features,) = self.front(on_device)
        *guide_logits, keys = self._key(on_device)
        plain = self._rest(features)
        groups, certified = np.zeros(len(images), np.int64), np.zeros(len(images), bool)
        if spec.key == "guide":
            votes = runtime.numpy(guide_logits[0])
            groups = choose(votes, plain[:, self.classes], spec.margin)
            radii = np.full(len(images), epsilon, np.float32)
            if self._bounds and radii.any():
                rises = runtime.numpy(self._bounds(on_device, radii.reshape(-1, 1, 1, 1), guide_logits[0])[0])
                winners = votes.argmax(1)
                certified = stays_ahead(rises, winners, spec.margin) & self._proven[winners] & (radii > 0)
        references, distance = self.index.search(runtime.numpy(keys), groups)
        class_ids, undefended_ids = self.refined_classes(features, references), plain.argmax(1)
        if spec.key == "guide":
            # Where a guide errs on a clean image, the model's class is a close second. Under attack it is far behind.
            places = self._places[undefended_ids]
            backing = np.where(places < 0, votes.min(1), votes[rows, places])
            disagreement = (votes.max(1) - backing) * (undefended_ids != class_ids)
        else:
            disagreement = plain.max(1) - plain[rows, class_ids]
        return Verdicts(
            class_ids=class_ids,
            undefended_ids=undefended_ids,
            certified=certified,
            references=references,
            disagreement=disagreement,
            distance=distance,
            # Written so that a NaN raises the flag.
            suspicious=~(disagreement <= spec.suspicious_above),
            unfamiliar=~(distance <= spec.unfamiliar_above),
        )

    def refined_classes(self, features: Any, references: Ints) -> Ints:
        """The model's class for the front's `features`, recoloured at each layer with those references."""
        rows = self.statistics.fetch(references) if self._resident is None else self._resident[references]
        start = 0
        for layer, wct, stage in zip(self.spec.layers, self._wcts, self._stages, strict=True):
            end = start + layer.shape.statistics_size
            (features,) = stage(*wct(features, rows[:, start:end].reshape(len(rows), -1, layer.shape.channels)))
            start = end
        best: Ints = self.runtime.numpy(features)[:, self.classes].argmax(1)
        return self.classes[best]

    def _rest(self, features: Any) -> Floats:
        for stage in self._stages:
            (features,) = stage(features)
        logits: Floats = self.runtime.numpy(features)
        return logits


def choose(votes: Floats, logits: Floats, margin: float) -> Ints:
    """Among the classes within `margin` of the guide's best vote, the one with the model's highest logit.

    The shortlist is the first sort key, so no logit, however large or undefined, can bring in another class.
    """
    shortlisted = votes.max(1, keepdims=True).astype(np.float64) - votes <= margin
    return np.lexsort((logits, shortlisted))[:, -1]


def _load_key(runtime: Runtime, path: Path) -> Program:
    program = runtime.load(path)
    if path.name != KEY_INT8:
        return program
    # An int8 encoder takes its scales from the tensor in hand, so an image must not share one with batch mates.
    return lambda images: [np.concatenate([program(image[None])[0] for image in images])]
