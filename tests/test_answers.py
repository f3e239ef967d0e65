"""`top`, `explain`, `epsilon=max` and `flags=false`, from Python."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colorfast import Classifier, ColorfastError
from colorfast.answers import Question
from colorfast.classifier import FLAGS
from tests.bundle.test_migrations import IMAGES, STORED
from tests.support import SAMPLES, SEVEN

ATTACKED = SAMPLES / "digits-attacked/7/0.png"


@pytest.fixture(scope="module")
def mixed(digits):
    """Clean, noisy and random images."""
    rng = np.random.default_rng(0)
    noisy = (digits[0][::2] + rng.uniform(-0.5, 0.5, (50, 1, 28, 28))).clip(0, 1)
    return np.concatenate([digits[0][::2], noisy, rng.random((20, 1, 28, 28))], dtype=np.float32)


@pytest.fixture(params=["guide", "nearest"])
def either(request, classifier, pixels_bundle):
    return classifier if request.param == "guide" else Classifier(pixels_bundle)


@pytest.mark.parametrize("defended", [True, False])
def test_top_starts_with_the_answer_and_adds_up_to_one(either, mixed, defended):
    for answer in either.classify_many(mixed, top=99, defended=defended):
        scores = [entry["score"] for entry in answer.top]
        assert (answer.top[0]["label"], answer.top[0]["class_id"]) == (answer.label, answer.class_id)
        assert sorted(entry["class_id"] for entry in answer.top) == list(range(10))
        assert scores[1:] == sorted(scores[1:], reverse=True) and sum(scores) == pytest.approx(1)
    assert len(either.classify(SEVEN, top=3, defended=defended).top) == 3
    assert "top" not in either.classify(SEVEN, defended=defended).to_dict()


def test_undefended_scores_are_the_models(classifier):
    logits = classifier.pipeline.undefended(classifier.preprocess(ATTACKED)[None])[0].astype(float)
    for entry in classifier.classify(ATTACKED, defended=False, top=3).top:
        assert entry["score"] == pytest.approx(np.exp(logits[entry["class_id"]]) / np.exp(logits).sum())


def test_defended_scores_fall_on_noise(either, mixed):
    scores = np.array([answer.top[0]["score"] for answer in either.classify_many(mixed, top=1)])
    assert scores[:50].mean() > scores[100:].mean() + 0.05


def test_defended_scores_tell_nothing_of_the_model_but_the_label(classifier, mixed, monkeypatch):
    before, front = classifier.classify_many(mixed, top=10), classifier.pipeline.front
    monkeypatch.setattr(classifier.pipeline, "front", lambda images: front(1 - images))
    pairs = zip(before, classifier.classify_many(mixed, top=10), strict=True)
    same = [(first.top, second.top) for first, second in pairs if first.label == second.label]
    assert len(same) > 60 and all(first == second for first, second in same)


def test_a_bundle_from_before_scores_says_what_it_needs():
    old = Classifier(STORED / "guide")
    with pytest.raises(ColorfastError, match="build it again"):
        old.classify(IMAGES[0], top=1)
    assert old.classify(IMAGES[0], top=1, defended=False).top and old.classify(IMAGES[0], explain=True).explanation


def test_an_explanation_accounts_for_the_label_and_the_flags(either, mixed):
    images = [*mixed, ATTACKED, 0.2 * mixed[0]]
    answers = either.classify_many(images, explain=True)
    for answer, plain in zip(answers, either.classify_many(images, defended=False), strict=True):
        found = answer.explanation
        over = {name: found[name]["score"] > found[name]["threshold"] for name in (*FLAGS, "faint")}
        over["unfamiliar"] |= over.pop("faint")
        assert over == {flag: getattr(answer, flag) for flag in FLAGS}
        assert found["model_label"] == plain.label and answer.label in found["shortlist"]
    assert any(answer.suspicious for answer in answers) and answers[-1].unfamiliar


def test_the_largest_radius_is_proven_and_a_level_more_is_not(classifier, digits):
    images = [*digits[0][::10], *np.maximum(digits[0][::10], 10 / 255)]
    radii = [answer.certified_epsilon for answer in classifier.classify_many(images, epsilon="max")]
    for image, radius in zip(images, radii, strict=True):
        assert classifier.classify(image, epsilon=radius).certified_epsilon == radius
        assert classifier.classify(image, epsilon=radius + 1 / 255).certified_epsilon == 0
        assert (radius >= 0.3) == bool(classifier.classify(image).certified_epsilon)
    assert 0.25 < np.median(radii[10:]) < 0.3 <= np.median(radii[:10])


def test_the_largest_radius_is_zero_without_a_certifier(pixels_bundle):
    assert Classifier(pixels_bundle).classify(SEVEN, epsilon="max").certified_epsilon == 0


@given(st.integers(0, 300), st.integers(1, 300), st.sampled_from(["{}/{}", " {} / {} ", "{}.0/{}."]))
def test_a_radius_may_be_a_fraction(above, below, form):
    if above <= below:
        assert Question(epsilon=form.format(above, below)).epsilon == above / below
    else:
        with pytest.raises(ValueError, match="epsilon"):
            Question(epsilon=form.format(above, below))


@pytest.mark.parametrize(
    "options",
    [{"epsilon": text} for text in ("1/0", "1.2.3/4", "-1/4", "most", "nan", "")]
    + [{"top": 0}, {"top": 1.5}, {"tops": 1}, {"explain": True, "defended": False}, {"explain": True, "flags": False}],
)
def test_a_bad_question_is_named(classifier, options):
    with pytest.raises(ColorfastError, match=next(iter(options))):
        classifier.classify(SEVEN, **options)


def test_without_flags_the_label_and_the_certificate_are_the_same(either, mixed):
    images = [*mixed, *SAMPLES.glob("digits-attacked/*/*.png")]
    for full, quick in zip(*(either.classify_many(images, flags=flags, top=2) for flags in (True, False)), strict=True):
        assert quick.to_dict() == full.to_dict() | dict.fromkeys(FLAGS)


def test_without_flags_a_proven_label_needs_no_model(classifier, monkeypatch):
    monkeypatch.setattr(classifier.pipeline, "front", None)
    assert classifier.classify(SEVEN, flags=False).certified_epsilon == 0.3
