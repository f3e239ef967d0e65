"""The guide in PyTorch, with the interval bounds that it is trained through."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from colorfast.models.graph import GraphBuilder

Convolution = tuple[int, int, int]
"""Filters, kernel size and stride."""


class _Layer(nn.Module):
    """A convolution, batch normalisation and a ReLU. A kernel that covers the whole map makes it a dense layer."""

    mean: Tensor
    variance: Tensor

    def __init__(self, channels: int, filters: int, kernel: tuple[int, int], stride: int, padding: int) -> None:
        super().__init__()
        self.kernel, self.stride, self.padding = kernel, stride, padding
        inputs = channels * math.prod(kernel)
        self.weight = nn.Parameter(torch.randn(filters, inputs) / math.sqrt(3 * inputs))
        # Units start mostly on, since training through bounds switches many off for good.
        self.gain, self.shift = nn.Parameter(torch.ones(filters)), nn.Parameter(torch.ones(filters))
        self.register_buffer("mean", torch.zeros(filters))
        self.register_buffer("variance", torch.ones(filters))

    def _apply_weight(self, values: Tensor, weight: Tensor) -> Tensor:
        if self.padding:
            kernels = weight.unflatten(1, (-1, *self.kernel))
            return functional.conv2d(values, kernels, None, self.stride, self.padding).float()
        return functional.linear(values.flatten(1), weight).float()[..., None, None]

    def affine(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The normalisation as a scale and a bias for each filter."""
        scale = self.gain * (variance + 1e-5).rsqrt()
        return scale, self.shift - scale * mean

    def forward(self, point: Tensor, low: Tensor, high: Tensor, leak: Tensor | float) -> tuple[Tensor, ...]:
        point = self._apply_weight(point, self.weight)
        centre = self._apply_weight((high + low) / 2, self.weight)
        radius = self._apply_weight((high - low) / 2, self.weight.abs())
        variance, mean = self.variance, self.mean
        if self.training:
            variance, mean = torch.var_mean(point, (0, 2, 3), correction=0)
            self.mean.lerp_(mean.detach(), 0.02)
            self.variance.lerp_(variance.detach(), 0.02)
        scale, bias = (part[:, None, None] for part in self.affine(mean, variance))
        centre, radius = centre * scale + bias, radius * scale.abs()
        return tuple(torch.where(x > 0, x, leak * x) for x in (point * scale + bias, centre - radius, centre + radius))


class GuideNetwork(nn.Module):
    """Each pixel first passes `levels` ramps that share the range from `epsilon` to 1 − `epsilon`.

    Bounds through a ramp are exact, and a black or white pixel cannot be moved onto one, so most of the ball is gone
    before the first convolution can widen it.
    """

    starts: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        classes: int,
        epsilon: float,
        levels: int,
        convolutions: Sequence[Convolution],
        embedding: int,
    ) -> None:
        super().__init__()
        self.shape = tuple(shape)
        self.slope = levels / (1 - 2 * epsilon)
        self.register_buffer("starts", epsilon + torch.arange(levels) / self.slope)
        channels, height, width = shape[0] * levels, shape[1], shape[2]
        layers = []
        for filters, kernel, stride in convolutions:
            layers.append(_Layer(channels, filters, (kernel, kernel), stride, 1))
            channels, height, width = filters, (height + 2 - kernel) // stride + 1, (width + 2 - kernel) // stride + 1
        self.layers = nn.ModuleList([*layers, _Layer(channels, embedding, (height, width), 1, 0)])
        self.head = nn.Linear(embedding, classes)

    def _ramps(self, images: Tensor) -> Tensor:
        return ((images[:, :, None] - self.starts[:, None, None]) * self.slope).clamp(0, 1).flatten(1, 2)

    def forward(
        self, images: Tensor, labels: Tensor, radius: Tensor, leak: Tensor | float = 0
    ) -> tuple[Tensor, Tensor]:
        """The logits, and how far each can rise above that of `labels` within `radius`; both `[batch, classes]`.

        `leak` is the ReLUs' slope below zero.
        """
        values = self._ramps(images), self._ramps(images - radius), self._ramps(images + radius)
        for layer in self.layers:
            values = layer(*values, leak)
        point, low, high = (value.flatten(1) for value in values)
        with torch.autocast(images.device.type, enabled=False):
            at_centre = self.head((high + low) / 2)
            differences = (self.head.weight - self.head.weight[labels][:, None]).abs()
            spread = (differences * ((high - low) / 2)[:, None]).sum(2)
            return self.head(point), at_centre - at_centre.gather(1, labels[:, None]) + spread

    @torch.no_grad()
    def to_onnx(self) -> onnx.ModelProto:
        """The graph that is served and bounded: `images` to `logits` and `embedding`, normalisation folded in."""
        graph = GraphBuilder("guide")
        channels, levels = self.shape[0], len(self.starts)
        picks = np.repeat(np.eye(channels), levels, 0)[..., None, None]
        offsets = np.tile(self.starts.cpu().numpy(), channels)
        values = graph.op(
            "Conv", graph.input("images", ["batch", *self.shape]), picks * self.slope, -offsets * self.slope
        )
        values = graph.op("Clip", values, 0.0, 1.0)
        for layer in self.layers:
            assert isinstance(layer, _Layer)
            scale, shift = layer.affine(layer.mean, layer.variance)
            weight, bias = (layer.weight * scale[:, None]).cpu().numpy(), shift.cpu().numpy()
            if layer.padding:
                weight = weight.reshape(len(weight), -1, *layer.kernel)
                values = graph.op("Conv", values, weight, bias, strides=[layer.stride] * 2, pads=[layer.padding] * 4)
            else:
                values = graph.op("Gemm", graph.op("Flatten", values), weight, bias, transB=1)
            values = graph.op("Relu", values)
        logits = graph.op("Gemm", values, self.head.weight.cpu().numpy(), self.head.bias.cpu().numpy(), transB=1)
        classes, embedding = self.head.weight.shape
        return graph.finish({"logits": (logits, ["batch", classes]), "embedding": (values, ["batch", embedding])})
