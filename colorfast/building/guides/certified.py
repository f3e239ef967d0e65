"""Train a certified guide with interval bound propagation."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from colorfast.arrays import Ints, Pixels
from colorfast.building.augment import bend
from colorfast.building.guides.certified_network import Convolution, GuideNetwork
from colorfast.muon import Muon
from colorfast.training_loop import Schedule, fit

LEAK = 0.01


@dataclass(frozen=True)
class GuideRecipe:
    epochs: int = 20
    batch_size: int = 128
    learning_rate: float = 8e-3
    weight_decay: float = 0.02
    radius_factor: float = 1.03
    """The training radius over the served one."""
    ramp_up: float = 0.3
    """The share of training over which the radius grows from 0."""
    clean_weight: float = 0.4
    give_up: float = 0.3
    """0 is cross entropy. Toward 1, the loss stops spending the small network on images that it cannot certify."""
    margin: float = 0.5
    bend: float = 0.0
    """How far images are moved and bent, which keeps a long run on handwriting from overfitting."""
    floor: float = 0.1
    """How often an image with no loss is drawn, beside one that is wrong. 1 draws all alike."""
    levels: int = 4
    convolutions: tuple[Convolution, ...] = ((32, 4, 2), (64, 4, 2))
    embedding: int = 256
    seed: int = 0
    compiled: bool = False
    """Train through torch.compile, in bfloat16 on a CPU: twice as fast, given a C++ compiler and a recent CPU."""


class _Sampler(nn.Module):
    """Draws images by their last loss and weights them back, since most are soon certified and teach nothing more."""

    difficulty: Tensor

    def __init__(self, count: int, floor: float) -> None:
        super().__init__()
        self._floor = floor
        self.register_buffer("difficulty", torch.ones(count))

    def draw(self, size: int) -> tuple[Tensor, Tensor]:
        totals = self.difficulty.cumsum(0)
        points = torch.rand(size, device=totals.device) * totals[-1]
        batch = torch.searchsorted(totals, points).clamp(max=len(totals) - 1)
        return batch, totals[-1] / len(totals) / self.difficulty[batch]

    def record(self, batch: Tensor, losses: Tensor) -> None:
        self.difficulty[batch] = self._floor - (1 - self._floor) * torch.expm1(-losses.detach())


def train_guide(
    pixels: Pixels, labels: Ints, epsilon: float, recipe: GuideRecipe, device: str, checkpoint: Path | None = None
) -> GuideNetwork:
    """A guide for labels 0 to `labels.max()`, robust to a change of `epsilon` in every pixel."""
    torch.manual_seed(recipe.seed)
    classes = int(labels.max()) + 1
    radius = min(epsilon * recipe.radius_factor, (epsilon + 0.5) / 2)
    guide = GuideNetwork(pixels.shape[1:], classes, radius, recipe.levels, recipe.convolutions, recipe.embedding)
    sampler = _Sampler(len(labels), recipe.floor)
    state = nn.ModuleList([guide, sampler]).to(device)
    images, targets = torch.tensor(pixels, device=device), torch.tensor(labels, device=device)
    bounds = torch.compile(guide.forward, dynamic=False) if recipe.compiled else guide.forward

    def loss(batch: Tensor, progress: Tensor) -> Tensor:
        batch, weights = sampler.draw(len(batch))
        truth = targets[batch]
        # An untrained network widens a ball a thousandfold, so the radius has to start very slowly.
        grown = (progress / recipe.ramp_up).clamp(max=1)
        grown = grown**4 * (5 - 4 * grown)
        # Bounds are cheapest to tighten by switching units off. A leak lets them come back, and is gone by the end.
        leak = LEAK * (1 - progress / 0.7).clamp(min=0)
        with torch.autocast("cpu", enabled=recipe.compiled and device == "cpu"):
            logits, rival_leads = bounds(bend(images[batch] / 255, recipe.bend), truth, radius * grown, leak)
        # A certificate needs every rival a margin below. A clean answer only needs the label on the shortlist.
        head_start = recipe.margin * torch.zeros_like(logits).scatter_(1, truth[:, None], 1.0)
        robust = functional.cross_entropy(rival_leads - head_start, truth, reduction="none")
        clean = functional.cross_entropy(logits + head_start, truth, reduction="none")
        sampler.record(batch, robust)
        softening = 1e-3 + recipe.give_up * (4 * progress - 2).clamp(0, 1)
        robust = -torch.expm1(-softening * robust) / softening
        share = (1 - recipe.clean_weight) * (10 * progress / recipe.ramp_up).clamp(max=1) ** 2
        return (weights * torch.lerp(clean, robust, share)).mean()

    schedule = Schedule(recipe.epochs, recipe.batch_size, recipe.learning_rate, recipe.weight_decay, seed=recipe.seed)
    # Adam lets whole filters die under bounds, and needs several times the epochs for the same certified accuracy.
    rates = {layer.get_parameter("weight"): recipe.learning_rate for layer in guide.layers}
    muon = Muon(rates, momentum=0.95, weight_decay=recipe.weight_decay)
    fit(state, loss, len(labels), schedule, "Training the guide", checkpoint, optimizer=muon)
    return guide
