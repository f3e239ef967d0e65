import numpy as np
import pytest
import torch

from colorfast.attacks.gradients import differentiable
from colorfast.attacks.scoreboard import undefended_ids
from colorfast.attacks.transfer import craft, transfer_attacks
from colorfast.audit.baselines import BASELINES

ATTACKS = transfer_attacks(20, constant=10, rounds=1)


@pytest.mark.parametrize("attack", ATTACKS.values(), ids=ATTACKS)
def test_each_attack_fools_the_undefended_model_within_its_limits(guided, twelve_digits, attack):
    images, labels = twelve_digits
    state = torch.get_rng_state()
    found = craft(differentiable(guided), attack, images, labels, 0.3)
    assert np.mean(undefended_ids(guided, found) == labels) <= 0.5
    assert found.min() >= 0 and found.max() <= 1
    assert (np.abs(found - images).max() <= 0.3 + 1e-6) == attack.bounded
    assert torch.equal(state, torch.get_rng_state())


def test_where_carlini_wagner_fails_the_image_stays_as_it_was(guided, twelve_digits):
    images, _ = twelve_digits
    feeble = transfer_attacks(1, constant=1e-9, rounds=1)["C&W L2"]
    assert np.array_equal(craft(differentiable(guided), feeble, images, undefended_ids(guided, images), 0.3), images)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", list(BASELINES)[1:])
def test_each_baseline_removes_faint_noise_and_keeps_the_picture(name, channels):
    picture = np.zeros((2, channels, 16, 32), np.float32)
    picture[0, ..., 16:] = 1
    noisy = np.abs(picture - np.random.default_rng(0).random(picture.shape, np.float32) / 50)
    filtered = BASELINES[name](noisy)
    assert (filtered.shape, filtered.dtype) == (picture.shape, picture.dtype)
    assert np.abs(filtered - picture).mean() < 0.03
    assert filtered[1].std() < noisy[1].std()
