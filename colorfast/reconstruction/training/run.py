"""Make a generator bundle from a set of images."""

import dataclasses
import hashlib
import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from colorfast.arrays import Floats, Pixels, to_unit
from colorfast.bundle.draft import Draft
from colorfast.bundle.storage import Bundle
from colorfast.errors import InvalidInputError
from colorfast.images.datasets import Dataset, open_dataset
from colorfast.images.loading import hold_out, load_pixels
from colorfast.images.preprocess import Preprocessing
from colorfast.models.export import export
from colorfast.reconstruction import Gaussian, Operator, Reconstructor
from colorfast.reconstruction.mixture import Mixture
from colorfast.reconstruction.operators import random_mask
from colorfast.reconstruction.solver import Solver
from colorfast.reconstruction.spec import (
    ENCODER,
    GENERATOR,
    MIXTURE,
    REFINER,
    Architecture,
    GeneratorSpec,
    Hardening,
    Shape,
)
from colorfast.reconstruction.tensors import converted
from colorfast.reconstruction.training.hardening import DEFAULT_LAMBDAS, Trainer, best_hardened
from colorfast.reconstruction.training.mixture import fit_mixture
from colorfast.reconstruction.training.networks import REFINER_PLANES, Autoencoder, Refiner
from colorfast.reconstruction.training.refiner import train_refiner
from colorfast.reconstruction.training.risk import measure_risks, sampling_mask

log = logging.getLogger(__name__)

MAX_PIXELS = 4096
"""Counting each channel. The mixture's covariance grows with the square of this."""
MIN_IMAGES = 20
HELD_OUT = 500
LATENT_STEPS = 3
ROUNDS = 5
FITTING_SHARE = 0.99
"""Of the held-out measurements, this share is said to fit the prior."""


@dataclass(frozen=True)
class GeneratorRecipe:
    network: Architecture | None = None
    """By default `wide` for grey images and `convolutional` for colour."""
    size: int | None = None
    hardening: Hardening = "attack"
    weights: tuple[float, ...] = ()
    sampling: float = 1.0
    epochs: int = 40
    hardening_epochs: int = 10
    refiner_steps: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.sampling <= 1:
            raise InvalidInputError(f"the sampling rate must be above 0 and at most 1, not {self.sampling}")
        if not all(0 < weight < math.inf for weight in self.weights):
            raise InvalidInputError(f"each lambda must be a positive number, not {list(self.weights)}")
        if min(self.epochs, self.hardening_epochs, self.refiner_steps) < 1:
            raise InvalidInputError("the numbers of epochs and steps must be at least 1")


def train_generator(images: Path, out: Path, recipe: GeneratorRecipe, device: str = "cpu") -> Bundle:
    """A run that was stopped goes on from its checkpoints when it is given the same images and recipe."""
    dataset = open_dataset(images, "train", need_labels=False)
    learn, held = load_training_images(dataset, recipe.size)
    shape: Shape = learn.shape[1:]
    network: Architecture = recipe.network or ("wide" if shape[0] == 1 else "convolutional")
    recipe = dataclasses.replace(recipe, network=network, weights=recipe.weights or DEFAULT_LAMBDAS[recipe.hardening])
    data = {"count": len(learn), "sha256": hashlib.sha256(learn.tobytes()).hexdigest()}
    notes: dict[str, Any] = {"images": data, "options": dataclasses.asdict(recipe), "device": device}
    draft = Draft(out, notes, [images, *dataset.files], "generator")
    trainer = Trainer(flat_tensor(learn, device), flat_tensor(held, device), recipe.seed, draft.scratch)
    model, hardening = _harden(trainer, trainer.warm_start(network, shape, recipe.epochs), recipe)

    log.info("Fitting the mixture")
    fit_mixture(trainer.images, recipe.seed).save(draft.folder / MIXTURE)
    # The refiner learns from the mixture as it was rounded for storage.
    mixture = converted(Mixture.load(draft.folder / MIXTURE), lambda array: torch.tensor(array, device=device))
    torch.manual_seed(recipe.seed)
    refiner = Refiner(shape).to(device)
    spec = GeneratorSpec(
        shape=shape, state_shape=refiner.state_shape, latent_steps=LATENT_STEPS, rounds=ROUNDS, misfit_limit=0
    )
    solver = Solver(spec, mixture, lambda x: [model.encoder(x)], lambda z: [model.generator(z)], refiner)
    checkpoint = draft.scratch / "refiner.pt"
    curve = train_refiner(refiner, solver, trainer.images, recipe.refiner_steps, recipe.seed, checkpoint)

    log.info("Writing the bundle")
    _export(model.cpu(), refiner.cpu(), draft.folder)
    spec = calibrate(Reconstructor(draft.seal("generator", spec, {})), to_unit(held), recipe.seed)
    notes |= {"hardening": hardening, "refiner_training_psnr": curve[-1]}
    draft.seal("generator", spec, notes)
    return draft.publish()


