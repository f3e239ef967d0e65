"""Choosing and making a bundle's key."""

import json
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from pydantic import TypeAdapter, ValidationError

from colorfast.arrays import to_unit
from colorfast.building.corpus import Corpus
from colorfast.building.guides.certified import GuideRecipe, train_guide
from colorfast.building.options import BuildOptions
from colorfast.building.sources import load_source, read_onnx
from colorfast.bundle.classifier_spec import KeyKind
from colorfast.defense.selectors.embeddings import encoder_key, guide_key, layer_key, pixels_key
from colorfast.errors import BuildError, explain
from colorfast.images.preprocess import Preprocessing
from colorfast.models.graph import RECIPE_PROPERTY, shape_of
from colorfast.models.onnx_import import standardise
from colorfast.models.split import Network

GUIDE_MAX_SIDE = 64
SKETCH_IMAGES = 4000
DEFAULT_ENCODER = "facebook/dinov2-small"
DEFAULT_GUIDE_IMAGES = {"cpu": 1_000_000, "cuda": 10_000_000}
"""How many images a guide is shown in all, unless its epochs are given."""


@dataclass(frozen=True)
class KeyPlan:
    kind: KeyKind
    name: str
    epsilon: float


def plan_key(options: BuildOptions, preprocessing: Preprocessing) -> KeyPlan:
    small = max(preprocessing.height, preprocessing.width) <= GUIDE_MAX_SIDE
    name = options.key or ("guide" if small or options.guide else DEFAULT_ENCODER)
    if name == "guide":
        if options.epsilon is None:
            raise BuildError(
                "a guide is trained for one radius; give it with --epsilon, such as 0.1 on the 0 to 1 scale"
            )
        if not small and not options.guide:
            raise BuildError(
                f"a guide is for images of up to {GUIDE_MAX_SIDE} pixels a side; use an encoder as the key"
            )
        return KeyPlan("guide", name, options.epsilon)
    if options.guide or options.guide_settings or options.margin is not None:
        raise BuildError(f"--guide, --guide-setting and --margin are for the guide key, and the key is {name}")
    # The radii that robustness is usually reported at for digits, for small photos and for large ones.
    usual = 4 / 255 if not small else 0.3 if preprocessing.channels == 1 else 8 / 255
    kind: KeyKind = "pixels" if name == "pixels" else "layer" if name.startswith("layer:") else "encoder"
    return KeyPlan(kind, name, options.epsilon or usual)


def make_key(
    plan: KeyPlan, options: BuildOptions, network: Network, corpus: Corpus, device: str, scratch: Path
) -> onnx.ModelProto:
    match plan.kind:
        case "pixels":
            return pixels_key(corpus.shape)
        case "layer":
            return layer_key(network.between(None, network.find(plan.name.removeprefix("layer:"))))
        case "encoder":
            encoder = load_source(plan.name, None, encoder=True)
            given = {name.removeprefix("key_"): value for name, value in options.given("key_mean", "key_std").items()}
            return encoder_key(standardise(encoder.graph, corpus.shape, replace(encoder.normalisation, **given)))
        case "guide" if options.guide:
            guide = _checked_guide(options.guide, corpus)
        case _:
            guide = _trained_guide(plan.epsilon, options, corpus, device, scratch)
    if guide.graph.output[1].name == "key":  # An earlier bundle's, which has its sketch.
        return guide
    return guide_key(guide, to_unit(corpus.pixels(corpus.training[:SKETCH_IMAGES])))


def _checked_guide(path: Path, corpus: Corpus) -> onnx.ModelProto:
    guide = read_onnx(path)
    takes, gives = shape_of(guide.graph.input[0])[1:], [shape_of(output)[1:] for output in guide.graph.output]
    if takes != list(corpus.shape) or len(gives) != 2 or gives[0] != [len(corpus.classes)]:
        raise BuildError(
            f"{path} is not a guide for {len(corpus.classes)} classes of images of shape {list(corpus.shape)}: "
            f"it takes {takes} and gives {gives}"
        )
    return guide


def _trained_guide(
    epsilon: float, options: BuildOptions, corpus: Corpus, device: str, scratch: Path
) -> onnx.ModelProto:
    defaults = {"epochs": min(math.ceil(DEFAULT_GUIDE_IMAGES[device] / len(corpus.training)), 200)}
    if unknown := options.guide_settings.keys() - asdict(GuideRecipe()).keys():
        raise BuildError(f"a guide has no setting {min(unknown)}; it has {', '.join(asdict(GuideRecipe()))}")
    try:
        recipe = TypeAdapter(GuideRecipe).validate_python(defaults | options.guide_settings)
    except ValidationError as error:
        raise BuildError(f"a guide setting is not valid: {explain(error)}") from error
    labels = np.searchsorted(corpus.classes, corpus.labels[corpus.training])
    guide = train_guide(corpus.pixels(corpus.training), labels, epsilon, recipe, device, scratch / "guide.pt").to_onnx()
    guide.metadata_props.add(key=RECIPE_PROPERTY, value=json.dumps(asdict(recipe) | {"device": device}))
    return guide
