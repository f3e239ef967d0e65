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

MAX_VALUES = 2**24
"""In one list of indices, or in the measurements of one call."""
MAX_MAGNITUDE = 1e30
"""Beyond this a sum of squares could overflow."""
IMAGINARY_ROUNDING = 1e-6
"""Imaginary parts up to this share of the largest value are what a transform leaves of zero."""


def read_document(data: bytes) -> Any:
    """The array in a .npy file, or else the value in a JSON one."""
    if data.startswith(npy.MAGIC_PREFIX):
        return read_npy(data)
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"this is neither a .npy file nor valid JSON ({error})") from error


def read_npy(data: bytes) -> NDArray[Any]:
    """The numbers in a .npy file, as a view of `data`: nothing is allocated on the header's word."""
    file = io.BytesIO(data)
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        # The header is parsed as Python, which warns of odd escapes and of files that Python 2 wrote.
        with warnings.catch_warnings(action="ignore"):
            shape, fortran_order, dtype = read_header(file)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError) as error:
        raise InvalidInputError("this is not a .npy file; write it with numpy.save") from error
    if dtype.kind not in "biufc":
        raise InvalidInputError(f"the .npy file holds values of type {dtype}; save an array of numbers")
    if not 1 <= len(shape) <= 4 or min(shape) < 1:
        raise InvalidInputError(f"the .npy file has shape {shape}; save one vector, one vector a row, or patterns")
    _check_size(math.prod(shape), "the .npy file")
    if (expected := math.prod(shape) * dtype.itemsize) != (found := len(data) - file.tell()):
        raise InvalidInputError(f"the .npy file is damaged: it holds {found} bytes of data and should hold {expected}")
    return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if fortran_order else "C")


def as_array(values: ArrayLike, name: str, *, booleans: bool = False) -> NDArray[Any]:
    array = _from_lists(values, name, booleans) if isinstance(values, list | tuple) else np.asarray(values)
    if array.dtype.kind not in ("biufc" if booleans else "iufc"):
        raise InvalidInputError(f"{name} must be a list of numbers")
    return array


def real_if_possible(array: NDArray[Any]) -> NDArray[Any]:
    """Real values that are stored as complex ones, as real ones. Any other array as it is."""
    if array.dtype.kind != "c" or not array.size or not np.isfinite(array).all():
        return array
    return array.real if np.abs(array.imag).max() <= IMAGINARY_ROUNDING * np.abs(array.real).max() else array


def as_vectors(measurements: ArrayLike, length: int) -> Doubles:
    """One vector, as a row or a column, or one vector a row, as `[count, length]`."""
    array = as_array(measurements, "the measurements")
    # A column holds several vectors only if one value, real or complex, can be a whole vector.
    if array.shape[1:] == (1,) and length > 1 + np.iscomplexobj(array):
        array = array[:, 0]
    if array.shape[-1:] == (length,):
        array = real_if_possible(array)
    table = as_table(array, "the measurements")
    if table.shape[1] != length:
        complex_note = ", as each complex value counts twice" * np.iscomplexobj(array)
        transposed_note = "; if the vectors are the columns, transpose them" * (len(table) == length > 1)
        flatten_note = "; if these are all one image's, flatten them" * (table.size == length)
        raise InvalidInputError(
            f"length mismatch: the operator takes {length} measurements, "
            f"and a vector has {table.shape[1]}{complex_note}{transposed_note}{flatten_note}"
        )
    return table


def is_one_vector(measurements: ArrayLike, count: int) -> bool:
    """Whether measurements that hold `count` vectors were given as one vector, and not as a list of them."""
    return count == 1 and np.shape(measurements)[:-1] != (1,)


def as_table(values: ArrayLike, name: str) -> Doubles:
    """A vector or a list of vectors as finite numbers `[count, length]`. A complex number counts as two."""
    array = as_array(values, name)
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


def _from_lists(values: Sequence[Any], name: str, booleans: bool) -> NDArray[Any]:
    """Types are checked first: left to guess, NumPy would widen every cell to the longest piece of text."""
    ragged = f"{name} are ragged: every row must be a list of numbers of one length"
    try:
        cells = np.array(values, object)
    except ValueError as error:
        raise InvalidInputError(ragged) from error
    types = set(map(type, cells.ravel()))
    if types & {list, tuple, np.ndarray}:
        raise InvalidInputError(ragged)
    if booleans and types and types <= {bool, np.bool_}:
        return cells.astype(bool)
    if bool in types or not all(issubclass(kind, numbers.Complex) for kind in types):
        raise InvalidInputError(f"{name} must be numbers only, with no null (NaN), true, false or text among them")
    try:
        return cells.astype(float if all(issubclass(kind, numbers.Real) for kind in types) else complex)
    except OverflowError as error:
        raise InvalidInputError(f"{name} hold a number that is too large") from error


def _check_size(size: int, name: str) -> None:
    if size > MAX_VALUES:
        raise TooLargeError(f"too many values in {name}: {size:,}, and the limit is {MAX_VALUES:,}")
