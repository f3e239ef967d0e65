"""What a user can say about an audit."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from colorfast.models.device import Device
from colorfast.quantities import fraction

Percentage = Annotated[float, Field(ge=0, le=100)]
Count = Annotated[int, Field(ge=1)]


class AuditOptions(BaseModel):
    """docs/audit.md explains each option. `None` leaves a choice to the audit."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    samples: Count | None = None
    attacked: Count | None = None
    through_model: Count | None = None
    steps: Count | None = None
    queries: Count | None = None
    rivals: Count | None = None
    epsilon: Annotated[float, Field(gt=0, le=1), BeforeValidator(fraction)] | None = None
    min_worst_case: Percentage | None = None
    min_transferred: Percentage | None = None
    labels: Path | None = None
    foreign: Path | None = None
    features: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    device: Device = "auto"
