"""Make a generator bundle from a set of images."""

import dataclasses
import hashlib
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from colorfast.arrays import Pixels, to_unit
from colorfast.bundle.draft import Draft
from colorfast.bundle.storage import Bundle
from colorfast.errors import InvalidInputError
from colorfast.images.datasets import Dataset, open_dataset
from colorfast.images.loading import hold_out, load_pixels
from colorfast.images.preprocess import Preprocessing
from colorfast.models.export import export
from colorfast.reconstruction import Reconstructor
from colorfast.reconstruction.mixture import Mixture
from colorfast.reconstruction.solver import Solver
from colorfast.reconstruction.spec import (
    ENCODER,
    GENERATOR,
    MIXTURE,
    REFINER,
    Architecture,
    GeneratorSpec,
    Shape,
)
from colorfast.reconstruction.tensors import converted
from colorfast.reconstruction.training.calibration import calibrate
from colorfast.reconstruction.training.generator import harden
from colorfast.reconstruction.training.grid_problems import LARGEST_SIDE
from colorfast.reconstruction.training.grid_run import train_grid_generator
from colorfast.reconstruction.training.hardening import Trainer
from colorfast.reconstruction.training.mixture import fit_mixture
from colorfast.reconstruction.training.networks import REFINER_PLANES, Autoencoder, Refiner
from colorfast.reconstruction.training.recipe import GeneratorRecipe
from colorfast.reconstruction.training.refiner import train_refiner

log = logging.getLogger(__name__)

MAX_PIXELS = 4096
"""Counting each channel. The mixture's covariance grows with the square of this."""
MIN_IMAGES = 20
HELD_OUT = 500
LATENT_STEPS = 3
ROUNDS = 5


def train_generator(images: Path, out: Path, recipe: GeneratorRecipe, device: str = "cpu") -> Bundle:
    """A run that was stopped goes on from its checkpoints when it is given the same images and recipe."""
    dataset = open_dataset(images, "train", need_labels=False)
    if recipe.network == "grid" or (not recipe.network and not recipe.size and _are_photos(dataset)):
        return train_grid_generator(dataset, images, out, recipe.for_network("grid"), device)
    learn, held = load_training_images(dataset, recipe.size)
    shape: Shape = learn.shape[1:]
    network: Architecture = recipe.network or ("wide" if shape[0] == 1 else "convolutional")
    recipe = recipe.for_network(network)
    data = {"count": len(learn), "sha256": hashlib.sha256(learn.tobytes()).hexdigest()}
    notes: dict[str, Any] = {"images": data, "options": dataclasses.asdict(recipe), "device": device}
    draft = Draft(out, notes, [images, *dataset.files], "generator")
    trainer = Trainer(flat_tensor(learn, device), flat_tensor(held, device), recipe.seed, draft.scratch)
    model, hardening = harden(trainer, network, shape, recipe)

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
    curve = train_refiner(refiner, solver, trainer.images, recipe.lengths()[2], recipe.seed, checkpoint)

    log.info("Writing the bundle")
    _export(model.cpu(), refiner.cpu(), draft.folder)
    checked, psnr = calibrate(Reconstructor(draft.seal("generator", spec, {})), [to_unit(held)], recipe.seed)
    notes |= {"hardening": hardening, "refiner_training_psnr": curve[-1], "held_out_psnr": psnr}
    draft.seal("generator", checked, notes)
    return draft.publish()


def _are_photos(dataset: Dataset) -> bool:
    return min(dataset.native_preprocessing().shape[1:]) >= LARGEST_SIDE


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


def _export(model: Autoencoder, refiner: Refiner, folder: Path) -> None:
    pixels = math.prod(refiner.shape)
    refiner_inputs = {"planes": [REFINER_PLANES, pixels], "state": refiner.state_shape}
    onnx.save(export(model.encoder, {"images": [pixels]}, ["latents"]), folder / ENCODER)
    onnx.save(export(model.generator, {"latents": [model.latent_size]}, ["images"]), folder / GENERATOR)
    onnx.save(export(refiner, refiner_inputs, ["change", "doubt", "next_state"]), folder / REFINER)
