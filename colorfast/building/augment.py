"""Random changes to training images."""

import torch
from torch import Tensor
from torch.nn import functional

from colorfast.building.plan import SMALL_SIDE

_BEND_POINTS, _SHIFT = 5, 0.14


def jitter(images: Tensor) -> Tensor:
    """Shifts half of the images by up to 7% of a side, turns them by up to 11 degrees and scales them by up to 10%."""
    return _for_half(images, _sample(images, _affine_grid(images, 1, _SHIFT, skew=0), "nearest"))


def vary_photos(images: Tensor, mirrored: Tensor) -> Tensor:
    """Moves every image as `jitter` does, varies contrast and brightness, and mirrors those that are to be."""
    gain, offset = torch.rand(2, len(images), 1, 1, 1, device=images.device) * 2 - 1
    grid = _mirror(_affine_grid(images, 1, _SHIFT, skew=0), mirrored)
    # Taking the nearest pixel is quicker, but leaves steps in a small image's edges that no real image has.
    mode = "bicubic" if max(images.shape[2:]) <= SMALL_SIDE else "nearest"
    return torch.clamp((_sample(images, grid, mode) - 0.5) * (1 + 0.2 * gain) + 0.5 + 0.05 * offset, 0, 1)


def vary_for_hardening(images: Tensor, mirrored: Tensor) -> Tensor:
    """`vary_photos`, but half of small images are only mirrored and shifted by whole pixels, which keeps them sharp."""
    varied = vary_photos(images, mirrored)
    if max(images.shape[2:]) > SMALL_SIDE:
        return varied
    shifts = _SHIFT * (torch.rand(len(images), 2, 1, 1, device=images.device) * 2 - 1)
    grid = _mirror(_affine_grid(images, 0, shift=0, skew=0) + shifts, mirrored)
    return _for_half(_sample(images, grid, "nearest"), varied)


def patch(images: Tensor, targets: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """CutMix (Yun et al., 2019): a share of the images get up to half of their area from the one before.

    `targets` are probabilities for each class, and are mixed by area.
    """
    count, _, height, width = images.shape
    chance, area, down, right = torch.rand(4, count, 1, 1, 1, device=images.device)
    side = (area / 2).sqrt() * (chance < share)

    def span(length: int, place: Tensor) -> Tensor:
        offsets = (torch.arange(length, device=images.device) + 0.5) / length - place * (1 - side)
        return torch.logical_and(offsets >= 0, offsets < side)

    inside = span(height, down).mT & span(width, right)
    return torch.where(inside, images.roll(1, 0), images), targets.lerp(targets.roll(1, 0), inside.float().mean((2, 3)))


def bend(images: Tensor, strength: float) -> Tensor:
    """Shifts, turns, stretches and bends, as handwriting varies. At strength 1 a pixel moves by about 4% of a side."""
    if not strength:
        return images
    grid = _affine_grid(images, strength, shift=0.07, skew=1)
    bends = 0.05 * strength * torch.randn(len(images), 2, _BEND_POINTS, _BEND_POINTS, device=images.device)
    moved = _sample(images, grid + functional.interpolate(bends, images.shape[2:], mode="bilinear"), "bicubic")
    # Interpolation adds mid greys, which a large radius can push either way. More contrast takes them out again.
    return _for_half(images, (1.15 * moved - 0.075).clamp(0, 1))


def _affine_grid(images: Tensor, strength: float, shift: float, skew: float) -> Tensor:
    """`[batch, 2, H, W]`. PyTorch's own would copy from the host, which a recorded GPU step must not."""
    count, _, height, width = images.shape
    right, down, angle, zoom, shear, aspect = (torch.rand(6, count, 1, 1, device=images.device) * 2 - 1) * strength
    cos, sin = torch.cos(0.2 * angle) * (1 + 0.1 * zoom), torch.sin(0.2 * angle) * (1 + 0.1 * zoom)
    rows = ((torch.arange(height, device=images.device) * 2 + 1) / height - 1)[:, None]
    columns = (torch.arange(width, device=images.device) * 2 + 1) / width - 1
    across = columns * cos * (1 + 0.15 * skew * aspect) + rows * (0.2 * skew * shear - sin) + shift * right
    return torch.stack([across, columns * sin + rows * cos + shift * down], 1)


def _mirror(grid: Tensor, mirrored: Tensor) -> Tensor:
    grid[:, :1] *= 1 - 2 * mirrored[:, None, None, None]
    return grid


def _sample(images: Tensor, grid: Tensor, mode: str) -> Tensor:
    return functional.grid_sample(images, grid.permute(0, 2, 3, 1), mode, "border", align_corners=False)


def _for_half(images: Tensor, changed: Tensor) -> Tensor:
    return torch.where(torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5, changed, images)
