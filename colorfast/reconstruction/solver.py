"""The three stages in order, for the server, the audit and training alike."""

from dataclasses import dataclass

from colorfast.reconstruction.mixture import Mixture, Posterior
from colorfast.reconstruction.sensing import Basis
from colorfast.reconstruction.spec import GeneratorSpec
from colorfast.reconstruction.stages import Evidence, Graph, generate, refine, trust
from colorfast.reconstruction.tensors import Array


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

    def plan(self, basis: Basis, variance: Array) -> Plan:
        return Plan(basis, variance, basis.coverage(trust(variance)), self.mixture.given(basis, variance))

    def start(self, plan: Plan, coefficients: Array) -> tuple[Array, Array]:
        """The first guess and the generator's image, each `[count, pixels]`."""
        guess = self.mixture.guess(plan.posterior, plan.basis, coefficients).clip(0, 1)
        return guess, generate(self.encoder, self.generator, plan.evidence(coefficients), guess, self.spec.latent_steps)

    def stages(self, plan: Plan, coefficients: Array) -> dict[str, Array]:
        """The images `[count, pixels]` after each stage. Those under `refined` are the answer."""
        guess, generated = self.start(plan, coefficients)
        evidence = plan.evidence(coefficients)
        refined = refine(self.refiner, evidence, guess, generated, self.spec.state_shape, self.spec.rounds)
        return {"guess": guess, "generator": generated, "refined": refined}
