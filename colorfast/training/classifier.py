"""Train an ordinary, undefended VGG16, for the demos and the benchmarks."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from colorfast.arrays import Ints, Pixels
from colorfast.models.vgg import VGG16, WIDTHS
from colorfast.training.augment import jitter
from colorfast.training.loop import Schedule, fit


def train_classifier(
    pixels: Pixels, labels: Ints, width: float, epochs: int, seed: int, device: str, checkpoint: Path | None = None
) -> VGG16:
    """`width` scales the number of filters: 1 is VGG16 itself."""
    torch.manual_seed(seed)
    widths = [max(round(filters * width), 1) for filters in WIDTHS]
    model = VGG16(pixels.shape[1:], widths, widths[-2:], int(labels.max()) + 1, batch_norm=True).to(device)
    images, targets = torch.tensor(pixels, device=device), torch.tensor(labels, device=device)

    def loss(batch: Tensor, _: Tensor) -> Tensor:
        return functional.cross_entropy(model(jitter(images[batch] / 255, 1)), targets[batch])

    schedule = Schedule(epochs, learning_rate=2e-3, weight_decay=0.1, seed=seed)
    fit(model, loss, len(labels), schedule, "Training the classifier", checkpoint)
    return model
