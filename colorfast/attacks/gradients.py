"""Where attacks get their gradients: the served pipeline's own graphs, on a runtime that can differentiate them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from colorfast.defense.pipeline import Pipeline
from colorfast.models.torch_runtime import DifferentiableRuntime


@dataclass(frozen=True)
class Leak:
    """Exact values, with gradients that see past the flat parts of Clip and Relu.

    A certified guide starts with steep ramps that are flat for most pixels, and its training switches most units off.
    The true gradient is zero there, although a ramp or a unit may be within the attacker's reach.
    """

    decay: float
    """How fast the gradient fades outside a ramp. With 0 every ramp counts alike; with more the nearest decides."""
    softness: float
    """How far below zero a unit still passes some gradient."""

    def clip(self, x: Tensor, low: float | None = None, high: float | None = None) -> Tensor:
        exact = x.detach().clamp(low, high)
        return exact + (x - x.detach()) * torch.exp((-self.decay * (x.detach() - exact).abs()).clamp(min=-15))

    def relu(self, x: Tensor) -> Tensor:
        # The floor keeps products of these slopes clear of denormal numbers, which a processor is slow on.
        return x.detach().relu() + (x - x.detach()) * (x.detach() / self.softness).clamp(min=-8).sigmoid()


def differentiable(served: Pipeline, leak: Leak | None = None) -> Pipeline:
    overrides = {"Clip": leak.clip, "Relu": leak.relu} if leak else None
    return served.on(DifferentiableRuntime(served.runtime.device, overrides))
