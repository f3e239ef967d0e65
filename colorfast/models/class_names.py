"""The class names that exporters write into an ONNX file's metadata."""

import ast
import json
import logging
import re
from contextlib import suppress

import onnx
from pydantic import ConfigDict, TypeAdapter

from colorfast.models.graph import LABELS_PROPERTY

log = logging.getLogger(__name__)

_KEYS = (LABELS_PROPERTY, "names", "id2label", "class_names", "class_labels", "classes", "labels", "class_to_idx")
_LIST, _BY_NUMBER, _BY_NAME = (
    TypeAdapter(list[str], config=ConfigDict(coerce_numbers_to_str=True)),
    TypeAdapter(dict[int, str]),
    TypeAdapter(dict[str, int]),
)


def class_names(model: onnx.ModelProto) -> dict[int, str]:
    """By output. They may be a list or a map, in JSON or as Python prints it, or names between commas or on lines."""
    entries = {entry.key.lower(): entry.value.strip() for entry in model.metadata_props}
    for key in filter(entries.get, _KEYS):
        if names := _parsed(entries[key]):
            return names
        log.warning("Passing over the model's metadata %r, which does not list class names", key)
    return {}


def _parsed(text: str) -> dict[int, str]:
    if not text.startswith(("[", "{", "(")):
        names = re.split(r"\s*\n\s*" if "\n" in text else r"\s*,\s*", text)
        return dict(enumerate(names)) if len(names) > 1 else {}
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(text)
            if not isinstance(value, dict):
                return dict(enumerate(_LIST.validate_python(value)))
            if all(isinstance(name, str) for name in value.values()):
                return _BY_NUMBER.validate_python(value)
            return {number: name for name, number in _BY_NAME.validate_python(value).items()}
    return {}
