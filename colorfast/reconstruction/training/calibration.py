"""What a new bundle learns of itself on held-out images: which stages help, and how large a misfit is usual."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import numpy as np
from tqdm import tqdm

from colorfast.arrays import Floats
from colorfast.reconstruction import Reconstructor
from colorfast.reconstruction.patterns import typical_operator
from colorfast.reconstruction.spec import Family, GeneratorSpec, GridSpec, Shape, Stage

log = logging.getLogger(__name__)

CHOICES: tuple[tuple[Stage, ...], ...] = ((), ("generator",), ("generator", "refined"), get_args(Stage))
"""What may be left out. The last is least squares."""
TRIALS = ((0.1, 0.0), (0.5, 0.0), (0.25, 0.05))
"""The share of measurements, and the noise."""
HARM = 0.05
"""In dB. A stage that costs less than this may owe it to chance."""
FITTING_SHARE = 0.99
"""Of the held-out measurements, this share is said to fit the prior."""


def calibrate(
    reconstructor: Reconstructor, image_sets: Sequence[Floats], seed: int
) -> tuple[GeneratorSpec | GridSpec, dict[str, Any]]:
    """The bundle's spec, and the mean PSNR that decided it. Each set is `[count, channels, height, width]`."""
    left_out: dict[Family, tuple[Stage, ...]] = {}
    figures, misfits = {}, list[float]()
    for family in tqdm(get_args(Family), "Checking against least squares", leave=False, delay=1):
        scores = np.array(
            [row for images in image_sets for row in _trials(reconstructor, family, images, seed, misfits)]
        )
        if not len(scores):
            continue
        # What falls below least squares in any one trial is out, however good it is in the others.
        means = np.where((scores >= scores[:, -1:]).all(0), scores.mean(0), -np.inf)
        chosen = int(np.argmax(means >= means.max() - HARM))
        figures[family] = {"least_squares": scores[:, -1].mean(), "served": means[chosen]}
        if chosen:
            left_out[family] = CHOICES[chosen]
            log.warning(
                "With %s operators these stages do harm and are left out: %s", family, ", ".join(CHOICES[chosen])
            )
    # Up to 1 is what the prior expects, however well a few held-out images happened to fit.
    limit = max(float(np.quantile(misfits, FITTING_SHARE)), 1.0)
    return reconstructor.solver.spec.model_copy(update={"left_out": left_out, "misfit_limit": limit}), figures


def _trials(
    reconstructor: Reconstructor, family: Family, images: Floats, seed: int, misfits: list[float]
) -> Iterator[list[float]]:
    """For each trial, the mean PSNR of each of the `CHOICES`. The misfits that it meets are added to `misfits`."""
    shape: Shape = images.shape[1:]
    if family == "hadamard" and math.prod(shape[1:]).bit_count() > 1:
        return
    random, truth = np.random.default_rng(seed), images.reshape(len(images), -1)
    for share, noise in TRIALS:
        operator = typical_operator(family, shape, share, seed)
        prepared = reconstructor.prepare(operator, noise, shape)
        measurements = operator.measure(images) + noise * random.standard_normal((len(images), prepared.length))
        coefficients = prepared.coefficients(measurements)
        stages = [reconstructor.solver.stages(prepared.plan, coefficients, choice) for choice in CHOICES[:-1]]
        residuals = np.linalg.norm(
            operator.measure(stages[0]["generator"].reshape(images.shape)) - measurements, axis=1
        )
        misfits += ((residuals / prepared.expected_residual) ** 2).tolist()
        answers = [*(each["refined"] for each in stages), prepared.least_squares(coefficients)]
        yield [-10 * float(np.log10(np.square(answer - truth).mean(1) + 1e-6).mean()) for answer in answers]
