"""Pieces of the scores that attacks raise. `values` are `[batch, classes]`, and `classes` has one for each row."""

import torch
from torch import Tensor


def pick(values: Tensor, classes: Tensor) -> Tensor:
    return values.gather(1, classes[:, None])[:, 0]


def without(values: Tensor, classes: Tensor) -> Tensor:
    return values.scatter(1, classes[:, None], -torch.inf)


def lead(values: Tensor, classes: Tensor) -> Tensor:
    """How far each of `classes` is ahead of the best other class."""
    return pick(values, classes) - without(values, classes).amax(1)
