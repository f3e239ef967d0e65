"""The lists that describe an operator: its indices, or its rows."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from colorfast.arrays import Doubles, Ints
from colorfast.errors import InvalidInputError, TooLargeError
from colorfast.reconstruction.measurements import MAX_MAGNITUDE, as_array, as_table, real_if_possible

MAX_ENTRIES = 2**23
"""In a matrix."""
MAX_BLOCK_SIDE = 64
MASK_AS_INDICES = "the indices look like a 0/1 mask; give the positions that it keeps, as numpy.flatnonzero(mask) does"


def check_entries(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise TooLargeError(
            f"the operator is too large: its matrix has {entries:,} entries, and the limit is {MAX_ENTRIES:,}"
        )


def _indices(values: Any) -> Ints:
    array = as_array(values, "the indices", booleans=True)
    if array.dtype == bool or (array.ndim > 1 and array.size > 2 and np.isin(array, (0, 1)).all()):
        raise InvalidInputError(MASK_AS_INDICES)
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
    check_entries(flat.size)
    table = as_table(flat.view(np.uint8) if flat.dtype == bool else flat, "the matrix rows")
    if np.iscomplexobj(flat):  # A row for the real part of each measurement, and then one for its imaginary part.
        table = table.reshape(len(flat), -1, 2).swapaxes(1, 2).reshape(2 * len(flat), -1)
    if np.abs(table).max() < 1 / MAX_MAGNITUDE:
        raise InvalidInputError("the matrix is all zeros and measures nothing")
    table.flags.writeable = False
    return table


def _block_rows(values: Any) -> Doubles:
    rows = _rows(values)
    if (side := math.isqrt(rows.shape[1])) ** 2 != rows.shape[1]:
        raise InvalidInputError(f"the rows have length {rows.shape[1]}, which is not that of a square block")
    if side > MAX_BLOCK_SIDE:
        raise TooLargeError(f"the blocks are {side} pixels a side, and the limit is {MAX_BLOCK_SIDE}")
    return rows


# Arrays rather than lists: a large matrix as Python floats takes four times the memory.
_AS_LISTS = PlainSerializer(lambda array: array.tolist())
Indices = Annotated[
    Ints,
    PlainValidator(_indices),
    _AS_LISTS,
    WithJsonSchema({"type": "array", "items": {"type": "integer", "minimum": 0}, "minItems": 1}),
]
_ROWS_SCHEMA = WithJsonSchema({"type": "array", "items": {"type": "array", "items": {"type": "number"}}, "minItems": 1})
Rows = Annotated[Doubles, PlainValidator(_rows), _AS_LISTS, _ROWS_SCHEMA]
BlockRows = Annotated[Doubles, PlainValidator(_block_rows), _AS_LISTS, _ROWS_SCHEMA]
