"""The mathematics is written once, for NumPy arrays when serving and for PyTorch tensors in training and audits."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Array = Any
"""A NumPy array or a PyTorch tensor, used only in the ways that the two have in common."""


def library_of(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def converted[Record](record: Record, convert: Callable[[Array], Array]) -> Record:
    """A copy of a dataclass with every NumPy array in it converted, at any depth."""
    if isinstance(record, np.ndarray):
        return convert(record)  # type: ignore[no-any-return]
    if dataclasses.is_dataclass(record) and not isinstance(record, type):
        return dataclasses.replace(record, **{name: converted(part, convert) for name, part in vars(record).items()})
    if isinstance(record, tuple):
        return tuple(converted(part, convert) for part in record)  # type: ignore[return-value]
    return record


def arrays_in(record: object) -> Iterator[Array]:
    if isinstance(record, np.ndarray):
        yield record
    elif isinstance(record, tuple) or dataclasses.is_dataclass(record):
        for part in record if isinstance(record, tuple) else vars(record).values():
            yield from arrays_in(part)
