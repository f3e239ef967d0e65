"""A hardened guide in PyTorch: a smoothing resize, a pretrained backbone and a new last layer."""

import math
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from colorfast.building.hub import load_from_hub
from colorfast.errors import BuildError
from colorfast.models.export import export

LEVELLED_SPREAD, FLAT_SPREAD = 0.25, 0.02
"""Standard deviations of an image's values: what levelling brings them to, and below which it has little to go on."""


class HardenedNetwork(nn.Module):
    """Images of `shape` from 0 to 1 to a vote for each class."""

    mean: Tensor
    deviation: Tensor
    rows: Tensor
    columns: Tensor

    def __init__(
        self, backbone: str, shape: Sequence[int], classes: int, stages: int | None = None, levelled: bool = False
    ) -> None:
        super().__init__()
        self._levelled = levelled
        found, self.shape = load_from_hub(backbone, None, encoder=True), tuple(shape)
        self.backbone, self._native = found.module.eval(), found.shape
        if stages:
            self._keep(stages)
        for name, values in (("mean", found.normalisation.mean), ("deviation", found.normalisation.std)):
            self.register_buffer(name, torch.tensor(values)[:, None, None] / found.normalisation.scale)
        self._bgr = found.normalisation.bgr
        for name in ("rows", "columns"):
            self.register_buffer(name, torch.empty(0), persistent=False)
        try:
            self.any_size, size = True, self.backbone(torch.zeros(1, self._native[0], 64, 80)).shape[1]
        except ValueError, RuntimeError, AssertionError:  # Most transformers take their own size alone.
            self.any_size, size = False, self.backbone(torch.zeros(1, *self._native)).shape[1]
        self.head = nn.Linear(size, classes)
        self._lay_out(torch.channels_last)

    def _keep(self, stages: int) -> None:
        from transformers.models.resnet.modeling_resnet import ResNetEncoder

        encoder = next((each for each in self.backbone.modules() if isinstance(each, ResNetEncoder)), None)
        if encoder is None or stages > len(encoder.stages):
            raise BuildError(f"stages={stages} needs a transformers ResNet with at least that many as the backbone")
        del encoder.stages[stages:]

    def _lay_out(self, layout: torch.memory_format) -> None:
        """Channels last is the fastest to train, and exports as a tangle of index arithmetic."""
        self._layout = layout
        for parameter in self.backbone.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.clone(memory_format=layout)

    def look_at(self, side: int) -> None:
        """From now on the backbone gets images with the area of a square of that side, if it takes any size."""
        height, width = self.shape[1:]
        size = [max(round(side * each / math.sqrt(height * width)), 32) for each in (height, width)]
        size = size if self.any_size else list(self._native[1:])
        self.rows, self.columns = _resizer(height, size[0]).to(self.mean), _resizer(width, size[1]).to(self.mean)

    def embed(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):  # A radius is below bfloat16's resolution.
            images = self.rows @ (_level(images) if self._levelled else images) @ self.columns.T
            if images.shape[1] != self._native[0]:
                images = images.mean(1, keepdim=True).repeat(1, self._native[0], 1, 1)
            images = ((images.flip(1) if self._bgr else images) - self.mean) / self.deviation
        embeddings: Tensor = self.backbone(images.contiguous(memory_format=self._layout))
        return embeddings.float()

    def forward(self, images: Tensor) -> Tensor:
        votes: Tensor = self.head(self.embed(images))
        return votes.float()

    @torch.no_grad()
    def start_head(self, embeddings: Tensor, labels: Tensor) -> None:
        """Votes by each class's mean embedding, so that the first steps do not spoil the backbone for a random head."""
        centre = embeddings.mean(0)
        directions = functional.normalize(torch.zeros_like(self.head.weight).index_add(0, labels, embeddings - centre))
        directions *= 4 / ((embeddings - centre) * directions[labels]).sum(1).mean().clamp(min=1e-3)
        self.head.weight.copy_(directions)
        self.head.bias.copy_(-directions @ centre)

    def to_onnx(self) -> onnx.ModelProto:
        """`images` to `logits` and the embedding at unit length, `key`."""
        self._lay_out(torch.contiguous_format)
        return export(_Served(self.cpu()), {"images": self.shape}, ["logits", "key"])


class _Served(nn.Module):
    def __init__(self, network: HardenedNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        embeddings = self.network.embed(images)
        return self.network.head(embeddings), embeddings / embeddings.norm(dim=1, keepdim=True).clamp(min=1e-12)


def _level(images: Tensor) -> Tensor:
    """Gives all images the same contrast, and leaves each its brightness."""
    brightness = images.mean((1, 2, 3), keepdim=True)
    centred = images - brightness
    spread = ((centred * centred).mean((1, 2, 3), keepdim=True) + FLAT_SPREAD**2).sqrt()
    return brightness + centred * (LEVELLED_SPREAD / spread)


def _resizer(source: int, target: int) -> Tensor:
    """`[target, source]`: antialiased bilinear resizing. It averages away the finest part of any attack."""
    offsets = (torch.arange(target)[:, None] + 0.5) * source / target - (torch.arange(source) + 0.5)
    return functional.normalize((1 - offsets.abs() / max(source / target, 1)).clamp(min=0), p=1)
