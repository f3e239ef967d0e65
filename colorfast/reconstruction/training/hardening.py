"""DCSAT: warm-start a generator as half of an autoencoder, then harden it through a frozen sensing matrix."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from colorfast.muon import Muon
from colorfast.reconstruction.spec import Architecture, Hardening, Shape
from colorfast.reconstruction.training.networks import Autoencoder
from colorfast.reconstruction.training.risk import LatentFit, measure_risks, radius_of, standardised_fit
from colorfast.training_loop import Schedule, fit

DEFAULT_LAMBDAS: dict[Hardening, tuple[float, ...]] = {"attack": (0.1, 0.3, 1), "regularisers": (1e2, 1e3, 1e4, 1e5)}
"""The values of λ, the weight of the fitting loss, that are tried unless others are given."""
ATTACK_STEPS = 2
INPUT_NOISE = 0.15


@dataclass(frozen=True)
class TunedGenerator:
    weight: float | None
    """λ, or None for the same training without the adversarial term."""
    autoencoder: Autoencoder
    curve: list[dict[str, float]]
    """The held-out fitting loss and risk, at the start and after each epoch (of this run, if it was resumed)."""

    @property
    def total(self) -> float:
        return self.curve[-1]["fitting_loss"] + self.curve[-1]["risk_pgd"]


@dataclass(frozen=True)
class Trainer:
    """Images are `[count, pixels]`, on the device to train on."""

    images: Tensor
    held_out: Tensor
    seed: int
    scratch: Path | None = None
    guesses: Tensor | None = None
    """What the encoder will meet in place of each image when it is served. By default, the image with noise."""
    largest_batch: int = 256
    muon_rate: float | None = None
    """If there is one, Muon trains the convolutions."""

    def warm_start(self, network: Architecture, shape: Shape, epochs: int) -> Autoencoder:
        torch.manual_seed(self.seed)
        model = Autoencoder(network, shape).to(self.images.device)

        def loss(batch: Tensor, _: Tensor) -> Tensor:
            error: Tensor = model.generator(model.encoder(self._inputs(batch))) - self.images[batch]
            return error.square().sum(1).mean()

        schedule, checkpoint = self._schedule(epochs), self._checkpoint("warm")
        fit(model, loss, len(self.images), schedule, "Warm start", checkpoint, optimizer=self._muon(model))
        return model

    def sweep(
        self, start: Autoencoder, mask: Tensor, hardening: Hardening, weights: Sequence[float], epochs: int
    ) -> list[TunedGenerator]:
        """The plain generator, then one for each λ."""
        return [self._fine_tune(start, mask, hardening, weight, epochs) for weight in (None, *weights)]

    def held_out_fit(self, model: Autoencoder, mask: Tensor) -> LatentFit:
        return standardised_fit(model.eval().encoder, model.generator, self.held_out, mask)

    def _fine_tune(
        self, start: Autoencoder, mask: Tensor, hardening: Hardening, weight: float | None, epochs: int
    ) -> TunedGenerator:
        model = copy.deepcopy(start).eval()
        with torch.no_grad():
            stored_latents = torch.cat([model.encoder(part) for part in self.images.split(1024)])
        penalty, attacker = LipschitzPenalty(model.generator, stored_latents[:1], mask), _LatentAttacker(stored_latents)

        def loss(batch: Tensor, _: Tensor) -> Tensor:
            # An attack must meet the generator as it is served, not with the statistics of the attacked batch.
            model.generator.eval()
            images = self.images[batch]
            # The paper keeps the latents of the warm start. Letting the encoder follow gains much more.
            latents = stored_latents[batch] if hardening == "regularisers" else model.encoder(self._inputs(batch))
            problem = LatentFit(model.generator, latents, images, mask)
            if weight is None:
                return problem.loss().mean()
            if hardening == "regularisers":
                return problem.loss().mean() + penalty.step() / weight
            return (weight * problem.loss() + problem.loss(attacker.shift(problem, batch))).mean() / (1 + weight)

        curve = []

        def measure(_: int = 0) -> None:
            curve.append(measure_risks(self.held_out_fit(model, mask), thorough=False))

        measure()
        trained = nn.ModuleList([model, penalty, attacker])
        title = "Fine-tuning, plain" if weight is None else f"Fine-tuning, lambda {weight:g}"
        checkpoint = self._checkpoint(f"tuned-{weight}")
        fit(trained, loss, len(self.images), self._schedule(epochs), title, checkpoint, measure, self._muon(model))
        if len(curve) == 1:  # The checkpoint was of a finished run.
            measure()
        return TunedGenerator(weight, model, curve)

    def _inputs(self, batch: Tensor) -> Tensor:
        return _noisy(self.images[batch]) if self.guesses is None else self.guesses[batch]

    def _muon(self, model: Autoencoder) -> Muon | None:
        weights = (weight for weight in model.parameters() if weight.ndim == 4)
        return Muon(dict.fromkeys(weights, self.muon_rate)) if self.muon_rate else None

    def _schedule(self, epochs: int) -> Schedule:
        # A small data set needs the extra steps that small batches give.
        batch_size = min(max(len(self.images) // 64, 16), self.largest_batch)
        return Schedule(epochs, batch_size, learning_rate=3e-3, seed=self.seed)

    def _checkpoint(self, name: str) -> Path | None:
        return self.scratch / f"{name}.pt" if self.scratch else None


def best_hardened(sweep: Sequence[TunedGenerator]) -> TunedGenerator:
    """The λ with the lowest sum of fitting loss and adversarial risk."""
    return min((tuned for tuned in sweep if tuned.weight is not None), key=lambda tuned: tuned.total)


class _LatentAttacker(nn.Module):
    """PGD that goes on from the shift it last found for each image, so that a few steps do the work of many."""

    shifts: Tensor

    def __init__(self, latents: Tensor) -> None:
        super().__init__()
        self._radius = radius_of(latents)
        self.register_buffer("shifts", torch.zeros_like(latents))

    def shift(self, problem: LatentFit, batch: Tensor) -> Tensor:
        start = self.shifts[batch] + problem.random_shift(0.3 * self._radius)
        shift = problem.attack(start, self._radius, ATTACK_STEPS).last
        self.shifts.index_copy_(0, batch, shift)
        return shift


class LipschitzPenalty(nn.Module):
    """The paper's regularisers: ‖I − WᵀW‖² on each layer, and the operator norm of ΦW on the last."""

    direction: Tensor

    def __init__(self, generator: nn.Sequential, latent: Tensor, mask: Tensor) -> None:
        super().__init__()
        parts = list(generator)
        self._layers = [part for part in parts if isinstance(part, nn.Linear | nn.Conv2d)]
        last = parts.index(self._layers[-1])
        self._last, self._mask = nn.Sequential(*parts[last:-1]), mask
        with torch.no_grad():
            # A random start is never orthogonal to the strongest direction, and a fixed one keeps runs repeatable.
            shape = nn.Sequential(*parts[:last])(latent).shape
            start = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(latent)
        self.register_buffer("direction", start / start.norm())

    def step(self) -> Tensor:
        return self.orthogonality() + self.operator_norm()

    def orthogonality(self) -> Tensor:
        terms = []
        for layer in self._layers:
            weight = layer.weight.flatten(1)
            gram = weight.T @ weight if len(weight) >= weight.shape[1] else weight @ weight.T
            terms.append((gram - torch.eye(len(gram), device=gram.device)).square().sum())
        return torch.stack(terms).sum()

    def operator_norm(self) -> Tensor:
        """Each call takes one more step of power iteration, which keeps up with weights that change slowly."""
        direction = self.direction.clone().requires_grad_()
        output = self._mask * (self._last(direction) - self._last(torch.zeros_like(direction)))
        norm: Tensor = torch.linalg.vector_norm(output)
        (gradient,) = torch.autograd.grad(norm, direction, retain_graph=True)
        self.direction.copy_(normalize(gradient.flatten(), dim=0).view_as(gradient))
        return norm


def _noisy(images: Tensor) -> Tensor:
    """Noise on half the images. An encoder that has seen none makes the latent steps diverge when it is served."""
    deviation = INPUT_NOISE * (2 * torch.rand_like(images[:, :1]) - 1).clamp(min=0)
    return (images + deviation * torch.randn_like(images)).clamp(0, 1)
