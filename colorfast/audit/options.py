"""What a user can say about an audit, and how much work it does by default."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from colorfast.models.device import Device

Count = Annotated[int, Field(ge=1)]


class AuditOptions(BaseModel):
    """docs/audit.md explains each option. `None` leaves a choice to the audit."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    samples: Count | None = None
    attacked: Count | None = None
    steps: Count | None = None
    queries: Count | None = None
    rivals: Count | None = None
    epsilon: Annotated[float, Field(gt=0, le=1)] | None = None
    labels: Path | None = None
    foreign: Path | None = None
    features: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    device: Device = "auto"


@dataclass(frozen=True)
class Effort:
    samples: int = 10_000
    """Images that are classified and certified."""
    attacked: int = 1000
    """Of those, the images that the worst case is over."""
    steps: int = 50
    queries: int = 1000
    rivals: int = 4

    @property
    def few(self) -> int:
        """Images for the costly attacks, and certified images that are attacked all the same."""
        return min(max(self.attacked // 10, 4), self.attacked)

    @classmethod
    def plan(cls, cost: float, options: AuditOptions) -> Self:
        """`cost` is one image's, in multiples of a small digit model's."""
        full, cost = cls(), max(cost, 1)
        scaled = cls(
            samples=max(round(full.samples / cost**0.6), 200),
            attacked=max(round(full.attacked / cost**0.65), 16),
            steps=max(round(full.steps / cost**0.25), 10),
            queries=max(round(full.queries / cost**0.5), 30),
            rivals=max(round(full.rivals / cost**0.2), 1),
        )
        effort = replace(scaled, **options.model_dump(include=set(asdict(full)), exclude_none=True))
        if options.samples is None:
            effort = replace(effort, samples=max(effort.samples, effort.attacked))
        return effort
