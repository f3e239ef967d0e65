"""A bundle's float graphs as PyTorch functions. Attacks take their gradients from it, and never their verdicts."""

from collections.abc import Callable
from functools import cached_property, partial

import onnx
import torch
from torch import Tensor

from colorfast.arrays import Floats, Ints
from colorfast.bundle.classifier import KEY, stage_file
from colorfast.defense import Defense
from colorfast.models.interpreter import Interpreter
from colorfast.models.runtime import Program
from colorfast.models.wct import wct_graph


def leaky_clip(decay: float, x: Tensor, low: float | None = None, high: float | None = None) -> Tensor:
    """Clips exactly. The gradient does not stop at the limits, but fades with the distance from them.

    A guide starts with steep ramps that are flat for most pixels, where the true gradient is zero although a ramp is
    within reach. With `decay` 0 every ramp counts alike; with a large one the nearest decides.
    """
    exact = x.detach().clamp(low, high)
    return exact + (x - x.detach()) * torch.exp((-decay * (x.detach() - exact).abs()).clamp(min=-30))


class Twin:
    """Each part is loaded on first use, so an operator that PyTorch lacks stops only the attacks that need it."""

    def __init__(self, defense: Defense) -> None:
        self.defense, self.device = defense, defense.runtime.device
        self._keys: dict[float | None, Interpreter] = {}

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

    def key(self, images: Tensor, decay: float | None = None) -> list[Tensor]:
        """A guide's logits, if there is one, and the search key. With `decay`, gradients pass as in `leaky_clip`."""
        if decay not in self._keys:
            self._keys[decay] = self._load(KEY, None if decay is None else {"Clip": partial(leaky_clip, decay)})
        return self._keys[decay](images)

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