def load_training_images(dataset: Dataset, size: int | None) -> tuple[Pixels, Pixels]:
    """Images to learn from and images to choose on, each `[count, channels, height, width]`."""
    preprocessing = dataset.native_preprocessing()
    if size is None and math.prod(preprocessing.shape) > MAX_PIXELS:
        size = 32
        log.warning("The images are large, so they are resized to 32 x 32; --size chooses another side")
    if size is not None:
        preprocessing = Preprocessing(preprocessing.channels, size, size)
    if math.prod(preprocessing.shape) > MAX_PIXELS or min(preprocessing.height, preprocessing.width) < 4:
        largest = math.isqrt(MAX_PIXELS // preprocessing.channels)
        raise InvalidInputError(f"a generator cannot be made at this size; give a --size from 4 to {largest}")
    loaded = load_pixels(dataset, preprocessing)
    learn, held = hold_out(loaded.labels)
    if not len(held):  # Each image is in a class of its own.
        learn, held = hold_out(np.zeros_like(loaded.labels))
    if len(loaded.labels) < MIN_IMAGES:
        raise InvalidInputError(f"a generator needs at least {MIN_IMAGES} images, and there are {len(loaded.labels)}")
    return loaded.pixels[learn], loaded.pixels[held[:HELD_OUT]]


def flat_tensor(pixels: Pixels, device: str) -> Tensor:
    return torch.tensor(pixels, device=device).flatten(1) / 255


def _harden(trainer: Trainer, start: Autoencoder, recipe: GeneratorRecipe) -> tuple[Autoencoder, dict[str, Any]]:
    """The best hardened autoencoder, and the held-out figures that chose it."""
    mask = sampling_mask(trainer.images, recipe.sampling, recipe.seed)
    sweep = trainer.sweep(start, mask, recipe.hardening, recipe.weights, recipe.hardening_epochs)
    plain, best = sweep[0], best_hardened(sweep)
    if best.total >= plain.total:
        log.warning("No lambda did better than plain training; try others with --lambda, or more --hardening-epochs")
    return best.autoencoder, {
        "lambda": best.weight,
        "sweep": [{"lambda": tuned.weight, **tuned.curve[-1]} for tuned in sweep],
        "plain": measure_risks(trainer.held_out_fit(plain.autoencoder, mask)),
        "hardened": measure_risks(trainer.held_out_fit(best.autoencoder, mask)),
    }


def _export(model: Autoencoder, refiner: Refiner, folder: Path) -> None:
    pixels = math.prod(refiner.shape)
    refiner_inputs = {"planes": [REFINER_PLANES, pixels], "state": refiner.state_shape}
    onnx.save(export(model.encoder, {"images": [pixels]}, ["latents"]), folder / ENCODER)
    onnx.save(export(model.generator, {"latents": [model.latent_size]}, ["images"]), folder / GENERATOR)
    onnx.save(export(refiner, refiner_inputs, ["change", "doubt", "next_state"]), folder / REFINER)


def calibrate(reconstructor: Reconstructor, images: Floats, seed: int) -> GeneratorSpec:
    """From held-out images: how large a misfit is usual, and whether the refiner is worth running."""
    pixels = math.prod(reconstructor.shape)
    operators: list[Operator] = [random_mask(pixels, share, seed) for share in (0.2, 0.5, 0.8)]
    operators += [Gaussian(count=math.ceil(pixels / ratio), seed=seed) for ratio in (32, 8)]
    misfits, log_ratios = [], []
    for operator in operators:
        answers = reconstructor.solve(reconstructor.prepare(operator), operator.measure(images))
        for answer, image in zip(answers, images, strict=True):
            guess, refined = (np.square(answer.stage_pixels[s] - image.ravel()).mean() for s in ("guess", "refined"))
            log_ratios.append(math.log((refined + 1e-6) / (guess + 1e-6)))
            misfits.append(answer.misfit)
    spec = reconstructor.solver.spec
    if np.mean(log_ratios) > 0:
        log.warning("The refiner does not improve on the first guess, so it is left off; try more --refiner-steps")
        spec = spec.model_copy(update={"rounds": 0})
    # Up to 1 is what the prior expects, however well a few held-out images happened to fit.
    return spec.model_copy(update={"misfit_limit": max(float(np.quantile(misfits, FITTING_SHARE)), 1.0)})
