import numpy as np
import pytest

from colorfast.audit.calibration import calibration
from colorfast.building.calibration import MARGINS, alarm_threshold, calibrate_scores, choose_margin, margin_figures
from colorfast.defense.scores import class_scores, softmax


@pytest.mark.parametrize("share", [0.02, 0.05])
def test_thresholds_keep_false_alarms_under_their_share(share):
    rng = np.random.default_rng(0)
    rates = np.array([1 - alarm_threshold(rng.random(2000).astype(np.float32), share) for _ in range(400)])
    assert np.mean(rates > share) < 0.08
    assert rates.mean() > 0.6 * share


def table():
    """Of 100 images the model is right on all. The guide errs on 10, each by another tenth, from 0.05 to 0.95."""
    votes = np.stack([np.zeros(100), np.r_[np.arange(10) / 10 + 0.05, np.full(90, -3)]], 1)
    logits, places = np.tile([1.0, 0.0], (100, 1)), np.zeros(100, int)
    least_leads = np.r_[np.full(20, -1), np.arange(80) / 20 + 0.025]
    return [margin_figures(votes, logits, places, least_leads, margin) for margin in MARGINS]


def test_each_margin_trades_attacked_accuracy_for_clean():
    rows = {row.margin: (row.clean, row.attacked) for row in table()}
    assert (rows[0], rows[0.5], rows[1]) == ((0.9, 0.8), (0.95, 0.7), (1, 0.6))


@pytest.mark.parametrize(
    ("cost", "least_clean", "margin"),
    [(0, 0, 0), (0.01, 0, 0.05), (0.05, 0, 0.25), (1, 0, 1), (0.01, 0.95, 0.5), (0.05, 0.9, 0.25), (0.01, 1.1, 0.05)],
)
def test_the_margin_is_the_narrowest_with_the_best_clean_accuracy_that_can_be_afforded(cost, least_clean, margin):
    assert choose_margin(table(), cost, least_clean) == margin


@pytest.mark.parametrize("needed", [1.55, 2.05, 2.3, 2.6])
def test_a_margin_is_widened_little_beyond_what_clean_accuracy_needs(needed):
    votes, logits, places = np.array([[0, needed], [0, -9]]), np.tile([1.0, 0.0], (2, 1)), np.zeros(2, int)
    rows = [margin_figures(votes, logits, places, np.array([-9, 0.01]), margin) for margin in MARGINS]
    assert needed <= choose_margin(rows, 0, least_clean=1) < needed + 0.25


@pytest.mark.parametrize("scale", [0.01, 0.3, 50])
def test_scores_are_calibrated_on_new_images_whatever_the_votes_scale(scale):
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(8000, 5))
    truth, answers, votes = (logits + rng.gumbel(size=logits.shape)).argmax(1), logits.argmax(1), scale * logits
    fitted = calibrate_scores(votes[:2000], answers[:2000], truth[:2000], 0.0)
    scores = class_scores(fitted, votes[2000:], answers[2000:], 0.0)
    right = (answers == truth)[2000:]
    assert calibration(scores[np.arange(6000), answers[2000:]], right)["error"] < 3
    assert calibration(softmax(votes[2000:]).max(1), right)["error"] > 15
    assert np.abs(scores - softmax(logits[2000:])).mean() < 0.03


def test_a_few_right_answers_give_no_certainty_and_broken_votes_give_numbers():
    votes, places = np.float32([[5, 0, 0]] * 10), np.zeros(10, int)
    fitted = calibrate_scores(votes, places, places, 0.0)
    assert 0.85 < class_scores(fitted, votes, places, 0.0)[0, 0] < 0.97
    broken = np.float32([[np.nan, 0, 0], [np.inf, np.inf, 0], [0, -np.inf, 3e38]])
    np.testing.assert_allclose(class_scores(fitted, broken, places[:3], 0.0).sum(1), 1)
