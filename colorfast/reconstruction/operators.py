"""How measurements were taken: the operators that a caller can describe, and their limits."""

import hashlib
import io
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)

from colorfast.arrays import Doubles, Ints
from colorfast.errors import InvalidInputError, TooLargeError, check_field_count
from colorfast.reconstruction.measurements import (
    MAX_MAGNITUDE,
    MAX_VALUES,
    as_array,
    as_table,
    read_document,
    real_if_possible,
)
from colorfast.reconstruction.spec import Shape

MAX_OVERSAMPLING = 4
"""Measurements for each value of the image."""

_MASK_AS_INDICES = "the indices look like a 0/1 mask; give the positions that it keeps, as numpy.flatnonzero(mask) does"


def _indices(values: Any) -> Ints:
    array = as_array(values, "the indices", booleans=True)
    if array.dtype == bool or (array.ndim > 1 and array.size > 2 and np.isin(array, (0, 1)).all()):
        raise InvalidInputError(_MASK_AS_INDICES)
    table = as_table(array, "the indices")
    if array.ndim != 1 or np.iscomplexobj(array) or (table % 1).any():
        raise InvalidInputError("the indices must be one flat list of whole numbers")
    if (outside := (table < 0) | (table >= 2**31)).any():
        raise InvalidInputError(f"index {table[outside][0]:.0f} is out of range; positions count up from 0")
    indices: Ints = table[0].astype(np.int64)
    indices.flags.writeable = False
    return indices


def _rows(values: Any) -> Doubles:
    array = real_if_possible(as_array(values, "the matrix rows", booleans=True))
    channels_last = array.ndim == 4 and array.shape[1] not in (1, 3) and array.shape[3] != 1
    if not 2 <= array.ndim <= 4 or channels_last or not array.size:
        raise InvalidInputError(
            f"the matrix rows have shape {array.shape}; give a flat row for each measurement, "
            "or a pattern of [height, width] or [channels, height, width]"
        )
    flat = array.reshape(len(array), -1)
    table = as_table(flat.view(np.uint8) if flat.dtype == bool else flat, "the matrix rows")
    if np.iscomplexobj(flat):  # A row for the real part of each measurement, and then one for its imaginary part.
        table = table.reshape(len(flat), -1, 2).swapaxes(1, 2).reshape(2 * len(flat), -1)
    if np.abs(table).max() < 1 / MAX_MAGNITUDE:
        raise InvalidInputError("the matrix is all zeros and measures nothing")
    table.flags.writeable = False
    return table


# Arrays rather than lists: a large matrix as Python floats takes four times the memory.
_AS_LISTS = PlainSerializer(lambda array: array.tolist())
Indices = Annotated[
    Ints,
    PlainValidator(_indices),
    _AS_LISTS,
    WithJsonSchema({"type": "array", "items": {"type": "integer", "minimum": 0}, "minItems": 1}),
]
Rows = Annotated[
    Doubles,
    PlainValidator(_rows),
    _AS_LISTS,
    WithJsonSchema({"type": "array", "items": {"type": "array", "items": {"type": "number"}}, "minItems": 1}),
]


class _Operator(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @cached_property
    def id(self) -> str:
        """The same for equal operators, on every machine."""
        return hashlib.sha256(self.to_bytes()).hexdigest()[:32]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Operator) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def to_bytes(self) -> bytes:
        """What `from_bytes` reads."""
        return self.model_dump_json().encode()

    @property
    def length(self) -> int:
        """The number of measurements."""
        raise NotImplementedError

    def check(self, shape: Shape) -> None:
        """Refuses an operator that cannot measure images of this shape. It does none of the costly work."""
        if self.length > (limit := MAX_OVERSAMPLING * math.prod(shape)):
            raise TooLargeError(
                f"the operator is too large: it takes {self.length:,} measurements, "
                f"and the limit for {_describe(shape)} is {limit:,}"
            )

    def matrix(self, shape: Shape) -> Doubles:
        """The operator as `[measurements, pixels]`."""
        raise NotImplementedError

    def measure(self, images: ArrayLike) -> Doubles:
        """The measurements `[..., length]` of images `[..., channels, height, width]` on the 0 to 1 scale."""
        array = np.asarray(images, np.float64)
        if array.ndim < 3:
            raise InvalidInputError(f"images are [channels, height, width], and these have shape {array.shape}")
        *batch, channels, height, width = array.shape
        self.check((channels, height, width))
        return array.reshape(*batch, -1) @ self.matrix((channels, height, width)).T


class Mask(_Operator):
    """Some of the pixels."""

    kind: Literal["mask"] = "mask"
    indices: Indices = Field(description="Flat positions in [channels, height, width], in the measurements' order.")

    @property
    def length(self) -> int:
        return len(self.indices)

    def check(self, shape: Shape) -> None:
        super().check(shape)
        _check_indices(self.indices, shape)

    def matrix(self, shape: Shape) -> Doubles:
        return np.equal.outer(self.indices, np.arange(math.prod(shape))).astype(np.float64)


