"""Harden a pretrained network by fine-tuning it on attacked images."""

import json
import logging
import math
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from colorfast.arrays import Bools, Ints
from colorfast.attacks.probe import least_leads
from colorfast.building.augment import patch, vary_for_hardening
from colorfast.building.corpus import Corpus
from colorfast.building.guides.hardened_network import HardenedNetwork
from colorfast.building.plan import SMALL_SIDE
from colorfast.errors import BuildError
from colorfast.muon import Muon
from colorfast.training_loop import Schedule, fit, has_bfloat16

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "microsoft/resnet-18"
ROUNDS = 12
"""Training is checked and saved this many times."""
CHECKED_IMAGES = 64
MOST_ATTACK_STEPS = 3
COARSE_SHARE, COARSE_SIDE, LEAST_COARSE_SIDE = 0.6, 0.625, 64
"""The first share of training looks at the images at a share of their final side, for about half the cost.

Below the least side, little time is saved.
"""

Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]


@dataclass(frozen=True)
class HardenedRecipe:
    minutes: Positive | None = None
    """Training is planned to take no longer, from the speed of a few steps. 40, unless the epochs are given."""
    epochs: Positive | None = None
    """By default as many as there is time for, up to `most_epochs`."""
    most_epochs: Positive = 36
    side: Annotated[int, Field(ge=32)] | None = None
    """What the backbone sees: 128 pixels, or 64 for images of up to 64."""
    stages: Count | None = None
    """How many of a ResNet's stages to keep. All, but three of the default backbone's four at 64 pixels or fewer."""
    levelled: bool | None = None
    """Whether the guide first gives every image the same contrast. By default it does so for images of up to 64."""
    batch_size: Annotated[int, Field(ge=4)] | None = None
    """48, rising to 128 with 45,000 images, so that updating the weights takes little of the time."""
    learning_rate: Positive = 0.035
    """For each layer of the backbone, as a share of the size of its weights."""
    head_rate: Positive = 8e-3
    """For the last layer, the biases and the normalisations."""
    ramp_up: Annotated[float, Field(gt=0, le=1)] = 0.08
    """The share of training over which the radius grows from 0."""
    patched: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of images that get a patch of another, which keeps a long run from learning them by heart."""
    attack_steps: Count = 1
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    seed: int = 0


class _CollapseError(Exception):
    """The network has learned to withstand training's own attack and no other."""


