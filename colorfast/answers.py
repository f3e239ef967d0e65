"""What can be asked of a classifier, and what it answers. docs/api.md explains each field."""

from dataclasses import dataclass
from typing import Annotated, Any, Self, TypedDict

from pydantic import BaseModel, ConfigDict, Field, model_validator

from colorfast.bundle.classifier_spec import Threat
from colorfast.quantities import Radius

MAX_TOP = 1000


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    defended: bool = True
    epsilon: Radius | None = Field(
        default=None, description="The radius to certify, such as 0.1 or 8/255, or max. By default, the bundle's."
    )
    top: Annotated[int, Field(ge=1, le=MAX_TOP)] | None = Field(default=None, description="Add this many scores.")
    explain: bool = Field(default=False, description="Add the model's own label, the shortlist and the flags' scores.")
    flags: bool = Field(default=True, description="False leaves the flags null, and is much faster.")

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        if self.explain and not (self.defended and self.flags):
            raise ValueError("explain describes the defense and its flags, so neither can be turned off with it")
        return self


class Ranked(TypedDict):
    label: str
    class_id: int
    score: float


class Measured(TypedDict):
    """A flag is raised by a score above its threshold, or by one that is not a number, which is null here."""

    score: float | None
    threshold: float


class Explanation(TypedDict):
    model_label: str
    shortlist: list[str]
    suspicious: Measured
    unfamiliar: Measured
    outside_references: Measured
    faint: Measured
    """Raises `unfamiliar` too. The score is 1 less the picture's contrast."""


@dataclass(frozen=True)
class Answer:
    """The flags are `None` on an undefended answer, and where they were not asked for."""

    label: str
    class_id: int
    defended: bool
    certified_epsilon: float
    threat: Threat
    model: str
    bundle: str
    suspicious: bool | None = None
    unfamiliar: bool | None = None
    outside_references: bool | None = None
    top: list[Ranked] | None = None
    explanation: Explanation | None = None

    def to_dict(self) -> dict[str, Any]:
        """Without `top` and `explanation` unless they were asked for."""
        fields = dict(vars(self))
        for name in ("top", "explanation"):
            if fields[name] is None:
                del fields[name]
        return fields
