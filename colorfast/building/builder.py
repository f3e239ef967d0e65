"""The build, step by step."""

import hashlib
import logging
from dataclasses import asdict
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from colorfast.arrays import Bools, Floats
from colorfast.building import alternatives, checks, int8
from colorfast.building.calibration import (
    MARGINS,
    calibrate_scores,
    choose_margin,
    flag_thresholds,
    margin_figures,
    usual_grain,
)
from colorfast.building.corpus import Corpus
from colorfast.building.gpu_check import checked_runtime
from colorfast.building.held_out import HeldOut
from colorfast.building.options import BuildOptions, parse_options
from colorfast.building.plan import make_plan, recipe_of, short_name
from colorfast.building.references import ReferencePicker, References, make_prover
from colorfast.building.scratch import Scratch
from colorfast.building.selector import SelectorMaker
from colorfast.building.sources import ModelSource, input_size, labels_of, load_source, preprocessing_of
from colorfast.building.summary import log_figures, log_margins
from colorfast.bundle.classifier_spec import (
    FRONT_INT8,
    REFERENCE_CLASSES,
    SEEN_IMAGES,
    SELECTOR,
    ClassifierSpec,
    Layer,
    stage_file,
)
from colorfast.bundle.draft import Draft
from colorfast.bundle.storage import Bundle, file_checksum
from colorfast.defense.certificates.guide import IntervalCertifier
from colorfast.defense.flags import grain
from colorfast.defense.pipeline import Pipeline, Verdicts
from colorfast.errors import BuildError, UnsupportedOperatorError
from colorfast.images.datasets import Dataset, open_dataset
from colorfast.models.device import select_runtime
from colorfast.models.graph import SCORES_PROPERTY, shape_of
from colorfast.models.onnx_import import image_input, standardise
from colorfast.models.runtime import OnnxRuntime, Program, Runtime
from colorfast.models.split import SplitModel
from colorfast.reference_index.search import IndexData, ReferenceIndex, recall

log = logging.getLogger(__name__)

MIRRORED_IMAGES = 4
BY_HEART = 0.995
"""A photo model that gets this share of the held-out images right is taken to have been trained on them."""
LEAST_DISGUISED = 0.8
"""A model that gets less of the varied copies right cannot bear the changes, so those say nothing of it."""


def build(model: ModelSource, images: str | Path, out: str | Path, **options: Any) -> Bundle:
    """Builds a bundle that defends `model`, with references from `images`. `options` are those of `BuildOptions`."""
    return _Build(model, Path(images), Path(out), parse_options(options)).run()