class Hardening:
    """One run. It goes on from whatever an earlier one has left in `folder`."""

    def __init__(
        self,
        backbone: str,
        corpus: Corpus,
        mirrorable: Bools,
        epsilon: float,
        recipe: HardenedRecipe,
        device: str,
        folder: Path,
    ) -> None:
        self._corpus, self._epsilon, self._device = corpus, epsilon, device
        self._checkpoint, self._plan = folder / "guide.pt", folder / "plan.json"
        self._mirrorable = torch.tensor(mirrorable, device=device)
        batch_size = recipe.batch_size or min(max(len(corpus.training) // 350, 48), 128)
        self._batch_size = min(batch_size, len(corpus.training))
        fastest: Literal["bfloat16", "float32"] = "bfloat16" if has_bfloat16(device) else "float32"
        small = max(corpus.shape[1:]) <= SMALL_SIDE
        side, levelled = recipe.side or (64 if small else 128), small if recipe.levelled is None else recipe.levelled
        self.recipe = replace(
            recipe,
            side=side,
            # The fourth would see 2 × 2 positions, for a third of the time and three quarters of the weights.
            stages=recipe.stages or (3 if backbone == DEFAULT_BACKBONE and side <= 64 else None),
            levelled=levelled,
            batch_size=self._batch_size,
            precision=fastest if recipe.precision == "auto" else recipe.precision,
        )
        torch.manual_seed(recipe.seed)
        classes = len(corpus.classes)
        self.network = HardenedNetwork(backbone, corpus.shape, classes, self.recipe.stages, levelled).to(device)
        self.network.register_buffer("best_held", torch.zeros((), device=device))
        self._rates = {
            weight: recipe.learning_rate * max(float(weight.detach().std()), 1e-3)
            for weight in self.network.backbone.parameters()
            if weight.ndim > 1
        }

    def run(self) -> HardenedNetwork:
        if not self._checkpoint.exists():
            self._start_head()
        start = {name: value.clone() for name, value in self.network.state_dict().items()}
        if self._plan.exists():
            self.recipe = HardenedRecipe(**json.loads(self._plan.read_text()))
        else:
            self._adopt(replace(self.recipe, epochs=self._affordable_epochs()))
        while True:
            try:
                self.network.load_state_dict(start)
                self._fit()
                break
            except _CollapseError, FloatingPointError:
                if self.recipe.attack_steps < MOST_ATTACK_STEPS:
                    self._adopt(replace(self.recipe, attack_steps=self.recipe.attack_steps + 1))
                    log.warning("Robustness collapsed. Going back, with %d attack steps.", self.recipe.attack_steps)
                    continue
                if not self._checkpoint.exists():
                    raise BuildError(
                        "the guide's robustness collapsed from the start; try a smaller --epsilon"
                    ) from None
                log.warning("Robustness collapsed again. Stopping, with the guide as it was before that.")
                self.network.load_state_dict(torch.load(self._checkpoint, self._device, weights_only=True)["module"])
                break
        self._look(1.0)
        return self.network.eval()

    def _adopt(self, recipe: HardenedRecipe) -> None:
        self.recipe = recipe
        self._plan.with_suffix(".new").write_text(json.dumps(asdict(recipe)))
        self._plan.with_suffix(".new").replace(self._plan)

    def _examples(self, positions: Ints) -> tuple[Tensor, Tensor]:
        images = torch.from_numpy(self._corpus.pixels(positions)).to(self._device) / 255
        return images, torch.from_numpy(self._corpus.places[positions]).to(self._device)

    def _look(self, progress: float) -> None:
        side = self.recipe.side or 0
        coarse = min(max(round(side * COARSE_SIDE), LEAST_COARSE_SIDE), side)
        self.network.look_at(coarse if progress < COARSE_SHARE else side)

    @torch.no_grad()
    def _start_head(self) -> None:
        corpus = self._corpus
        positions = corpus.first_of_each_class(corpus.training, max(320 // len(corpus.classes), 2))
        self._look(0.0)
        batches = [self._examples(part) for part in np.array_split(positions, len(positions) // 64 + 1)]
        embeddings = torch.cat([self.network.train().embed(images) for images, _ in batches])
        self.network.start_head(embeddings, torch.cat([labels for _, labels in batches]))

    def _affordable_epochs(self) -> float:
        recipe, training = self.recipe, self._corpus.training
        if recipe.epochs and not recipe.minutes:
            return recipe.epochs
        muon, seconds = Muon(self._rates), []
        for progress in (0.0, 0.0, 0.0, 1.0, 1.0, 1.0):
            began = time.perf_counter()
            (loss := self._loss(training[: self._batch_size], progress)).backward()
            muon.step()
            self.network.zero_grad()
            loss.item()  # Waits for a GPU.
            seconds.append(time.perf_counter() - began)
        step = COARSE_SHARE * min(seconds[:3]) + (1 - COARSE_SHARE) * min(seconds[3:])
        # A tenth of the time goes to the checks, the checkpoints and the rest of a step.
        epochs = 0.9 * 60 * (recipe.minutes or 40) / step * self._batch_size / len(training)
        return min(epochs, recipe.epochs or recipe.most_epochs)

    def _fit(self) -> None:
        recipe, training = self.recipe, self._corpus.training
        steps = max(round((recipe.epochs or 0) * len(training) / self._batch_size), 1)
        rounds = min(ROUNDS, math.ceil(steps / 20))
        count = steps // rounds * self._batch_size
        random = np.random.default_rng(recipe.seed)
        order = np.concatenate([random.permutation(training) for _ in range(count * rounds // len(training) + 1)])
        log.info("Hardening the guide for %.1f epochs in %s", count * rounds / len(training), recipe.precision)

        def loss(batch: Tensor, progress: Tensor) -> Tensor:
            return self._loss(order[int(progress * rounds) * count + batch.cpu().numpy()], float(progress))

        schedule = Schedule(rounds, self._batch_size, recipe.head_rate, seed=recipe.seed, replayed=False)
        muon = Muon(self._rates)
        fit(self.network, loss, count, schedule, "Training the guide", self._checkpoint, self._check, muon)

    def _loss(self, positions: Ints, progress: float) -> Tensor:
        """N-FGSM (de Jorge et al., 2022): noise, and from there signed steps that are not held to the radius."""
        recipe, radius = self.recipe, self._epsilon * min(progress / self.recipe.ramp_up, 1)
        # An attack step costs two passes and the update three. With more steps, fewer images keep the run on time.
        images, labels = self._examples(positions[: max(len(positions) * 5 // (3 + 2 * recipe.attack_steps), 2)])
        images = vary_for_hardening(images, self._mirrorable[labels] & (torch.rand_like(images[:, 0, 0, 0]) < 0.5))
        targets = functional.one_hot(labels, len(self._corpus.classes)).float()
        if recipe.patched:
            images, targets = patch(images, targets, recipe.patched)
        images = (images + radius * (2 * torch.rand_like(images) - 1)).clamp(0, 1)
        self._look(progress)

        def cross_entropy(inputs: Tensor) -> Tensor:
            with torch.autocast(self._device, torch.bfloat16, enabled=recipe.precision == "bfloat16"):
                return functional.cross_entropy(self.network(inputs), targets)

        for _ in range(recipe.attack_steps):
            (gradient,) = torch.autograd.grad(cross_entropy(images.requires_grad_()), images)
            images = (images.detach() + radius / math.sqrt(recipe.attack_steps) * gradient.sign()).clamp(0, 1)
        return cross_entropy(images)

    def _check(self, finished_round: int) -> None:
        """Attacks held-out images with one step, as training does, and with several."""
        images, labels = self._examples(self._corpus.held_out[:CHECKED_IMAGES])
        network = self.network.eval()
        one, several = (
            (least_leads(network, images, labels, self._epsilon, steps, 1)[0] > 0).float().mean() for steps in (1, 5)
        )
        log.info("Round %d: %.0f%% of %d held-out images withstand PGD", finished_round + 1, 100 * several, len(labels))
        best = network.get_buffer("best_held")
        # Among few images, halving a small share can be chance.
        if (expected := max(one, best)) * len(labels) >= 16 and several < expected / 2:
            raise _CollapseError
        best.copy_(max(best, several))
