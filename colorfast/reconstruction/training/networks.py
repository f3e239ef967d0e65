"""The networks of a generator bundle: an encoder, the generator itself, and one round of the refiner."""

import itertools
import math

import torch
from torch import Tensor, nn

from colorfast.reconstruction.spec import Architecture, Shape
from colorfast.reconstruction.training.grid_networks import grid_layers

REFINER_PLANES = 6
"""Pictures that a refiner round reads: see `colorfast.reconstruction.stages.refine`."""


class Autoencoder(nn.Module):
    """`encoder` maps flat images to standardised latents, and `generator` maps those back to pixels in 0 to 1.

    `dense` and `convolutional` are the two networks of the DCSAT paper. `wide` is a deeper dense one. `grid` has a
    grid of latents, and so takes any size.
    """

    def __init__(self, network: Architecture, shape: Shape) -> None:
        super().__init__()
        if network == "grid":
            self.encoder, self.generator = (nn.Sequential(*layers) for layers in grid_layers(shape[1]))
            self.to(memory_format=torch.channels_last)
            return
        if network == "convolutional":
            encoder, generator, self.latent_size = _convolutional(shape)
        else:
            widths, activation = ([30, 100], nn.ReLU) if network == "dense" else ([96, 256, 384], nn.SiLU)
            widths.append(math.prod(shape))
            encoder, generator = _dense(widths[::-1], activation), _dense(widths, activation)
            self.latent_size = widths[0]
        # A radius in the latent space means nothing unless the latents' scale is fixed.
        self.encoder = nn.Sequential(*encoder, nn.BatchNorm1d(self.latent_size, affine=False, momentum=0.02))
        self.generator = nn.Sequential(*generator, nn.Sigmoid())


def _dense(widths: list[int], activation: type[nn.Module]) -> list[nn.Module]:
    return [part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), activation())][:-1]


def _convolutional(shape: Shape) -> tuple[list[nn.Module], list[nn.Module], int]:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]

    channels, height, width = shape
    code = (16, math.ceil(height / 8), math.ceil(width / 8))
    encoder: list[nn.Module] = [nn.Unflatten(1, shape)]
    for pair in itertools.pairwise([channels, 64, 32, 16]):
        encoder += [*block(*pair), nn.MaxPool2d(2, ceil_mode=True)]
    generator: list[nn.Module] = [nn.Unflatten(1, code)]
    for pair in itertools.pairwise([16, 16, 32, 64]):
        generator += [*block(*pair), nn.Upsample(scale_factor=2)]
    generator += [nn.Conv2d(64, channels, 3, padding=1), _CropFlat(shape)]
    return [*encoder, nn.Flatten()], generator, math.prod(code)


class _CropFlat(nn.Module):
    """Undoes the rounding up of a side that is not a multiple of the stride, and flattens."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        _, self.height, self.width = shape

    def forward(self, pictures: Tensor) -> Tensor:
        return pictures[:, :, : self.height, : self.width].flatten(1)


class Refiner(nn.Module):
    """One round of a recurrent network that works at half the image's resolution, where it costs a quarter."""

    def __init__(self, shape: Shape, width: int = 48) -> None:
        super().__init__()
        channels, height, columns = self.shape = shape
        self.state_shape = (width, math.ceil(height / 2), math.ceil(columns / 2))
        self.read = nn.Conv2d(REFINER_PLANES * channels, width, 5, stride=2, padding=2)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.ReLU(),
                nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation),
                nn.ReLU(),
                nn.Conv2d(width, width, 3, padding=1),
            )
            for dilation in (2, 1)
        )
        self.write = nn.Conv2d(width, 4 * channels, 3, padding=1)
        self.doubt = nn.Linear(width, 1)
        self.crop = _CropFlat(shape)
        # Training starts from a round that changes nothing, and so from the quality of the first guess.
        for parameter in (*self.write.parameters(), *self.doubt.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, planes: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From `[batch, planes, pixels]` and the last state: a change `[batch, pixels]` to the image, the variance
        `[batch, 1]` of the error that is left after it, and the next state."""
        channels, height, width = self.shape
        _, rows, columns = self.state_shape
        state = 0.5 * state + self.read(planes.reshape(-1, REFINER_PLANES * channels, height, width))
        for block in self.blocks:
            state = state + block(state)
        quarters = self.write(state).reshape(-1, channels, 2, 2, rows, columns)
        change = self.crop(quarters.permute(0, 1, 4, 2, 5, 3).reshape(-1, channels, 2 * rows, 2 * columns))
        deviation = torch.sigmoid(self.doubt(state.mean((2, 3))) - 3) + 1e-3
        return 0.1 * change, deviation * deviation, state
