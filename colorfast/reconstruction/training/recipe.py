"""What a user may choose in training a generator."""

import dataclasses
import math
from dataclasses import dataclass

from colorfast.errors import InvalidInputError
from colorfast.reconstruction.spec import Architecture, Hardening
from colorfast.reconstruction.training.hardening import DEFAULT_LAMBDAS


@dataclass(frozen=True)
class GeneratorRecipe:
    network: Architecture | None = None
    """By default `grid` for large images, and otherwise `wide` for grey ones and `convolutional` for colour."""
    size: int | None = None
    hardening: Hardening = "attack"
    weights: tuple[float, ...] = ()
    sampling: float = 1.0
    epochs: int | None = None
    hardening_epochs: int | None = None
    refiner_steps: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.sampling <= 1:
            raise InvalidInputError(f"the sampling rate must be above 0 and at most 1, not {self.sampling}")
        if not all(0 < weight < math.inf for weight in self.weights):
            raise InvalidInputError(f"each lambda must be a positive number, not {list(self.weights)}")
        if any(count is not None and count < 1 for count in (self.epochs, self.hardening_epochs, self.refiner_steps)):
            raise InvalidInputError("the numbers of epochs and steps must be at least 1")
        if self.network == "grid" and self.size:
            raise InvalidInputError("the grid network takes any size; leave out --size, or choose another --network")
        if self.network == "grid" and self.hardening == "regularisers":
            raise InvalidInputError("the regularisers are for networks of one size; give a --size, or harden by attack")

    def lengths(self) -> tuple[int, int, int]:
        """The epochs of the warm start and of hardening, and the refiner's steps."""
        warm, hardening, steps = (8, 3, 4800) if self.network == "grid" else (40, 10, 1000)
        return self.epochs or warm, self.hardening_epochs or hardening, self.refiner_steps or steps

    def for_network(self, network: Architecture) -> GeneratorRecipe:
        """With every default filled in."""
        weights = self.weights or ((0.1,) if network == "grid" else DEFAULT_LAMBDAS[self.hardening])
        recipe = dataclasses.replace(self, network=network, weights=weights)
        warm, hardening, steps = recipe.lengths()
        return dataclasses.replace(recipe, epochs=warm, hardening_epochs=hardening, refiner_steps=steps)
