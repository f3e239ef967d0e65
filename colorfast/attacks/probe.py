"""How far an attack can bring down a guide's lead, whatever the margin: for training and for choosing the margin."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from colorfast.attacks.ascent import Box, annealed, climb
from colorfast.attacks.objectives import lead, pick, without


def least_leads(
    guide: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor, epsilon: float, steps: int, rivals: int
) -> tuple[Tensor, Tensor]:
    """The least lead of each label that PGD toward each of the strongest `rivals` finds, and the image that has it."""

    def score(rival: Tensor, truth: Tensor, rows: Tensor, tried: Tensor) -> Tensor:
        votes = guide(tried)
        return pick(votes, rival[rows]) - pick(votes, truth[rows])

    with torch.no_grad():
        votes = guide(images)
    least, worst = lead(votes, labels), images.clone()
    for rival in without(votes, labels).topk(min(rivals, votes.shape[1] - 1)).indices.T:
        if not len(rows := (least > 0).nonzero()[:, 0]):
            break
        box = Box((images[rows] - epsilon).clamp(min=0), (images[rows] + epsilon).clamp(max=1), epsilon)
        found, _ = climb(partial(score, rival[rows], labels[rows]), box, images[rows], steps, annealed(steps, 1.0))
        with torch.no_grad():
            leads = lead(guide(found), labels[rows])
        lower = leads < least[rows]
        least[rows[lower]], worst[rows[lower]] = leads[lower], found[lower]
    return least, worst
