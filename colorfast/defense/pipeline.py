"""The one pipeline. The server, the command line, the library, the build, the audit and the attacks all run it."""

import copy
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import onnx

from colorfast.arrays import Bools, Doubles, Floats, Ints
from colorfast.bundle.classifier_spec import (
    FRONT_INT8,
    REFERENCE_CLASSES,
    SELECTOR,
    SELECTOR_INT8,
    ClassifierSpec,
    stage_file,
)
from colorfast.bundle.storage import Bundle
from colorfast.defense import flags
from colorfast.defense.certificates.guide import Certifier, IntervalCertifier, NoCertifier, stays_ahead
from colorfast.defense.scores import class_scores
from colorfast.defense.selectors.base import Selection, Selector
from colorfast.defense.selectors.guide import GuideSelector
from colorfast.defense.selectors.nearest import NearestSelector
from colorfast.defense.whitening import wct_graph
from colorfast.errors import InvalidInputError
from colorfast.models.runtime import Program, Runtime
from colorfast.reference_index.search import IndexData, ReferenceIndex
from colorfast.reference_index.statistics import ROWS, Statistics, StatisticsFile

RESIDENT_BYTES = 4 * 2**30
"""Statistics up to this size live on the GPU. Larger ones are sent batch by batch."""

SCORED_NEIGHBOURS = 64

SELECTORS: dict[str, type[Selector]] = {"guide": GuideSelector, "nearest": NearestSelector}


@dataclass(frozen=True)
class Verdicts:
    """The defense's results for a batch, one entry an image."""

    class_ids: Ints
    model_ids: Ints
    """The protected model's own class, with the front half that the defense runs."""
    certified: Bools
    references: Ints
    suspicion: Floats
    distance: Floats
    """From the image to its reference."""
    contrast: Floats
    outside: Floats
    suspicious: Bools
    unfamiliar: Bools
    outside_references: Bools

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def first(self, count: int) -> Self:
        return type(self)(*(getattr(self, field.name)[:count] for field in fields(self)))


