"""Train the generator of a bundle, and choose its λ."""

import logging
from typing import Any

from colorfast.reconstruction.spec import Architecture, Shape
from colorfast.reconstruction.training.hardening import Trainer, best_hardened
from colorfast.reconstruction.training.networks import Autoencoder
from colorfast.reconstruction.training.recipe import GeneratorRecipe
from colorfast.reconstruction.training.risk import measure_risks, sampling_mask

log = logging.getLogger(__name__)


def harden(
    trainer: Trainer, network: Architecture, shape: Shape, recipe: GeneratorRecipe
) -> tuple[Autoencoder, dict[str, Any]]:
    """The best hardened autoencoder, and the held-out figures that chose it."""
    warm_epochs, epochs, _ = recipe.lengths()
    start = trainer.warm_start(network, shape, warm_epochs)
    mask = sampling_mask(trainer.images, recipe.sampling, recipe.seed)
    sweep = trainer.sweep(start, mask, recipe.hardening, recipe.weights, epochs)
    plain, best = sweep[0], best_hardened(sweep)
    if best.total >= plain.total:
        log.warning("No lambda did better than plain training; try others with --lambda, or more --hardening-epochs")
    thorough = network != "grid"  # Its Jacobians are large.
    return best.autoencoder, {
        "lambda": best.weight,
        "sweep": [{"lambda": tuned.weight, **tuned.curve[-1]} for tuned in sweep],
        "plain": measure_risks(trainer.held_out_fit(plain.autoencoder, mask), thorough=thorough),
        "hardened": measure_risks(trainer.held_out_fit(best.autoencoder, mask), thorough=thorough),
    }
