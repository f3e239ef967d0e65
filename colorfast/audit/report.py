"""An audit's two files: the JSON, and one self-contained web page."""

import base64
import json
import os
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from colorfast.audit.plots import classifier_plots, generator_plots
from colorfast.bundle.storage import BUILT_IN, Bundle
from colorfast.errors import InvalidInputError


def destination(bundle: Bundle, out: Path | None = None) -> Path:
    """The JSON file's path. It is checked here, so that minutes of attacks do not end in a file that cannot be made."""
    if out is None:
        built_in = bundle.path.resolve().is_relative_to(BUILT_IN.resolve())
        out = Path(bundle.audit_path.name) if built_in else bundle.audit_path
    elif out.is_dir():
        out /= bundle.audit_path.name
    if out.suffix.lower() != ".json":
        raise InvalidInputError(f"--out must be an existing folder or end in .json, and {out} does not")
    if out.resolve().is_relative_to(bundle.path.resolve()):
        raise InvalidInputError(f"{out} is inside the bundle, which never changes; choose another --out")
    if not out.parent.is_dir() or not os.access(out.parent, os.W_OK):
        raise InvalidInputError(f"{out.parent} is not a folder that can be written to; choose another --out")
    return out


def _figure(value: float | None, digits: int = 1) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def render(result: dict[str, Any]) -> str:
    pages = Environment(
        loader=PackageLoader("colorfast.audit"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"figure": _figure, "count": "{:,}".format, "radius": "{:.4g}".format}
    plots = (classifier_plots if result["kind"] == "classifier" else generator_plots)(result)
    encoded = {name: base64.b64encode(svg).decode() for name, svg in plots.items()}
    return pages.get_template(f"{result['kind']}.html").render(result, plots=encoded)


def write_report(result: dict[str, Any], out: Path) -> Path:
    """Writes the JSON to `out`, and the page beside it. Returns the page's path."""
    page = out.with_suffix(".html")
    _write(out, json.dumps(result, indent=1, allow_nan=False) + "\n")
    _write(page, render(result))
    return page


def _write(path: Path, text: str) -> None:
    # A server may read the file at any moment.
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be written: {error.strerror}") from error
