"""Numbers as they arrive from outside: nested lists, arrays and .npy files."""

import io
import json
import math
import numbers
import tokenize
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from colorfast.arrays import Doubles
from colorfast.errors import InvalidInputError, TooLargeError

MAX_VALUES = 2**23
"""In one matrix, or in the measurements of one call."""
MAX_MAGNITUDE = 1e30
"""Beyond this a sum of squares could overflow."""


def read_document(data: bytes) -> Any:
    """The array in a .npy file, or else the value in a JSON one."""
    if data.startswith(npy.MAGIC_PREFIX):
        return read_npy(data)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"this is neither a .npy file nor valid JSON ({error})") from error


def read_npy(data: bytes) -> NDArray[Any]:
    """The numeric vector or table in a .npy file, as a view of `data`: nothing is allocated on the header's word."""
    file = io.BytesIO(data)
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        # The header is parsed as Python, which warns of odd escapes and of files that Python 2 wrote.
        with warnings.catch_warnings(action="ignore"):
            shape, fortran_order, dtype = read_header(file)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError) as error:
        raise InvalidInputError("this is not a .npy file; write it with numpy.save") from error
    if dtype.kind not in "iufc":
        raise InvalidInputError(f"the .npy file holds values of type {dtype}; save an array of numbers")
    if len(shape) not in (1, 2) or min(shape) < 1:
        raise InvalidInputError(f"the .npy file has shape {shape}; save one vector, or one vector a row")
    _check_size(math.prod(shape), "the .npy file")
    if (expected := math.prod(shape) * dtype.itemsize) != (found := len(data) - file.tell()):
        raise InvalidInputError(f"the .npy file is damaged: it holds {found} bytes of data and should hold {expected}")
    return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if fortran_order else "C")


def as_table(values: ArrayLike, name: str) -> Doubles:
    """A vector or a list of vectors as finite numbers `[count, length]`. A complex number counts as two."""
    array = _from_lists(values, name) if isinstance(values, list | tuple) else np.asarray(values)
    if array.dtype.kind not in "iufc":
        raise InvalidInputError(f"{name} must be a list of numbers")
    if array.ndim not in (1, 2) or not array.size:
        raise InvalidInputError(f"{name} have shape {array.shape}; give a list of numbers, or a list of such lists")
    _check_size(array.size, name)
    with np.errstate(over="ignore", invalid="ignore"):
        table = np.array(array, np.complex128 if array.dtype.kind == "c" else np.float64, order="C", ndmin=2)
    table = table.view(np.float64)
    if not (usable := np.abs(table) <= MAX_MAGNITUDE).all():
        row, column = np.argwhere(~usable)[0]
        value = "NaN" if np.isnan(table[row, column]) else table[row, column]
        raise InvalidInputError(
            f"{name} hold {value} in row {row}, position {column}; "
            f"every value must be finite and at most {MAX_MAGNITUDE:g} in size"
        )
    return table


def _from_lists(values: Sequence[Any], name: str) -> NDArray[Any]:
    """Types are checked first: left to guess, NumPy would widen every cell to the longest piece of text."""
    ragged = f"{name} are ragged: every row must be a list of numbers of one length"
    try:
        cells = np.array(values, object)
    except ValueError as error:
        raise InvalidInputError(ragged) from error
    types = set(map(type, cells.ravel()))
    if types & {list, tuple, np.ndarray}:
        raise InvalidInputError(ragged)
    if bool in types or not all(issubclass(kind, numbers.Complex) for kind in types):
        raise InvalidInputError(f"{name} must be numbers only, with no null (NaN), true, false or text among them")
    try:
        return cells.astype(float if all(issubclass(kind, numbers.Real) for kind in types) else complex)
    except OverflowError as error:
        raise InvalidInputError(f"{name} hold a number that is too large") from error


def _check_size(size: int, name: str) -> None:
    if size > MAX_VALUES:
        raise TooLargeError(f"too many values in {name}: {size:,}, and the limit is {MAX_VALUES:,}")
