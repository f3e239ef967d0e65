"""A value that follows a file or a folder."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from colorfast.errors import InvalidInputError
from colorfast.service.engine import metrics

log = logging.getLogger(__name__)

RETRY_PAUSE = 20
"""Times as long as a failed load took, so that verifying a large, damaged bundle again costs little."""


def signature(path: Path) -> object:
    """Differs once a file has been written to or replaced."""
    try:
        files = [path] if path.is_file() else sorted(path.iterdir())
        return [(file.name, (stat := file.stat()).st_ino, stat.st_size, stat.st_ctime_ns) for file in files]
    except OSError:
        return None


class Watched[Value]:
    """A change that cannot be loaded leaves the old value, and is tried again, since the cause may lie elsewhere."""

    def __init__(self, path: Path, load: Callable[[], Value]) -> None:
        self._path, self._load = path, load
        self._loaded = self._seen = signature(path)
        self._failure, self._retry_at = "", 0.0
        self.value = self._load_unchanged()

    def _load_unchanged(self) -> Value:
        value = self._load()
        if signature(self._path) != self._seen:  # It may have been verified as one thing and read as another.
            raise InvalidInputError(f"{self._path} changed while it was being loaded")
        return value

    def refresh(self) -> None:
        """Acts on a change once it has held still from one call to the next."""
        previous, self._seen, started = self._seen, signature(self._path), time.monotonic()
        if self._seen != previous:
            self._failure, self._retry_at = "", 0.0
        elif self._seen != self._loaded and started >= self._retry_at:
            try:
                self.value, self._loaded = self._load_unchanged(), self._seen
            except Exception as error:
                self._retry_at = started + RETRY_PAUSE * (time.monotonic() - started)
                if self._failure != repr(error):
                    self._failure = repr(error)
                    metrics.RELOADS.labels("failed").inc()
                    log.error("%s changed but cannot be used, so the earlier version stays: %s", self._path, error)
            else:
                metrics.RELOADS.labels("ok").inc()
                log.info("Reloaded %s", self._path)
