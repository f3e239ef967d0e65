"""What a user can say about a build. docs/building.md explains each option."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from colorfast.bundle.classifier_spec import Threat
from colorfast.errors import BuildError, explain
from colorfast.images.preprocess import Fit, Interpolation
from colorfast.models.device import Device
from colorfast.quantities import fraction


def _several(value: Any) -> Any:
    """One value, a list, or text such as "0.5,0.5,0.5", as a flat list."""
    parts = value if isinstance(value, list | tuple) else [value]
    return [piece.strip() for part in parts for piece in str(part).split(",")]


def _size(value: Any) -> Any:
    parts = _several(value.lower().replace("x", ",") if isinstance(value, str) else value)
    return parts * 2 if len(parts) == 1 else parts


def _colour(value: Any) -> Any:
    parts = _several(value)
    return parts * 3 if len(parts) == 1 else parts


Numbers = Annotated[tuple[float, ...], BeforeValidator(_several)]
Side = Annotated[int, Field(ge=1, le=4096)]
Level = Annotated[int, Field(ge=0, le=255)]


class BuildOptions(BaseModel):
    """`None` leaves a choice to the model's own configuration, or to the build."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    layers: Annotated[tuple[str, ...], BeforeValidator(_several)] = ()
    key: Annotated[str, BeforeValidator(str)] | None = None
    epsilon: Annotated[float, Field(gt=0, lt=0.5), BeforeValidator(fraction)] | None = None
    threat: Threat = "white-box"
    labels: Path | None = None
    output: Annotated[str, BeforeValidator(str)] | None = None
    references: Annotated[int, Field(ge=1)] | Literal["all"] | None = None
    max_accuracy_loss: Annotated[float, Field(ge=0, le=100)] = 10.0
    min_accuracy: Annotated[float, Field(ge=0, le=100)] | None = None
    int8: bool = True
    device: Device = "auto"

    size: Annotated[tuple[Side, Side], BeforeValidator(_size)] | None = None
    fit: Fit | None = None
    crop_fraction: Annotated[float, Field(gt=0, le=1), BeforeValidator(fraction)] | None = None
    interpolation: Interpolation | None = None
    background: Annotated[tuple[Level, Level, Level], BeforeValidator(_colour)] | None = None
    padding: Annotated[int, Field(ge=0)] = 0
    invert: bool | None = None
    bgr: bool | None = None
    scale: Annotated[float, Field(gt=0)] | None = None
    mean: Numbers | None = None
    std: Numbers | None = None

    guide: Path | None = None
    backbone: Annotated[str, BeforeValidator(str)] | None = None
    guide_settings: dict[str, Any] = {}
    margin: Annotated[float, Field(ge=0)] | None = None
    key_mean: Numbers | None = None
    key_std: Numbers | None = None

    def given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def parse_options(options: dict[str, Any]) -> BuildOptions:
    try:
        return BuildOptions(**options)
    except ValidationError as error:
        raise BuildError(f"an option is not valid: {explain(error)}") from error
