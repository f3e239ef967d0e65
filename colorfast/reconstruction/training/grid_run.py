"""Make a generator bundle for images of any size from a set of photos."""

import dataclasses
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from torch import nn

from colorfast.arrays import Pixels, to_unit
from colorfast.bundle.draft import Draft
from colorfast.bundle.storage import Bundle
from colorfast.errors import InvalidInputError
from colorfast.images.datasets import Dataset
from colorfast.models.export import export
from colorfast.reconstruction import Reconstructor
from colorfast.reconstruction.grid_solver import MARGIN
from colorfast.reconstruction.spec import ENCODER, GENERATOR, REFINER, GridSpec
from colorfast.reconstruction.training.calibration import calibrate
from colorfast.reconstruction.training.generator import harden
from colorfast.reconstruction.training.grid_data import PATCH_SIDE, crops, generator_patches, load_photos
from colorfast.reconstruction.training.grid_networks import LATENT_CHANNELS, REFINER_INPUTS, WIDTH, GridRefiner
from colorfast.reconstruction.training.grid_problems import LARGEST_SIDE, SIDE, Problems
from colorfast.reconstruction.training.grid_refiner import LATENT_STEPS, train_grid_refiner
from colorfast.reconstruction.training.hardening import Trainer
from colorfast.reconstruction.training.networks import Autoencoder
from colorfast.reconstruction.training.recipe import GeneratorRecipe
from colorfast.training_loop import has_bfloat16

log = logging.getLogger(__name__)

MIN_PHOTOS = 4
ROUNDS = 8
"""Four more gain under 0.1 dB."""
MAX_PATCHES = 2**14
PIXELS_A_PATCH = 200
"""A few small photos give fewer patches."""
HELD_OUT_PATCHES = 256
MAX_CHECKED = 16
"""Crops on which the stages are checked."""


def train_grid_generator(dataset: Dataset, images: Path, out: Path, recipe: GeneratorRecipe, device: str) -> Bundle:
    learn, held = split_photos(dataset)
    checksum = hashlib.sha256()
    for photo in learn:
        checksum.update(photo.tobytes())
    data, half = {"count": len(learn), "sha256": checksum.hexdigest()}, has_bfloat16(device)
    notes: dict[str, Any] = {"images": data, "options": dataclasses.asdict(recipe), "device": device, "bfloat16": half}
    draft = Draft(out, notes, [images, *dataset.files], "generator")
    trainer = patch_trainer(learn, held, recipe.seed, device, draft.scratch)
    model, hardening = harden(trainer, "grid", (1, PATCH_SIDE, PATCH_SIDE), recipe)
    steps, checkpoint = recipe.lengths()[2], draft.scratch / "refiner.pt"
    refiner, curve = train_grid_refiner(model, Problems(learn, device), steps, recipe.seed, half, checkpoint)

    log.info("Writing the bundle")
    export_grid(model.cpu(), refiner.cpu(), draft.folder)
    spec = GridSpec(state_channels=WIDTH, latent_steps=LATENT_STEPS, rounds=ROUNDS, misfit_limit=0)
    count = min(sum(photo[0].size // SIDE**2 for photo in held), MAX_CHECKED)
    samples = [to_unit(crops(held, (channels, SIDE, SIDE), max(count // channels, 1))) for channels in (1, 3)]
    checked, psnr = calibrate(Reconstructor(draft.seal("generator", spec, {})), samples, recipe.seed)
    notes |= {"hardening": hardening, "refiner_training_psnr": curve[-1], "held_out_psnr": psnr}
    draft.seal("generator", checked, notes)
    return draft.publish()


def split_photos(dataset: Dataset) -> tuple[list[Pixels], list[Pixels]]:
    """Photos to learn from, and one in twelve to choose on."""
    if len(photos := load_photos(dataset)) < MIN_PHOTOS:
        raise InvalidInputError(
            f"a generator for any size needs at least {MIN_PHOTOS} images of {LARGEST_SIDE} pixels a side or more, "
            f"and there are {len(photos)}"
        )
    held = max(len(photos) // 12, 2)
    return photos[held:], photos[:held]


def patch_trainer(
    learn: Sequence[Pixels], held: Sequence[Pixels], seed: int, device: str, scratch: Path | None
) -> Trainer:
    count = min(sum(photo[0].size for photo in learn) // PIXELS_A_PATCH, MAX_PATCHES)
    patches, guesses = generator_patches(Problems(learn, device), count, seed)
    held_out, _ = generator_patches(Problems(held, device), min(count // 2, HELD_OUT_PATCHES), seed)
    return Trainer(patches, held_out, seed, scratch, guesses, largest_batch=32, muon_rate=3e-3)


def export_grid(model: Autoencoder, refiner: GridRefiner, folder: Path) -> None:
    refiner_inputs = {"inputs": [REFINER_INPUTS, 8 + 2 * MARGIN, 8 + 2 * MARGIN], "state": [WIDTH, 4, 4]}
    graphs: dict[str, tuple[nn.Module, dict[str, list[int]], list[str]]] = {
        ENCODER: (model.encoder[1:-1], {"planes": [1, 8, 8]}, ["latents"]),
        GENERATOR: (model.generator[1:-1], {"latents": [LATENT_CHANNELS, 2, 2]}, ["planes"]),
        REFINER: (refiner.in_plain_layers(), refiner_inputs, ["outputs", "next_state"]),
    }
    for name, parts in graphs.items():
        exported = export(*parts)
        # No operator in these graphs knows the size, so freeing it is a matter of declarations.
        exported.graph.ClearField("value_info")
        for tensor in (*exported.graph.input, *exported.graph.output):
            for axis, side in enumerate(tensor.type.tensor_type.shape.dim[2:]):
                side.dim_param = f"{tensor.name}_{axis}"
        onnx.save(exported, folder / name)
