"""How measurements were taken: the operators that a caller can describe, and their limits."""

import hashlib
import io
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)

from colorfast.arrays import Doubles, Ints
from colorfast.errors import InvalidInputError, TooLargeError, check_field_count
from colorfast.reconstruction.bases import walsh_hadamard
from colorfast.reconstruction.measurements import (
    read_document,
)
from colorfast.reconstruction.operator_fields import MASK_AS_INDICES, BlockRows, Indices, Rows, check_entries
from colorfast.reconstruction.spec import Family, Shape

MAX_OVERSAMPLING = 4
"""Measurements for each value of the image."""


class _Operator(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
    family: ClassVar[Family]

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
        """The number of measurements: of the image, or for `blocks` of each block."""
        raise NotImplementedError

    def length_for(self, shape: Shape) -> int:
        """The number of measurements of an image of this shape."""
        return self.length

    def check(self, shape: Shape) -> None:
        """Refuses an operator that cannot measure images of this shape. It does none of the costly work."""
        if (length := self.length_for(shape)) > (limit := MAX_OVERSAMPLING * math.prod(shape)):
            raise TooLargeError(
                f"the operator is too large: it takes {length:,} measurements, "
                f"and the limit for {_describe(shape)} is {limit:,}"
            )

    def matrix(self, shape: Shape) -> Doubles:
        """The operator as `[measurements, pixels]`, for small images."""
        return self.forward(np.eye(math.prod(shape)).reshape(-1, *shape)).T

    def measure(self, images: ArrayLike) -> Doubles:
        """The measurements `[..., length]` of images `[..., channels, height, width]` on the 0 to 1 scale."""
        array = np.asarray(images, np.float64)
        if array.ndim < 3:
            raise InvalidInputError(f"images are [channels, height, width], and these have shape {array.shape}")
        *batch, channels, height, width = array.shape
        self.check((channels, height, width))
        return self.forward(array.reshape(-1, channels, height, width)).reshape(*batch, -1)

    def forward(self, images: Doubles) -> Doubles:
        """`measure` for `[count, channels, height, width]`, with no checks."""
        raise NotImplementedError


class _Selection(_Operator):
    kind: str
    indices: Indices

    @property
    def length(self) -> int:
        return len(self.indices)

    def check(self, shape: Shape) -> None:
        super().check(shape)
        _check_indices(self.indices, shape)

    def _pick(self, values: NDArray[Any]) -> NDArray[Any]:
        return values.reshape(len(values), -1).take(self.indices, 1)


class Mask(_Selection):
    """Some of the pixels."""

    family = "mask"
    kind: Literal["mask"] = "mask"
    indices: Indices = Field(description="Flat positions in [channels, height, width], in the measurements' order.")

    def forward(self, images: Doubles) -> Doubles:
        return self._pick(images)


class Fourier(_Selection):
    """Some coefficients of `numpy.fft.fft2(image, norm="ortho")`, each as its real and then its imaginary part."""

    family = "fourier"
    kind: Literal["fourier"] = "fourier"
    indices: Indices = Field(description="Flat positions in the [channels, height, width] spectrum, unshifted.")

    @property
    def length(self) -> int:
        return 2 * len(self.indices)

    def forward(self, images: Doubles) -> Doubles:
        return self._pick(np.fft.fft2(images, norm="ortho")).view(np.float64)


class Hadamard(_Selection):
    """Some coefficients of the orthonormal Walsh-Hadamard transform of each channel, in Sylvester's order."""

    family = "hadamard"
    kind: Literal["hadamard"] = "hadamard"
    indices: Indices = Field(description="Flat positions in the [channels, height, width] transform.")

    def check(self, shape: Shape) -> None:
        if any(side.bit_count() > 1 for side in shape[1:]):
            raise InvalidInputError(f"hadamard needs sides that are powers of 2, and {_describe(shape)} have others")
        super().check(shape)

    def forward(self, images: Doubles) -> Doubles:
        return self._pick(walsh_hadamard(images))


class Blocks(_Operator):
    """One matrix times each square block, by channel and then in row-major order. Zeros fill the last blocks."""

    family = "blocks"
    kind: Literal["blocks"] = "blocks"
    rows: BlockRows = Field(description="One row for each measurement of a block, with a weight for each flat pixel.")

    @property
    def length(self) -> int:
        return len(self.rows)

    @property
    def side(self) -> int:
        return math.isqrt(self.rows.shape[1])

    def grid(self, shape: Shape) -> Shape:
        """Channels, blocks down and blocks across."""
        return shape[0], math.ceil(shape[1] / self.side), math.ceil(shape[2] / self.side)

    def length_for(self, shape: Shape) -> int:
        return math.prod(self.grid(shape)) * self.length

    def check(self, shape: Shape) -> None:
        super().check(shape)
        weights = np.abs(self.rows).max(0).reshape(self.side, self.side)
        if weights[: shape[1], : shape[2]].max() <= 1e-5 * weights.max():
            raise InvalidInputError(f"the rows measure nothing but the padding of {_describe(shape)}")

    def forward(self, images: Doubles) -> Doubles:
        count, channels, height, width = images.shape
        side, (_, down, across) = self.side, self.grid((channels, height, width))
        padded = np.pad(images, [(0, 0), (0, 0), (0, -height % side), (0, -width % side)])
        blocks = padded.reshape(-1, down, side, across, side).swapaxes(2, 3).reshape(-1, side**2)
        return np.asarray(blocks @ self.rows.T).reshape(count, -1)


class _Dense(_Operator):
    family = "matrix"

    def check(self, shape: Shape) -> None:
        super().check(shape)
        check_entries(self.length * math.prod(shape))

    def forward(self, images: Doubles) -> Doubles:
        return np.asarray(images.reshape(len(images), -1) @ self.matrix(images.shape[1:]).T)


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


Operator = Annotated[Mask | Matrix | Gaussian | Fourier | Hadamard | Blocks, Field(discriminator="kind")]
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
            kinds = "mask, matrix, gaussian, fourier, hadamard or blocks"
            raise InvalidInputError(f"the operator needs a kind: {kinds}") from error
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
        raise InvalidInputError(MASK_AS_INDICES)
    if (largest := indices.max()) >= math.prod(shape):
        raise InvalidInputError(
            f"index {largest} is out of range: {_describe(shape)} have positions 0 to {math.prod(shape) - 1}"
        )


def _describe(shape: Shape) -> str:
    return f"images of {' x '.join(map(str, shape))}"
