"""The reasons for which a build writes no bundle."""

import logging
from dataclasses import dataclass

from scipy.stats import binom

from colorfast.building.alternatives import Better
from colorfast.building.options import BuildOptions
from colorfast.building.plan import Plan
from colorfast.errors import BuildError

log = logging.getLogger(__name__)

COLLAPSE = 0.5
"""A class collapses when less than this share of its accuracy is left."""
CHANCE = 0.01
"""It is refused only if so few right answers would come by chance less often than this."""

LUCK = 0.01
"""At most this share of builds with the right options is told of better ones."""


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


def refuse_if_misread(accuracy: float, lowest: float, better: list[Better], options: BuildOptions) -> None:
    """Stops a build whose model is too weak to be true, or would do clearly better with other options."""
    best = max(better, key=lambda each: each.after - each.before, default=None)
    hint = best and (
        f"With {best.option} it gets {best.after:.0f}% of {best.images} held-out images right, "
        f"and now {best.before:.0f}%. "
    )
    if accuracy < lowest:
        raise BuildError(
            f"the undefended model gets only {accuracy:.1f}% of the held-out images right, so the preprocessing "
            f"(--size, --fit, --mean, --std, --scale, --bgr, --invert) or the order of --labels is probably wrong. "
            f"{hint or ''}If the model really is that weak, lower --min-accuracy."
        )
    if hint and options.min_accuracy is None:
        raise BuildError(
            f"the model does clearly better with other options. {hint}"
            f"Give that, or keep your options with --min-accuracy {int(accuracy)}."
        )
    if hint:
        log.warning("The model does clearly better with other options. %s", hint.strip())


def refuse_if_unsafe(figures: HeldOutFigures, plan: Plan, options: BuildOptions) -> None:
    reasons = []
    if (loss := figures.undefended - figures.defended) > options.max_accuracy_loss:
        reasons.append(
            f"Clean accuracy falls by {loss:.1f} points, from {figures.undefended:.1f}% to {figures.defended:.1f}%, "
            f"and --max-accuracy-loss is {options.max_accuracy_loss:g}. "
            "Try a smaller --epsilon, more images, a wider --margin, another key or --layer vector."
        )
    reasons += [
        f"The class {row.label!r} collapses, from {row.undefended:.0f}% to {row.defended:.0f}% "
        f"of {row.images} held-out images. Give it more images, or try --layer vector."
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
