"""Settings that are chosen on the held-out images: the margin and the flags' thresholds."""

import numpy as np
from scipy.stats import binom

from colorfast.arrays import Floats, Ints
from colorfast.defense.certificates.references import stays_ahead
from colorfast.defense.pipeline import choose

MARGINS = (0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 1.5, 2.0)
CERTIFIED_COST = 0.01
FALSE_ALARMS = 0.02


def choose_margin(votes: Floats, rises: Floats, logits: Floats, own: Ints) -> float:
    """The margin with the best clean accuracy among those that cost at most a point of certified accuracy."""
    winners = votes.argmax(1)
    certified = [np.mean(stays_ahead(rises, winners, margin) & (winners == own)) for margin in MARGINS]
    affordable = [
        margin for margin, share in zip(MARGINS, certified, strict=True) if certified[0] - share <= CERTIFIED_COST
    ]
    return max(affordable, key=lambda margin: np.mean(choose(votes, logits, margin) == own))


def alarm_threshold(scores: Floats) -> float:
    """The lowest of `scores` that, with 95% confidence, at most 2% of clean images exceed. With few, the highest."""
    allowed = max(int(binom.ppf(0.05, len(scores), FALSE_ALARMS)) - 1, 0)
    return float(np.nan_to_num(np.sort(scores)[len(scores) - 1 - allowed]))
