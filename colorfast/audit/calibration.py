"""Whether the scores mean what they say: of the answers scored 0.9, about nine in ten should be right."""

from typing import Any

import numpy as np

from colorfast.arrays import Bools, Doubles
from colorfast.audit.figures import percent

BINS = 10


def calibration(scores: Doubles, right: Bools) -> dict[str, Any]:
    """The expected calibration error of the answers' own `scores`, in points, over bins of equal width."""
    bins = np.minimum((scores * BINS).astype(int), BINS - 1)
    error = np.abs(np.bincount(bins, scores - right)).sum() / len(scores)
    rows = [
        {
            "scores": f"{number / BINS:.1f} to {(number + 1) / BINS:.1f}",
            "images": int((members := bins == number).sum()),
            "mean_score": round(100 * float(scores[members].mean()), 2),
            "right": percent(right[members]),
        }
        for number in np.unique(bins)
    ]
    return {"error": round(100 * float(error), 2), "bins": rows}
