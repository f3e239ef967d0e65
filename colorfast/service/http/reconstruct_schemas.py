"""The shapes of requests and answers for reconstruction."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from colorfast.reconstruction.spec import Shape, parse_shape
from colorfast.service.http.schemas import EXAMPLE_DIGEST, Classification


class ReconstructOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    model: str | None = Field(default=None, description="By default, the first generator.", examples=["mnist"])
    operator: str | None = Field(default=None, description="The id of a registered operator.")
    noise: float = Field(default=0.0, ge=0, description="The standard deviation of each measurement's error.")
    shape: Annotated[Shape, BeforeValidator(parse_shape), WithJsonSchema({"type": "string"})] | None = Field(
        default=None, description="Channels, height and width, as 1,256,256, for a generator of any size."
    )
    format: Literal["json", "png", "npy"] = Field(
        default="json", description="With many vectors, each PNG comes as base64, and one .npy holds them all."
    )
    classify: bool = Field(default=False, description="Also classify the reconstruction, defended.")
    classifier: str | None = Field(
        default=None, description="By default, the one named as the generator, or else the first."
    )


class ReconstructedImage(BaseModel):
    pixels: list[float] | None = Field(
        default=None,
        description="Flat, in the order of `shape`, from 0 to 1. A large answer that has `png` leaves them out.",
        examples=[[0.0, 0.98]],
    )
    shape: list[int] = Field(description="Channels, height, width.", examples=[[1, 28, 28]])
    residual: float = Field(description="The distance between the measurements and those of `pixels`.")
    stages: dict[str, float] = Field(description="The residual after each stage.")
    misfit: float
    fits_prior: bool = Field(description="False if the measurements are unlike those of the generator's images.")
    model: str
    bundle: str
    png: str | None = None
    classification: Classification | None = None


class ReconstructedImages(BaseModel):
    results: list[ReconstructedImage]


class Registered(BaseModel):
    kind: Literal["registered"] = "registered"
    id: str = Field(examples=[EXAMPLE_DIGEST[:32]])


class Registration(Registered):
    shared: bool = Field(description="Whether it reached Redis, where other replicas find it.")
