"""A cache that is bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Value = TypeVar("Value", bound=Sized)


class Cache(Generic[Value]):
    """Drops what was used longest ago, but never the newest value. It is safe to share between threads."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = threading.Lock()
        self._making = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Values are made one at a time, which bounds the scratch memory too. A hit never waits for that."""
        if (value := self._find(key)) is not None:
            return value
        with self._making:
            if (value := self._find(key)) is None:
                value = make()
                self._add(key, value)
            return value

    def _find(self, key: Hashable) -> Value | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def _add(self, key: Hashable, value: Value) -> None:
        with self._lock:
            self._values[key] = value
            self.nbytes += value.nbytes
            while self.nbytes > self.max_bytes and len(self._values) > 1:
                self.nbytes -= self._values.popitem(last=False)[1].nbytes
