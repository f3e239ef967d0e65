"""Choosing the references, proving them, and writing their statistics."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from tqdm import tqdm

from colorfast.arrays import Bools, Ints, to_unit
from colorfast.building.corpus import Corpus
from colorfast.building.scratch import Scratch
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
    places: Ints
    """Positions in the corpus's classes."""
    proven: Bools


def make_prover(tail: onnx.ModelProto, classes: list[int]) -> ReferenceProver | None:
    try:
        return ReferenceProver(tail, classes)
    except UnsupportedOperatorError as error:
        log.warning("No reference can be proven at this cut: %s", error)
        return None


class ReferencePicker:
    """Goes through the training images in batches until each class has its quota. Finished batches stay on disk.

    An image that the model gets wrong is never a reference, since it would pass its wrong label on. With a `prover`,
    a class keeps only its proven references, unless it has none.
    """

    def __init__(
        self, corpus: Corpus, runtime: Runtime, stages: list[Program], prover: ReferenceProver | None, scratch: Scratch
    ) -> None:
        self._corpus, self._runtime, self._stages, self._prover = corpus, runtime, stages, prover
        self._scratch = scratch

    def pick(self, quota: int, folder: Path) -> References:
        """Writes the statistics into `folder`, in the order of the result."""
        count, places = len(self._corpus.classes), self._corpus.places
        tried, good = np.zeros(count, int), np.zeros(count, int)
        queue, batches, parts = self._corpus.training, list[Ints](), list[References]()
        goal = int(np.minimum(np.bincount(places[queue]), quota).sum())
        with tqdm(desc="Choosing references", total=goal, unit="reference") as bar:
            while len(queue):
                batch, queue = np.split(queue, [self._corpus.batch_size])
                found = self._examined(batch)
                size = found.pop("rows").shape[1]
                batches.append(batch)
                parts.append(part := References(**found))
                tried += np.bincount(places[batch], minlength=count)
                good += np.bincount(part.places[part.proven] if self._prover else part.places, minlength=count)
                if (finished := (good >= quota) | (tried >= TRIES_PER_REFERENCE * quota)).any():
                    queue = queue[~finished[places[queue]]]
                bar.update(np.minimum(good, quota).sum() - bar.n)

        positions, proven = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("positions", "proven")
        )
        kept = np.zeros(len(positions), bool)
        for place in range(count):
            members = np.flatnonzero(places[positions] == place)
            kept[(members[proven[members]] if proven[members].any() else members)[:quota]] = True
        wanted = np.split(kept, np.cumsum([len(part.places) for part in parts])[:-1])
        rows = (row for batch, mask in zip(batches, wanted, strict=True) for row in self._examined(batch)["rows"][mask])
        write_statistics(folder, rows, int(kept.sum()), size)
        return References(positions[kept], places[positions[kept]], proven[kept])

    def _examined(self, batch: Ints) -> dict[str, Any]:
        return self._scratch.arrays("references", batch.tolist(), lambda: self._examine(batch))

    def _examine(self, batch: Ints) -> dict[str, Any]:
        values, layers, places = to_unit(self._corpus.pixels(batch)), [], self._corpus.places[batch]
        for stage in self._stages:
            (values,) = stage(values)
            layers.append(self._runtime.numpy(values))
        logits = layers.pop()
        usable = logits[:, self._corpus.classes].argmax(1) == places
        for tensor in (logits, *layers):
            usable &= np.isfinite(tensor).reshape(len(batch), -1).all(1)
        statistics = [statistics_of(np.nan_to_num(features)) for features in layers]
        proven = np.zeros(len(batch), bool)
        if self._prover:
            statistics[-1], proven = self._prover.prove(statistics[-1], places)
        rows = np.concatenate([part.reshape(len(batch), -1) for part in statistics], 1)
        found = {"positions": batch, "places": places, "proven": proven, "rows": rows}
        return {name: values[usable] for name, values in found.items()}
