"""Projected gradient descent (PGD) under an L2 budget, for attacks on latents and on measurements."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize


class Shifts(NamedTuple):
    worst: Tensor
    """For each row, the shift with the highest loss among those that were tried."""
    last: Tensor
    """Where the last step ended, from which another run can go on."""


def l2_pgd(loss: Callable[[Tensor], Tensor], shift: Tensor, radius: Tensor | float, steps: Iterable[float]) -> Shifts:
    """Raises `loss` `[count]` from `shift` `[count, size]`. Each step's length is a multiple of `radius`.

    Every step ends on the sphere, where a loss that is nearly convex is highest.
    """
    worst, highest = shift, torch.full_like(shift[:, 0], -torch.inf)
    for length in steps:
        with torch.enable_grad():
            losses = loss(tried := shift.detach().requires_grad_())
            (gradient,) = torch.autograd.grad(losses.sum(), tried)
        worst, highest = torch.where((losses > highest)[:, None], shift, worst), highest.maximum(losses.detach())
        shift = radius * normalize(shift + length * radius * normalize(gradient))
    return Shifts(worst, shift)
