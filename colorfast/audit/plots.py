"""The report's plots, each as an SVG file."""

from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Rows = list[dict[str, Any]]

# Okabe and Ito's colours, which stay apart for colour-blind readers.
GREY, SKY, GREEN, RED, BLUE = "#8a8f98", "#56b4e9", "#009e73", "#d55e00", "#0072b2"
WIDTH_INCHES = 4.2
"""So narrow that the lettering can be read on a phone."""


def _axes(label: str = "", height: float = 3.3) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH_INCHES, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set(ylabel=label, axisbelow=True)
    axes.grid(axis="y", color="#e6e8eb")
    return figure, axes


def _svg(figure: Figure) -> bytes:
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    # Text stays text, so that the browser's fonts draw class names in any script.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "colorfast"}):
        figure.savefig(file := BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def _column(rows: Rows, name: str) -> list[float]:
    return [np.nan if row[name] is None else row[name] for row in rows]


def radii(rows: Rows, epsilon: float) -> bytes:
    figure, axes = _axes("Accuracy, %")
    series = {
        "undefended": ("Undefended", GREY, "-"),
        "transferred": ("Transferred", BLUE, "-"),
        "worst_case": ("Adaptive", RED, "-"),
        "certified": ("Certified and right", GREEN, "--"),
    }
    if not any(row["certified"] for row in rows):
        del series["certified"]
    for field, (legend, colour, style) in series.items():
        axes.plot(_column(rows, "epsilon"), _column(rows, field), style, marker="o", ms=3, label=legend, color=colour)
    axes.axvline(epsilon, color=GREY, linestyle=":")
    if epsilon < 0.05:
        axes.set_xscale("symlog", linthresh=2 * epsilon)
        axes.set_xticks([0, epsilon, 4 * epsilon, 1])
        axes.xaxis.set_major_formatter("{x:.2g}")
    axes.set(xlabel="Radius", ylim=(-3, 103), xlim=(0, None))
    return _svg(figure)


def feature_map(found: dict[str, Any]) -> bytes:
    figure, axes = _axes(height=4.2)
    gallery, owners = np.array(found["gallery"]), np.array(found["owners"])
    shown = owners == found["class_id"]
    for points, marker, size, colour, legend in (
        (gallery[~shown], "o", 6, "#c9ccd1", "Clean, other classes"),
        (gallery[shown], "o", 6, SKY, f"Clean, class {found['class_id']}"),
        (np.array(found["adversarial"]), "x", 16, RED, "Adversarial"),
        (np.array(found["refined"]), "+", 24, "black", "Refined"),
    ):
        axes.scatter(points[:, 0], points[:, 1], size, colour, marker=marker, label=legend)
    axes.set_axis_off()
    return _svg(figure)


def classifier_plots(result: dict[str, Any]) -> dict[str, bytes]:
    plots = {"radii": radii(result["radii"]["points"], result["summary"]["epsilon"])}
    return plots | ({"map": feature_map(result["features"]["map"])} if result["features"] else {})
