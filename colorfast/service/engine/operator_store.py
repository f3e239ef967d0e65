"""Registered measurement operators: in memory, in a folder that this server's workers share, and in Redis."""

import errno
import os
import re
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
from cachetools import LRUCache, TTLCache

from colorfast.errors import ColorfastError, NotFoundError
from colorfast.reconstruction import Operator, from_bytes
from colorfast.reference_index.redis_cache import SharedCache
from colorfast.service.engine.errors import UnavailableError

MEMORY_BYTES = 128 * 2**20
FOLDER_BYTES = 2**30
FOLDER_FILES = 4096
SPARE_BYTES = 4 * 2**20
"""Left free on the disk, for a worker that replaces another."""
REPUBLISH_SECONDS = 60


class OperatorStore:
    """An operator's id is the hash of its content, so no copy can be stale or altered without being ignored."""

    def __init__(self, folder: Path, shared: SharedCache | None) -> None:
        self._folder, self._shared = folder, shared
        folder.mkdir(exist_ok=True)
        self._memory: LRUCache[str, Operator] = LRUCache(MEMORY_BYTES, _weight)
        self._published: TTLCache[str, bool] = TTLCache(FOLDER_FILES, REPUBLISH_SECONDS)
        self._lock = threading.Lock()

    def register(self, operator: Operator) -> bool:
        """Whether other replicas can now find it."""
        data = operator.to_bytes()
        shared = bool(self._shared and self._shared.up and self._shared.write({_redis_key(operator.id): data}))
        try:
            self._keep(operator, data)
        except OSError as error:
            if not shared:
                raise UnavailableError(
                    f"the server's temporary folder cannot take the operator's {len(data):,} bytes with "
                    f"{SPARE_BYTES // 2**20} MiB to spare ({error.strerror}); send it with each request instead"
                ) from error
        return shared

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
                    with suppress(OSError):
                        self._keep(operator, data)
                    return operator
        raise NotFoundError("no operator is registered under that id; POST it to /operators again")

    def _keep(self, operator: Operator, data: bytes) -> None:
        with suppress(FileNotFoundError):
            return os.utime(self._folder / operator.id)
        self._make_room(len(data))
        with tempfile.TemporaryDirectory(dir=self._folder, prefix=".") as draft:
            (file := Path(draft, operator.id)).write_bytes(data)
            file.replace(self._folder / operator.id)

    def _make_room(self, size: int) -> None:
        """Drops the operators that were used longest ago."""
        files = []
        for path in self._folder.glob("[0-9a-f]*"):
            with suppress(FileNotFoundError):  # Another worker is tidying too.
                files.append(((stat := path.stat()).st_mtime_ns, stat.st_size, path))
        usable = sum(held for _, held, _ in files) + shutil.disk_usage(self._folder).free - SPARE_BYTES
        if (room := min(FOLDER_BYTES, usable) - size) < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        for count, (_, held, path) in enumerate(sorted(files, reverse=True), 1):
            if (room := room - held) < 0 or count >= FOLDER_FILES:
                path.unlink(missing_ok=True)


def _redis_key(name: str) -> str:
    return f"colorfast:operator:{name}"


def _weight(operator: Operator) -> int:
    return 1024 + sum(value.nbytes for value in vars(operator).values() if isinstance(value, np.ndarray))
