"""Choosing the references, proving them, and writing their keys and statistics."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from tqdm import tqdm

from colorfast.arrays import Bools, Floats, Ints, to_unit
from colorfast.building.corpus import Corpus
from colorfast.defense.certificates.references import ReferenceProver
from colorfast.defense.whitening import statistics_of
from colorfast.errors import UnsupportedOperatorError
from colorfast.models.runtime import Program, Runtime
from colorfast.reference_index.statistics import write_statistics

log = logging.getLogger(__name__)

TRIES_PER_REFERENCE = 20


@dataclass(frozen=True)
class References:
    positions: Ints
    """In the corpus."""
    classes: Ints
    """Positions in the corpus's classes."""
    keys: Floats
    proven: Bools


def make_prover(tail: onnx.ModelProto, classes: list[int]) -> ReferenceProver | None:
    try:
        return ReferenceProver(tail, classes)
    except UnsupportedOperatorError as error:
        log.warning("The references are not proven, so no answer will be certified: %s", error)
        return None


class ReferencePicker:
    """Goes through the training images in batches until each class has its quota. Finished batches stay on disk.

    An image that the model gets wrong is never a reference, since it would pass its wrong label on. With a `prover`,
    a class keeps only its proven references, unless it has none.
    """

    def __init__(
        self,
        corpus: Corpus,
        runtime: Runtime,
        stages: list[Program],
        key: Program,
        prover: ReferenceProver | None,
        scratch: Path,
    ) -> None:
        self._corpus, self._runtime, self._stages, self._key, self._prover = corpus, runtime, stages, key, prover
        self._scratch = scratch
        self._own = np.searchsorted(corpus.classes, corpus.labels)

    def pick(self, quota: int, folder: Path) -> References:
        """Writes the statistics into `folder`, in the order of the result."""
        count = len(self._corpus.classes)
        tried, good = np.zeros(count, int), np.zeros(count, int)
        queue, parts = self._corpus.training, list[References]()
        goal = int(np.minimum(np.bincount(self._own[queue]), quota).sum())
        with tqdm(desc="Choosing references", total=goal, unit="reference") as bar:
            while len(queue):
                batch, queue = np.split(queue, [self._corpus.batch_size])
                parts.append(part := self._examine(batch, len(parts)))
                tried += np.bincount(self._own[batch], minlength=count)
                good += np.bincount(part.classes[part.proven] if self._prover else part.classes, minlength=count)
                if (finished := (good >= quota) | (tried >= TRIES_PER_REFERENCE * quota)).any():
                    queue = queue[~finished[self._own[queue]]]
                bar.update(np.minimum(good, quota).sum() - bar.n)

        positions, classes, keys, proven = (
            np.concatenate([getattr(part, field) for part in parts])
            for field in ("positions", "classes", "keys", "proven")
        )
        kept = np.zeros(len(classes), bool)
        for own in range(count):
            members = np.flatnonzero(classes == own)
            kept[(members[proven[members]] if proven[members].any() else members)[:quota]] = True
        size = np.load(self._file(0, "npy"), mmap_mode="r").shape[1]
        write_statistics(folder, self._rows(parts, kept), int(kept.sum()), size)
        return References(positions[kept], classes[kept], keys[kept], proven[kept])

    def _file(self, number: int, suffix: str) -> Path:
        return self._scratch / f"references-{number}.{suffix}"

    def _examine(self, batch: Ints, number: int) -> References:
        if not self._file(number, "npz").exists():
            images, numpy = to_unit(self._corpus.pixels(batch)), self._runtime.numpy
            values, layers = images, []
            for stage in self._stages:
                (values,) = stage(values)
                layers.append(numpy(values))
            logits = layers.pop()
            usable = logits[:, self._corpus.classes].argmax(1) == self._own[batch]
            for tensor in (logits, *layers):
                usable &= np.isfinite(tensor).reshape(len(batch), -1).all(1)
            statistics = [statistics_of(np.nan_to_num(features)) for features in layers]
            own = self._own[batch]
            proven = np.zeros(len(batch), bool)
            if self._prover:
                statistics[-1], proven = self._prover.prove(statistics[-1], own)
            rows = np.concatenate([part.reshape(len(batch), -1) for part in statistics], 1)
            np.save(self._file(number, "npy"), rows[usable])
            found = {"positions": batch, "classes": own, "keys": numpy(self._key(images)[-1]), "proven": proven}
            np.savez(self._file(number, "new.npz"), **{name: values[usable] for name, values in found.items()})
            self._file(number, "new.npz").replace(self._file(number, "npz"))
        with np.load(self._file(number, "npz")) as saved:
            return References(**saved)

    def _rows(self, parts: list[References], kept: Bools) -> Iterator[Floats]:
        ends = np.cumsum([len(part.classes) for part in parts])
        for number, wanted in enumerate(np.split(kept, ends[:-1])):
            yield from np.load(self._file(number, "npy"))[wanted]
