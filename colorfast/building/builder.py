"""The build, step by step."""

import hashlib
import json
import logging
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from tqdm import tqdm

from colorfast.arrays import Floats, to_unit
from colorfast.attacks.adaptive import short_attack
from colorfast.building import checks
from colorfast.building.calibration import alarm_threshold, choose_margin
from colorfast.building.corpus import Corpus
from colorfast.building.key import make_key, plan_key
from colorfast.building.options import BuildOptions, parse_options
from colorfast.building.quantise import quantise_encoder, quantise_front
from colorfast.building.references import ReferencePicker, References, make_prover
from colorfast.building.sources import ModelSource, input_size, load_source, preprocessing_of
from colorfast.bundle.classifier_spec import FRONT_INT8, KEY, KEY_INT8, SEEN_IMAGES, ClassifierSpec, Layer, stage_file
from colorfast.bundle.draft import Draft
from colorfast.bundle.storage import Bundle, file_checksum
from colorfast.defense.certificates.references import guide_bounds_graph
from colorfast.defense.pipeline import Defense, Verdicts
from colorfast.errors import BuildError, UnsupportedOperatorError
from colorfast.images.datasets import Dataset, open_dataset
from colorfast.images.labels import display_name, match_classes, read_labels
from colorfast.models.device import select_runtime
from colorfast.models.graph import RECIPE_PROPERTY, shape_of
from colorfast.models.onnx_import import standardise
from colorfast.models.runtime import OnnxRuntime, Program, Runtime
from colorfast.models.split import Network
from colorfast.reference_index.search import IndexData, ReferenceIndex, recall

log = logging.getLogger(__name__)

INT8_AGREEMENT = 0.995
INT8_KEY_LOSS = 0.005
CALIBRATION_BATCHES = 8


def build(model: ModelSource, images: str | Path, out: str | Path, **options: Any) -> Bundle:
    """Builds a bundle that defends `model`, with references from `images`. `options` are those of `BuildOptions`."""
    return _Build(model, Path(images), Path(out), parse_options(options)).run()


