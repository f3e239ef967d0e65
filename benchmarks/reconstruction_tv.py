"""Total variation, the classical prior for compressed sensing, as a rival to tune and to time."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from colorfast.arrays import Floats
from colorfast.reconstruction import Prepared
from colorfast.reconstruction.audit.linear import quality

STEPS = (0.003, 0.01, 0.03, 0.1)
WEIGHTS = (0.125, 0.25, 0.5, 1)
"""As multiples of the noise's deviation."""
ITERATIONS = (12, 25, 50, 100, 200, 400)
CLOSE = 0.05
"""In dB. Of the settings this close to the best, the quickest is taken."""


@dataclass(frozen=True)
class TotalVariation:
    """Minimises ‖y − Φx‖² / 2 + weight · noise · TV(x), with isotropic TV, by Chambolle and Pock's method.

    Without noise the measurements are a constraint. The step on them is exact, through the product's own basis.
    """

    step: float
    weight: float
    iterations: int

    def __call__(self, prepared: Prepared, coefficients: Floats, noise: float) -> Floats:
        return next(itertools.islice(self.iterates(prepared, coefficients, noise), self.iterations, None)).clip(0, 1)

    def iterates(self, prepared: Prepared, coefficients: Floats, noise: float) -> Iterator[Floats]:
        basis, shape = prepared.sensing.basis, (-1, *prepared.shape[1:])
        slack = self.weight * prepared.sensing.variance / noise if noise else 0
        trust = np.float32(self.step / (self.step + slack))
        images = 0.5 + basis.synthesise(coefficients - basis.analyse(np.full_like(basis.synthesise(coefficients), 0.5)))
        ahead, dual = images.reshape(shape), np.zeros((2, *images.reshape(shape).shape), np.float32)
        while True:
            yield images
            dual[0, :, :-1] += np.diff(ahead, axis=1) / (8 * self.step)
            dual[1, :, :, :-1] += np.diff(ahead, axis=2) / (8 * self.step)
            dual /= np.maximum(np.sqrt(dual[0] ** 2 + dual[1] ** 2), 1)
            divergence = dual[0] + dual[1]
            divergence[:, 1:] -= dual[0, :, :-1]
            divergence[:, :, 1:] -= dual[1, :, :, :-1]
            previous, images = images, images + self.step * divergence.reshape(images.shape)
            images += basis.synthesise(trust * (coefficients - basis.analyse(images)))
            ahead = (2 * images - previous).reshape(shape)


def tuned(prepared: Prepared, coefficients: Floats, noise: float, truth: Floats) -> TotalVariation:
    scores = {}
    weights: Sequence[float] = WEIGHTS if noise else (0,)
    for step, weight in itertools.product(STEPS, weights):
        iterates = TotalVariation(step, weight, 0).iterates(prepared, coefficients, noise)
        for count, images in enumerate(itertools.islice(iterates, ITERATIONS[-1] + 1)):
            if count in ITERATIONS:
                scores[TotalVariation(step, weight, count)] = quality(images.clip(0, 1), truth)["psnr"]
    close = [method for method, score in scores.items() if score >= max(scores.values()) - CLOSE]
    return min(close, key=lambda method: (method.iterations, -scores[method]))
