"""A generator bundle for any size, on Set11.

OMP_NUM_THREADS=1 python -m benchmarks.reconstruction_photo blocks|rivals|scaling|generator --help
"""

import resource
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from PIL import Image

from benchmarks.reconstruction import print_table, timed
from benchmarks.reconstruction_tv import tuned
from colorfast.arrays import Doubles, Floats, to_unit
from colorfast.images.datasets import open_dataset
from colorfast.reconstruction import Prepared, Reconstructor
from colorfast.reconstruction.audit.linear import quality
from colorfast.reconstruction.audit.run import (
    ATTACK_SHARE,
    NOISE,
    SEED,
    differentiable_solver,
    on_device,
    worst_measurements,
)
from colorfast.reconstruction.patterns import typical_operator
from colorfast.reconstruction.spec import Family
from colorfast.reconstruction.training.grid_data import PATCH_SIDE, crops
from colorfast.reconstruction.training.grid_run import patch_trainer, split_photos
from colorfast.reconstruction.training.risk import measure_risks, sampling_mask, standardised_fit

FAMILIES: tuple[Family, ...] = ("mask", "fourier", "hadamard")
SHARE = 0.25

Images = Annotated[Path, typer.Option(help="A folder of test images, of which the brightness is used.")]
Training = Annotated[Path, typer.Option(help="The images that the bundle was trained on.")]

app = typer.Typer()


def brightness(folder: Path) -> list[Floats]:
    return [to_unit(np.asarray(Image.open(file).convert("L")))[None] for file in sorted(folder.iterdir())]


