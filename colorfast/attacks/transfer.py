"""The paper's attacks, made by Foolbox against the undefended model."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch

from colorfast.arrays import Floats, Ints
from colorfast.attacks.scoreboard import ball, chunks
from colorfast.defense.pipeline import Pipeline

# Foolbox imports a SciPy module by its deprecated name.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from foolbox.attacks.base import Attack, FixedEpsilonAttack
    from foolbox.attacks.basic_iterative_method import LinfBasicIterativeAttack
    from foolbox.attacks.carlini_wagner import L2CarliniWagnerAttack
    from foolbox.attacks.fast_gradient_method import LinfFastGradientAttack
    from foolbox.attacks.mi_fgsm import LinfMomentumIterativeFastGradientMethod
    from foolbox.attacks.projected_gradient_descent import LinfProjectedGradientDescentAttack
    from foolbox.attacks.saltandpepper import SaltAndPepperNoiseAttack
    from foolbox.criteria import Misclassification
    from foolbox.models.pytorch import PyTorchModel

CONFIDENCE = 1.0
"""C&W's lead for the wrong class. With none, its images sit so near the boundary that an int8 front undoes them."""


@dataclass(frozen=True)
class TransferAttack:
    settings: str
    method: Attack

    @property
    def bounded(self) -> bool:
        """Whether it keeps to an L∞ radius. The others look for the smallest change in L2, of any size."""
        return isinstance(self.method, FixedEpsilonAttack)


def transfer_attacks(steps: int, constant: float = 1.0, rounds: int = 3) -> dict[str, TransferAttack]:
    """`constant` is C&W's first weight of the misclassification loss, and `rounds` those of its search for a better."""
    short, long, noises = max(steps // 5, 3), max(2 * steps // 5, 5), 4 * steps
    return {
        "FGSM": TransferAttack("1 step", LinfFastGradientAttack()),
        "BIM": TransferAttack(f"{short} steps", LinfBasicIterativeAttack(rel_stepsize=2 / short, steps=short)),
        "PGD": TransferAttack(f"{long} steps", LinfProjectedGradientDescentAttack(rel_stepsize=2.5 / long, steps=long)),
        "MIM": TransferAttack(
            f"{short} steps", LinfMomentumIterativeFastGradientMethod(rel_stepsize=2 / short, steps=short)
        ),
        "C&W L2": TransferAttack(
            f"{rounds} × {2 * steps} steps from c = {constant:g}",
            # Black and white pixels lie far out in the attack's tanh space, and small steps would never move them.
            L2CarliniWagnerAttack(
                rounds, 2 * steps, stepsize=0.2, confidence=CONFIDENCE, initial_const=constant, abort_early=False
            ),
        ),
        "Salt and pepper": TransferAttack(f"{noises} draws", SaltAndPepperNoiseAttack(steps=noises)),
    }


class _Undefended(torch.nn.Module):
    def __init__(self, differentiable: Pipeline) -> None:
        super().__init__()
        self.forward = differentiable.logits


def craft(
    differentiable: Pipeline, attack: TransferAttack, images: Floats, labels: Ints, epsilon: float, seed: int = 0
) -> Floats:
    """An adversarial image for each image. Where an unbounded attack finds none, that is the image itself."""
    device, put = differentiable.runtime.device, differentiable.runtime.put
    model = PyTorchModel(_Undefended(differentiable).eval(), (0, 1), device)
    radius = {"epsilon": epsilon} if attack.bounded else {}
    result = images.copy()
    # Foolbox draws from PyTorch's global generator, which belongs to the caller.
    with torch.random.fork_rng([] if device == "cpu" else None):
        torch.manual_seed(seed)
        for rows in chunks(np.arange(len(images)), images):
            criterion = Misclassification(put(labels[rows]))
            found = attack.method.run(model, put(images[rows]), criterion, **radius)  # type: ignore[attr-defined]
            # C&W answers with a black image where it fails.
            usable = (found.isfinite().flatten(1).all(1) & (found.flatten(1).any(1) | attack.bounded)).cpu().numpy()
            result[rows[usable]] = found.detach().cpu().numpy()[usable]
    return result.clip(*ball(images, epsilon)) if attack.bounded else result.clip(0, 1)
