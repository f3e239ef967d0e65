"""Audit a generator bundle: its adversarial risk, its reconstructions, and those under attack."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn.functional import normalize
from tqdm import tqdm

from colorfast.arrays import Doubles, Floats, Pixels, to_unit
from colorfast.bundle.storage import Bundle
from colorfast.errors import InvalidInputError
from colorfast.images.datasets import open_dataset
from colorfast.images.loading import load_pixels
from colorfast.images.preprocess import Preprocessing
from colorfast.models.interpreter import Interpreter
from colorfast.reconstruction import Gaussian, Operator, Reconstructor, random_mask
from colorfast.reconstruction.audit.linear import GaussianPrior, quality
from colorfast.reconstruction.grid_solver import STRIDE, GridSolver
from colorfast.reconstruction.solver import Solver
from colorfast.reconstruction.spec import ENCODER, GENERATOR, REFINER, Shape
from colorfast.reconstruction.tensors import Array, converted
from colorfast.reconstruction.training.grid_data import crops, load_photos
from colorfast.reconstruction.training.pgd import l2_pgd
from colorfast.reconstruction.training.risk import (
    RADIUS_SHARE,
    TensorMap,
    measure_risks,
    sampling_mask,
    standardised_fit,
)

SEED = 2**31
"""Of the operators and the sample. Training makes its own operators, and this seed is not one that people pick."""
SAMPLING_RATES = (0.8, 0.6)
NOISE = 0.05
ATTACK_SHARE = 0.05
"""The attacker's budget as a share of the norm of each measurement vector."""
ATTACK_STEPS = 20
ATTACKED_IMAGES = 64
CROP = (1, 28, 28)
PRIOR_CROPS = 10_000


def audit_generator(bundle: Bundle, images: Path, samples: int, device: str) -> dict[str, Any]:
    """`images` supplies the test images, and the training images for the linear estimate. `device` is cpu or cuda."""
    reconstructor = Reconstructor(bundle)
    test, prior = samples_and_prior(images, reconstructor, samples)
    solver = differentiable_solver(reconstructor, device)
    flat = torch.tensor(to_unit(test), device=device).flatten(1)
    risks = []
    for sampling in tqdm(SAMPLING_RATES, "Attacking the latents", leave=False):
        mask = sampling_mask(flat, sampling, SEED)
        fit = standardised_fit(*flat_autoencoder(solver), flat, mask)
        risks.append({"sampling": sampling, **measure_risks(fit)})
    clean: list[dict[str, Any]] = []
    attacked: list[dict[str, Any]] = []
    for name, operator in tqdm(standard_operators(test.shape[1:]).items(), "Reconstructing", leave=False):
        clean += [{"operator": name, **compare(reconstructor, prior, operator, noise, test)} for noise in (0, NOISE)]
        row = _attack(reconstructor, solver, prior, operator, test[:ATTACKED_IMAGES], device)
        attacked.append({"operator": name, **row})
    gains = [row["gain"] for row in clean if not row["noise"]]
    return {
        "kind": "generator",
        "name": bundle.name,
        "bundle": bundle.digest,
        "samples": len(test),
        "summary": {name: value for name, value in risks[0].items() if name not in ("sampling", "samples")}
        | {
            "mean_gain_db": float(np.mean(gains)),
            "least_gain_db": min(gains),
            "least_gain_with_noise_db": min(row["gain"] for row in clean if row["noise"]),
            "attacked_psnr_db": float(np.mean([row["refined"] for row in attacked])),
            "attacked_linear_psnr_db": float(np.mean([row["linear"] for row in attacked])),
        },
        "latent_radius_share": RADIUS_SHARE,
        "latent_attack": risks,
        "reconstruction": clean,
        "measurement_radius_share": ATTACK_SHARE,
        "attacked_samples": min(len(test), ATTACKED_IMAGES),
        "measurement_attack": attacked,
    }


def standard_operators(shape: Shape) -> dict[str, Operator]:
    """Three masks and three Gaussian operators, which on MNIST take 25, 100 and 300 measurements."""
    pixels = math.prod(shape)
    masks: dict[str, Operator] = {
        f"{share:.0%} of pixels": random_mask(pixels, share, SEED) for share in (0.8, 0.6, 0.2)
    }
    counts = (math.ceil(count * pixels / 784) for count in (25, 100, 300))
    return masks | {f"{count} Gaussian": Gaussian(count=count, seed=SEED) for count in counts}


def samples_and_prior(images: Path, reconstructor: Reconstructor, samples: int) -> tuple[Pixels, GaussianPrior]:
    """A bundle for any size is audited on crops, since the linear estimate needs the covariance of a whole image."""
    if samples < 2:
        raise InvalidInputError(f"a generator is audited on at least 2 images, not {samples}")
    if shape := reconstructor.shape:
        test = sample_test_images(images, shape, samples)
        return test, linear_prior(images, shape, test)
    if len(photos := load_photos(open_dataset(images, "test", need_labels=False), max(2 * samples, 100))) < 2:
        raise InvalidInputError(f"{images} needs 2 photos or more: some to test on, and some for the linear estimate")
    return crops(photos[::2], CROP, samples), GaussianPrior(crops(photos[1::2], CROP, PRIOR_CROPS))


def sample_test_images(images: Path, shape: Shape, samples: int) -> Pixels:
    dataset = open_dataset(images, "test", need_labels=False)
    chosen = np.random.default_rng(SEED).permutation(len(dataset))[:samples]
    return load_pixels(dataset, Preprocessing(*shape), chosen).pixels


