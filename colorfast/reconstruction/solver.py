"""The three stages for images of one size, for the server, the audit and training alike."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from colorfast.reconstruction.bases import Basis
from colorfast.reconstruction.mixture import Mixture, Posterior
from colorfast.reconstruction.spec import GeneratorSpec, Shape, Stage
from colorfast.reconstruction.stages import Evidence, Graph, generate, refine, trust
from colorfast.reconstruction.tensors import Array

MISFIT_FLOOR = 1e-3
"""Added to each pixel's expected squared error, so that a speck in a corner that is always black is no misfit."""


@dataclass(frozen=True)
class Plan:
    """What the stages need to know of one operator and noise level."""

    basis: Basis
    variance: Array
    coverage: Array
    posterior: Posterior

    def evidence(self, coefficients: Array) -> Evidence:
        return Evidence(self.basis, coefficients, self.variance, self.coverage)


@dataclass(frozen=True)
class Solver:
    spec: GeneratorSpec
    mixture: Mixture
    encoder: Graph
    generator: Graph
    refiner: Graph

    def plan(self, basis: Basis, variance: Array, shape: Shape) -> Plan:
        return Plan(basis, variance, basis.coverage(trust(variance)), self.mixture.given(basis, variance))

    def expected_energy(self, forward: Callable[[Array], Array], shape: Shape) -> float:
        """The expected squared norm of the measurements of the generator's error."""
        energy, pixels = 0.0, len(self.mixture.shared)
        for start in range(0, pixels, 256):
            rows = self.mixture.shared[start : start + 256]
            axes = np.eye(len(rows), pixels, start)
            spread, single = np.split(forward(np.vstack([rows + MISFIT_FLOOR * axes, axes]).reshape(-1, *shape)), 2)
            energy += float((spread * single).sum())
        return energy

    def start(self, plan: Plan, coefficients: Array) -> tuple[Array, Array]:
        """The first guess and the generator's image, each `[count, pixels]`."""
        guess = self.mixture.guess(plan.posterior, plan.basis, coefficients).clip(0, 1)
        return guess, generate(self.encoder, self.generator, plan.evidence(coefficients), guess, self.spec.latent_steps)

    def stages(self, plan: Plan, coefficients: Array, left_out: Collection[Stage] = ()) -> dict[str, Array]:
        """The images `[count, pixels]` after each stage. Those under `refined` are the answer."""
        guess, generated = self.start(plan, coefficients)
        advice, rounds = guess if "generator" in left_out else generated, self.spec.rounds * ("refined" not in left_out)
        refined = refine(self.refiner, plan.evidence(coefficients), guess, advice, self.spec.state_shape, rounds)
        return {"guess": guess, "generator": generated, "refined": refined}
