"""Errors that a user can act on. Each carries the HTTP status that the server answers it with."""

from collections.abc import Sized
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import BaseModel

MAX_FIELDS = 32


def explain(invalid: Any) -> str:
    """A pydantic or FastAPI validation error in one line: the first few fields at fault, without their values."""
    problems = invalid.errors()[:3]
    return "; ".join(f"{'.'.join(map(str, problem['loc'])) or 'input'}: {problem['msg']}" for problem in problems)


def validated[Schema: BaseModel](schema: type[Schema], value: Any) -> Schema:
    try:
        return schema.model_validate(value)
    except ValueError as error:  # pydantic's own error is one.
        raise InvalidInputError(explain(error)) from error


def check_field_count(fields: Sized, name: str) -> None:
    """Comes before a model that forbids unknown fields, since pydantic would make an error for every one."""
    if len(fields) > MAX_FIELDS:
        raise TooLargeError(f"{name} has {len(fields):,} fields, and the limit is {MAX_FIELDS}")


class ColorfastError(Exception):
    """The message says what was wrong and what to do."""

    status = 400


class InvalidInputError(ColorfastError):
    """A request, an image, a data set or an option cannot be used."""


class NotFoundError(ColorfastError):
    status = 404


class TooLargeError(ColorfastError):
    status = 413


class UnsupportedMediaError(ColorfastError):
    status = 415


class BundleError(ColorfastError):
    """A bundle is missing, damaged or of a format that this release does not know."""

    status = 500


class BuildError(ColorfastError):
    """A build stopped rather than write a bundle that is wrong or unsafe."""


class DeviceError(ColorfastError):
    status = 500


class UnsupportedOperatorError(ColorfastError):
    """A graph uses an ONNX operator that cannot be differentiated or bounded here."""
