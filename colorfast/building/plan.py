"""What `--key` stands for. This table is the one place that knows how the kinds differ."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import onnx

from colorfast.building.options import BuildOptions
from colorfast.building.sources import read_onnx
from colorfast.bundle.classifier_spec import KeyKind
from colorfast.errors import BuildError
from colorfast.images.preprocess import Preprocessing
from colorfast.models.graph import RECIPE_PROPERTY

SMALL_SIDE = 64
DEFAULT_ENCODER = "facebook/dinov2-small"


@dataclass(frozen=True)
class Plan:
    kind: KeyKind
    name: str = ""
    epsilon: float = 0.0
    selector: Literal["guide", "nearest"] = "nearest"
    disagreement: Literal["guide", "model", "both"] = "model"
    trained_through_bounds: bool = False
    int8: Literal["static", "dynamic"] | None = None
    """The int8 form of the selector that is tried."""
    int8_cost: float = 0.0
    """The share of held-out images that this form may lose."""
    references: int = 200
    margin_cost: float = 0.0
    """The share of held-out images that a margin may give away to an attacker."""
    false_suspicion: float = 0.02
    photos: bool = False
    """Whether the images have little grain of their own, and keep their class when they are moved a little."""
    least_kept: float = 0.5
    """The share of its accuracy that a white-box bundle must keep under the gate's attacks."""


_PLANS = {
    "guide": Plan(
        "guide", selector="guide", disagreement="guide", trained_through_bounds=True, references=50, margin_cost=0.01
    ),
    "hardened": Plan(
        "hardened",
        selector="guide",
        disagreement="both",
        int8="static",
        int8_cost=0.01,
        references=20,
        margin_cost=0.08,
        false_suspicion=0.05,
        photos=True,
        # The best published networks keep little more than half on small photos.
        least_kept=0.25,
    ),
    "pixels": Plan("pixels"),
    "layer": Plan("layer"),
}
_ENCODER = Plan("encoder", int8="dynamic", int8_cost=0.005)


def make_plan(options: BuildOptions, preprocessing: Preprocessing) -> Plan:
    small = max(preprocessing.height, preprocessing.width) <= SMALL_SIDE
    name = options.key or _default_key(options, small and preprocessing.channels == 1)
    plan = _PLANS["layer"] if name.startswith("layer:") else _PLANS.get(name, _ENCODER)
    if plan.trained_through_bounds and options.epsilon is None:
        raise BuildError("a guide is trained for one radius; give it with --epsilon, such as 0.1 on the 0 to 1 scale")
    if plan.trained_through_bounds and not small and not options.guide:
        raise BuildError(f"a certified guide is for images of up to {SMALL_SIDE} pixels a side; use --key hardened")
    if plan.selector != "guide" and (options.guide or options.guide_settings or options.margin is not None):
        raise BuildError(f"--guide, --guide-setting and --margin are for a guide, and the key is {name}")
    if options.backbone and (plan.kind != "hardened" or options.guide):
        raise BuildError("--backbone is for training a guide with --key hardened")
    # The radii that robustness is usually reported at for digits, for small photos and for large ones.
    usual = 4 / 255 if not small else 0.3 if preprocessing.channels == 1 else 8 / 255
    trained = (recipe_of(read_onnx(options.guide)) or {}).get("epsilon") if options.guide else None
    return replace(plan, name=name, epsilon=options.epsilon or trained or usual)


def _default_key(options: BuildOptions, certifiable: bool) -> str:
    if options.guide:
        return "hardened" if "backbone" in (recipe_of(read_onnx(options.guide)) or {}) else "guide"
    if options.backbone:
        return "hardened"
    return "guide" if certifiable else DEFAULT_ENCODER if options.threat == "transfer" else "hardened"


def recipe_of(graph: onnx.ModelProto) -> Any:
    """How colorfast trained the graph, if it did."""
    return next((json.loads(entry.value) for entry in graph.metadata_props if entry.key == RECIPE_PROPERTY), None)


def short_name(source: str | Path) -> str:
    """A file's name without the folders of the machine that it was on."""
    return Path(source).name if Path(source).exists() else str(source)
