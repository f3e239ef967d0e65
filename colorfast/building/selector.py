"""Making a bundle's selector graph."""

import json
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import onnx
from pydantic import TypeAdapter, ValidationError

from colorfast.arrays import Bools, to_unit
from colorfast.building.corpus import Corpus
from colorfast.building.guides.certified import GuideRecipe, train_guide
from colorfast.building.guides.hardened import DEFAULT_BACKBONE, HardenedRecipe, Hardening
from colorfast.building.options import BuildOptions
from colorfast.building.plan import Plan, recipe_of, short_name
from colorfast.building.scratch import Scratch, digest
from colorfast.building.sources import load_source, read_onnx
from colorfast.bundle.classifier_spec import SELECTOR
from colorfast.bundle.storage import open_bundle
from colorfast.defense.selectors.embeddings import encoder_embedding, layer_embedding, pixel_embedding, with_sketch
from colorfast.errors import BuildError, BundleError, explain
from colorfast.models.graph import RECIPE_PROPERTY, shape_of
from colorfast.models.onnx_import import standardise
from colorfast.models.split import SplitModel

log = logging.getLogger(__name__)

SKETCH_IMAGES = 4000
DEFAULT_GUIDE_IMAGES = {"cpu": 1_000_000, "cuda": 10_000_000}
"""How many images a certified guide is shown in all, unless its epochs are given."""


@dataclass(frozen=True)
class SelectorMaker:
    plan: Plan
    options: BuildOptions
    corpus: Corpus
    device: str
    scratch: Scratch
    out: Path
    mirrorable: Callable[[], Bools]
    """For each class, whether a mirror image is still of it."""

    def make(self, model: SplitModel) -> onnx.ModelProto:
        plan, corpus = self.plan, self.corpus
        match plan.kind:
            case "pixels":
                return pixel_embedding(corpus.shape)
            case "layer":
                return layer_embedding(model.between(None, model.find(plan.name.removeprefix("layer:"))))
            case "encoder":
                encoder, given = load_source(plan.name, None, encoder=True), self.options.given("key_mean", "key_std")
                changes = {name.removeprefix("key_"): value for name, value in given.items()}
                normalisation = replace(encoder.normalisation, **changes)
                return encoder_embedding(standardise(encoder.graph, corpus.shape, normalisation))
        if self.options.guide:
            return self._sketched(self._checked(self.options.guide))
        return self._trained(self._hardened if plan.kind == "hardened" else self._certified)

    def _checked(self, path: Path) -> onnx.ModelProto:
        guide, shape, classes = read_onnx(path), list(self.corpus.shape), len(self.corpus.classes)
        takes, gives = shape_of(guide.graph.input[0])[1:], [shape_of(output)[1:] for output in guide.graph.output]
        if takes != shape or len(gives) != 2 or gives[0] != [classes]:
            raise BuildError(
                f"{path} is not a guide for {classes} classes of images of shape {shape}: "
                f"it takes {takes} and gives {gives}"
            )
        return guide

    def _sketched(self, guide: onnx.ModelProto) -> onnx.ModelProto:
        if guide.graph.output[1].name == "key" or not self.plan.trained_through_bounds:
            return guide
        return with_sketch(guide, to_unit(self.corpus.pixels(self.corpus.training[:SKETCH_IMAGES])))

    def _trained(self, train: Callable[[Path], tuple[onnx.ModelProto, dict[str, Any]]]) -> onnx.ModelProto:
        """Trains only if neither the draft nor the bundle that it will replace has a guide of the same inputs."""
        plan, options, corpus = self.plan, self.options, self.corpus
        examples = corpus.fingerprints[corpus.training].tolist(), corpus.places[corpus.training].tolist()
        inputs = digest(plan.kind, plan.epsilon, options.backbone, options.guide_settings, examples)
        with suppress(BundleError):
            earlier = read_onnx(open_bundle(self.out.absolute(), "classifier").file(SELECTOR))
            if (recipe_of(earlier) or {}).get("inputs") == inputs:
                log.info("Keeping the guide of %s, which was trained on these images with these settings", self.out)
                return earlier

        def write(path: Path) -> None:
            guide, recipe = train(self.scratch.folder("guide", inputs))
            recipe |= {"epsilon": plan.epsilon, "device": self.device, "inputs": inputs}
            guide.metadata_props.add(key=RECIPE_PROPERTY, value=json.dumps(recipe))
            onnx.save(self._sketched(guide), path)

        return read_onnx(self.scratch.file("guide.onnx", inputs, write))

    def _certified(self, folder: Path) -> tuple[onnx.ModelProto, dict[str, Any]]:
        corpus = self.corpus
        epochs = min(math.ceil(DEFAULT_GUIDE_IMAGES[self.device] / len(corpus.training)), 200)
        recipe = _recipe(GuideRecipe, {"epochs": epochs} | self.options.guide_settings)
        pixels, labels = corpus.pixels(corpus.training), corpus.places[corpus.training]
        guide = train_guide(pixels, labels, self.plan.epsilon, recipe, self.device, folder / "guide.pt")
        return guide.to_onnx(), asdict(recipe)

    def _hardened(self, folder: Path) -> tuple[onnx.ModelProto, dict[str, Any]]:
        backbone = self.options.backbone or DEFAULT_BACKBONE
        recipe = _recipe(HardenedRecipe, self.options.guide_settings)
        run = Hardening(backbone, self.corpus, self.mirrorable(), self.plan.epsilon, recipe, self.device, folder)
        return run.run().to_onnx(), asdict(run.recipe) | {"backbone": short_name(backbone)}


def _recipe[Recipe: (GuideRecipe, HardenedRecipe)](kind: type[Recipe], settings: dict[str, Any]) -> Recipe:
    if unknown := settings.keys() - asdict(kind()).keys():
        raise BuildError(f"this guide has no setting {min(unknown)}; it has {', '.join(asdict(kind()))}")
    try:
        return TypeAdapter(kind).validate_python(settings)
    except ValidationError as error:
        raise BuildError(f"a guide setting is not valid: {explain(error)}") from error
