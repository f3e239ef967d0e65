"""The three stages for images of any size, for the server, the audit and training alike.

The networks see one plane at a time: a grey image, or the brightness or one of the two tints of a colour image.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

import numpy as np

from colorfast.reconstruction.bases import Basis
from colorfast.reconstruction.spec import GridSpec, Shape, Stage
from colorfast.reconstruction.stages import Evidence, Graph, trust
from colorfast.reconstruction.strips import in_strips
from colorfast.reconstruction.tensors import Array, library_of

STRIDE = 4
"""Pixels a side for each cell of the grid of latents, and of the refiner's coarsest map."""
MARGIN = 2
"""Pixels that the networks read beyond each edge."""
GUESS_STEPS = 32
ESTIMATE_VARIANCE = 1e-3
"""Roughly the error of an estimate, against which noise is weighed."""
MAX_GAIN = 8
FINAL_STEPS = 6
EXACT_VARIANCE = 1e-7
"""Measurements with less noise than this hold the answer even where it was clipped to 0 to 1."""
_COLOURS = np.array([[1, 1, 1], [1.5**0.5, 0, -(1.5**0.5)], [0.5**0.5, -(2**0.5), 0.5**0.5]]) / 3
"""From red, green and blue to brightness and two tints: an orthonormal matrix over √3."""


@dataclass(frozen=True)
class GridPlan:
    """What the stages need to know of one operator and noise level."""

    basis: Basis
    variance: Array
    shape: Shape
    weights: Array
    """`[rank]`: 1, or less for a coefficient that is noisier than most."""
    coverage: Array
    """`[pixels]`"""
    noise: float
    """The variance of the noise in most coefficients of a plane."""

    @classmethod
    def of(cls, basis: Basis, variance: Array, shape: Shape) -> GridPlan:
        shares = trust(variance, ESTIMATE_VARIANCE) ** 2
        noise = float((shares * variance).sum() / shares.sum())
        weights = ((ESTIMATE_VARIANCE + noise) / (ESTIMATE_VARIANCE + variance)).clip(0, 1)
        return cls(basis, variance, shape, weights, basis.coverage(weights), noise / shape[0])

    def planes(self, images: Array) -> Array:
        """`[count * channels, height, width]`, around 0, from images `[count, pixels]`."""
        return self._mixed(images - 0.5, _COLOURS).reshape(-1, *self.shape[1:])

    def images(self, planes: Array) -> Array:
        return self._mixed(planes, 3 * _COLOURS.T).reshape(-1, math.prod(self.shape)) + 0.5

    def plane_coverage(self) -> Array:
        return self._mixed(self.coverage, 3 * _COLOURS**2).reshape(self.shape)

    def pull(self, planes: Array, coefficients: Array) -> Array:
        """The least change that makes the planes agree with the measurements, noise and all."""
        change = self.basis.synthesise(self.weights * (coefficients - self.basis.analyse(self.images(planes))))
        return self._mixed(change, _COLOURS).reshape(planes.shape)

    def agree(self, planes: Array, coefficients: Array) -> Array:
        return planes + trust(self.noise, ESTIMATE_VARIANCE) * self.pull(planes, coefficients)

    def _mixed(self, values: Array, matrix: Array) -> Array:
        if self.shape[0] == 1:
            return values
        matrix = library_of(values).asarray(matrix, dtype=values.dtype, device=values.device)
        return matrix @ values.reshape(-1, 3, math.prod(self.shape[1:]))


@dataclass(frozen=True)
class Progress:
    """What one round of the refiner hands to the next."""

    planes: Array
    pull: Array
    """What the measurements asked of the round's proposal."""
    correction: Array
    """What was then done to that proposal."""
    state: Array

    @classmethod
    def start(cls, plan: GridPlan, coefficients: Array, proposal: Array, state_channels: int) -> Progress:
        pull = plan.pull(proposal, coefficients)
        correction = trust(plan.noise, ESTIMATE_VARIANCE) * pull
        cells = (2 * math.ceil(side / STRIDE) for side in plan.shape[1:])
        state = library_of(pull).zeros((len(pull), state_channels, *cells), dtype=pull.dtype, device=pull.device)
        return cls(proposal + correction, pull, correction, state)