class _Build:
    """Everything that can be refused without looking at an image is refused on construction."""

    def __init__(self, model: ModelSource, images: Path, out: Path, options: BuildOptions) -> None:
        self.options, self.runtime = options, select_runtime(options.device)
        dataset = open_dataset(images, "train")
        self.source = load_source(model, input_size(options))
        self.preprocessing, self.normalisation = preprocessing_of(self.source, options)
        self.plan = plan_key(options, self.preprocessing)
        self.network = Network(standardise(self.source.graph, self.preprocessing.shape, self.normalisation))
        self.cuts = self.network.find_cuts(options.layers)
        outputs = shape_of(self.network.model.graph.output[0])[1]
        named = self.source.labels | (read_labels(options.labels, outputs) if options.labels else {})
        self.labels = [named.get(output, str(output)) for output in range(outputs)]
        class_outputs = match_classes(dataset.class_names, self.labels)

        self.recipe: dict[str, Any] = {
            "colorfast": version("colorfast"),
            "model": _short(model) if isinstance(model, str | Path) else type(model).__name__,
            "model_recipe": _recipe_of(self.source.graph),
            "images": images.absolute().name,
            "key": _short(self.plan.name),
            "options": options.model_dump(mode="json", exclude_defaults=True, exclude={"labels", "guide", "key"}),
            "normalisation": asdict(self.normalisation),
        }
        inputs = {
            # The limits only judge the result, so a build that they refused goes on from its work when they change.
            "options": options.model_dump(
                mode="json", exclude={"threat", "max_accuracy_loss", "min_accuracy", "margin"}
            ),
            "model": hashlib.sha256(self.network.model.SerializeToString()).hexdigest(),
            "keys": [
                file_checksum(Path(file)) for file in (options.guide, options.key) if file and Path(file).is_file()
            ],
            "images": _identity(dataset),
            "outputs": class_outputs,
        }
        given = (model, images, options.labels, options.guide, options.key if self.plan.kind == "encoder" else None)
        reads = [Path(path) for path in given if isinstance(path, str | Path)]
        self.draft = Draft(out, inputs, reads + dataset.files)
        self.corpus = Corpus(dataset, class_outputs, self.preprocessing, self.draft.scratch)
        self.truth = self.corpus.labels[self.corpus.held_out]

    def run(self) -> Bundle:
        corpus, folder = self.corpus, self.draft.folder
        stages = self.network.split(self.cuts)
        for number, stage in enumerate(stages):
            onnx.save(stage, folder / stage_file(number))
        programs = [self.runtime.load(stage) for stage in stages]
        logits = self._held_out_logits(programs)
        self._check_plausible(logits)
        del self.source  # A copy of the whole model.
        np.save(folder / SEEN_IMAGES, np.unique(corpus.fingerprints))

        key = make_key(self.plan, self.options, self.network, corpus, self.runtime.device, self.draft.scratch)
        onnx.save(key, folder / KEY)
        self.recipe |= {"guide_recipe": _recipe_of(key), "unreadable_images": corpus.unreadable}
        references = self._references(programs, stages[-1], key)
        layers = [Layer(name=self.network.name_of(cut), shape=cut.shape) for cut in self.cuts]
        del programs, stages, self.network
        for name in (FRONT_INT8, KEY_INT8):  # A killed run may have left one unchecked.
            (folder / name).unlink(missing_ok=True)
        spec = ClassifierSpec(
            labels=self.labels,
            classes=corpus.classes,
            proven=[bool(references.proven[references.classes == own].all()) for own in range(len(corpus.classes))],
            preprocessing=self.preprocessing,
            layers=layers,
            key=self.plan.kind,
            threat=self.options.threat,
            epsilon=self.plan.epsilon,
            margin=self._margin(key, logits),
        )
        spec, figures = self._measure(self._add_int8(spec) if self.options.int8 else spec, references, logits)
        _report(figures, spec)
        checks.refuse_if_unsafe(figures, spec, self.options)
        self.draft.seal("classifier", spec, self.recipe | {"held_out": asdict(figures)})
        return self.draft.publish()

    def _held_out_batches(self, description: str) -> "tqdm[Floats]":
        total = -(-len(self.truth) // self.corpus.batch_size)
        return tqdm(self.corpus.batches(self.corpus.held_out), description, total, leave=False, unit="batch")

    def _held_out_logits(self, stages: list[Program]) -> Floats:
        parts = []
        for values in self._held_out_batches("Checking the model"):
            for stage in stages:
                (values,) = stage(values)
            parts.append(self.runtime.numpy(values))
        return np.concatenate(parts)

    def _check_plausible(self, logits: Floats) -> None:
        accuracy = _percent(logits.argmax(1) == self.truth)
        if accuracy < checks.lowest_plausible_accuracy(self.options, len(self.labels)):
            sample = to_unit(self.corpus.pixels(self.corpus.held_out[: max(self.corpus.batch_size, 24)]))
            raise checks.implausible(accuracy, self.source.graph, self.normalisation, sample, self.truth[: len(sample)])

    def _references(self, stages: list[Program], tail: onnx.ModelProto, key: onnx.ModelProto) -> References:
        corpus, guided = self.corpus, self.plan.kind == "guide"
        prover = make_prover(tail, corpus.classes) if guided else None
        quota = self.options.references or (50 if guided else 200)
        key_program = self.runtime.load(key)
        picker = ReferencePicker(corpus, self.runtime, stages, key_program, prover, self.draft.scratch)
        references = picker.pick(len(corpus.training) if quota == "all" else quota, self.draft.folder)
        if empty := [self.labels[output] for own, output in enumerate(corpus.classes) if own not in references.classes]:
            raise BuildError(
                f"no bundle was written: the model gets no image of {', '.join(map(repr, empty))} right, "
                "which leaves no reference for it. Check those images and the order of --labels."
            )
        groups = references.classes if guided else np.zeros_like(references.classes)
        data = IndexData.partition(references.keys, groups)
        data.save(self.draft.folder)
        self.recipe["references"] = len(groups)
        if not (index := ReferenceIndex(data)).exact:
            queries = self.runtime.numpy(key_program(next(corpus.batches(corpus.held_out)))[-1])
            own = np.searchsorted(corpus.classes, self.truth[: len(queries)]) * guided
            self.recipe["search_recall"] = recall(index, references.keys, queries, own)
            log.info("The search is approximate, with a recall of %.1f%%", 100 * self.recipe["search_recall"])
        return references

    def _defend_held_out(self, spec: ClassifierSpec, runtime: Runtime, description: str) -> tuple[Defense, Verdicts]:
        """With the files that are in the draft now."""
        defense = Defense(self.draft.seal("classifier", spec, {}), runtime)
        return defense, Verdicts.join(
            [defense.defend(batch, spec.epsilon) for batch in self._held_out_batches(description)]
        )

    def _add_int8(self, spec: ClassifierSpec) -> ClassifierSpec:
        """Keeps each int8 graph only for the answers that it leaves as good as they were."""
        folder, corpus = self.draft.folder, self.corpus

        def answers(description: str) -> Verdicts:
            return self._defend_held_out(spec, OnnxRuntime(), description)[1]

        floats = answers("Measuring in float32")
        calibration = corpus.batches(corpus.training[: CALIBRATION_BATCHES * corpus.batch_size])
        quantise_front(folder / stage_file(0), folder / FRONT_INT8, calibration)
        found = answers("Measuring in int8")
        agreement = {
            "undefended": float(np.mean(found.undefended_ids == floats.undefended_ids)),
            "defended": float(np.mean(found.class_ids == floats.class_ids)),
        }
        self.recipe["int8_agreement"] = agreement
        for name, share in agreement.items():
            log.info("An int8 front half leaves %.2f%% of the %s answers as they were", 100 * share, name)
        if agreement["defended"] < INT8_AGREEMENT:
            (folder / FRONT_INT8).unlink()
        if self.plan.kind == "encoder":
            quantise_encoder(folder / KEY, folder / KEY_INT8)
            before, after = (
                np.mean(own.class_ids == self.truth) for own in (floats, answers("Measuring the int8 key"))
            )
            log.info("An int8 encoder takes defended accuracy from %.1f%% to %.1f%%", 100 * before, 100 * after)
            if round(before - after, 6) > INT8_KEY_LOSS:
                (folder / KEY_INT8).unlink()
        return spec.model_copy(update={"int8_undefended": min(agreement.values()) >= INT8_AGREEMENT})

    def _margin(self, key: onnx.ModelProto, logits: Floats) -> float:
        if self.plan.kind != "guide" or self.options.margin is not None:
            return self.options.margin or 0.0
        guide, bounds = self.runtime.load(key), self.runtime.load(guide_bounds_graph(key))
        votes, rises = [], []
        for images in self._held_out_batches("Choosing the margin"):
            votes.append(self.runtime.numpy(guide(images)[0]))
            radii = np.full((len(images), 1, 1, 1), self.plan.epsilon, np.float32)
            rises.append(self.runtime.numpy(bounds(images, radii, votes[-1])[0]))
        own = np.searchsorted(self.corpus.classes, self.truth)
        return choose_margin(np.concatenate(votes), np.concatenate(rises), logits[:, self.corpus.classes], own)

    def _measure(
        self, spec: ClassifierSpec, references: References, logits: Floats
    ) -> tuple[ClassifierSpec, checks.HeldOutFigures]:
        """Runs the bundle as it will be served, and sets the flags' thresholds."""
        corpus, truth = self.corpus, self.truth
        defense, found = self._defend_held_out(spec, self.runtime, "Measuring")
        thresholds = {"suspicious_above": found.disagreement, "unfamiliar_above": found.distance}
        spec = spec.model_copy(update={name: alarm_threshold(scores) for name, scores in thresholds.items()})
        right = found.class_ids == truth
        hits = logits.argmax(1) == truth, right, right & found.certified

        attacked = corpus.held_out[: int(np.clip(corpus.batch_size, 16, 200))]
        try:
            held = short_attack(defense, to_unit(corpus.pixels(attacked)), corpus.labels[attacked], spec.epsilon)
        except UnsupportedOperatorError as error:
            log.warning("The adaptive attack was not run, so only certified answers count as robust: %s", error)
            held = hits[2][: len(attacked)]
        classes = [
            checks.ClassFigures(
                self.labels[output],
                int((truth == output).sum()),
                int((references.classes == own).sum()),
                *(_percent(hit[truth == output]) for hit in hits),
            )
            for own, output in enumerate(corpus.classes)
        ]
        undefended, defended, certified = map(_percent, hits)
        before, after = _percent(right[: len(attacked)]), _percent(held)
        return spec, checks.HeldOutFigures(
            len(truth), undefended, defended, certified, len(held), before, after, classes
        )


def _percent(hits: Any) -> float:
    return round(100 * float(np.mean(hits)), 2)


def _short(source: str | Path) -> str:
    """A file's name without the folders of the machine that it was on."""
    return Path(source).name if Path(source).exists() else str(source)


def _recipe_of(graph: onnx.ModelProto) -> Any:
    return next((json.loads(entry.value) for entry in graph.metadata_props if entry.key == RECIPE_PROPERTY), None)


def _identity(dataset: Dataset) -> str:
    """Changes when an image or a label does."""
    digest = hashlib.sha256(dataset.labels.tobytes())
    for item in dataset.items:
        if not isinstance(item, Path):
            digest.update(item.tobytes())
        elif item.exists():
            digest.update(repr((item, item.stat().st_size, item.stat().st_mtime_ns)).encode())
    return digest.hexdigest()


def _report(figures: checks.HeldOutFigures, spec: ClassifierSpec) -> None:
    row = "%-24.24s %8s %10s %10s %8s %9s"
    log.info(row, "Held-out accuracy, %", "images", "references", "undefended", "defended", "certified")
    for own in figures.classes:
        log.info(row, display_name(own.label), own.images, own.references, own.undefended, own.defended, own.certified)
    total = sum(own.references for own in figures.classes)
    log.info(row, "all", figures.images, total, figures.undefended, figures.defended, figures.certified)
    log.info(
        "A short adaptive attack at radius %.4g leaves %.1f%% of %d images right. `colorfast audit` tries harder.",
        *(spec.epsilon, figures.after_attack, figures.attacked_images),
    )
    unproven = [spec.labels[output] for output, proven in zip(spec.classes, spec.proven, strict=True) if not proven]
    if spec.key == "guide" and unproven:
        log.warning("No reference could be proven for %s, so those answers are never certified", ", ".join(unproven))
    if len(spec.classes) < len(spec.labels):
        log.warning(
            "The references cover %d of the model's %d classes. A defended label is always one of them; "
            "`outside_references` is true on an answer where the model itself sees another.",
            *(len(spec.classes), len(spec.labels)),
        )
