"""What a generator bundle holds."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Shape = tuple[int, int, int]
Architecture = Literal["wide", "dense", "convolutional"]
Hardening = Literal["attack", "regularisers"]

ENCODER = "encoder.onnx"
GENERATOR = "generator.onnx"
REFINER = "refiner.onnx"
MIXTURE = "mixture.npz"


class GeneratorSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    shape: Shape
    """Channels, height and width."""
    state_shape: Shape
    """Of the refiner's memory between rounds."""
    latent_steps: int
    rounds: int
    """Of the refiner. With none, the first guess is the answer."""
    misfit_limit: float
    """Measurements whose misfit is above this do not fit the prior."""
