"""What a build prints."""

import logging

from colorfast.building.calibration import MarginFigures
from colorfast.building.checks import HeldOutFigures
from colorfast.bundle.classifier_spec import ClassifierSpec
from colorfast.images.labels import display_name

log = logging.getLogger(__name__)


def log_margins(table: list[MarginFigures], chosen: float, robustness: str) -> None:
    log.info("%8s %8s %10s", "Margin", "clean", robustness)
    for row in table:
        mark = "  <- this bundle" * (row.margin == chosen)
        log.info("%8g %8.1f %10.1f%s", row.margin, 100 * row.clean, 100 * row.attacked, mark)
    log.info("For another, run the same command with --margin. The guide is not trained again.")


def log_figures(figures: HeldOutFigures, spec: ClassifierSpec) -> None:
    layout = "%-24.24s %8s %10s %10s %8s %9s"
    log.info(layout, "Held-out accuracy, %", "images", "references", "undefended", "defended", "certified")
    for row in figures.classes:
        log.info(
            layout, display_name(row.label), row.images, row.references, row.undefended, row.defended, row.certified
        )
    total = sum(row.references for row in figures.classes)
    log.info(layout, "all", figures.images, total, figures.undefended, figures.defended, figures.certified)
    log.info(
        "Brief attacks at radius %.4g leave %.1f%% of %d images right. `colorfast audit` tries harder.",
        *(spec.epsilon, figures.after_attack, figures.attacked_images),
    )
    unproven = [spec.labels[output] for output, proven in zip(spec.classes, spec.proven, strict=True) if not proven]
    if spec.selector == "guide" and unproven:
        log.warning(
            "No reference could be proven for %s. Those answers are never certified, and an attacker may change them "
            "through the model, whatever the guide says. Leave out --layer.",
            ", ".join(unproven),
        )
    if len(spec.classes) < len(spec.labels):
        log.warning(
            "The references cover %d of the model's %d classes. A defended label is always one of them; "
            "`outside_references` is true on an answer where the model is sure of another.",
            *(len(spec.classes), len(spec.labels)),
        )
