"""How much attacking a bundle gets by default, which is less for a costly one."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch.utils.flop_counter import FlopCounterMode

from colorfast.defense.pipeline import Pipeline
from colorfast.errors import UnsupportedOperatorError

_DIGIT_MODEL_FLOPS, _DIGIT_PIXELS = 80e6, 32 * 32


@dataclass(frozen=True)
class Effort:
    samples: int = 10_000
    """Images that are classified and certified."""
    attacked: int = 1000
    """Of those, the images that the worst case is over."""
    through_model: int = 1000
    """Of those, the images that get every attack that needs the protected model's gradients."""
    steps: int = 50
    model_steps: int = 50
    queries: int = 1000
    rivals: int = 4

    @property
    def few(self) -> int:
        """Images for the costliest attacks, and certified images that are attacked all the same."""
        return min(max(self.through_model // 10, 4), self.through_model)

    @classmethod
    def plan(cls, differentiable: Pipeline, **given: int) -> Self:
        """`given` fields stand, and the others follow them."""
        full, shape = cls(), differentiable.spec.preprocessing.shape
        selector = _cost(differentiable.selector.graph, shape)
        model = max(_cost(differentiable.logits, shape), selector)
        attacked = given.get("attacked") or max(round(full.attacked / selector**0.65), 16)
        planned = cls(
            samples=max(round(full.samples / model**0.6), 200, attacked),
            attacked=attacked,
            through_model=max(round(attacked * (selector / model) ** 0.65), 16),
            steps=max(round(full.steps / selector**0.25), 10),
            model_steps=given.get("steps") or max(round(full.model_steps / model**0.25), 10),
            queries=max(round(full.queries / selector**0.5), 30),
            rivals=max(round(full.rivals / selector**0.1), 1),
        )
        effort = replace(planned, **given)
        return replace(effort, through_model=min(effort.through_model, attacked))

    def brief(self) -> Self:
        """For a build's gate, and for each point of a curve."""
        return replace(
            self,
            attacked=max(self.attacked // 5, 32),
            through_model=max(self.through_model // 5, 4),
            steps=max(2 * self.steps // 5, min(self.steps, 8)),
            model_steps=max(2 * self.model_steps // 5, min(self.model_steps, 5)),
            queries=max(self.queries // 10, 1),
            rivals=max(self.rivals // 2, 1),
        )


def _cost(graph: Callable[..., Any], shape: tuple[int, int, int]) -> float:
    """One image's cost in multiples of a small digit model's, by arithmetic where it can be counted."""
    with FlopCounterMode(display=False) as counter, suppress(UnsupportedOperatorError):
        graph(np.zeros((1, *shape), np.float32))
    return max(counter.get_total_flops() / _DIGIT_MODEL_FLOPS, shape[1] * shape[2] / _DIGIT_PIXELS, 1)