@dataclass(frozen=True)
class GridSolver:
    spec: GridSpec
    encoder: Graph
    generator: Graph
    refiner: Graph

    def plan(self, basis: Basis, variance: Array, shape: Shape) -> GridPlan:
        return GridPlan.of(basis, variance, shape)

    def expected_energy(self, forward: Callable[[Array], Array], shape: Shape) -> float:
        """The expected squared norm of the measurements of the generator's error, taken to be white noise."""
        probes = np.random.default_rng(0).standard_normal((max(2**12 // math.prod(shape), 1), *shape))
        return ESTIMATE_VARIANCE * float(np.square(forward(probes)).sum(1).mean())

    def stages(self, plan: GridPlan, coefficients: Array, left_out: Collection[Stage] = ()) -> dict[str, Array]:
        """The images `[count, pixels]` after each stage. Those under `refined` are the answer."""
        guessed = guess(plan, coefficients)
        generated = generate(self.encoder, self.generator, plan, coefficients, guessed, self.spec.latent_steps)
        planes = guessed if "generator" in left_out else generated
        start = partial(Progress.start, plan, coefficients, planes, self.spec.state_channels)
        rounds = 0 if "refined" in left_out else self.spec.rounds
        # The refiner errs differently on an image that is upside down, so the mean of the two is better than either.
        views = (refine(self.refiner, plan, coefficients, start(), rounds, turned).planes for turned in (False, True))
        planes = sum(views) / 2
        evidence = Evidence(plan.basis, coefficients, plan.variance, plan.coverage)
        return {
            "guess": plan.images(guessed).clip(0, 1),
            "generator": plan.images(generated).clip(0, 1),
            "refined": evidence.project(plan.images(planes), EXACT_VARIANCE, FINAL_STEPS),
        }


def guess(plan: GridPlan, coefficients: Array) -> Array:
    """Smooth planes that agree with the measurements: blurring and agreeing in turn, with momentum."""
    xp = library_of(coefficients)
    # From the flat image that fits best. With very few measurements the steps would be slow to find its level.
    ones = xp.ones_like(plan.coverage)
    flat = plan.basis.analyse(ones)
    levels = (coefficients - flat / 2) @ (plan.weights * flat) / (plan.weights @ flat**2 + 1)
    planes = plan.planes(0.5 + levels[:, None] * ones)
    ahead = planes
    for step in range(GUESS_STEPS):
        previous, planes = planes, plan.agree(_blurred(ahead), coefficients)
        ahead = planes + step / (step + 5) * (planes - previous)
    return planes


def generate(encoder: Graph, generator: Graph, plan: GridPlan, coefficients: Array, planes: Array, steps: int) -> Array:
    """The generator's planes for the latents of `planes`, and then of its own planes, made to agree."""
    _, height, width = plan.shape
    for step in range(steps):
        wanted = plan.agree(planes, coefficients) if step else planes
        latents = in_strips(encoder, _padded(wanted[:, None] + 0.5, 0).clip(0, 1))
        (pictures,) = in_strips(generator, *latents, cell=STRIDE)
        planes = pictures[:, 0, :height, :width] - 0.5
    return planes


def refine(
    refiner: Graph, plan: GridPlan, coefficients: Array, progress: Progress, rounds: int, upside_down: bool = False
) -> Progress:
    """Each round proposes planes, and says where it doubts them. Three steps then make them agree.

    The least change that agrees spreads itself over all the pixels that a measurement sees. The first two steps put it
    where the doubt is, which is mostly at edges. Only the network sees the planes `upside_down`.
    """
    xp, (_, height, width) = library_of(coefficients), plan.shape
    coverage = xp.concatenate([plan.plane_coverage()] * len(coefficients))
    # The factors bring each input to about the same size, which the network would be slow to learn.
    context = [2 * coverage**0.5 - 1, xp.zeros_like(coverage) + 2 * min(plan.noise, 1) ** 0.25]

    def turned(maps: Array) -> Array:
        return xp.flip(maps, (2, 3)) if upside_down else maps

    for _ in range(rounds):
        inputs = [6 * progress.planes, 40 * progress.pull, 20 * progress.correction, *context]
        outputs, state = in_strips(refiner, _padded(turned(xp.stack(inputs, 1)), MARGIN), progress.state, margin=MARGIN)
        change, first, second, deviation = turned(outputs[:, :, :height, :width]).swapaxes(0, 1)
        proposal = progress.planes + (change - 0.5)
        belief = trust(plan.noise, 0.1 * deviation**2 + 1e-6)
        pull = plan.pull(proposal, coefficients)
        planes = proposal + MAX_GAIN * belief * first * pull
        planes = planes + MAX_GAIN * belief * second * plan.pull(planes, coefficients)
        planes = planes + belief * plan.pull(planes, coefficients)
        progress = Progress(planes, pull, planes - proposal, state)
    return progress


def _blurred(planes: Array) -> Array:
    xp = library_of(planes)
    tall = xp.concatenate([planes[:, :1], planes, planes[:, -1:]], 1)
    planes = tall[:, :-2] + tall[:, 2:] + 2 * planes
    wide = xp.concatenate([planes[..., :1], planes, planes[..., -1:]], 2)
    return (wide[..., :-2] + wide[..., 2:] + 2 * planes) / 16


def _padded(maps: Array, margin: int) -> Array:
    """With the edges repeated, up to a multiple of the stride and then by `margin` all round."""
    xp, (below, right) = library_of(maps), (margin + -side % STRIDE for side in maps.shape[2:])
    maps = xp.concatenate([maps[:, :, :1]] * margin + [maps] + [maps[:, :, -1:]] * below, 2)
    return xp.concatenate([maps[..., :1]] * margin + [maps] + [maps[..., -1:]] * right, 3)
