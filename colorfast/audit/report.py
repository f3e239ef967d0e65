"""An audit's two files: the JSON, and one self-contained web page."""

import base64
import json
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from colorfast.audit.plots import classifier_plots
from colorfast.bundle.outputs import check_file, manifest_in, write_file
from colorfast.bundle.storage import AUDIT_SUFFIX, BUILT_IN, Bundle
from colorfast.errors import InvalidInputError

_PAGE_MARKS = (b"<title>Audit of ", b"default-src 'none'; img-src data:")
"""By which a page of any release is known."""


def destination(bundle: Bundle, out: Path | None = None) -> Path:
    """The JSON file's path. It is checked here, so that minutes of attacks do not end in a file that cannot be made."""
    if out is None:
        out = Path() if bundle.path.resolve().is_relative_to(BUILT_IN.resolve()) else bundle.audit_path.parent
    if out.is_dir():
        # Away from its bundle, a generator's audit can meet that of a classifier with the same name.
        marked = bundle.manifest.kind == "generator" and not out.samefile(bundle.audit_path.parent)
        out /= f"{bundle.path.name}.generator{AUDIT_SUFFIX}" if marked else bundle.audit_path.name
    if out.suffix.lower() != ".json":
        raise InvalidInputError(f"--out must be an existing folder or end in .json, and {out} does not")
    _check_files(out, bundle.manifest.kind, bundle.digest)
    return out


def _check_files(out: Path, kind: str, digest: str) -> None:
    """Only an audit of the same kind is replaced, and not the one that vouches for another bundle beside it."""

    def is_earlier_audit(path: Path) -> bool:
        neighbour = manifest_in(path.with_name(path.name.removesuffix(AUDIT_SUFFIX) or path.name))
        try:
            earlier = json.loads(path.read_bytes())
            vouches = neighbour is not None and digest != neighbour.digest == earlier["bundle"]
            return earlier["kind"] == kind and "summary" in earlier and not vouches
        except ValueError, KeyError, TypeError:
            return False

    def is_earlier_page(path: Path) -> bool:
        page = path.read_bytes()
        return all(mark in page for mark in _PAGE_MARKS)

    if out.suffix.lower() == ".html":
        raise InvalidInputError(f"{out} is where the page goes; name the JSON file")
    check_file(out, f"an earlier audit of this {kind}", is_earlier_audit)
    check_file(out.with_suffix(".html"), "an audit's page", is_earlier_page)


def _figure(value: float | None, digits: int = 1) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def _percent(value: float | None, digits: int = 1) -> str:
    return _figure(value, digits) + "%" * (value is not None)


def _effect(points: float, subject: str) -> str:
    if not (points := round(points, 2)):
        return f"leaves {subject} as it is"
    return f"{'raises' if points > 0 else 'lowers'} {subject} by {abs(points):.2f} points"


def render(result: dict[str, Any]) -> str:
    pages = Environment(
        loader=PackageLoader("colorfast.audit"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"figure": _figure, "percent": _percent, "effect": _effect}
    pages.filters |= {"count": "{:,}".format, "radius": "{:.4g}".format}
    plots = classifier_plots(result) if result["kind"] == "classifier" else {}
    encoded = {name: base64.b64encode(svg).decode() for name, svg in plots.items()}
    return pages.get_template(f"{result['kind']}.html").render(result, plots=encoded)


def write_report(result: dict[str, Any], out: Path) -> Path:
    """Writes the JSON to `out`, and the page beside it. Returns the page's path."""
    _check_files(out, result["kind"], result["bundle"])
    page = out.with_suffix(".html")
    write_file(out, json.dumps(result, indent=1, allow_nan=False).encode() + b"\n")
    write_file(page, render(result).encode())
    return page