def centres(images: list[Floats], side: int) -> Floats:
    corners = [(np.array(image.shape[1:]) - side) // 2 for image in images]
    return np.stack(
        [x[:, top : top + side, left : left + side] for x, (top, left) in zip(images, corners, strict=True)]
    )


def measured(prepared: Prepared, images: Any, noise: float) -> Doubles:
    clean = prepared.operator.measure(images)
    return clean + noise * np.random.default_rng(SEED).standard_normal(clean.shape)


def psnr(estimates: Any, images: Any) -> float:
    return quality(np.reshape(estimates, (len(images), -1)), np.reshape(images, (len(images), -1)))["psnr"]


def means(rows: list[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


@app.command()
def blocks(images: Images, model: str = "photo") -> None:
    """Blocks of 33 pixels a side, under a random Gaussian matrix with orthonormal rows."""
    reconstructor, table = Reconstructor(model, threads=1), {}
    for share in (0.1, 0.25, 0.5):
        operator, rows = typical_operator("blocks", (1, 33, 33), share, SEED, block=33), []
        for image in sorted(brightness(images), key=np.size):
            prepared = reconstructor.prepare(operator, shape=image.shape)
            (answer,) = reconstructor.solve(prepared, measured(prepared, [image], 0))
            scores = {stage: psnr(pixels, [image]) for stage, pixels in answer.stage_pixels.items()}
            rows.append(scores | {"fits": answer.fits_prior})
        table[f"{operator.length} of 1,089"] = means(rows)
    print_table("Measurements a block", table)


@app.command()
def rivals(images: Images, training: Training, model: str = "photo") -> None:
    """Against least squares, and total variation as tuned on the held-out training images."""
    reconstructor, table = Reconstructor(model, threads=1), {}
    _, held = split_photos(open_dataset(training, "train", need_labels=False))
    tuning = to_unit(crops([photo for photo in held if min(photo.shape[1:]) >= 128], (1, 128, 128), 6))
    for family in FAMILIES:
        for noise in (0, NOISE):
            prepared = reconstructor.prepare(typical_operator(family, (1, 128, 128), SHARE, SEED), noise, (1, 128, 128))
            coefficients = prepared.coefficients(measured(prepared, tuning, noise))
            print(family, noise, rival := tuned(prepared, coefficients, noise, tuning.reshape(len(tuning), -1)))
            rows, times = [], []
            for image in brightness(images):
                prepared = reconstructor.prepare(typical_operator(family, image.shape, SHARE, SEED), noise, image.shape)
                coefficients = prepared.coefficients(measurements := measured(prepared, [image], noise))
                (answer,), served_time = timed(reconstructor.solve, prepared, measurements)
                smooth, rival_time = timed(rival, prepared, coefficients, noise)
                estimates = {
                    "least squares": prepared.least_squares(coefficients),
                    "TV": smooth,
                    "served": answer.pixels,
                }
                rows.append({name: psnr(x, [image]) for name, x in estimates.items()} | {"fits": answer.fits_prior})
                times += [{"TV, ms": rival_time, "served, ms": served_time}] * (image.size == 256**2)
            table[f"{family}, noise {noise}"] = means(rows) | means(times)
    print_table("PSNR, and CPU time at 256 pixels", table)


@app.command()
def scaling(side: int, family: str = "fourier", channels: int = 1, threads: int = 1, model: str = "photo") -> None:
    """The time for one image, and how far it raises this process's peak memory."""
    reconstructor, shape = Reconstructor(model, threads=threads), (channels, side, side)
    operator = typical_operator(family, shape, SHARE, SEED, block=33)  # type: ignore[arg-type]
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    measurements = operator.measure(np.random.default_rng(0).random(shape))
    _, milliseconds = timed(reconstructor.reconstruct, measurements, operator, 0, shape)
    mebibytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    print(f"{milliseconds / 1000:.2f} s of CPU, {time.perf_counter() - started:.2f} s in all, {mebibytes:.0f} MiB")


@app.command()
def generator(images: Images, training: Training, model: str = "photo", scratch: Path | None = None) -> None:
    """The answer with the hardened generator, a plain one and none, on the images' central 64 pixels a side.

    Both generators are trained again as the bundle's was, with checkpoints in `scratch`.
    """
    reconstructor, truth = Reconstructor(model, threads=1), centres(brightness(images), 64)
    options = reconstructor.bundle.manifest.recipe["options"]
    trainer = patch_trainer(
        *split_photos(open_dataset(training, "train", need_labels=False)), options["seed"], "cpu", scratch
    )
    start, mask = (
        trainer.warm_start("grid", (1, PATCH_SIDE, PATCH_SIDE), options["epochs"]),
        sampling_mask(trainer.images, 1, 0),
    )
    sweep = trainer.sweep(start, mask, "attack", options["weights"], options["hardening_epochs"])
    plain, hardened = (each.autoencoder.eval().requires_grad_(False) for each in sweep)
    patches = torch.tensor(truth).unfold(2, PATCH_SIDE, 32).unfold(3, PATCH_SIDE, 32).reshape(-1, PATCH_SIDE**2)
    fits = {"plain": plain, "hardened": hardened}.items()
    print_table(
        "Latent risk",
        {name: measure_risks(standardised_fit(x.encoder, x.generator, patches, mask)) for name, x in fits},
    )

    served = differentiable_solver(reconstructor, "cpu")
    swapped = replace(
        served, encoder=lambda x: [plain.encoder[1:-1](x)], generator=lambda z: [plain.generator[1:-1](z)]
    )
    variants = {"hardened": (served, ()), "plain": (swapped, ()), "none": (served, ("generator",))}
    for family in ("blocks", "mask"):
        operator = typical_operator(family, truth.shape[1:], SHARE, SEED, block=32)
        table = {name: ablate(reconstructor, *variant, operator, truth) for name, variant in variants.items()}
        print_table(f"{family}: the generator", table)


@torch.no_grad()
def ablate(reconstructor: Reconstructor, solver: Any, left_out: Any, operator: Any, truth: Floats) -> dict[str, float]:
    """The operator's rows are orthonormal, so an attack on the coefficients is one on the measurements."""
    exact = reconstructor.prepare(operator, 0, truth.shape[1:])
    clean, flat = torch.tensor(exact.coefficients(operator.measure(truth))), torch.tensor(truth).flatten(1)
    row = {}
    for rounds in (0, 1, 2, 4, solver.spec.rounds):
        shortened = replace(solver, spec=solver.spec.model_copy(update={"rounds": rounds}))
        row[f"{rounds} rounds"] = psnr(
            shortened.stages(on_device(exact.plan, "cpu"), clean, left_out)["refined"].numpy(), truth
        )
    noise = ATTACK_SHARE * float(clean.square().mean().sqrt())
    noisy = reconstructor.prepare(operator, noise, truth.shape[1:])  # Its directions need not be those of `exact`.
    plan, clean = on_device(noisy.plan, "cpu"), torch.tensor(noisy.coefficients(operator.measure(truth)))
    attacked = worst_measurements(lambda y: solver.stages(plan, y, left_out)["refined"], clean, flat)
    return row | {"attacked": psnr(solver.stages(plan, attacked, left_out)["refined"].numpy(), truth)}


if __name__ == "__main__":
    app()
