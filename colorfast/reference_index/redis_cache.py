"""Redis as a cache that may fail at any time without anyone noticing."""

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import redis
from cachetools import LRUCache
from redis.backoff import NoBackoff
from redis.exceptions import ClusterCrossSlotError, ClusterDownError
from redis.retry import Retry

from colorfast.arrays import Floats, Ints
from colorfast.errors import InvalidInputError
from colorfast.reference_index.statistics import CheckedRows

log = logging.getLogger(__name__)

HURRIED_SECONDS = 0.1
"""For reads of what the bundle's file also has."""
PATIENT_SECONDS = 2.0
"""For writes, and reads of what only Redis has. An operator can be tens of megabytes."""
PROBE_SECONDS = 1.0
ENTRY_SECONDS = 7 * 24 * 3600
PENDING_WRITES = 16

_PROBE_KEYS = "colorfast:probe:0", "colorfast:probe:1"
"""In different hash slots, so that whatever would refuse a batch's MGET refuses the probe too."""
_CLUSTER = "Redis Cluster is not supported; name a single Redis server, or a proxy that takes MGET across slots"


class SharedCache:
    """Reads make one round trip. The first failure stops them until a background thread, which also does all the
    writing, gets an answer again. `on_state` hears whether Redis is up."""

    def __init__(self, url: str, on_state: Callable[[bool], None]) -> None:
        try:
            # The client's default retries would outlast its time-outs many times over.
            self._hurried, self._patient = (
                redis.Redis.from_url(
                    url, socket_timeout=limit, socket_connect_timeout=limit, retry=Retry(NoBackoff(), 0)
                )
                for limit in (HURRIED_SECONDS, PATIENT_SECONDS)
            )
        except ValueError:
            # The URL, and so the library's message, may hold a password.
            raise InvalidInputError("the Redis URL is not valid; write it as redis://HOST:PORT/DB") from None
        self._on_state = on_state
        self.up: bool | None = None
        self._writes: queue.Queue[dict[str, bytes] | None] = queue.Queue(PENDING_WRITES)
        self._problem: str | None = None
        self.write({})
        if self._problem == _CLUSTER:
            raise InvalidInputError(_CLUSTER)
        self._thread = threading.Thread(target=self._work, name="redis", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._writes.put(None)
        self._thread.join()
        self._hurried.close()
        self._patient.close()

    def read(self, keys: Sequence[str], *, patient: bool = False) -> list[bytes | None]:
        if self.up:
            try:
                client = self._patient if patient else self._hurried
                values: list[bytes | None] = client.mget(keys)  # type: ignore[assignment]
                return values
            except Exception as error:  # Whatever answers on that port can make the parser raise anything.
                self._set_state(error)
        return [None] * len(keys)

    def write(self, entries: dict[str, bytes]) -> bool:
        """Whether all were stored. A Redis that is full still counts as up, since it can be read."""
        try:
            with self._patient.pipeline(transaction=False) as pipeline:
                pipeline.exists(*_PROBE_KEYS)
                for key, value in entries.items():
                    pipeline.set(key, value, ex=ENTRY_SECONDS)
                probed, *stored = pipeline.execute(raise_on_error=False)
        except Exception as error:
            self._set_state(error)
            return False
        self._set_state(probed if isinstance(probed, Exception) else None)
        return all(result is True for result in stored)

    def write_later(self, entries: dict[str, bytes]) -> None:
        if self.up:
            with suppress(queue.Full):
                self._writes.put_nowait(entries)

    def _work(self) -> None:
        while True:
            try:
                if (entries := self._writes.get(timeout=PROBE_SECONDS)) is None:
                    return
                if self.up:
                    self.write(entries)
            except queue.Empty:
                self.write({})

    def _set_state(self, error: Exception | None) -> None:
        self._problem = None if error is None else _describe(error)
        if self.up != (up := error is None):
            self.up = up
            self._on_state(up)
            log.log(logging.INFO if up else logging.WARNING, "Redis is %s", "up" if up else f"down: {self._problem}")


def _describe(error: Exception) -> str:
    """Never the message, which may hold an address or a password."""
    clustered = isinstance(error, ClusterCrossSlotError | ClusterDownError) or "in cluster mode" in str(error)
    return _CLUSTER if clustered else type(error).__name__


class CachedStatistics:
    """Process memory, then Redis, then the bundle's file. An entry from Redis is used only if it is the file's row."""

    def __init__(
        self,
        file: CheckedRows,
        digest: str,
        shared: SharedCache | None,
        memory_bytes: int,
        on_hits: Callable[[str, int], None],
    ) -> None:
        self._file, self._shared, self._on_hits = file, shared, on_hits
        self._prefix = f"colorfast:statistics:{digest}:"
        self._memory: LRUCache[int, bytes] = LRUCache(memory_bytes // file.row_bytes)
        self._lock = threading.Lock()

    def fetch(self, references: Ints) -> Floats:
        wanted = references.tolist()
        if self._shared is None and self._file.copied:
            rows = {reference: self._file.read(reference) for reference in wanted}
            self._on_hits("file", len(wanted))
        else:
            with self._lock:
                rows = {reference: self._memory[reference] for reference in wanted if reference in self._memory}
            missing = list(set(wanted) - rows.keys())
            self._on_hits("memory", len(wanted) - len(missing))
            rows |= self._load(missing) if missing else {}
        return np.frombuffer(bytearray().join(rows[reference] for reference in wanted), "<f4").reshape(len(wanted), -1)

    def _load(self, references: list[int]) -> dict[int, bytes]:
        keys = [f"{self._prefix}{reference}" for reference in references]
        found = self._shared.read(keys) if self._shared else [None] * len(keys)
        rows, absent = {}, {}
        for reference, key, data in zip(references, keys, found, strict=True):
            if not isinstance(data, bytes) or not self._file.matches(reference, data):
                absent[key] = data = self._file.read(reference)
            rows[reference] = data
        self._on_hits("redis", len(rows) - len(absent))
        self._on_hits("file", len(absent))
        if absent and self._shared:
            self._shared.write_later(absent)
        if self._memory.maxsize:
            with self._lock:
                self._memory.update(rows)
        return rows
