"""The stages after the first guess: the generator's nearest image, and its refinement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from colorfast.reconstruction.bases import Basis
from colorfast.reconstruction.spec import Shape
from colorfast.reconstruction.tensors import Array, library_of

Graph = Callable[..., Sequence[Array]]

PIXEL_VARIANCE = 0.1
"""A coefficient with much more noise than this tells little about an image."""
GENERATOR_VARIANCE = 0.01
"""Roughly the error of a generator's image, against which the latent steps weigh the noise."""
ROUND_STEPS = 2
FINAL_STEPS = 12


@dataclass(frozen=True)
class Evidence:
    """Measurements of some images. Leading dimensions broadcast, so training can give each image its own operator."""

    basis: Basis
    coefficients: Array
    """`[..., rank]`"""
    variance: Array
    """`[..., rank]`"""
    coverage: Array
    """`[..., pixels]`: `basis.coverage(trust(variance))`, which is too slow to repeat for each image."""

    def pull(self, images: Array, doubt: Array = PIXEL_VARIANCE) -> Array:
        """The change that makes images with an error of variance `doubt` agree with the measurements."""
        return self.basis.synthesise(trust(self.variance, doubt) * (self.coefficients - self.basis.analyse(images)))

    def project(self, images: Array, doubt: Array, steps: int) -> Array:
        """Approaches the x in 0 to 1 that minimises |x − images|² / doubt + Σ (coefficient's error)² / variance.

        This is accelerated ascent on the dual. Knowing that pixels are bounded matters: where most are black, it
        fixes far more of the image than the measurements alone do.
        """
        weights = trust(self.variance, doubt)
        result = images.clip(0, 1)
        # An overshoot holds a pixel at its bound, which for a pixel that was itself measured only slows the ascent.
        images = images + self.coverage * (result - images)
        dual = ahead = 0.0
        for step in range(steps):
            previous, dual = dual, weights * (ahead + self.coefficients - self.basis.analyse(result))
            ahead = dual + step / (step + 3) * (dual - previous)
            result = (images + self.basis.synthesise(ahead)).clip(0, 1)
        return result


def trust(variance: Array, doubt: Array = PIXEL_VARIANCE) -> Array:
    """The weight of a measurement with noise of `variance` against an estimate whose error has the variance `doubt`."""
    return doubt / (doubt + variance)


def generate(encoder: Graph, generator: Graph, evidence: Evidence, guess: Array, steps: int) -> Array:
    """The generator's image `[count, pixels]` for the measurements, starting from the latent of `guess`.

    The encoder nearly inverts the generator, so the difference of two codes stands in for a Gauss–Newton step. That
    needs neither a gradient nor a step size.
    """
    xp = library_of(guess)
    (latents,) = encoder(guess)
    (images,) = generator(latents)
    for _ in range(steps):
        wanted = (images + evidence.pull(images, GENERATOR_VARIANCE)).clip(0, 1)
        (codes,) = encoder(xp.concatenate([wanted, images]))
        latents = latents + codes[: len(guess)] - codes[len(guess) :]
        (images,) = generator(latents)
    return images


def refine(
    refiner: Graph,
    evidence: Evidence,
    guess: Array,
    generated: Array,
    state_shape: Shape,
    rounds: int,
    final_steps: int = FINAL_STEPS,
) -> Array:
    """Alternates the refiner with projections onto the measurements. Images are `[..., pixels]`."""
    xp = library_of(guess)
    *batch, pixels = guess.shape
    weights = trust(evidence.variance)
    noise = (weights**2 * evidence.variance).sum(-1) / (weights**2).sum(-1)
    blank = xp.zeros_like(guess)
    # The factors bring each plane to about the same size, which the network would be slow to learn.
    context = [blank + evidence.coverage, blank + 2 * noise[..., None] ** 0.25]
    images = guess
    state = xp.zeros((len(guess.reshape(-1, pixels)), *state_shape), dtype=guess.dtype, device=guess.device)
    for remaining in reversed(range(rounds)):
        planes = [2 * images - 1, 5 * (guess - images), 5 * (generated - images), 10 * evidence.pull(images), *context]
        change, doubt, state = refiner(xp.stack(planes, -2).reshape(-1, len(planes), pixels), state)
        steps = ROUND_STEPS if remaining else final_steps
        images = evidence.project(images + change.reshape(guess.shape), doubt.reshape(*batch, 1), steps)
    return images
