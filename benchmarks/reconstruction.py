"""A generator bundle against the linear estimate, and against latent search (Bora et al.) in error and in time.

OMP_NUM_THREADS=1 python -m benchmarks.reconstruction --images DATA [--model BUNDLE] [--foreign DATA ...]
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from torch import Tensor

from colorfast.arrays import Floats, Pixels, to_unit
from colorfast.reconstruction import Mask, Operator, Reconstructor
from colorfast.reconstruction.audit.linear import quality
from colorfast.reconstruction.audit.run import (
    NOISE,
    compare,
    differentiable_solver,
    linear_prior,
    sample_test_images,
    standard_operators,
)
from colorfast.reconstruction.solver import Solver

SEARCH_STEPS = 1000
RESTARTS = 10
SEARCH_RATE = 0.05
SEARCH_PRIOR = 0.01
"""The weight of ‖z‖², which Bora et al. add to keep the search among likely latents."""


def latent_search(solver: Solver, operator: Operator, measurements: Any) -> Floats:
    """Adam on the latent from random starts, all of them in one batch, keeping the start that fits best."""
    torch.manual_seed(0)
    matrix = torch.tensor(operator.matrix(solver.spec.shape).T, dtype=torch.float32)
    positions = torch.tensor(operator.indices) if isinstance(operator, Mask) else None
    targets = torch.tensor(measurements, dtype=torch.float32).repeat_interleave(RESTARTS, 0)
    size = solver.encoder(torch.zeros(1, len(matrix)))[0].shape[1]
    latents = torch.randn(len(targets), size, requires_grad=True)
    optimizer = torch.optim.Adam([latents], SEARCH_RATE, fused=True)

    def evaluate() -> tuple[Tensor, Tensor]:
        (images,) = solver.generator(latents)
        measured = images @ matrix if positions is None else images.index_select(1, positions)
        return images, (measured - targets).square().sum(1)

    for _ in range(SEARCH_STEPS):
        optimizer.zero_grad()
        (evaluate()[1].sum() + SEARCH_PRIOR * latents.square().sum()).backward()
        optimizer.step()
    with torch.no_grad():
        images, errors = evaluate()
    best = errors.view(-1, RESTARTS).argmin(1)
    return images.view(len(best), RESTARTS, -1)[torch.arange(len(best)), best].numpy()


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result, and the milliseconds of this process's CPU time, which other processes disturb little."""
    start = time.process_time()
    return work(*arguments), 1000 * (time.process_time() - start)


def race(reconstructor: Reconstructor, operator: Operator, pixels: Pixels) -> dict[str, float]:
    """Times are for one image: alone, and as one of a batch."""
    solver, images = differentiable_solver(reconstructor, "cpu"), to_unit(pixels).reshape(len(pixels), -1)
    measurements = operator.measure(to_unit(pixels))
    prepared, preparing = timed(reconstructor.prepare, operator)
    answers = reconstructor.solve(prepared, measurements)
    searched, search_batch = timed(latent_search, solver, operator, measurements)
    search_alone = min(timed(latent_search, solver, operator, row[None])[1] for row in measurements[:2])
    batch = np.median([timed(reconstructor.solve, prepared, measurements)[1] for _ in range(5)])
    alone = np.median([timed(reconstructor.solve, prepared, row[None])[1] for row in measurements])
    return {
        "search, dB": quality(searched, images)["psnr"],
        "served, dB": quality(np.stack([answer.pixels for answer in answers]), images)["psnr"],
        "search alone, ms": search_alone,
        "served alone, ms": float(alone),
        "ratio alone": float(search_alone / alone),
        "search batched, ms": search_batch / len(pixels),
        "served batched, ms": float(batch / len(pixels)),
        "ratio batched": float(search_batch / batch),
        "new operator, ms": preparing,
    }


def fitting_shares(reconstructor: Reconstructor, pixels: Pixels) -> dict[str, float]:
    shares = {}
    for name, operator in standard_operators(reconstructor.shape).items():
        answers = reconstructor.solve(reconstructor.prepare(operator), operator.measure(to_unit(pixels)))
        shares[name] = float(np.mean([answer.fits_prior for answer in answers]))
    return shares


def print_table(title: str, rows: dict[str, dict[str, float]]) -> None:
    columns = list(next(iter(rows.values())))
    print(f"\n| {title} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{row[column]:.2f}' for column in columns)} |", flush=True)


def main(
    images: Annotated[Path, typer.Option(help="Training images for the linear estimate, and test images.")],
    model: str = "mnist",
    samples: int = 1000,
    raced: Annotated[int, typer.Option(help="Images for latent search, which is slow. 0 leaves it out.")] = 16,
    foreign: Annotated[list[Path] | None, typer.Option(help="Other images, which should not fit the prior.")] = None,
) -> None:
    reconstructor = Reconstructor(model)
    operators = standard_operators(reconstructor.shape)
    test = sample_test_images(images, reconstructor.shape, samples)
    if raced:
        print_table("Speed", {name: race(reconstructor, each, test[:raced]) for name, each in operators.items()})
    prior = linear_prior(images, reconstructor.shape, test)
    for noise in (0, NOISE):
        rows = {name: compare(reconstructor, prior, operator, noise, test) for name, operator in operators.items()}
        print_table(f"PSNR, mean gain {np.mean([row['gain'] for row in rows.values()]):.2f} dB", rows)
    if foreign:
        others = {path.name: sample_test_images(path, reconstructor.shape, 200) for path in foreign}
        print_table("Share that fits", {name: fitting_shares(reconstructor, each) for name, each in others.items()})


if __name__ == "__main__":
    typer.run(main)
