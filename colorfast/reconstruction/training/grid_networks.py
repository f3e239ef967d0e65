"""The networks for images of any size. They are convolutions throughout, and see one plane at a time."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from colorfast.reconstruction.grid_solver import STRIDE

LATENT_CHANNELS = 8
WIDTH = 48
REFINER_INPUTS = 5
REFINER_OUTPUTS = 4
"""See `colorfast.reconstruction.grid_solver.refine` for both."""


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        result: Tensor = maps + self.second(self.first(maps).relu_())
        return result


class _Centre(nn.Module):
    def forward(self, pictures: Tensor) -> Tensor:
        return 4 * (pictures - 0.5)


def grid_layers(side: int) -> tuple[list[nn.Module], list[nn.Module]]:
    """An encoder and a generator for flat square patches. All but the first and last layers of each take any size."""
    encoder = [
        nn.Unflatten(1, (1, side, side)),
        _Centre(),
        nn.Conv2d(1, WIDTH, 2 * STRIDE, STRIDE, STRIDE // 2),
        _Residual(WIDTH),
        _Residual(WIDTH),
        nn.Conv2d(WIDTH, LATENT_CHANNELS, 1),
        nn.BatchNorm2d(LATENT_CHANNELS, affine=False, momentum=0.02),
        nn.Flatten(),
    ]
    generator = [
        nn.Unflatten(1, (LATENT_CHANNELS, side // STRIDE, side // STRIDE)),
        nn.Conv2d(LATENT_CHANNELS, WIDTH, 3, padding=1),
        _Residual(WIDTH),
        nn.Conv2d(WIDTH, STRIDE**2, 3, padding=1),
        nn.PixelShuffle(STRIDE),
        nn.Sigmoid(),
        nn.Flatten(),
    ]
    return encoder, generator


class GridRefiner(nn.Module):
    """One round of a recurrent U-Net that works at a half and a quarter of the image's resolution."""

    scales: Tensor
    offsets: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.read = nn.Conv2d(REFINER_INPUTS, WIDTH, 6, 2)
        self.before, self.coarse, self.after = _Residual(WIDTH), _Residual(2 * WIDTH), _Residual(WIDTH)
        self.down, self.up = nn.Conv2d(WIDTH, 2 * WIDTH, 2, 2), nn.ConvTranspose2d(2 * WIDTH, WIDTH, 2, 2)
        self.write = nn.Conv2d(WIDTH, 4 * REFINER_OUTPUTS, 3, padding=1)
        # Training starts from a round that proposes no change, and agrees with the measurements in the plain way.
        for parameter in self.write.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("scales", torch.tensor([0.1, 1, 1, 1]).view(-1, 1, 1))
        self.register_buffer("offsets", torch.tensor([0.0, -2, -2, -2]).view(-1, 1, 1))
        self.to(memory_format=torch.channels_last)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Outputs from 0 to 1 for each pixel within the margin, and the next state."""
        # Filters that sum to zero make the round blind to the plane's level, so tints are planes like any other.
        plane, others = self.read.weight[:, :1], self.read.weight[:, 1:]
        weight = torch.cat([plane - plane.mean((2, 3), keepdim=True), others], 1)
        read = functional.conv2d(inputs, weight, self.read.bias, 2)
        state = self.before(read + 0.5 * state.to(read.dtype))
        state = self.after(state + self.up(self.coarse(self.down(state))))
        outputs = functional.pixel_shuffle(self.write(state), 2).float()
        return torch.sigmoid(self.scales * outputs + self.offsets), state

    def in_plain_layers(self) -> GridRefiner:
        """The same function without the transposed convolution, which not every runtime has."""
        plain, spread = copy.deepcopy(self), nn.Conv2d(2 * WIDTH, 4 * WIDTH, 1)
        spread.weight.data = self.up.weight.data.permute(1, 2, 3, 0).reshape(spread.weight.shape)
        spread.bias = nn.Parameter(self.get_parameter("up.bias").data.repeat_interleave(4))
        plain.add_module("up", nn.Sequential(spread, nn.PixelShuffle(2)))
        return plain
