"""Muon (Jordan et al., 2024): momentum whose step is orthogonalised, so that every direction of a layer learns alike.

PyTorch's own takes no convolutions, and works in bfloat16, which is very slow on a processor without it.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

BLOCK_ROWS = 256
"""Wider layers are orthogonalised in blocks, since the cost grows with the cube of the rows."""
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAM_STEP = 0.2
"""The typical size of Adam's step over its rate. Matching it gives both optimisers' rates one meaning."""


class Muon(torch.optim.Optimizer):
    def __init__(self, rates: Mapping[nn.Parameter, float], momentum: float = 0.9, weight_decay: float = 0.0) -> None:
        groups = [{"params": [weight], "lr": rate} for weight, rate in rates.items()]
        super().__init__(groups, {"momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            (weight,) = group["params"]
            if weight.grad is None:
                continue
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            average = state["momentum"].lerp_(weight.grad, 1 - group["momentum"])
            direction = weight.grad.lerp(average, group["momentum"])
            rows = BLOCK_ROWS if len(weight) % BLOCK_ROWS == 0 else len(weight)
            # Channels last, as convolutions are stored, so that nothing is copied.
            direction = direction.movedim(1, -1)
            blocks = _orthogonalised(direction.reshape(len(weight) // rows, rows, -1))
            length = group["lr"] * _ADAM_STEP * math.sqrt(max(blocks.shape[1:]))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(blocks.reshape(direction.shape).movedim(-1, 1), alpha=length)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Singular values brought near 1 by Newton–Schulz steps, which are taken on the small Gram matrix."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    gram, (first, third, fifth) = matrices @ matrices.mT, _QUINTIC
    identity = product = torch.eye(gram.shape[1], device=gram.device)
    for iteration in range(_ITERATIONS):
        update = first * identity + third * gram + fifth * gram @ gram
        product = update @ product if iteration else update
        if iteration + 1 < _ITERATIONS:
            gram = update @ gram @ update
    return product @ matrices
