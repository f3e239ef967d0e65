"""VGG16 in PyTorch."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

WIDTHS = (64, 64, 128, 128, 256, 256, 256, 512, 512, 512, 512, 512, 512)
POOL_AFTER = (2, 4, 7, 10, 13)
STRIDE = 2 ** len(POOL_AFTER)


class VGG16(nn.Module):
    """For images of `shape` (channels, height, width).

    With `pooled`, the last map is averaged to that many positions a side, as in torchvision. Without it, the images
    are padded with zeros to a multiple of 32 pixels.
    """

    def __init__(
        self,
        shape: Sequence[int],
        widths: Sequence[int],
        hidden: Sequence[int],
        classes: int,
        batch_norm: bool,
        pooled: int | None = None,
    ) -> None:
        super().__init__()
        channels, height, width = shape
        rows, columns = (0, 0) if pooled else (-height % STRIDE, -width % STRIDE)
        self.padding = (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
        self.features = nn.Sequential()
        for layer, filters in enumerate(widths, 1):
            self.features.append(nn.Conv2d(channels, filters, 3, padding=1))
            if batch_norm:
                self.features.append(nn.BatchNorm2d(filters))
            self.features.append(nn.ReLU())
            if layer in POOL_AFTER:
                self.features.append(nn.MaxPool2d(2))
            channels = filters
        last_map = (height + rows) // STRIDE, (width + columns) // STRIDE
        if pooled and last_map != (pooled, pooled):
            self.features.append(nn.AdaptiveAvgPool2d(pooled))
            last_map = pooled, pooled
        size = channels * last_map[0] * last_map[1]
        self.classifier = nn.Sequential()
        for units in hidden:
            self.classifier.extend([nn.Linear(size, units), nn.ReLU(), nn.Dropout(0.1)])
            size = units
        self.classifier.append(nn.Linear(size, classes))

    def forward(self, images: Tensor) -> Tensor:
        if any(self.padding):
            images = functional.pad(images, self.padding)
        logits: Tensor = self.classifier(self.features(images).flatten(1))
        return logits
