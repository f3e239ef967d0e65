"""The references' layer statistics: one row each, memory-mapped from the bundle."""

import hashlib
import shutil
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Protocol

import numpy as np

from colorfast.arrays import Floats, Ints
from colorfast.bundle.storage import Bundle

ROWS = "statistics.npy"
ROW_DIGESTS = "statistics-digests.npy"
_DIGEST_BYTES = 16


class Statistics(Protocol):
    def fetch(self, references: Ints) -> Floats:
        """`[len(references), size]`: the layers' statistics one after another."""


class StatisticsFile:
    """With `private`, a temporary copy is mapped, so that copying a new bundle over this one cannot change its rows."""

    def __init__(self, bundle: Bundle, private: bool = False) -> None:
        with NamedTemporaryFile() if private else nullcontext() as copy:
            path = shutil.copyfile(bundle.file(ROWS), copy.name) if copy else bundle.file(ROWS)
            self.rows: Floats = np.asarray(np.load(path, mmap_mode="r"))
        self._digests = np.load(bundle.file(ROW_DIGESTS))

    def fetch(self, references: Ints) -> Floats:
        return self.rows[references]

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
