"""Train the refiner for any size through the very stages that serve it.

A problem stays in a pool for three steps, and each step goes on for four rounds from where the last one ended. So the
refiner learns to improve for twelve rounds, at the price of four for each update.
"""

import dataclasses
import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from colorfast.muon import Muon
from colorfast.reconstruction.grid_solver import Progress, generate, guess, refine
from colorfast.reconstruction.stages import Graph
from colorfast.reconstruction.training.grid_networks import WIDTH, GridRefiner
from colorfast.reconstruction.training.grid_problems import Problem, Problems
from colorfast.reconstruction.training.networks import Autoencoder
from colorfast.training_loop import Schedule, fit

LATENT_STEPS = 2
STEP_ROUNDS = 4
VISITS = 3
PLANES = {"cpu": 6, "cuda": 96}
"""In one step. A GPU waits on Python, so many cost it no more than a few."""
POOL = 8
EPOCH_STEPS = 10 * VISITS * POOL
WITHOUT_GENERATOR = 0.25
"""The share of problems that start from the guess, so that the generator can be left out where it does harm."""
ERROR_FLOOR = 2e-5
MUON_RATE, ADAM_RATE = 2e-3, 1e-3


def train_grid_refiner(
    model: Autoencoder, problems: Problems, steps: int, seed: int, half: bool, checkpoint: Path | None = None
) -> tuple[GridRefiner, list[float]]:
    """Also gives each epoch's mean PSNR. With `half`, the convolutions are in bfloat16."""
    torch.manual_seed(seed)
    device = next(model.parameters()).device
    refiner = GridRefiner().to(device)
    epochs = math.ceil(steps / EPOCH_STEPS)
    epoch_steps = steps // epochs
    pool: dict[int, tuple[Problem, Progress]] = {}

    def graph(module: torch.nn.Module) -> Graph:
        def run(*inputs: Tensor) -> list[Tensor]:
            with torch.autocast(device.type, torch.bfloat16, enabled=half):
                outputs = module(*inputs)
            return list(outputs) if isinstance(outputs, tuple) else [outputs.float()]

        return run

    encoder, generator, rounds = graph(model.eval().encoder[1:-1]), graph(model.generator[1:-1]), graph(refiner)

    @torch.no_grad()
    def begin(random: np.random.Generator) -> tuple[Problem, Progress]:
        problem = problems.draw(PLANES[device.type], random)
        plan, coefficients = problem.plan, problem.coefficients
        latent_steps = LATENT_STEPS * (random.random() > WITHOUT_GENERATOR)
        planes = generate(encoder, generator, plan, coefficients, guess(plan, coefficients), latent_steps)
        progress = Progress.start(plan, coefficients, planes, WIDTH)
        state = progress.state.contiguous(memory_format=torch.channels_last)
        return problem, dataclasses.replace(progress, state=state)

    def loss(_: Tensor, done: Tensor) -> Tensor:
        step = int(float(done) * epochs * epoch_steps)
        # Places are renewed in turn, and all at the start of an epoch, which is where a stopped run goes on from.
        visit, place = divmod(step % epoch_steps, POOL)
        if visit == 0 or (visit + place) % VISITS == 0:
            pool[place] = begin(np.random.default_rng([seed, step]))
        problem, progress = pool[place]
        progress = refine(rounds, problem.plan, problem.coefficients, progress, STEP_ROUNDS)
        pool[place] = problem, Progress(*(part.detach() for part in vars(progress).values()))
        errors = (progress.planes - problem.truth).reshape(len(problem.coefficients), -1).square().mean(1)
        # In decibels, so that every operator counts alike. The mean keeps flat patches from counting the most.
        return 10 * torch.log10((errors + errors.mean()) / 2 + ERROR_FLOOR).mean()

    inner = [weight for name, weight in refiner.named_parameters() if weight.ndim == 4 and name != "write.weight"]
    muon = Muon(dict.fromkeys(inner, MUON_RATE), momentum=0.95, weight_decay=0.05)
    schedule = Schedule(epochs, 1, ADAM_RATE, weight_decay=0.01, gradient_limit=10, seed=seed, replayed=False)
    history = fit(refiner, loss, epoch_steps, schedule, "Training the refiner", checkpoint, optimizer=muon)
    return refiner, [-value for value in history]
