"""Searching a box of pixels for a high score: the one gradient loop, and Square, which needs no gradient."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

Score = Callable[[Tensor, Tensor], Tensor]
"""From positions in the batch and an image for each to their scores `[positions]`."""
Settle = Callable[[Tensor, Tensor], Tensor]
"""From positions in the batch and their best images so far to whether each can be left alone from now on."""

SETTLE_ROUNDS = 4


@dataclass(frozen=True)
class Box:
    """`low` and `high` are `[batch, C, H, W]`."""

    low: Tensor
    high: Tensor
    radius: float

    def corner(self, upper: Tensor) -> Tensor:
        return torch.where(upper, self.high, self.low)


class _Best:
    """Each image's best point, and which images are still being worked on."""

    def __init__(self, start: Tensor, steps: int, settle: Settle | None) -> None:
        self.points, self.scores = start.clone(), start.new_full((len(start),), -math.inf)
        self.active = torch.arange(len(start), device=start.device)
        self._steps, self._settle = steps, settle
        self._fresh = torch.zeros_like(self.active, dtype=torch.bool)

    def offer(self, step: int, points: Tensor, scores: Tensor) -> None:
        better = scores > self.scores[self.active]
        rows = self.active[better]
        self.points[rows], self.scores[rows], self._fresh[rows] = points[better], scores[better], True
        due = step == self._steps or (step and step % max(self._steps // SETTLE_ROUNDS, 3) == 0)
        if self._settle and due and len(rows := self._fresh.nonzero()[:, 0]):
            self.active = self.active[~torch.isin(self.active, rows[self._settle(rows, self.points[rows])])]
            self._fresh[:] = False


class Pace(Protocol):
    def __call__(self, step: int, scores: Tensor, best: Tensor) -> tuple[Tensor, Tensor]:
        """For each image: the next step's length in radii, and whether to take it from the best point so far."""


def annealed(steps: int, first: float = 0.5) -> Pace:
    """PGD whose steps shrink along a cosine."""

    def pace(step: int, scores: Tensor, best: Tensor) -> tuple[Tensor, Tensor]:
        length = first * (1 + math.cos(math.pi * step / steps)) / 2
        return torch.full_like(scores, length), torch.zeros_like(scores, dtype=torch.bool)

    return pace


class AutoPace:
    """APGD (Croce and Hein, 2020): where an image has stalled at a checkpoint, halve its step and go back."""

    def __init__(self, steps: int, batch: Tensor) -> None:
        self._gap, self._least, self._shrink = (max(int(share * steps), 1) for share in (0.22, 0.06, 0.03))
        self._checkpoint = self._gap
        self._length = batch.new_full((len(batch),), 2.0)
        self._rises = torch.zeros_like(self._length)
        self._halved = torch.ones_like(self._length, dtype=torch.bool)
        self._last = self._best_then = torch.full_like(self._length, math.inf)

    def __call__(self, step: int, scores: Tensor, best: Tensor) -> tuple[Tensor, Tensor]:
        self._rises += scores > self._last
        self._last = scores.clone()
        if step != self._checkpoint:
            return self._length, torch.zeros_like(self._halved)
        self._halved = (self._rises < 0.75 * self._gap) | (~self._halved & (best <= self._best_then))
        self._length = torch.where(self._halved, self._length / 2, self._length)
        self._rises, self._best_then = torch.zeros_like(self._rises), best.clone()
        self._gap = max(self._gap - self._shrink, self._least)
        self._checkpoint += self._gap
        return self._length, self._halved


def climb(
    score: Score, box: Box, start: Tensor, steps: int, pace: Pace, settle: Settle | None = None
) -> tuple[Tensor, int]:
    """Signed gradient ascent with APGD's momentum. Gives the best points, and how many gradients were not finite."""
    best, point, previous = _Best(start, steps, settle), start.clone(), start.clone()
    scores, signs, best_signs = best.scores.clone(), torch.zeros_like(start), torch.zeros_like(start)
    not_finite = 0
    for step in range(steps + 1):
        rows = best.active
        with torch.set_grad_enabled(step < steps):
            tried = point[rows].requires_grad_()
            found = score(rows, tried)
            if step < steps:
                (gradient,) = torch.autograd.grad(found.sum(), tried)
                not_finite += int((~gradient.isfinite()).flatten(1).any(1).sum())
                signs[rows] = gradient.nan_to_num().sign()
        scores[rows] = found.detach()
        best_signs = torch.where((scores > best.scores)[:, None, None, None], signs, best_signs)
        best.offer(step, tried.detach(), found.detach())
        if not len(best.active):
            break
        length, back = (part[:, None, None, None] for part in pace(step, scores, best.scores))
        point, signs = torch.where(back, best.points, point), torch.where(back, best_signs, signs)
        aim = (point + length * box.radius * signs).clamp(box.low, box.high)
        if step:
            aim = (point + 0.75 * (aim - point) + 0.25 * (point - previous)).clamp(box.low, box.high)
        previous, point = point, aim
    return best.points, not_finite


@torch.no_grad()
def square(score: Score, box: Box, queries: int, settle: Settle, random: torch.Generator) -> None:
    """Square (Andriushchenko et al., 2020): from stripes, move ever smaller windows to a corner and keep what helps."""
    count, channels, height, width = box.low.shape
    device = box.low.device

    def draw(limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, generator=random, device=device)

    def window(size: int, side: int, count: int) -> Tensor:
        offsets = torch.arange(size, device=device) - draw(size - side + 1, count, 1)
        return (offsets >= 0) & (offsets < side)

    best = _Best(box.corner(draw(2, count, channels, 1, width).bool()), queries, settle)
    best.offer(0, best.points.clone(), score(best.active, best.points))
    for query in range(1, queries + 1):
        if not len(rows := best.active):
            break
        # The paper's schedule for the window's area, stretched from 10,000 queries to `queries`.
        halvings = sum(10_000 * query > mark * queries for mark in (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000))
        side = min(max(round(math.sqrt(0.8 * height * width / 2**halvings)), 1), height, width)
        inside = window(height, side, len(rows))[:, None, :, None] & window(width, side, len(rows))[:, None, None, :]
        current, upper, part = (
            best.points[rows],
            draw(2, len(rows), channels, 1, 1).bool(),
            Box(box.low[rows], box.high[rows], box.radius),
        )
        # A window that is already at its drawn corner goes to the opposite one, so that no query is wasted.
        same = ((part.corner(upper) == current) | ~inside).flatten(1).all(1)
        tried = torch.where(inside, part.corner(upper ^ same[:, None, None, None]), current)
        best.offer(query, tried, score(rows, tried))
