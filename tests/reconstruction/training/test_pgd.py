import torch

from colorfast.reconstruction.training.pgd import l2_pgd


def test_each_row_turns_to_its_steepest_direction_within_its_radius():
    slopes, radius = torch.tensor([[3.0, 4.0], [0.0, -1.0], [1.0, 1.0]]), torch.tensor([[1.0], [2.0], [0.0]])
    found = l2_pgd(lambda shift: (slopes * shift).sum(1), radius * torch.tensor([1.0, 0.0]), radius, [2] * 20)
    torch.testing.assert_close(found.worst, torch.tensor([[0.6, 0.8], [0.0, -2.0], [0.0, 0.0]]), atol=1e-3, rtol=0)


def test_a_step_that_overshoots_does_not_lose_the_worst_shift():
    start = torch.tensor([[0.6, 0.8]])
    found = l2_pgd(lambda shift: -(shift[:, 0] - 0.5).square(), start, 1.0, [10, 10])
    torch.testing.assert_close(found.worst, start)
    assert not torch.allclose(found.last, start)
