"""Convolutions and pools, over one to three axes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

Sizes = list[int] | tuple[int, ...]


@dataclass(frozen=True)
class Window:
    """A node's attributes. Each has an entry for every axis after the channels."""

    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    before: Sizes
    after: Sizes

    @property
    def spans(self) -> list[int]:
        return [(extent - 1) * dilation + 1 for extent, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def even(self) -> bool:
        """Whether PyTorch's own pools can do the padding."""
        return self.before == self.after and all(2 * pad <= k for pad, k in zip(self.before, self.kernel, strict=True))

    def overhang(self, x: Tensor, ceil_mode: int) -> list[int]:
        """How far the last windows reach past the padding. None may start beyond the input."""
        found = []
        sides = zip(x.shape[2:], self.spans, self.strides, self.before, self.after, strict=True)
        for size, span, stride, before, after in sides:
            extra = -(before + size + after - span) % stride
            found.append(extra if ceil_mode and after + extra < span else 0)
        return found

    def patches(self, padded: Tensor) -> Tensor:
        """A view `[batch, channels, *places, *kernel]`."""
        for axis, (span, stride, dilation) in enumerate(zip(self.spans, self.strides, self.dilations, strict=True)):
            padded = padded.unfold(2 + axis, span, stride)[..., ::dilation]
        return padded


def _window(x: Tensor, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str) -> Window:
    axes = len(kernel)
    strides, dilations, pads = strides or [1] * axes, dilations or [1] * axes, pads or [0] * 2 * axes
    window = Window(kernel, strides, dilations, pads[:axes], pads[axes:])
    if not auto_pad.startswith("SAME"):
        return window
    totals = [
        max((math.ceil(size / stride) - 1) * stride + span - size, 0)
        for size, span, stride in zip(x.shape[2:], window.spans, strides, strict=True)
    ]
    before = [(total + (auto_pad == "SAME_LOWER")) // 2 for total in totals]
    return Window(kernel, strides, dilations, before, [total - pad for total, pad in zip(totals, before, strict=True)])


def _padded(x: Tensor, before: Sizes, after: Sizes, fill: float = 0) -> Tensor:
    sides = [pad for pair in zip(before[::-1], after[::-1], strict=True) for pad in pair]
    return functional.pad(x, sides, value=fill) if any(sides) else x


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Sizes = (),
    group: int = 1,
    strides: Sizes = (),
    dilations: Sizes = (),
    pads: Sizes = (),
    auto_pad: str = "NOTSET",
    plain_sums: bool = False,
) -> Tensor:
    """`plain_sums` makes it a matrix product. cuDNN may use TF32, Winograd or Fourier, which no certificate covers."""
    window = _window(x, kernel_shape or weight.shape[2:], strides, dilations, pads, auto_pad)
    axes, pads = len(window.kernel), window.before
    if plain_sums or window.before != window.after:  # PyTorch pads both sides alike.
        x, pads = _padded(x, window.before, window.after), [0] * axes
    if not plain_sums:
        convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[axes - 1]
        return convolve(x, weight, bias, window.strides, pads, window.dilations, group)
    patches, filters = window.patches(x).unflatten(1, (group, -1)), weight.unflatten(0, (group, -1))
    places, taps = "xyz"[:axes], "ijk"[:axes]
    result = torch.einsum(f"ngc{places}{taps},gfc{taps}->ngf{places}", patches, filters).flatten(1, 2)
    return result if bias is None else result + bias.reshape(-1, *[1] * axes)


def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    strides: Sizes = (),
    dilations: Sizes = (),
    pads: Sizes = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,  # Of the indices, which are not given.
) -> Tensor:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    overhang, pads = window.overhang(x, ceil_mode), window.before
    if any(overhang) or not window.even:
        after = [pad + extra for pad, extra in zip(window.after, overhang, strict=True)]
        x, pads = _padded(x, window.before, after, -math.inf), [0] * len(pads)
    pool = (functional.max_pool1d, functional.max_pool2d, functional.max_pool3d)[len(pads) - 1]
    pooled: Tensor = pool(x, kernel_shape, window.strides, pads, window.dilations)
    return pooled


def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    strides: Sizes = (),
    dilations: Sizes = (),
    pads: Sizes = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    axes, overhang = len(kernel_shape), window.overhang(x, ceil_mode)

    def means(values: Tensor, fill: float) -> Tensor:
        values = _padded(_padded(values, window.before, window.after, fill), [0] * axes, overhang)
        if axes == 2 and max(window.dilations) == 1:
            return functional.avg_pool2d(values, kernel_shape, window.strides)
        return window.patches(values).mean(tuple(range(-axes, 0)))

    return means(x, 0) / means(torch.ones_like(x[:1, :1]), count_include_pad)
