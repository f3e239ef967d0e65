"""Settings that are chosen on the held-out images: the margin, the flags' thresholds and the scores."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.stats import binom

from colorfast.arrays import Doubles, Floats, Ints
from colorfast.bundle.classifier_spec import ScoreCalibration
from colorfast.defense.pipeline import Verdicts
from colorfast.defense.scores import label_features, rivals, softmax
from colorfast.defense.selectors.guide import choose

MARGINS = (
    0.0,
    0.02,
    0.05,
    0.1,
    0.15,
    0.2,
    0.25,
    0.3,
    0.4,
    0.5,
    0.6,
    0.75,
    1.0,
    1.25,
    1.5,
    1.75,
    2.0,
    2.25,
    2.5,
    2.75,
    3.0,
)
"""Close together to the end, since a margin wider than it need be gives away accuracy under attack."""
FALSE_ALARMS = 0.02
FAINT_QUANTILE, FAINT_SHARE = 0.002, 0.75
"""An image is faint with under this share of the contrast that all but that share of the build's images have."""
GRAIN_QUANTILE, LEAST_GRAIN = 0.95, 0.5 / 255
"""The least is what rounding to 8 bits leaves."""


@dataclass(frozen=True)
class MarginFigures:
    """Shares of held-out images. `attacked` grants the attacker the model's choice within the shortlist."""

    margin: float
    clean: float
    attacked: float


def margin_figures(votes: Floats, logits: Floats, places: Ints, least_leads: Floats, margin: float) -> MarginFigures:
    """`least_leads` are those of the right class in the votes, under attack or by proof."""
    clean = np.mean(choose(votes, logits, margin) == places)
    return MarginFigures(margin, float(clean), float(np.mean(least_leads > margin)))


def choose_margin(table: list[MarginFigures], cost: float, least_clean: float = 0.0) -> float:
    """The best margin for clean accuracy that gives away at most `cost`, widened if need be to reach `least_clean`."""
    affordable = [row for row in table if round(table[0].attacked - row.attacked, 6) <= cost]
    best = max(affordable, key=lambda row: row.clean)
    return next((row for row in table[table.index(best) :] if row.clean >= least_clean), best).margin


def alarm_threshold(scores: Floats, share: float = FALSE_ALARMS) -> float:
    """The lowest of `scores` that, with 95% confidence, at most `share` of clean images exceed, or else the highest."""
    allowed = max(int(binom.ppf(0.05, len(scores), share)) - 1, 0)
    return float(np.nan_to_num(np.sort(scores)[len(scores) - 1 - allowed]))


def usual_grain(grains: Floats) -> float:
    return max(float(np.quantile(grains, GRAIN_QUANTILE)), LEAST_GRAIN)


def flag_thresholds(found: Verdicts, false_suspicion: float) -> dict[str, float]:
    """Fields of the spec. A faint image uses up one of `unfamiliar`'s false alarms."""
    faint_below = FAINT_SHARE * float(np.quantile(found.contrast, FAINT_QUANTILE, method="lower"))
    return {
        "suspicious_above": alarm_threshold(found.suspicion, false_suspicion),
        "unfamiliar_above": alarm_threshold(np.where(found.contrast < faint_below, np.inf, found.distance)),
        "faint_below": faint_below,
        "outside_above": alarm_threshold(found.outside),
    }


def calibrate_scores(votes: Floats, answers: Ints, truth: Ints, margin: float) -> ScoreCalibration:
    """The likeliest weights. `answers` and `truth` are positions among the classes."""
    scale = max(float(np.median(np.abs(np.nan_to_num(np.diff(np.sort(votes)[:, -2:]))))), 1e-12)
    gaps, wrong = rivals(votes, answers, scale), answers != truth
    features = label_features(gaps, margin / scale)
    # Half an image of doubt either way, so that a few images that are all right do not give certainty.
    targets = (~wrong * len(wrong) + 0.5) / (len(wrong) + 1)

    def label_loss(weights: Doubles) -> float:
        log_odds = features @ weights
        return float((np.logaddexp(0, log_odds) - targets * log_odds).sum() + 0.05 * np.square(weights[1:]).sum())

    def rival_loss(sharpness: Doubles) -> float:
        shares = softmax(sharpness * gaps[wrong])[np.arange(wrong.sum()), truth[wrong]]
        return float(-np.log(shares + 1e-9).sum() + 0.1 * (sharpness[0] - 1) ** 2)

    # A greater lead never lowers the score.
    weights = minimize(label_loss, np.zeros(4), bounds=[(None, None), (0, None), (0, None), (None, None)]).x
    (sharpness,) = minimize(rival_loss, np.ones(1), bounds=[(0.01, 100)]).x
    return ScoreCalibration(vote_scale=scale, label_weights=weights.tolist(), rival_sharpness=sharpness)
