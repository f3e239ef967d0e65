"""Adding int8 graphs to a draft, each only where it leaves the held-out answers as good as they were."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from colorfast.arrays import Floats
from colorfast.attacks.scoreboard import SELECTOR_VALUES, chunks
from colorfast.building.corpus import Corpus
from colorfast.building.held_out import HeldOut
from colorfast.building.plan import Plan
from colorfast.building.quantise import quantise_dynamic, quantise_static
from colorfast.building.scratch import Scratch
from colorfast.bundle.classifier_spec import FRONT_INT8, SELECTOR, SELECTOR_INT8, stage_file
from colorfast.bundle.storage import file_checksum
from colorfast.defense.pipeline import Pipeline, Verdicts

log = logging.getLogger(__name__)

AGREEMENT = 0.995
FLAGS_AGREEMENT = 0.95
"""Of the model's own labels, on which the flags rest. A guide's labels can survive a front that is ruined."""
CALIBRATION_BATCHES = 8


@dataclass(frozen=True)
class Quantiser:
    folder: Path
    corpus: Corpus
    held_out: HeldOut
    scratch: Scratch
    measure: Callable[[], tuple[Pipeline, Verdicts]]
    """Runs the held-out images on a CPU through the files that are now in `folder`."""

    def add_front(self) -> dict[str, float]:
        """Returns the shares of undefended and of defended answers that it leaves as they were."""
        before = self.measure()[1]
        self._add(stage_file(0), FRONT_INT8, self._static)
        after = self.measure()[1]
        agreement = {
            "undefended": float(np.mean(after.model_ids == before.model_ids)),
            "defended": float(np.mean(after.class_ids == before.class_ids)),
        }
        for name, share in agreement.items():
            log.info("An int8 front half leaves %.2f%% of the %s answers as they were", 100 * share, name)
        if agreement["defended"] < AGREEMENT or agreement["undefended"] < FLAGS_AGREEMENT:
            (self.folder / FRONT_INT8).unlink()
        return agreement

    def add_selector(self, plan: Plan, attacked: Floats | None) -> dict[str, Any]:
        """`attacked` are the first held-out images after an attack on the float selector, if one was made."""

        def accuracy() -> dict[str, float]:
            pipeline, found = self.measure()
            shares = {"clean": float(np.mean(found.class_ids == self.held_out.labels))}
            if attacked is not None:
                parts = chunks(np.arange(len(attacked)), attacked, SELECTOR_VALUES)
                settled = np.concatenate(
                    [pipeline.settled_classes(pipeline.selector.select(attacked[rows])) for rows in parts]
                )
                shares["attacked"] = float(np.mean(settled == self.held_out.labels[: len(settled)]))
            return shares

        before = accuracy()
        self._add(SELECTOR, SELECTOR_INT8, self._static if plan.int8 == "static" else quantise_dynamic)
        after = accuracy()
        for name in before:
            log.info("An int8 key takes %s accuracy from %.1f%% to %.1f%%", name, 100 * before[name], 100 * after[name])
        if any(round(before[name] - after[name], 6) > plan.int8_cost for name in before):
            (self.folder / SELECTOR_INT8).unlink()
        return {"float32": before, "int8": after}

    def _static(self, source: Path, target: Path) -> None:
        corpus = self.corpus
        quantise_static(source, target, corpus.batches(corpus.training[: CALIBRATION_BATCHES * corpus.batch_size]))

    def _add(self, name: str, int8_name: str, quantise: Callable[[Path, Path], None]) -> None:
        source = self.folder / name
        made = self.scratch.file(int8_name, file_checksum(source), lambda target: quantise(source, target))
        shutil.copyfile(made, self.folder / int8_name)