def linear_prior(images: Path, shape: Shape, test: Pixels) -> GaussianPrior:
    """From the training part of `images`, less any image that is also being tested."""
    training = load_pixels(open_dataset(images, "train", need_labels=False), Preprocessing(*shape)).pixels
    tested = {image.tobytes() for image in test}
    others = training[[image.tobytes() not in tested for image in training]]
    if not len(others):
        raise InvalidInputError(f"{images} has no images left to fit the linear estimate to; audit fewer --samples")
    return GaussianPrior(others)


def compare(
    reconstructor: Reconstructor, prior: GaussianPrior, operator: Operator, noise: float, pixels: Pixels
) -> dict[str, float]:
    """The PSNR of the linear estimate and after each stage. `error_ratio` compares the mean squared errors."""
    images = to_unit(pixels)
    measurements = operator.measure(images)
    measurements += noise * np.random.default_rng(SEED).standard_normal(measurements.shape)
    prepared = reconstructor.prepare(operator, noise, pixels.shape[1:])
    answers = reconstructor.solve(prepared, measurements)
    estimates = {"linear": prior.estimate(operator.matrix(prepared.shape), noise)(measurements)}
    estimates |= {stage: np.stack([answer.stage_pixels[stage] for answer in answers]) for stage in answers[0].stages}
    scores = {name: quality(estimate, images.reshape(len(images), -1)) for name, estimate in estimates.items()}
    return {
        "noise": noise,
        **{name: score["psnr"] for name, score in scores.items()},
        "gain": scores["refined"]["psnr"] - scores["linear"]["psnr"],
        "error_ratio": scores["refined"]["error"] / max(scores["linear"]["error"], 1e-12),
        "residual": float(np.mean([answer.residual for answer in answers])),
        "fits_prior": float(np.mean([answer.fits_prior for answer in answers])),
    }


def differentiable_solver(reconstructor: Reconstructor, device: str) -> Solver | GridSolver:
    """The served solver, on tensors that carry gradients."""
    encoder, generator, refiner = (
        Interpreter(onnx.load(reconstructor.bundle.file(name)), device) for name in (ENCODER, GENERATOR, REFINER)
    )
    return replace(on_device(reconstructor.solver, device), encoder=encoder, generator=generator, refiner=refiner)


def on_device[Record](record: Record, device: str) -> Record:
    """With tensors in place of its arrays, in single precision."""
    return converted(record, lambda x: torch.tensor(x.astype(np.float32) if x.dtype.kind == "f" else x, device=device))


def flat_autoencoder(solver: Solver | GridSolver, shape: Shape = CROP) -> tuple[TensorMap, TensorMap]:
    """The encoder and the generator between flat images and flat latents. A grid's images are planes of `shape`."""
    if isinstance(solver, Solver):
        return lambda x: solver.encoder(x)[0], lambda z: solver.generator(z)[0]
    cells = -1, shape[1] // STRIDE, shape[2] // STRIDE
    return (
        lambda x: solver.encoder(x.unflatten(1, shape))[0].flatten(1),
        lambda z: solver.generator(z.unflatten(1, cells))[0].flatten(1),
    )


def _attack(
    reconstructor: Reconstructor,
    solver: Solver | GridSolver,
    prior: GaussianPrior,
    operator: Operator,
    pixels: Pixels,
    device: str,
) -> dict[str, float]:
    """Each method's PSNR under its own worst perturbation. Both are told the noise level that the budget implies."""
    images = to_unit(pixels).reshape(len(pixels), -1)
    measurements = operator.measure(to_unit(pixels))
    noise = ATTACK_SHARE * math.sqrt(np.square(measurements).mean())
    prepared = reconstructor.prepare(operator, noise, pixels.shape[1:])
    linear = prior.estimate(operator.matrix(prepared.shape), noise)
    plan, left_out = on_device(prepared.plan, device), solver.spec.left_out.get(operator.family, ())
    unmixing = on_device(prepared.sensing.coefficients(np.eye(prepared.length)), device)

    def worst(method: Callable[[Tensor], Tensor]) -> Doubles:
        tensors: tuple[Array, Array] = on_device((measurements, images), device)
        return worst_measurements(method, *tensors).cpu().numpy().astype(np.float64)

    against_linear = worst(on_device(linear, device))
    # The perturbation made for the linear estimate is tried too, in case the refiner's gradients mislead.
    candidates = (worst(lambda y: solver.stages(plan, y @ unmixing, left_out)["refined"]), against_linear)
    served = np.stack([[answer.pixels for answer in reconstructor.solve(prepared, each)] for each in candidates])
    refined: Floats = served[np.square(served - images).sum(-1).argmax(0), np.arange(len(images))]
    return {"linear": quality(linear(against_linear), images)["psnr"], "refined": quality(refined, images)["psnr"]}


def worst_measurements(method: Callable[[Tensor], Tensor], measurements: Tensor, images: Tensor) -> Tensor:
    """By PGD, the measurements within the budget from which `method` gets furthest from `images`."""
    torch.manual_seed(0)
    radius = ATTACK_SHARE * measurements.norm(dim=1, keepdim=True)
    start = radius * normalize(torch.randn_like(measurements))
    steps = [2 * (1 - step / ATTACK_STEPS) for step in range(ATTACK_STEPS)]
    shifts = l2_pgd(lambda shift: (method(measurements + shift) - images).square().sum(1), start, radius, steps)
    return measurements + shifts.worst
