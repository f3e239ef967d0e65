"""How likely each class is to be the right one, given a defended answer.

The softmax after colouring describes the reference and not the image, and the bare model's is what an attacker wants to
see. So the scores come from the selector's votes and the label alone.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from colorfast.arrays import Doubles, Floats, Ints
from colorfast.bundle.classifier_spec import ScoreCalibration


def softmax(values: Floats | Doubles) -> Doubles:
    with np.errstate(invalid="ignore"):
        weights = np.exp(np.nan_to_num(values - values.max(1, keepdims=True).astype(float), nan=0.0))
    return np.asarray(weights / weights.sum(1, keepdims=True))


def sigmoid(values: Floats | Doubles) -> Doubles:
    return np.asarray((1 + np.tanh(np.nan_to_num(values.astype(np.float64)) / 2)) / 2)


MODEL_SCORES: dict[str, Callable[[Floats], Any]] = {"softmax": softmax, "sigmoid": sigmoid, "plain": np.nan_to_num}


def rivals(votes: Floats, places: Ints, scale: float) -> Doubles:
    """Each class's vote above the label's, in units of `scale`. The label's own is −∞."""
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num((votes - votes[np.arange(len(votes)), places, None].astype(float)) / scale).clip(-50, 50)
    gaps[np.arange(len(votes)), places] = -np.inf
    return np.asarray(gaps)


def label_features(gaps: Doubles, margin: float) -> Doubles:
    """What the label's odds follow: its lead, and whether a rival was near enough for the model to choose."""
    lead = np.maximum(-gaps.max(1), 0)
    return np.stack([np.ones(len(gaps)), lead, np.log1p(4 * lead), lead <= margin], 1)


def class_scores(calibration: ScoreCalibration, votes: Floats, places: Ints, margin: float) -> Doubles:
    """`[batch, classes]`, each row adding up to 1. `places` are the labels' positions among the classes."""
    gaps = rivals(votes, places, calibration.vote_scale)
    log_odds = label_features(gaps, margin / calibration.vote_scale) @ calibration.label_weights
    right = sigmoid(log_odds)
    scores = (1 - right[:, None]) * softmax(calibration.rival_sharpness * gaps)
    scores[np.arange(len(scores)), places] = right
    return scores
