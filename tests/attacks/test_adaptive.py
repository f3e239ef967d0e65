import numpy as np
import pytest

from colorfast.attacks.adaptive import Attacker
from colorfast.attacks.brief import attack_briefly
from colorfast.attacks.effort import Effort
from colorfast.attacks.scoreboard import Scoreboard, defended_ids
from colorfast.attacks.votes import Votes
from colorfast.defense.pipeline import Pipeline
from colorfast.models.operators.table import OPERATORS
from colorfast.models.runtime import OnnxRuntime
from colorfast.reference_index.search import IndexData

ATTACKS = {
    "key": Attacker.on_selector,
    "apgd-ce": Attacker.apgd_cross_entropy,
    "apgd-t": lambda attacker: attacker.apgd_targeted(2),
    "square": lambda attacker: attacker.square(1000),
    "joint": lambda attacker: attacker.jointly(2),
}


EFFORT = Effort(steps=15, model_steps=15, queries=20, rivals=2)


def attacked(served, images, labels, epsilon, attack):
    board = Scoreboard(served, images, labels, epsilon)
    attack(attacker := Attacker(Votes(served, images), board, np.ones(len(images), bool), EFFORT))
    assert attacker.tried[board.clean.certified].all()
    return board


def briefly(served, images, labels, epsilon):
    board = Scoreboard(served, images, labels, epsilon)
    return board, attack_briefly(Votes(served, images), board, EFFORT)


@pytest.mark.parametrize("attack", ATTACKS.values(), ids=ATTACKS)
def test_each_attack_alone_defeats_the_guide_far_outside_its_radius(guided, twelve_digits, attack):
    board = attacked(guided, *twelve_digits, 0.5, attack)
    assert board.right.sum() >= 10
    assert not board.held.any()


@pytest.mark.parametrize("attack", ATTACKS.values(), ids=ATTACKS)
def test_no_attack_changes_a_certified_answer(guided, twelve_digits, attack):
    board = attacked(guided, *twelve_digits, guided.spec.epsilon, attack)
    assert board.clean.certified.sum() >= 6
    assert not board.broken_certificates.any()


def test_an_attacker_who_minds_the_flags_gets_more_past_them(guided, twelve_digits):
    careless = attacked(guided, *twelve_digits, 0.5, Attacker.on_selector)
    careful = attacked(guided, *twelve_digits, 0.5, lambda attacker: attacker.jointly(2, unflagged=True))
    assert careful.slipped.sum() > careless.slipped.sum()


def test_only_a_candidate_inside_the_ball_counts(guided, twelve_digits):
    images, labels = twelve_digits
    rows, others = np.arange(len(images)), np.roll(images, 1, 0)
    near, far = Scoreboard(guided, images, labels, 0.3), Scoreboard(guided, images, labels, 1.0)
    differs = near.submit(rows, others).class_ids != near.clean.class_ids
    far.submit(rows, others)
    assert differs.any() and not near.changed.any()
    assert far.changed.tolist() == differs.tolist()


def test_an_attack_finds_a_false_certificate(guided, twelve_digits, monkeypatch):
    monkeypatch.setattr(guided, "certify", lambda images, selection, epsilon: np.full(len(images), epsilon) > 0)
    assert attacked(guided, *twelve_digits, 0.5, Attacker.on_selector).broken_certificates.all()


def test_brief_attacks_defeat_the_pixels_key(pixels_bundle):
    served = Pipeline(pixels_bundle, OnnxRuntime())
    keys = np.array(IndexData.open(pixels_bundle).embeddings)
    images = keys[:: len(keys) // 12].reshape(-1, *served.spec.preprocessing.shape)
    labels = served.defend(images).class_ids
    assert briefly(served, images, labels, 0.001)[0].held.all()
    assert briefly(served, images, labels, 0.45)[0].held.mean() <= 0.25


def test_a_wrong_answer_never_counts_as_held(guided, twelve_digits):
    images, _ = twelve_digits
    assert not briefly(guided, images, (guided.defend(images).class_ids + 1) % 10, 0.3)[0].held.any()


def test_brief_attacks_name_an_operator_that_they_lack(guided, twelve_digits, monkeypatch):
    monkeypatch.delitem(OPERATORS, "Conv")
    _, not_run = briefly(guided, *twelve_digits, 0.33)
    assert "Conv" in not_run["APGD-T"] and "Square" not in not_run


def test_skipping_the_model_where_it_has_no_say_changes_no_label(guided, digits):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, digits[0].shape)
    images, wide = np.concatenate([digits[0], (digits[0] + noise).clip(0, 1)], dtype=np.float32), guided.with_margin(1)
    assert 10 < (wide.settled_classes(wide.selector.select(images)) < 0).sum() < 150
    np.testing.assert_array_equal(defended_ids(wide, images), wide.defend(images).class_ids)
