"""A cache that is bounded in bytes."""

import threading
from collections.abc import Callable, Hashable
from typing import Protocol

from cachetools import LRUCache


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


class Cache[Value: Sized]:
    """Drops what was used longest ago, but never the newest value. It is safe to share between threads."""

    def __init__(self, max_bytes: int) -> None:
        self._values: LRUCache[Hashable, Value] = LRUCache(max_bytes, lambda value: min(value.nbytes, max_bytes))
        self._lock = threading.Lock()
        self._making = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Values are made one at a time, which bounds the scratch memory too. A hit never waits for that."""
        if (value := self.find(key)) is not None:
            return value
        with self._making:
            if (value := self.find(key)) is None:
                value = make()
                with self._lock:
                    self._values[key] = value
            return value

    def find(self, key: Hashable) -> Value | None:
        with self._lock:
            return self._values.get(key)
