import torch
from torch import nn

from colorfast.reconstruction.training.hardening import LipschitzPenalty, Trainer, best_hardened
from tests.reconstruction.support import blobs


def test_training_against_the_attack_lowers_the_risk_and_resumes(tmp_path):
    images = torch.tensor(blobs(640, seed=0), dtype=torch.float32).flatten(1)
    trainer = Trainer(images[:512], images[512:], seed=0, scratch=tmp_path)
    start = trainer.warm_start("dense", (3, 7, 10), 12)
    first, again = (trainer.sweep(start, torch.ones(210), "attack", [0.1], 20) for _ in range(2))
    assert best_hardened(first).curve[-1]["risk_pgd"] < 0.9 * first[0].curve[-1]["risk_pgd"]
    assert [tuned.total for tuned in again] == [tuned.total for tuned in first]


def test_the_regularisers_are_the_papers():
    torch.manual_seed(0)
    generator = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 8), nn.Sigmoid())
    mask = (torch.arange(8) < 5).float()
    penalty = LipschitzPenalty(generator, torch.zeros(1, 3), mask)
    first, last = generator[0].weight, generator[2].weight
    expected = sum((torch.eye(weight.shape[1]) - weight.T @ weight).square().sum() for weight in (first, last))
    expected = expected + torch.linalg.matrix_norm(mask[:, None] * last, 2)
    found = [penalty.step() for _ in range(200)][-1]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found, last), torch.autograd.grad(expected, last), atol=1e-3, rtol=0)
