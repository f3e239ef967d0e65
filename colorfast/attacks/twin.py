"""A bundle's float graphs as PyTorch functions. Attacks take their gradients from it, and never their verdicts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import onnx
import torch
from torch import Tensor

from colorfast.arrays import Floats, Ints
from colorfast.bundle.classifier_spec import KEY, stage_file
from colorfast.defense.pipeline import Defense
from colorfast.defense.whitening import wct_graph
from colorfast.models.interpreter import Interpreter
from colorfast.models.runtime import Program


@dataclass(frozen=True)
class Leak:
    """Exact values, with gradients that see past the flat parts of Clip and Relu.

    A guide starts with steep ramps that are flat for most pixels, and its training switches most units off. The true
    gradient is zero there, although a ramp or a unit may be within the attacker's reach.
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


class Twin:
    """Each part is loaded on first use, so an operator that PyTorch lacks stops only the attacks that need it."""

    def __init__(self, defense: Defense) -> None:
        self.defense, self.device = defense, defense.runtime.device
        self._keys: dict[Leak | None, Interpreter] = {}

    def put(self, array: Floats | Ints) -> Tensor:
        return torch.tensor(array, device=self.device)

    def _load(self, name: str, overrides: dict[str, Callable[..., Tensor]] | None = None) -> Interpreter:
        return Interpreter(onnx.load(self.defense.bundle.file(name)), self.device, overrides=overrides)

    @cached_property
    def stages(self) -> list[Interpreter]:
        return [self._load(stage_file(number)) for number in range(len(self.defense.spec.layers) + 1)]

    @cached_property
    def _wcts(self) -> list[Interpreter]:
        return [Interpreter(wct_graph(layer.shape), self.device) for layer in self.defense.spec.layers]

    @cached_property
    def _plain_key(self) -> Program:
        return self.defense.runtime.load(self.defense.bundle.file(KEY))

    def key(self, images: Tensor, leak: Leak | None = None) -> list[Tensor]:
        """A guide's logits, if there is one, and the search key. `leak` applies to a guide only."""
        leak = leak if self.defense.spec.key == "guide" else None
        if leak not in self._keys:
            self._keys[leak] = self._load(KEY, {"Clip": leak.clip, "Relu": leak.relu} if leak else None)
        return self._keys[leak](images)

    def key_without_gradients(self, images: Tensor) -> list[Tensor]:
        """`key` in the serving runtime, which is faster and knows every operator."""
        return [torch.as_tensor(part) for part in self._plain_key(images.numpy() if images.is_cpu else images)]

    def undefended(self, images: Tensor) -> Tensor:
        for stage in self.stages:
            (images,) = stage(images)
        return images

    def refine(self, layer: int, features: Tensor, references: Ints) -> Tensor:
        """The features at the bundle's `layer`-th cut, whitened, and coloured with `references`."""
        shapes = [each.shape for each in self.defense.spec.layers]
        start = sum(shape.statistics_size for shape in shapes[:layer])
        rows = self.defense.statistics.fetch(references)[:, start : start + shapes[layer].statistics_size]
        return self._wcts[layer](features, self.put(rows).reshape(len(rows), -1, shapes[layer].channels))[0]

    def defended(self, images: Tensor, references: Ints) -> Tensor:
        """The logits that the defense reads its label from, given the references."""
        (values,) = self.stages[0](images)
        for layer, stage in enumerate(self.stages[1:]):
            (values,) = stage(self.refine(layer, values, references))
        return values
