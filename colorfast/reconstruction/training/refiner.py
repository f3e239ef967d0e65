"""Train the refiner through the very stages that serve it, on random operators."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from colorfast.reconstruction.bases import Directions
from colorfast.reconstruction.solver import Solver
from colorfast.reconstruction.stages import Evidence, refine
from colorfast.reconstruction.training.networks import Refiner
from colorfast.reconstruction.training.operators import FAMILIES, family_bases, random_selection, random_variance
from colorfast.training_loop import Schedule, fit

BATCH_SIZE = 16
"""For each family of operators."""
EPOCH_STEPS = 100
"""How often a checkpoint is possible."""
IMAGES_AN_OPERATOR = 768
POOL_VALUES = {"cpu": 2**25, "cuda": 2**28}
"""Pixels among all the examples. Each takes 16 bytes."""
UNMEASURED = 1e12
"""The noise's variance in a direction that the operator does not see."""
ERROR_FLOOR = 3e-5
"""An image that is right to 45 dB has nothing more to teach."""
TRAINING_FINAL_STEPS = 4


@dataclass(frozen=True)
class _ExamplePool:
    """Examples that have been through the first two stages, whose factorisations are too slow to repeat each step."""

    bases: Tensor
    operators: Tensor
    """`[2, families, operators, pixels]`: the variance and the coverage."""
    examples: Tensor
    """`[4, families, operators, images, pixels]`: the truth, the coefficients, the guess and the generator's image."""


def train_refiner(
    refiner: Refiner, solver: Solver, images: Tensor, steps: int, seed: int, checkpoint: Path | None = None
) -> list[float]:
    """`solver` works on tensors, and has `refiner` in it. Returns each epoch's mean PSNR."""
    pool = _make_pool(solver, images, steps * BATCH_SIZE, seed)
    _, _, operator_count, images_an_operator, _ = pool.examples.shape

    def loss(batch: Tensor, _: Tensor) -> Tensor:
        operators = torch.randint_like(batch, operator_count)
        truth, coefficients, guess, generated = pool.examples[:, :, operators, batch % images_an_operator]
        evidence = Evidence(Directions(pool.bases), coefficients, *pool.operators[:, :, operators])
        spec = solver.spec
        refined = refine(refiner, evidence, guess, generated, spec.state_shape, spec.rounds, TRAINING_FINAL_STEPS)
        # In decibels, so that operators with few measurements and large errors do not drown the others.
        return 10 * torch.log10((refined - truth).square().mean(-1) + ERROR_FLOOR).mean()

    epochs = math.ceil(steps / EPOCH_STEPS)
    schedule = Schedule(epochs, BATCH_SIZE, learning_rate=2e-3, weight_decay=0.01, gradient_limit=1, seed=seed)
    history = fit(refiner, loss, steps // epochs * BATCH_SIZE, schedule, "Training the refiner", checkpoint)
    return [-value for value in history]


@torch.no_grad()
def _make_pool(solver: Solver, images: Tensor, wanted: int, seed: int) -> _ExamplePool:
    """`wanted` is how many examples of each family training will draw."""
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    device, shape, pixels = images.device, solver.spec.shape, images.shape[1]
    count = min(wanted, POOL_VALUES.get(device.type, POOL_VALUES["cpu"]) // (len(FAMILIES) * pixels))
    images_an_operator = min(IMAGES_AN_OPERATOR, 4 * math.isqrt(count))
    operator_count = math.ceil(count / images_an_operator)
    pool = _ExamplePool(
        family_bases(shape, device),
        images.new_full((2, len(FAMILIES), operator_count, pixels), UNMEASURED),
        images.new_zeros(4, len(FAMILIES), operator_count, images_an_operator, pixels),
    )
    for family, operator in tqdm(list(np.ndindex(len(FAMILIES), operator_count)), "Measuring images", unit="operator"):
        kept = torch.tensor(np.flatnonzero(random_selection(FAMILIES[family], shape, random)), device=device)
        variance = torch.tensor(random_variance(FAMILIES[family], len(kept), random), device=device)
        plan = solver.plan(Directions(pool.bases[family, kept]), variance, shape)
        truth = _dim_some(images[torch.randint(len(images), (images_an_operator,), device=device)])
        coefficients = plan.basis.analyse(truth)
        coefficients += variance.sqrt() * torch.randn_like(coefficients)
        pool.operators[0, family, operator, kept] = variance
        pool.operators[1, family, operator] = plan.coverage
        spread = torch.zeros_like(truth).index_copy(1, kept, coefficients)
        pool.examples[:, family, operator] = torch.stack([truth, spread, *solver.start(plan, coefficients)])
    return pool


def _dim_some(images: Tensor) -> Tensor:
    """Makes a few images faint or black, so that the refiner does not paint a picture where none was measured."""
    return images * (40 * torch.rand_like(images[:, :1]) - 0.3).clamp(0, 1)
