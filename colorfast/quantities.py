"""Numbers as people type them."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field


def fraction(value: Any) -> Any:
    """Text such as "8/255" as a number. Anything else is left to the field's own type."""
    match = re.fullmatch(r"\s*([\d.]{1,20})\s*/\s*([1-9][\d.]{0,20})\s*", value) if isinstance(value, str) else None
    return float(match[1]) / float(match[2]) if match else value


Radius = Annotated[Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)] | Literal["max"], BeforeValidator(fraction)]
"""What to certify: a radius on the pixels' own scale, or the largest that can be proven."""
