import numpy as np
import pytest

from colorfast.attacks.adaptive import Attacker, short_attack
from colorfast.attacks.scoreboard import Trial
from colorfast.attacks.twin import Twin
from colorfast.attacks.votes import Votes
from colorfast.defense.pipeline import Defense
from colorfast.errors import UnsupportedOperatorError
from colorfast.models import interpreter
from colorfast.models.runtime import OnnxRuntime
from colorfast.reference_index.search import IndexData

ATTACKS = {
    "key": Attacker.on_key,
    "apgd-ce": Attacker.apgd_cross_entropy,
    "apgd-t": lambda attacker: attacker.apgd_targeted(2),
    "square": lambda attacker: attacker.square(1000),
    "joint": lambda attacker: attacker.jointly(2),
}


def attacked(defense, images, labels, epsilon, attack):
    twin, trial = Twin(defense), Trial(defense, images, labels, epsilon)
    attack(Attacker(twin, Votes(twin, images), trial, np.ones(len(images), bool), 15))
    return trial


@pytest.mark.parametrize("attack", ATTACKS.values(), ids=ATTACKS)
def test_each_attack_alone_defeats_the_guide_far_outside_its_radius(guided, twelve_digits, attack):
    trial = attacked(guided, *twelve_digits, 0.5, attack)
    assert trial.right.sum() >= 10
    assert not trial.held.any()


@pytest.mark.parametrize("attack", ATTACKS.values(), ids=ATTACKS)
def test_no_attack_changes_a_certified_answer(guided, twelve_digits, attack):
    trial = attacked(guided, *twelve_digits, guided.spec.epsilon, attack)
    assert trial.clean.certified.sum() >= 6
    assert not trial.broken_certificates.any()


def test_an_attacker_who_minds_the_flags_gets_more_past_them(guided, twelve_digits):
    careless = attacked(guided, *twelve_digits, 0.5, Attacker.on_key)
    careful = attacked(guided, *twelve_digits, 0.5, lambda attacker: attacker.jointly(2, unflagged=True))
    assert careful.slipped.sum() > careless.slipped.sum()


def test_only_a_candidate_inside_the_ball_counts(guided, twelve_digits):
    images, labels = twelve_digits
    rows, others = np.arange(len(images)), np.roll(images, 1, 0)
    near, far = Trial(guided, images, labels, 0.3), Trial(guided, images, labels, 1.0)
    differs = near.submit(rows, others).class_ids != near.clean.class_ids
    far.submit(rows, others)
    assert differs.any() and not near.changed.any()
    assert far.changed.tolist() == differs.tolist()


def test_the_short_attack_defeats_the_pixels_key(pixels_bundle):
    defense = Defense(pixels_bundle, OnnxRuntime())
    keys = np.array(IndexData.open(pixels_bundle).keys)
    images = keys[:: len(keys) // 12].reshape(-1, *defense.spec.preprocessing.shape)
    labels = defense.defend(images).class_ids
    assert short_attack(defense, images, labels, 0.001).all()
    assert short_attack(defense, images, labels, 0.45).mean() <= 0.25


def test_the_short_attack_fails_wrong_answers_and_spares_certified_ones(guided, twelve_digits):
    images, _ = twelve_digits
    clean = guided.defend(images, 0.3)
    assert short_attack(guided, images, clean.class_ids, 0.3)[clean.certified].all()
    assert not short_attack(guided, images, (clean.class_ids + 1) % 10, 0.3).any()


def test_the_short_attack_names_an_operator_that_it_lacks(guided, twelve_digits, monkeypatch):
    monkeypatch.delitem(interpreter._OPERATORS, "Conv")
    with pytest.raises(UnsupportedOperatorError, match="Conv"):
        short_attack(guided, *twelve_digits, 0.5)
