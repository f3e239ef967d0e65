"""Query strings, JSON and multipart bodies."""

import codecs
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

import orjson
from pydantic import BaseModel
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from colorfast.errors import InvalidInputError, TooLargeError, check_field_count, validated

MAX_JSON_VALUES = 2**22
"""Each costs tens of bytes once parsed."""
MAX_QUERY_BYTES = 2048


@dataclass
class Part:
    name: str
    filename: str | None
    data: bytes


def read_options[Schema: BaseModel](
    schema: type[Schema], query: bytes, from_body: dict[str, Any] | None = None
) -> Schema:
    """Options may come in the query or in the body. Two values for one are an error, whichever would have won."""
    if len(query) > MAX_QUERY_BYTES:
        raise InvalidInputError(f"the query string is longer than the limit of {MAX_QUERY_BYTES} bytes")
    options: Schema = _from_query(schema, query)
    if not from_body:
        return options
    check_field_count(from_body, "the body")
    more = validated(schema, from_body).model_dump(exclude_unset=True)
    for name in more.keys() & options.model_fields_set:
        if more[name] != getattr(options, name):
            raise InvalidInputError(f"{name} has one value in the query and another in the body")
    return validated(schema, options.model_dump(exclude_unset=True) | more)


@lru_cache(256)
def _from_query(schema: Any, query: bytes) -> Any:
    values: dict[str, str] = {}
    for name, value in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        if values.setdefault(name, value) != value:
            raise InvalidInputError(f"the query gives two values for {name[:40]}")
    return validated(schema, values)


def looks_like_json(body: bytes) -> bool:
    """No image starts with a brace, and `curl -d` sends JSON as a form unless it is told otherwise."""
    return body[:64].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def read_json(body: bytes, max_values: int = MAX_JSON_VALUES) -> dict[str, Any]:
    if not isinstance(value := read_json_value(body, max_values), dict):
        raise InvalidInputError("the JSON body must be an object, {...}")
    return value


def read_json_value(body: bytes, max_values: int = MAX_JSON_VALUES) -> Any:
    if body.count(b",") + body.count(b"[") + body.count(b"{") > max_values:
        raise TooLargeError(f"the JSON has more than the limit of {max_values:,} values")
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        special = any(word in error.doc[max(error.pos - 1, 0) : error.pos + 9] for word in ("NaN", "Infinity"))
        reason = f"NaN and Infinity are not allowed, and one is at character {error.pos}" if special else error
        raise InvalidInputError(f"the body is not valid JSON: {reason}") from error


def read_multipart(body: bytes, content_type: str, max_parts: int) -> list[Part]:
    parts, header, chunks, ended = list[Part](), [b"", b""], list[bytes](), list[bool]()

    def on_part_begin() -> None:
        if len(parts) == max_parts:
            raise TooLargeError(f"the form has more than the limit of {max_parts} parts")
        parts.append(Part("", None, b""))

    def on_header_field(data: bytes, start: int, end: int) -> None:
        header[0] += data[start:end]

    def on_header_value(data: bytes, start: int, end: int) -> None:
        header[1] += data[start:end]

    def on_header_end() -> None:
        if header[0].lower() == b"content-disposition":
            fields = {
                name: value.decode(errors="replace") for name, value in parse_options_header(header[1])[1].items()
            }
            parts[-1].name, parts[-1].filename = fields.get(b"name", ""), fields.get(b"filename")
        header[:] = b"", b""

    def on_part_end() -> None:
        parts[-1].data = b"".join(chunks)
        chunks.clear()

    try:
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise InvalidInputError("the multipart Content-Type has no boundary; let your HTTP client set that header")
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": on_part_begin,
                "on_header_field": on_header_field,
                "on_header_value": on_header_value,
                "on_header_end": on_header_end,
                "on_part_data": lambda data, start, end: chunks.append(data[start:end]),
                "on_part_end": on_part_end,
                "on_end": lambda: ended.append(True),
            },
        )
        parser.write(body)
    except (FormParserError, ValueError) as error:
        raise InvalidInputError(f"the multipart body is not valid: {error}") from error
    if not ended:
        raise InvalidInputError("the multipart body is cut off: its closing boundary is missing")
    return parts


def form_options(parts: list[Part], schema: type[BaseModel]) -> tuple[dict[str, Any], list[Part]]:
    """The plain fields that are options, and the other parts."""
    options, others = dict[str, Any](), []
    for part in parts:
        if part.filename is None and part.name in schema.model_fields:
            if options.setdefault(part.name, value := part.data.decode(errors="replace")) != value:
                raise InvalidInputError(f"the form gives two values for {part.name}")
        else:
            others.append(part)
    return options, others