class _Build:
    """Everything that can be refused without looking at an image is refused on construction."""

    def __init__(self, model: ModelSource, images: Path, out: Path, options: BuildOptions) -> None:
        self.options, self.runtime = options, select_runtime(options.device)
        self.dataset = dataset = open_dataset(images, "train")
        self.source = load_source(model, input_size(options), output=options.output)
        self.preprocessing, self.normalisation = preprocessing_of(self.source, options)
        self.plan = make_plan(options, self.preprocessing)
        self.model = SplitModel(standardise(self.source.graph, self.preprocessing.shape, self.normalisation))
        self.cuts = self.model.find_cuts(options.layers)
        self.runtime = checked_runtime(self.runtime, self.model, self.cuts[0])
        outputs = shape_of(self.model.whole.graph.output[0])[1]
        properties = {entry.key: entry.value for entry in self.model.whole.metadata_props}
        self.model_scores: Any = properties.get(SCORES_PROPERTY, "softmax")
        self.labels = labels_of(self.source, options, outputs)
        class_outputs = alternatives.matched_classes(dataset.class_names, self.labels)

        paths = {"labels", "guide", "key", "backbone"}
        self.recipe: dict[str, Any] = {
            "colorfast": version("colorfast"),
            "model": short_name(model) if isinstance(model, str | Path) else type(model).__name__,
            "model_recipe": recipe_of(self.source.graph),
            "images": images.absolute().name,
            "key": short_name(self.plan.name),
            "options": options.model_dump(mode="json", exclude_defaults=True, exclude=paths),
            "normalisation": asdict(self.normalisation),
        }
        # The draft lasts as long as its images do. Each result in it is kept under its own inputs.
        inputs = {"images": _identity(dataset), "preprocessing": asdict(self.preprocessing), "outputs": class_outputs}
        encoder = options.key if self.plan.kind == "encoder" else None
        given = model, images, options.labels, options.guide, options.backbone, encoder
        self.draft = Draft(out, inputs, [Path(path) for path in given if isinstance(path, str | Path)] + dataset.files)
        self.folder, self.scratch = self.draft.folder, Scratch(self.draft.scratch)
        self.corpus = Corpus(dataset, class_outputs, self.preprocessing, self.draft.scratch)
        self.held_out = HeldOut(self.corpus, self.scratch)

    def run(self) -> Bundle:
        for file in self.folder.iterdir():  # A run with other options may have left it.
            file.unlink()
        np.save(self.folder / SEEN_IMAGES, np.unique(self.corpus.fingerprints))
        logits, references = self._add_graphs()
        spec = self._spec(references, logits)
        if self.options.int8:
            spec = self._add_int8(spec)
        spec = self._calibrated(spec)
        figures = self._figures(spec, references, logits)
        log_figures(figures, spec)
        checks.refuse_if_unsafe(figures, self.plan, self.options)
        self.draft.seal("classifier", spec, self.recipe | {"held_out": asdict(figures)})
        return self.draft.publish()

    def _add_graphs(self) -> tuple[Floats, References]:
        """Returns the model's held-out logits for the corpus's classes. Whatever can fail comes before training."""
        corpus, runtime = self.corpus, self.runtime
        stages = self._add_stages()
        logits = self._held_out_logits(self.held_out, stages)
        self._check_plausible(logits)
        del self.source  # A copy of the whole model.
        references, logits = self._references(stages), logits[:, corpus.classes]
        at_default_map = not self.options.layers and self.model.last_vector not in ([], self.cuts)
        if self.plan.selector == "guide" and at_default_map and not references.proven.all():
            log.info("Some references cannot be proven at the last map, so the model is cut at its last vector")
            self.cuts = self.model.last_vector
            references = self._references(stages := self._add_stages())

        mirrorable = cache(partial(self._mirrorable, stages))
        if self.plan.photos and self.held_out.accuracy(logits) >= BY_HEART:
            disguised = self.held_out.disguised(mirrorable())
            varied = self._held_out_logits(disguised, stages)[:, corpus.classes]
            if disguised.accuracy(varied) >= LEAST_DISGUISED:
                log.info(
                    "The model is all but perfect on the held-out images, so it was probably trained on them. "
                    "It is judged on mirrored and moved copies, of which it gets %.1f%% right.",
                    100 * disguised.accuracy(varied),
                )
                self.held_out, logits = disguised, varied
        maker = SelectorMaker(self.plan, self.options, corpus, runtime.device, self.scratch, self.draft.out, mirrorable)
        onnx.save(selector := maker.make(self.model), self.folder / SELECTOR)
        self.recipe |= {"guide_recipe": recipe_of(selector), "unreadable_images": corpus.unreadable}
        self._add_index(runtime.load(selector, "float32"), references)
        self.layers = [Layer(name=self.model.name_of(cut), shape=cut.shape) for cut in self.cuts]
        del self.model
        return logits, references

    def _add_stages(self) -> list[Program]:
        for number, graph in enumerate(self.model.split(self.cuts)):
            onnx.save(graph, self.folder / stage_file(number))
        return [self.runtime.load(self.folder / stage_file(number), "float32") for number in range(len(self.cuts) + 1)]

    def _logits(self, stages: list[Program], values: Any) -> Any:
        for stage in stages:
            (values,) = stage(values)
        return self.runtime.numpy(values)

    def _held_out_logits(self, held_out: HeldOut, stages: list[Program]) -> Any:
        features = held_out.features(self.folder / stage_file(0), self.runtime)
        return held_out.map(lambda rows: self._logits(stages[1:], features[rows]), "Checking the model")

    def _mirrorable(self, stages: list[Program]) -> Bools:
        """A class whose mirror images the model calls something else, such as a left arrow, is never mirrored."""
        corpus = self.corpus
        positions = corpus.first_of_each_class(corpus.held_out, MIRRORED_IMAGES)
        mirrored = [self._logits(stages, batch[..., ::-1].copy()) for batch in corpus.batches(positions)]
        places = corpus.places[positions]
        right = np.concatenate(mirrored)[:, corpus.classes].argmax(1) == places
        return np.bincount(places, right) > np.bincount(places) / 2

    def _check_plausible(self, logits: Floats) -> None:
        accuracy = _percent(logits.argmax(1) == self.held_out.labels)
        answers, lowest = logits.argmax(1), checks.lowest_plausible_accuracy(self.options, len(self.labels))
        chance = checks.LUCK if accuracy >= lowest else 1.0  # A build that stops anyway may offer a weaker lead.
        present, takes = (self.preprocessing, self.normalisation), image_input(self.source.graph)
        trials = alternatives.Trials(self.model.whole, takes, present, self.dataset, self.corpus, self.runtime)
        inputs = hashlib.sha256(logits.tobytes()).hexdigest(), self.normalisation, chance
        better = alternatives.better_orders(self.dataset, self.labels, self.corpus, answers, chance)
        better = better or alternatives.kept(self.scratch, inputs, lambda: trials.better_settings(answers, chance))
        checks.refuse_if_misread(accuracy, lowest, better, self.options)

    def _references(self, stages: list[Program]) -> References:
        corpus, tail = self.corpus, self.folder / stage_file(len(stages) - 1)
        prover = make_prover(onnx.load(tail), corpus.classes) if self.plan.selector == "guide" else None
        inputs = [file_checksum(self.folder / stage_file(number)) for number in range(len(stages))], bool(prover)
        picker = ReferencePicker(corpus, self.runtime, stages, prover, Scratch(self.scratch.folder("model", inputs)))
        quota = self.options.references or self.plan.references
        references = picker.pick(len(corpus.training) if quota == "all" else quota, self.folder)
        if empty := [self.labels[output] for output in np.delete(corpus.classes, references.places)]:
            raise BuildError(
                f"no bundle was written: the model gets no image of {', '.join(map(repr, empty))} right, "
                "which leaves no reference for it. Check those images and the order of --labels."
            )
        np.save(self.folder / REFERENCE_CLASSES, references.places)
        self.recipe["references"] = len(references.places)
        return references

    def _add_index(self, selector: Program, references: References) -> None:
        def embed(images: Floats) -> Any:
            return self.runtime.numpy(selector(images)[-1])

        embeddings = np.concatenate([embed(batch) for batch in self.corpus.batches(references.positions)])
        by_class = self.plan.selector == "guide"
        data = IndexData.partition(embeddings, references.places * by_class)
        data.save(self.folder)
        if not (index := ReferenceIndex(data)).exact:
            rows = slice(self.corpus.batch_size)
            queries, groups = embed(self.held_out.images(rows)), self.held_out.places[rows] * by_class
            self.recipe["search_recall"] = recall(index, embeddings, queries, groups)
            log.info("The search is approximate, with a recall of %.1f%%", 100 * self.recipe["search_recall"])

    def _spec(self, references: References, logits: Floats) -> ClassifierSpec:
        plan, classes, held_out, certifier = self.plan, self.corpus.classes, self.held_out, None
        proven = [bool(references.proven[references.places == place].all()) for place in range(len(classes))]
        if plan.trained_through_bounds:
            try:
                certifier = IntervalCertifier(onnx.load(self.folder / SELECTOR), self.runtime)
            except UnsupportedOperatorError as error:
                log.warning("The guide has no bounds, so no answer will be certified: %s", error)
        self.attacked: Floats | None = None
        return ClassifierSpec(
            labels=self.labels,
            classes=classes,
            proven=proven,
            preprocessing=self.preprocessing,
            layers=self.layers,
            key=plan.kind,
            selector=plan.selector,
            certifier="intervals" if certifier and any(proven) else "none",
            disagreement=plan.disagreement,
            flat_gradients=plan.trained_through_bounds,
            dynamic_int8=plan.int8 == "dynamic",
            model_scores=self.model_scores,
            usual_grain=usual_grain(held_out.map(lambda rows: grain(held_out.images(rows)), "Measuring"))
            if plan.photos
            else None,
            threat=self.options.threat,
            epsilon=plan.epsilon,
            margin=self._margin(certifier, logits) if plan.selector == "guide" else 0.0,
        )

    def _margin(self, certifier: IntervalCertifier | None, logits: Floats) -> float:
        held_out, guide, epsilon, given = self.held_out, self.folder / SELECTOR, self.plan.epsilon, self.options.margin
        votes, least_clean = held_out.votes(guide, self.runtime), 0.0
        if certifier:
            leads = held_out.proven_leads(certifier, votes, epsilon)
        else:
            try:
                leads, self.attacked = held_out.attacked_leads(guide, epsilon, self.runtime.device)
            except UnsupportedOperatorError as error:
                log.warning("The guide cannot be attacked, so no margin is measured: %s", error)
                return given or 0.0
            # Robustness fades slowly as the margin grows, where certificates would vanish, so it may be widened.
            least_clean = held_out.accuracy(logits) - self.options.max_accuracy_loss / 100
        table = [margin_figures(votes, logits, held_out.places, leads, each) for each in sorted({*MARGINS, given or 0})]
        margin = choose_margin(table, self.plan.margin_cost, least_clean) if given is None else given
        log_margins(table, margin, "certified" if certifier else "attacked")
        self.recipe["margins"] = [asdict(row) for row in table]
        return margin

    def _measure(self, spec: ClassifierSpec, runtime: Runtime) -> tuple[Pipeline, Verdicts]:
        """The held-out images, with the files that are in the draft now."""
        pipeline = Pipeline(self.draft.seal("classifier", spec, {}), runtime)
        front = FRONT_INT8 if runtime.runs_int8 and (self.folder / FRONT_INT8).exists() else stage_file(0)
        return pipeline, self.held_out.verdicts(pipeline, self.held_out.features(self.folder / front, runtime))

    def _add_int8(self, spec: ClassifierSpec) -> ClassifierSpec:
        quantiser = int8.Quantiser(
            self.folder, self.corpus, self.held_out, self.scratch, lambda: self._measure(spec, OnnxRuntime())
        )
        self.recipe["int8_agreement"] = agreement = quantiser.add_front()
        if self.plan.int8:
            self.recipe["int8_key"] = quantiser.add_selector(self.plan, self.attacked)
        return spec.model_copy(update={"int8_undefended": min(agreement.values()) >= int8.AGREEMENT})

    def _calibrated(self, spec: ClassifierSpec) -> ClassifierSpec:
        (served, found), held_out = self._measure(spec, self.runtime), self.held_out
        answers = np.searchsorted(spec.classes, found.class_ids)
        scores = calibrate_scores(held_out.class_votes(served), answers, held_out.places, spec.margin)
        return spec.model_copy(update={**flag_thresholds(found, self.plan.false_suspicion), "scores": scores})

    def _figures(self, spec: ClassifierSpec, references: References, logits: Floats) -> checks.HeldOutFigures:
        """Of the bundle as it will be served."""
        (served, found), places = self._measure(spec, self.runtime), self.held_out.places
        right = found.class_ids == self.held_out.labels
        hits = logits.argmax(1) == places, right, right & found.certified
        tried, held, not_run = self.held_out.gate(served)
        for reason in not_run:
            log.warning("Some attacks were not run, so only certified answers count as robust: %s", reason)
        classes = [
            checks.ClassFigures(
                self.labels[output],
                int((places == place).sum()),
                int((references.places == place).sum()),
                *(_percent(hit[places == place]) for hit in hits),
            )
            for place, output in enumerate(self.corpus.classes)
        ]
        undefended, defended, certified = map(_percent, hits)
        before, after = _percent(tried), _percent(held)
        return checks.HeldOutFigures(len(right), undefended, defended, certified, len(held), before, after, classes)


def _percent(hits: Any) -> float:
    return round(100 * float(np.mean(hits)), 2)


def _identity(dataset: Dataset) -> str:
    """Changes when an image or a label does."""
    digest = hashlib.sha256(dataset.labels.tobytes())
    for item in dataset.items:
        if not isinstance(item, Path):
            digest.update(item.tobytes())
        elif item.exists():
            digest.update(repr((item, item.stat().st_size, item.stat().st_mtime_ns)).encode())
    return digest.hexdigest()
