"""Random changes that leave an image's class alone."""

import torch
from torch import Tensor
from torch.nn import functional


def jitter(images: Tensor, strength: float) -> Tensor:
    """Shifts, turns and scales half of `images`: at strength 1, by up to 7% of a side, 11 degrees and 10%."""
    if not strength:
        return images
    chosen = torch.rand(len(images), device=images.device) < 0.5
    right, down, angle, zoom = (torch.rand(4, len(images), device=images.device) * 2 - 1) * strength * chosen
    cos, sin = torch.cos(0.2 * angle) * (1 + 0.1 * zoom), torch.sin(0.2 * angle) * (1 + 0.1 * zoom)
    matrices = torch.stack([cos, -sin, 0.14 * right, sin, cos, 0.14 * down], 1).view(-1, 2, 3)
    # affine_grid would copy from the host, which a recorded GPU step must not.
    height, width = images.shape[2:]
    rows = ((torch.arange(height, device=images.device) * 2 + 1) / height - 1).view(1, -1, 1, 1)
    columns = ((torch.arange(width, device=images.device) * 2 + 1) / width - 1).view(1, 1, -1, 1)
    by_column, by_row, offset = matrices[:, None, None].unbind(-1)
    # Nearest, because interpolation would add the mid greys that a large radius can push either way.
    return functional.grid_sample(
        images, columns * by_column + rows * by_row + offset, "nearest", "border", align_corners=False
    )