class Pipeline:
    """Select, certify, then front half, search, recolour, rest.

    Methods take preprocessed images `[batch, C, H, W]` from 0 to 1, and may be called from several threads.
    """

    def __init__(self, bundle: Bundle, runtime: Runtime, statistics: Statistics | None = None) -> None:
        self.bundle, self.spec = bundle, bundle.spec(ClassifierSpec)
        self.classes, self._proven = np.array(self.spec.classes), np.array(self.spec.proven)
        on_gpu, file = runtime.device == "cuda", StatisticsFile(bundle)
        self.index = ReferenceIndex(IndexData.open(bundle), on_gpu)
        self.statistics = statistics or file
        self._resident = None
        if on_gpu and file.rows.nbytes <= RESIDENT_BYTES:  # Read, since a mapped file that shrinks kills the process.
            self._resident = runtime.put(np.load(bundle.file(ROWS)))
        if REFERENCE_CLASSES in bundle.manifest.files:
            self.reference_places = np.load(bundle.file(REFERENCE_CLASSES))
        self.certifier: Certifier = NoCertifier()
        if self.spec.certifier == "intervals":
            self.certifier = IntervalCertifier(onnx.load(bundle.file(SELECTOR)), runtime)
        self._load(runtime)

    def _load(self, runtime: Runtime) -> None:
        bundle, spec, self.runtime = self.bundle, self.spec, runtime
        int8 = bundle.manifest.files.keys() & {FRONT_INT8, SELECTOR_INT8} if runtime.runs_int8 else set()
        # Nothing in a certificate depends on the front, so it alone may run in less than float32.
        self.front = runtime.load(bundle.file(FRONT_INT8 if FRONT_INT8 in int8 else stage_file(0)), "fast")
        self.one_front = FRONT_INT8 not in int8 or spec.int8_undefended
        """Whether undefended answers come from the same front as defended ones."""
        self._undefended_front = self.front if self.one_front else runtime.load(bundle.file(stage_file(0)), "exact")
        self._stages = [runtime.load(bundle.file(stage_file(i + 1)), "exact") for i in range(len(spec.layers))]
        self._wcts = [runtime.load(wct_graph(layer.shape), "exact") for layer in spec.layers]
        selector = bundle.file(SELECTOR_INT8 if SELECTOR_INT8 in int8 else SELECTOR)
        graph = runtime.load(selector, "float32" if spec.certifier == "none" else "exact")
        if SELECTOR_INT8 in int8 and spec.dynamic_int8:
            graph = _one_at_a_time(graph)
        self.selector = SELECTORS[spec.selector](spec, runtime, graph)

    def on(self, runtime: Runtime) -> Self:
        """This pipeline with its graphs on another runtime of the same device. The rest is shared."""
        other = copy.copy(self)
        other._load(runtime)
        return other

    def with_margin(self, margin: float) -> Self:
        other = copy.copy(self)
        other.spec = self.spec.model_copy(update={"margin": margin})
        other.selector = type(self.selector)(other.spec, self.runtime, self.selector.graph)
        return other

    def logits(self, images: Any) -> Any:
        """The protected model's, as the runtime's tensor."""
        return self.rest(self._undefended_front(images)[0])

    def undefended(self, images: Floats) -> Floats:
        logits: Floats = self.runtime.numpy(self.logits(images))
        return logits

    def defend(
        self, images: Floats, epsilon: float = 0.0, features: Any = None, selection: Selection | None = None
    ) -> Verdicts:
        """`epsilon` is the radius to certify. The front's `features` and the `selection` may be known already."""
        spec, numpy, on_device = self.spec, self.runtime.numpy, self.runtime.put(images)
        selection = selection or self.selector.select(on_device)
        certified = self.certify(on_device, selection, epsilon)
        features = self.front(on_device)[0] if features is None else features
        logits = numpy(self.rest(features))
        references, distance = self.index.search(selection.embeddings, self.selector.groups(selection, logits))
        class_ids = self.recoloured_classes(features, references)
        suspicion = flags.DISAGREEMENTS[spec.disagreement](selection.votes, logits, self.classes, class_ids)
        if spec.usual_grain:
            suspicion = suspicion * flags.grain_factor(images, spec.usual_grain)
        contrast, outside = flags.contrast(images), flags.outside_score(logits, self.classes)
        return Verdicts(
            class_ids=class_ids,
            model_ids=logits.argmax(1),
            certified=certified,
            references=references,
            suspicion=suspicion,
            distance=distance,
            contrast=contrast,
            outside=outside,
            # Written so that a NaN raises the flag.
            suspicious=~(suspicion <= spec.suspicious_above),
            unfamiliar=~(distance <= spec.unfamiliar_above) | (contrast < spec.faint_below),
            outside_references=~(outside <= spec.outside_above),
        )

    def certify(self, images: Floats, selection: Selection, epsilon: Floats | float) -> Bools:
        asked = np.full(len(images), epsilon) > 0
        if not asked.any():
            return asked
        winners, leads = selection.votes.argmax(1), self.certifier.rival_leads(images, selection.votes, epsilon)
        return np.asarray(asked & stays_ahead(leads, winners, self.spec.margin) & self._proven[winners])

    def largest_radii(self, images: Floats, selection: Selection) -> Doubles:
        """By bisection over whole 8-bit levels and the bundle's own radius, which is tried first. 0 proves nothing."""
        radii = np.union1d(np.arange(256) / 255, [self.spec.epsilon])
        held, failed = np.zeros(len(images), int), np.full(len(images), len(radii))
        tried = np.full(len(images), np.searchsorted(radii, self.spec.epsilon))
        while (failed - held > 1).any():
            holds = self.certify(images, selection, radii[tried].astype(np.float32))
            held, failed = np.where(holds, tried, held), np.where(holds, failed, tried)
            tried = (held + failed) // 2
        return radii[held]

    def settled_classes(self, selection: Selection) -> Ints:
        """What `defend` is proven to answer whatever the protected model does, and elsewhere −1."""
        listed = self.selector.shortlist(selection)
        first = listed.argmax(1)
        return np.where((listed.sum(1) == 1) & self._proven[first], self.classes[first], -1)

    def labels(self, images: Floats, selection: Selection) -> Ints:
        """`defend`'s classes, for which the protected model is run only where it has a say."""
        found = self.settled_classes(selection)
        if (unsettled := found < 0).any():
            found[unsettled] = self.defend(images[unsettled], selection=selection.of(unsettled)).class_ids
        return found

    def class_votes(self, selection: Selection) -> Floats:
        def nearness(embeddings: Floats) -> Floats:
            """A class that has none of the nearest references counts as just as far as the last of them."""
            count, rows = min(SCORED_NEIGHBOURS, len(self.index)), np.arange(len(embeddings))
            references, distances = self.index.neighbours(embeddings, np.zeros_like(rows), count)
            nearest = np.repeat(distances[:, -1:], len(self.classes), 1)
            np.minimum.at(nearest, (rows[:, None], self.reference_places[references]), distances)
            return np.asarray(-np.log(nearest + np.float32(1e-6)))

        return self.selector.class_votes(selection, nearness)

    def scores(self, selection: Selection, class_ids: Ints) -> Doubles:
        """For each of `classes`, the probability that it is the right one, given the defended answers `class_ids`."""
        if not self.spec.scores:
            raise InvalidInputError(
                f"{self.bundle.name} was built before bundles had scores; build it again to use top, and give it "
                "a copy of its key.onnx as --guide if it has a guide"
            )
        places = np.searchsorted(self.classes, class_ids)
        return class_scores(self.spec.scores, self.class_votes(selection), places, self.spec.margin)

    def rest(self, features: Any, references: Ints | None = None) -> Any:
        """The logits for the front's `features`. With `references`, they are recoloured at each layer."""
        rows = None if references is None else self.rows(references)
        for layer, stage in enumerate(self._stages):
            (features,) = stage(features if rows is None else self.recolour(layer, features, rows))
        return features

    def rows(self, references: Ints) -> Any:
        return self.statistics.fetch(references) if self._resident is None else self._resident[references]

    def recolour(self, layer: int, features: Any, rows: Any) -> Any:
        """The features at the bundle's `layer`-th cut, whitened, and coloured with the references' `rows`."""
        *earlier, shape = (each.shape for each in self.spec.layers[: layer + 1])
        start = sum(each.statistics_size for each in earlier)
        statistics = rows[:, start : start + shape.statistics_size].reshape(len(rows), -1, shape.channels)
        return self._wcts[layer](features, statistics)[0]

    def recoloured_classes(self, features: Any, references: Ints) -> Ints:
        best: Ints = self.runtime.numpy(self.rest(features, references))[:, self.classes].argmax(1)
        return self.classes[best]

    @cached_property
    def reference_places(self) -> Ints:
        """Each reference's position in `classes`, as stored, or worked out for a bundle of format 1.

        That kept it only as a guide's groups. Otherwise it is read off the answer that the reference leads to.
        """
        if self.index.groups.any():
            return self.index.groups
        noise = np.random.default_rng(0).standard_normal((32, *astuple(self.spec.layers[0].shape)), np.float32)
        parts = np.array_split(np.arange(len(self.index)), len(self.index) // len(noise) + 1)
        found = [self.recoloured_classes(noise[: len(part)], part) for part in parts]
        return np.searchsorted(self.classes, np.concatenate(found))


def _one_at_a_time(graph: Program) -> Program:
    """For a graph that takes its int8 scales from the tensor in hand, which an image must not share with others."""
    return lambda images: [np.concatenate(part) for part in zip(*(graph(image[None]) for image in images), strict=True)]
