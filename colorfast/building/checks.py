"""The reasons for which a build writes no bundle."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from scipy.stats import binom

from colorfast.arrays import Floats, Ints
from colorfast.building.options import BuildOptions
from colorfast.building.plan import Plan
from colorfast.errors import BuildError
from colorfast.models.onnx_import import Normalisation, standardise
from colorfast.models.runtime import OnnxRuntime

COLLAPSE = 0.5
"""A class collapses when less than this share of its accuracy is left."""
CHANCE = 0.01
"""It is refused only if so few right answers would come by chance less often than this."""

_IMAGENET: dict[str, Any] = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_COMMON_PREPROCESSING: dict[str, dict[str, Any]] = {
    "--mean 0 --std 1": {},
    "--invert": {"invert": True},
    "--scale 255": {"scale": 255.0},
    "--mean 0.5 --std 0.5": {"mean": (0.5,), "std": (0.5,)},
    "--mean 0.1307 --std 0.3081": {"mean": (0.1307,), "std": (0.3081,)},
    "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225": _IMAGENET,
    "--bgr --scale 255 --mean 103.939,116.779,123.68": {
        "bgr": True,
        "scale": 255.0,
        "mean": (103.939, 116.779, 123.68),
    },
}


@dataclass(frozen=True)
class ClassFigures:
    label: str
    images: int
    references: int
    undefended: float
    defended: float
    certified: float

    @property
    def collapsed(self) -> bool:
        right = round(self.defended * self.images / 100)
        return bool(binom.cdf(right, self.images, COLLAPSE * self.undefended / 100) < CHANCE)


@dataclass(frozen=True)
class HeldOutFigures:
    """Accuracies in percent. `undefended` is the model's when it chooses among the bundle's classes.

    `certified` counts answers that are both certified and right.
    """

    images: int
    undefended: float
    defended: float
    certified: float
    attacked_images: int
    before_attack: float
    after_attack: float
    classes: list[ClassFigures]


def lowest_plausible_accuracy(options: BuildOptions, outputs: int) -> float:
    """In percent: by default 40% of the way from chance to perfect."""
    return 40 + 60 / outputs if options.min_accuracy is None else options.min_accuracy


def implausible(
    accuracy: float, graph: onnx.ModelProto, normalisation: Normalisation, images: Floats, labels: Ints
) -> BuildError:
    """Points at the preprocessing, and names a usual one under which the model does better, if there is one."""
    scores = {}
    for flags, fields in _COMMON_PREPROCESSING.items():
        if len(fields.get("mean", ())) <= images.shape[1]:
            candidate = replace(Normalisation(padding=normalisation.padding), **fields)
            (logits,) = OnnxRuntime().load(standardise(graph, images.shape[1:], candidate))(images)
            scores[flags] = 100 * np.mean(logits.argmax(1) == labels)
    best = max(scores, key=scores.__getitem__)
    hint = f" With {best} it gets {scores[best]:.0f}% of a sample." if scores[best] > accuracy + 20 else ""
    return BuildError(
        f"the undefended model gets only {accuracy:.1f}% of the held-out images right, so the preprocessing "
        f"(--size, --mean, --std, --scale, --bgr, --invert) or the order of --labels is probably wrong.{hint} "
        "If the model really is that weak, lower --min-accuracy."
    )


def refuse_if_unsafe(figures: HeldOutFigures, plan: Plan, options: BuildOptions) -> None:
    reasons = []
    if (loss := figures.undefended - figures.defended) > options.max_accuracy_loss:
        reasons.append(
            f"Clean accuracy falls by {loss:.1f} points, from {figures.undefended:.1f}% to {figures.defended:.1f}%, "
            f"and --max-accuracy-loss is {options.max_accuracy_loss:g}. "
            "Try a smaller --epsilon, more images, a wider --margin or another key."
        )
    reasons += [
        f"The class {row.label!r} collapses, from {row.undefended:.0f}% to {row.defended:.0f}% "
        f"of {row.images} held-out images. Give it more images."
        for row in figures.classes
        if row.collapsed
    ]
    if options.threat == "white-box" and figures.after_attack < plan.least_kept * figures.before_attack:
        reasons.append(
            f"An attacker who knows the bundle brings accuracy from {figures.before_attack:.1f}% to "
            f"{figures.after_attack:.1f}% ({figures.attacked_images} images, radius {plan.epsilon:.4g}). Use a robust "
            "key and the last layer, or say --threat transfer if attackers know the protected model at most."
        )
    if reasons:
        raise BuildError("\n".join(["no bundle was written.", *reasons]))
