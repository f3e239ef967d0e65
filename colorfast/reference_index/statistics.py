"""The references' layer statistics: one row each, in a file of the bundle."""

import hashlib
import os
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from colorfast.arrays import Floats, Ints
from colorfast.bundle.storage import Bundle
from colorfast.errors import BundleError

ROWS = "statistics.npy"
ROW_DIGESTS = "statistics-digests.npy"
COPIED_BYTES = 64 * 2**20
"""A server keeps statistics up to this size in its own memory."""
_DIGEST_BYTES = 16


class Statistics(Protocol):
    def fetch(self, references: Ints) -> Floats:
        """`[len(references), size]`: the layers' statistics one after another."""


class StatisticsFile:
    """Memory-mapped, so the file must not be written to meanwhile."""

    def __init__(self, bundle: Bundle) -> None:
        self.rows: Floats = np.asarray(np.load(bundle.file(ROWS), mmap_mode="r"))

    def fetch(self, references: Ints) -> Floats:
        return self.rows[references]


class OverwrittenError(BundleError):
    status = 503


class CheckedRows:
    """The rows as they were built, or an error, whatever is done to the file meanwhile.

    A mapping would show another bundle's rows once that is copied over this one, or kill the process with SIGBUS.
    """

    def __init__(self, bundle: Bundle) -> None:
        self._name, self._digests = bundle.name, np.load(bundle.file(ROW_DIGESTS))
        with bundle.file(ROWS).open("rb") as file:
            np.lib.format.read_magic(file)
            (count, size), _, dtype = np.lib.format.read_array_header_1_0(file)
            self.row_bytes, self._start = size * dtype.itemsize, file.tell()
            self.copied = count * self.row_bytes <= COPIED_BYTES
            self._copy = file.read() if self.copied else b""
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, reference: int) -> bytes:
        offset = reference * self.row_bytes
        if self.copied:
            return self._copy[offset : offset + self.row_bytes]
        with suppress(OSError):
            if self.matches(reference, data := os.pread(self._descriptor, self.row_bytes, self._start + offset)):
                return data
        raise OverwrittenError(f"the statistics of {self._name} are being overwritten or cannot be read; try again")

    def matches(self, reference: int, data: bytes) -> bool:
        """Whether `data` is that reference's row, without reading the row."""
        return bool(_digest(data) == self._digests[reference].tobytes())


def write_statistics(folder: Path, rows: Iterable[Floats], count: int, size: int) -> None:
    """Streams `count` rows to disk."""
    digests = np.empty((count, _DIGEST_BYTES), np.uint8)
    with (folder / ROWS).open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (count, size)})
        for position, row in zip(range(count), rows, strict=True):
            data = row.astype("<f4").tobytes()
            file.write(data)
            digests[position] = np.frombuffer(_digest(data), np.uint8)
    np.save(folder / ROW_DIGESTS, digests)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_BYTES]
