"""Registered measurement operators: in memory, in a folder that this server's workers share, and in Redis."""

import os
import re
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from cachetools import LRUCache, TTLCache

from colorfast.errors import ColorfastError, NotFoundError
from colorfast.reconstruction import Matrix, Operator, from_bytes
from colorfast.reference_index.redis_cache import SharedCache

MEMORY_BYTES = 128 * 2**20
FOLDER_BYTES = 2**30
FOLDER_FILES = 4096
REPUBLISH_SECONDS = 60


class OperatorStore:
    """An operator's id is the hash of its content, so no copy can be stale or altered without being ignored."""

    def __init__(self, folder: Path, shared: SharedCache | None) -> None:
        self._folder, self._shared = folder, shared
        self._memory: LRUCache[str, Operator] = LRUCache(MEMORY_BYTES, _weight)
        self._published: TTLCache[str, bool] = TTLCache(FOLDER_FILES, REPUBLISH_SECONDS)
        self._lock = threading.Lock()

    def register(self, operator: Operator) -> bool:
        """Whether other replicas can now find it."""
        data = operator.to_bytes()
        self._keep(operator, data)
        return bool(self._shared and self._shared.up and self._shared.write({_redis_key(operator.id): data}))

    def find(self, name: str) -> Operator:
        with self._lock:
            operator = self._memory.get(name)
        operator = operator or self._load(name)
        with self._lock:
            if due := self._shared and self._shared.up and name not in self._published:
                self._published[name] = True
            self._memory[name] = operator
        # An operator in use is put back now and then, so that it outlives a flush or a restart of Redis.
        if due and self._shared:
            self._shared.write_later({_redis_key(name): operator.to_bytes()})
        return operator

    def _load(self, name: str) -> Operator:
        if re.fullmatch(r"[0-9a-f]{32}", name):
            with suppress(OSError, ColorfastError):
                operator = from_bytes((self._folder / name).read_bytes())
                os.utime(self._folder / name)
                return operator
            with suppress(ColorfastError):
                data = self._shared.read([_redis_key(name)], patient=True)[0] if self._shared else None
                if data and (operator := from_bytes(data)).id == name:
                    self._keep(operator, data)
                    return operator
        raise NotFoundError("no operator is registered under that id; POST it to /operators again")

    def _keep(self, operator: Operator, data: bytes) -> None:
        with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".", delete=False) as file:
            file.write(data)
        Path(file.name).replace(self._folder / operator.id)
        with suppress(FileNotFoundError):  # Another worker is tidying too.
            files = sorted(self._folder.glob("[0-9a-f]*"), key=lambda path: -path.stat().st_mtime_ns)
            total = 0
            for count, path in enumerate(files, 1):
                total += path.stat().st_size
                if count > FOLDER_FILES or total > FOLDER_BYTES:
                    path.unlink()


def _redis_key(name: str) -> str:
    return f"colorfast:operator:{name}"


def _weight(operator: Operator) -> int:
    return 1024 + (operator.rows.nbytes if isinstance(operator, Matrix) else 8 * operator.length)
