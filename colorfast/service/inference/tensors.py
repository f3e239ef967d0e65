"""Requests and their tensors, as lists and in binary."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from colorfast.classifier import Classifier
from colorfast.errors import MAX_FIELDS, InvalidInputError, TooLargeError
from colorfast.service.base64_files import EXAMPLE_IMAGE, base64_file
from colorfast.service.engine.core import MAX_IMAGES

_DTYPES = {"FP16": "<f2", "FP32": "<f4", "FP64": "<f8", "UINT8": "u1", "INT64": "<i8", "BOOL": "?"}


Parameters = Annotated[dict[str, Any], BeforeValidator(lambda given: {} if given is None else given)]


class InputTensor(BaseModel):
    name: str
    shape: list[Annotated[int, Field(ge=1, lt=2**31)]] = Field(min_length=1, max_length=4)
    datatype: Literal["FP16", "FP32", "FP64", "UINT8", "BYTES"]
    parameters: Parameters = {}
    data: list[Any] | None = None


class RequestedOutput(BaseModel):
    name: str
    parameters: Parameters = {}


class InferenceRequest(BaseModel):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"inputs": [{"name": "images", "shape": [1], "datatype": "BYTES", "data": [EXAMPLE_IMAGE]}]}]
        }
    )

    id: str | None = None
    parameters: Parameters = {}
    inputs: list[InputTensor] = Field(min_length=1, max_length=1)
    outputs: list[RequestedOutput] | None = Field(default=None, max_length=MAX_FIELDS)


def read_images(tensor: InputTensor, binary: bytes, classifier: Classifier) -> list[Any]:
    """Image files for BYTES, and otherwise preprocessed pixels."""
    count, shape = tensor.shape[0], classifier.spec.preprocessing.shape
    if count > MAX_IMAGES:
        raise TooLargeError(f"the tensor holds {count} images, and the limit is {MAX_IMAGES}")
    if not isinstance(declared := tensor.parameters.get("binary_data_size", 0), int | float):
        raise InvalidInputError("binary_data_size must be a number of bytes")
    if declared != len(binary):
        raise InvalidInputError(f"binary_data_size is {declared}, and {len(binary)} bytes follow the JSON")
    if bool(binary) == (tensor.data is not None):
        raise InvalidInputError("the input needs either data or binary data")
    if tensor.datatype == "BYTES":
        files = _split(binary, count) if binary else [base64_file(text) for text in _flat(tensor, object)]
        if len(files) != count or math.prod(tensor.shape) != count:
            raise InvalidInputError(f"a BYTES input of shape {tensor.shape} must hold one image file for each row")
        return files
    if tuple(tensor.shape[1:]) not in (shape, channels_last := (*shape[1:], shape[0])):
        raise InvalidInputError(
            f"the input's shape is {tensor.shape}, and the model takes {[-1, *shape]} or {[-1, *channels_last]}"
        )
    dtype = np.dtype(_DTYPES[tensor.datatype])
    values = np.frombuffer(binary, dtype, len(binary) // dtype.itemsize) if binary else _flat(tensor, float)
    if values.size != math.prod(tensor.shape) or len(binary) % dtype.itemsize:
        raise InvalidInputError(f"the input's shape is {tensor.shape}, and it holds {values.size} values")
    images = values.reshape(tensor.shape)
    images = images if images.shape[1:] == shape else images.transpose(0, 3, 1, 2)
    if tensor.datatype != "UINT8":
        return [classifier.preprocess(image) for image in images]
    if not binary and not np.isin(values, np.arange(256)).all():
        raise InvalidInputError("UINT8 data must be whole numbers from 0 to 255")
    return list(images.astype(np.uint8))


def _flat(tensor: InputTensor, dtype: type) -> Any:
    try:
        return np.array(tensor.data, dtype).ravel()
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidInputError(f"the input's data is ragged or is not {tensor.datatype}") from error


def _split(binary: bytes, count: int) -> list[bytes | Exception]:
    """Each element is its length in four bytes, then itself."""
    files, end = list[bytes | Exception](), 0
    for _ in range(count):
        start = end + 4
        end = start + int.from_bytes(binary[end:start], "little")
        files.append(binary[start:end])
    if end != len(binary):
        raise InvalidInputError(f"the binary data is not {count} elements, each after its length")
    return files


def joined(elements: Iterable[bytes]) -> bytes:
    return b"".join(len(element).to_bytes(4, "little") + element for element in elements)


def to_binary(datatype: str, values: list[Any]) -> bytes:
    if datatype == "BYTES":
        return joined(map(str.encode, values))
    return np.array(values, _DTYPES[datatype]).tobytes()