class _Dense(_Operator):
    def check(self, shape: Shape) -> None:
        super().check(shape)
        if (entries := self.length * math.prod(shape)) > MAX_VALUES:
            raise TooLargeError(
                f"the operator is too large: its matrix has {entries:,} entries, and the limit is {MAX_VALUES:,}"
            )


class Matrix(_Dense):
    """Any linear measurements."""

    kind: Literal["matrix"] = "matrix"
    rows: Rows = Field(description="One row a measurement, with one weight for each flat pixel.")

    @property
    def length(self) -> int:
        return len(self.rows)

    def check(self, shape: Shape) -> None:
        super().check(shape)
        if (columns := self.rows.shape[1]) != math.prod(shape):
            raise InvalidInputError(
                f"the matrix rows have length {columns}, and {_describe(shape)} need length {math.prod(shape)}"
            )

    def matrix(self, shape: Shape) -> Doubles:
        return self.rows

    def to_bytes(self) -> bytes:
        single = self.rows.astype("<f4")
        file = io.BytesIO()
        np.save(file, single if np.array_equal(single, self.rows) else self.rows.astype("<f8"))
        return file.getvalue()


class Gaussian(_Dense):
    """The matrix `numpy.random.RandomState(seed).standard_normal((count, pixels)) / sqrt(count)`."""

    kind: Literal["gaussian"] = "gaussian"
    count: int = Field(ge=1, description="The number of measurements.")
    seed: int = Field(ge=0, lt=2**32)

    @property
    def length(self) -> int:
        return self.count

    def matrix(self, shape: Shape) -> Doubles:
        # Unlike that of `default_rng`, this stream is frozen across NumPy's releases.
        return np.random.RandomState(self.seed).standard_normal((self.count, math.prod(shape))) / math.sqrt(self.count)


class Fourier(_Dense):
    """Some coefficients of `numpy.fft.fft2(image, norm="ortho")`, each as its real and then its imaginary part."""

    kind: Literal["fourier"] = "fourier"
    indices: Indices = Field(description="Flat positions in the [channels, height, width] spectrum, unshifted.")

    @property
    def length(self) -> int:
        return 2 * len(self.indices)

    def check(self, shape: Shape) -> None:
        super().check(shape)
        _check_indices(self.indices, shape)

    def matrix(self, shape: Shape) -> Doubles:
        # The transform is symmetric, so its rows are the spectra of single pixels.
        spectra = np.fft.fft2(Mask(indices=self.indices).matrix(shape).reshape(-1, *shape), norm="ortho")
        return np.stack([spectra.real, spectra.imag], 1).reshape(self.length, -1)


Operator = Annotated[Mask | Matrix | Gaussian | Fourier, Field(discriminator="kind")]
_ADAPTER: TypeAdapter[Operator] = TypeAdapter(Operator)


def parse_operator(description: Any) -> Operator:
    """An operator, or its description as a dictionary."""
    if isinstance(description, Mapping):
        check_field_count(description, "the operator")
    try:
        return _ADAPTER.validate_python(description)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        field = ".".join(str(part) for part in ("operator", *first["loc"][1:]))
        if first["type"] == "union_tag_not_found":
            raise InvalidInputError("the operator needs a kind: mask, matrix, gaussian or fourier") from error
        raise InvalidInputError(f"{field} is not valid: {first['msg'][:200]}") from error


def from_bytes(data: bytes) -> Operator:
    """The operator described in JSON, or a bare matrix as JSON or as a .npy file."""
    return from_document(read_document(data))


def from_document(document: Any) -> Operator:
    """An operator's description, or a bare matrix."""
    bare = isinstance(document, np.ndarray | list)
    return parse_operator({"kind": "matrix", "rows": document} if bare else document)


def random_mask(pixels: int, share: float, seed: int) -> Mask:
    """A random `share` of an image's `pixels` values."""
    return Mask(indices=np.random.RandomState(seed).permutation(pixels)[: max(round(share * pixels), 1)])


def _check_indices(indices: Ints, shape: Shape) -> None:
    if len(indices) in (math.prod(shape), math.prod(shape[1:])) and len(np.unique(indices)) <= 2 < len(indices):
        raise InvalidInputError(_MASK_AS_INDICES)
    if (largest := indices.max()) >= math.prod(shape):
        raise InvalidInputError(
            f"index {largest} is out of range: {_describe(shape)} have positions 0 to {math.prod(shape) - 1}"
        )


def _describe(shape: Shape) -> str:
    return f"images of {' x '.join(map(str, shape))}"
