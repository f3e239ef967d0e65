"""Random changes that leave an image's class alone."""

import torch
from torch import Tensor
from torch.nn import functional

_BEND_POINTS = 5


def jitter(images: Tensor, strength: float) -> Tensor:
    """Shifts, turns, stretches and bends half of `images`. At strength 1 a pixel moves by about 4% of a side."""
    if not strength:
        return images
    count, _, height, width = images.shape
    device = images.device
    right, down, angle, zoom, shear, aspect = (torch.rand(6, count, 1, 1, device=device) * 2 - 1) * strength
    cos, sin = torch.cos(0.2 * angle) * (1 + 0.1 * zoom), torch.sin(0.2 * angle) * (1 + 0.1 * zoom)
    # affine_grid would copy from the host, which a recorded GPU step must not.
    rows = ((torch.arange(height, device=device) * 2 + 1) / height - 1)[:, None]
    columns = (torch.arange(width, device=device) * 2 + 1) / width - 1
    across = columns * cos * (1 + 0.15 * aspect) + rows * (0.2 * shear - sin) + 0.07 * right
    along = columns * sin + rows * cos + 0.07 * down
    bends = 0.05 * strength * torch.randn(count, 2, _BEND_POINTS, _BEND_POINTS, device=device)
    grid = torch.stack([across, along], 1) + functional.interpolate(bends, (height, width), mode="bilinear")
    moved = functional.grid_sample(images, grid.permute(0, 2, 3, 1), "bicubic", "border", align_corners=False)
    # Interpolation adds mid greys, which a large radius can push either way. More contrast takes them out again.
    moved = (1.15 * moved - 0.075).clamp(0, 1)
    return torch.where(torch.rand(count, 1, 1, 1, device=device) < 0.5, moved, images)
