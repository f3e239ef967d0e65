"""Measurements on the held-out images. Each costly one is made once, and outlives a kill."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from colorfast.arrays import Bools, Floats, Ints, to_unit
from colorfast.attacks.brief import attack_briefly
from colorfast.attacks.effort import Effort
from colorfast.attacks.gradients import differentiable
from colorfast.attacks.probe import least_leads
from colorfast.attacks.scoreboard import SELECTOR_VALUES, Scoreboard, chunks
from colorfast.attacks.votes import Votes
from colorfast.building.augment import vary_photos
from colorfast.building.corpus import Corpus
from colorfast.building.scratch import Scratch
from colorfast.bundle.storage import file_checksum
from colorfast.defense.certificates.guide import IntervalCertifier
from colorfast.defense.pipeline import Pipeline, Verdicts
from colorfast.models.runtime import Runtime
from colorfast.models.torch_runtime import DifferentiableRuntime

PROBED_IMAGES, PROBE_STEPS, PROBE_RIVALS = 250, 8, 2


class HeldOut:
    def __init__(self, corpus: Corpus, scratch: Scratch, mirrored: Bools | None = None) -> None:
        self._corpus, self._scratch, self._mirrored = corpus, scratch, mirrored
        self.labels, self.places = corpus.labels[corpus.held_out], corpus.places[corpus.held_out]

    def images(self, rows: Ints | slice) -> Floats:
        return to_unit(self._corpus.pixels(self._corpus.held_out[rows]))

    def disguised(self, mirrorable: Bools) -> HeldOut:
        """The same, but the protected model is shown varied copies, which it cannot have learned by heart."""
        scratch = Scratch(self._scratch.folder("disguised", mirrorable.tolist()))
        return HeldOut(self._corpus, scratch, mirrorable[self.places])

    def _shown_to_model(self, rows: slice) -> Floats:
        if self._mirrored is None:
            return self.images(rows)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(rows.start)
            return vary_photos(torch.tensor(self.images(rows)), torch.tensor(self._mirrored[rows])).numpy()

    def _batches(self, description: str) -> Iterator[slice]:
        size = self._corpus.batch_size
        for start in tqdm(range(0, len(self.labels), size), description, leave=False, unit="batch", delay=1):
            yield slice(start, start + size)

    def map(self, function: Callable[[slice], Any], description: str) -> Any:
        return np.concatenate([function(rows) for rows in self._batches(description)])

    def features(self, front: Path, runtime: Runtime) -> Floats:
        """The front's output for every image, on disk. It is most of a model's cost, and no setting changes it."""

        def write(path: Path) -> None:
            program, stored = runtime.load(front, "fast"), None
            for rows in self._batches("Running the model"):
                part = runtime.numpy(program(self._shown_to_model(rows))[0])
                if stored is None:
                    stored = np.lib.format.open_memmap(path, "w+", np.float32, (len(self.labels), *part.shape[1:]))
                stored[rows] = part

        path = self._scratch.file("features.npy", (file_checksum(front), runtime.device), write)
        return np.asarray(np.load(path, mmap_mode="r"))

    def accuracy(self, logits: Floats) -> float:
        """`logits` are for the corpus's classes."""
        return float(np.mean(logits.argmax(1) == self.places))

    def verdicts(self, pipeline: Pipeline, features: Floats) -> Verdicts:
        """`features` are those of the pipeline's front."""

        def compute() -> dict[str, Any]:
            epsilon, batches = pipeline.spec.epsilon, self._batches("Measuring")
            return asdict(
                Verdicts.join([pipeline.defend(self.images(rows), epsilon, features[rows]) for rows in batches])
            )

        return Verdicts(**self._scratch.arrays("verdicts", _identity(pipeline), compute))

    def votes(self, guide: Path, runtime: Runtime) -> Floats:
        def compute() -> dict[str, Any]:
            program = runtime.load(guide, "float32")
            return {"votes": self.map(lambda rows: runtime.numpy(program(self.images(rows))[0]), "Asking the guide")}

        return np.asarray(self._scratch.arrays("votes", (file_checksum(guide), runtime.device), compute)["votes"])

    def class_votes(self, served: Pipeline) -> Floats:
        def votes(rows: slice) -> Floats:
            return served.class_votes(served.selector.select(self.images(rows)))

        found = self._scratch.arrays("class-votes", _identity(served), lambda: {"votes": self.map(votes, "Scoring")})
        return np.asarray(found["votes"])

    def proven_leads(self, certifier: IntervalCertifier, votes: Floats, epsilon: float) -> Floats:
        """The least lead that the right class is proven to keep."""
        leads: Floats = self.map(
            lambda rows: certifier.rival_leads(self.images(rows), votes[rows], epsilon), "Certifying"
        )
        leads[np.arange(len(leads)), self.places] = -np.inf
        return np.where(votes.argmax(1) == self.places, -leads.max(1), -np.inf)

    def attacked_leads(self, guide: Path, epsilon: float, device: str) -> tuple[Floats, Floats]:
        """For the first images, the least lead of the right class that an attack finds, and the image that has it."""

        def compute() -> dict[str, Any]:
            runtime, images = DifferentiableRuntime(device), self.images(slice(PROBED_IMAGES))
            program, leads = runtime.load(guide), np.zeros(len(images), np.float32)
            for rows in tqdm(
                chunks(np.arange(len(images)), images, SELECTOR_VALUES), "Attacking the guide", leave=False
            ):
                batch = runtime.put(images[rows]), runtime.put(self.places[rows])
                found = least_leads(lambda x: program(x)[0], *batch, epsilon, PROBE_STEPS, PROBE_RIVALS)
                leads[rows], images[rows] = map(runtime.numpy, found)
            return {"leads": leads, "images": images}

        found = self._scratch.arrays("attacked", (file_checksum(guide), epsilon), compute)
        return found["leads"], found["images"]

    def gate(self, served: Pipeline) -> tuple[Bools, Bools, list[str]]:
        """Which of the first images are right before and after a brief audit, and why any attack could not run."""

        def compute() -> dict[str, Any]:
            effort = Effort.plan(differentiable(served)).brief()
            images, labels = self.images(slice(effort.attacked)), self.labels[: effort.attacked]
            board = Scoreboard(served, images, labels, served.spec.epsilon)
            not_run = attack_briefly(Votes(served, images), board, effort)
            # An attack that did not run must not make a bundle look better.
            return {
                "right": board.right,
                "held": board.held & (board.clean.certified | (not not_run)),
                "not_run": sorted({*not_run.values()}),
            }

        found = self._scratch.arrays("gate", _identity(served), compute)
        return found["right"], found["held"], found["not_run"].tolist()


def _identity(pipeline: Pipeline) -> Any:
    """All that its answers depend on."""
    return pipeline.bundle.manifest.files, pipeline.spec.model_dump(exclude={"threat"}), pipeline.runtime.device
