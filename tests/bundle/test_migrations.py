"""Tiny bundles that commit bb5fb29 built, with the answers that it gave. The images are MNIST's, at 8 × 8."""

import json
from pathlib import Path

import numpy as np
import pytest

from colorfast import Classifier, Reconstructor
from colorfast.attacks.brief import attack_briefly
from colorfast.attacks.effort import Effort
from colorfast.attacks.scoreboard import Scoreboard
from colorfast.attacks.votes import Votes

STORED = Path(__file__).parent / "format_1"
ANSWERS = json.loads((STORED / "answers.json").read_text())
IMAGES = np.load(STORED / "images.npy")
KEYS = ["guide", "pixels", "layer", "encoder"]


@pytest.mark.parametrize("key", KEYS)
def test_a_classifier_of_format_1_answers_as_it_did(key):
    classifier = Classifier(STORED / key)
    found = [
        [
            answer.label,
            answer.certified_epsilon,
            answer.suspicious,
            answer.unfamiliar,
            answer.outside_references,
            plain.label,
        ]
        for answer, plain in zip(
            *(classifier.classify_many(IMAGES, defended=flag) for flag in (True, False)), strict=True
        )
    ]
    assert (classifier.bundle.manifest.format_version, classifier.spec.key) == (1, key)
    assert found == ANSWERS[key]


@pytest.mark.parametrize("key", KEYS)
def test_it_can_still_be_attacked(key):
    classifier = Classifier(STORED / key)
    served, images = classifier.pipeline, np.stack([classifier.preprocess(image) for image in IMAGES[:8]])
    assert set(served.reference_places) == {0, 1, 2}
    board = Scoreboard(served, images, served.defend(images).class_ids, 0.49)
    assert not attack_briefly(Votes(served, images), board, Effort().brief())
    assert board.held.mean() <= 0.25


def test_a_generator_of_format_1_answers_as_it_did():
    operator = {"kind": "mask", "indices": list(range(0, 36, 3))}
    answer = Reconstructor(STORED / "generator").reconstruct(np.linspace(0, 1, 12), operator)
    np.testing.assert_allclose(answer.pixels, ANSWERS["generator"], atol=1e-3)
