"""The audit as a library call, and the gate on its result."""

from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from colorfast.audit.options import AuditOptions
from colorfast.audit.sections import ClassifierAudit
from colorfast.bundle.storage import Bundle, open_bundle
from colorfast.classifier import open_pipeline
from colorfast.errors import InvalidInputError, validated
from colorfast.models.device import resolve_device, select_runtime
from colorfast.reconstruction.audit.run import audit_generator

GENERATOR_SAMPLES = 200


def audit(bundle: str | Path | Bundle, images: str | Path, **options: Any) -> dict[str, Any]:
    """Attacks `bundle` on the test part of `images`, and writes nothing. `options` are those of `AuditOptions`."""
    checked = validated(AuditOptions, options)
    bundle, images = bundle if isinstance(bundle, Bundle) else open_bundle(bundle), Path(images)
    if bundle.manifest.kind == "classifier":
        found = ClassifierAudit(open_pipeline(bundle, select_runtime(checked.device)), images, checked).run()
        limits = checked.model_dump(include={"min_worst_case", "min_transferred"})
        reasons = failures(found, **limits)
        found = {"gate": {"passed": not reasons, **limits, "failures": reasons}} | found
    elif unused := checked.model_dump(exclude_defaults=True, exclude={"samples", "device"}):
        raise InvalidInputError(
            f"--{min(unused).replace('_', '-')} is for classifiers, and {bundle.name} is a generator"
        )
    else:
        found = audit_generator(bundle, images, checked.samples or GENERATOR_SAMPLES, resolve_device(checked.device))
    origin = {"kind": bundle.manifest.kind, "name": bundle.name, "bundle": bundle.digest}
    return (
        origin
        | {"colorfast": version("colorfast"), "date": f"{datetime.now(UTC):%Y-%m-%d}", "images": images.absolute().name}
        | found
    )


def failures(
    result: dict[str, Any], min_worst_case: float | None = None, min_transferred: float | None = None
) -> list[str]:
    """Why a classifier's audit should stop a deployment. The thresholds are percentages, for the lower bounds."""
    summary, reasons = result["summary"], []
    if broken := summary["broken_certificates"]:
        reasons.append(f"An attack changed {broken} certified answers inside their radius. Do not serve this bundle.")
    if min_worst_case is not None:
        # An attack that did not run must not make a bundle look better, so then only what is proven counts.
        if summary["not_run"]:
            bound, what = (
                summary["certified_lower_bound"],
                f"As {summary['not_run'][0]} could not run, certified accuracy",
            )
        else:
            bound, what = summary["worst_case_lower_bound"], "Worst-case accuracy"
        if bound < min_worst_case:
            reasons.append(f"{what} has a lower bound of {bound:g}%, under the required {min_worst_case:g}%.")
    if min_transferred is not None:
        bound = result["transfer"]["worst_case_lower_bound"]
        if bound is None:
            reasons.append("The transferred attacks could not run.")
        elif bound < min_transferred:
            reasons.append(
                f"Transferred attacks leave a lower bound of {bound:g}%, under the required {min_transferred:g}%."
            )
    return reasons
