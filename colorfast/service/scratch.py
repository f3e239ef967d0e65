"""The temporary folder that a server's processes share. The last to leave removes it, or else the next server does."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_PREFIX, _LOCK = "colorfast-serve-", "colorfast-serve.lock"
_METRICS_BYTES = {"counter": 2**19, "histogram": 2**19, "gauge_livesum": 2**16, "gauge_livemin": 2**16}


@contextmanager
def new_scratch() -> Iterator[Path]:
    for abandoned in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        _remove_if_unused(abandoned)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    (folder / "starting").touch()
    with using(folder, "starting"):
        (folder / "starting").rename(folder / _LOCK)  # Only once it is held may another server see it.
        yield folder


@contextmanager
def using(folder: Path, lock_name: str = _LOCK) -> Iterator[None]:
    """The system drops the lock however the process ends."""
    try:
        with (folder / lock_name).open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield
    finally:
        _remove_if_unused(folder)


def _remove_if_unused(folder: Path) -> None:
    with suppress(OSError):
        if folder.lstat().st_uid == os.getuid():
            with (folder / _LOCK).open("r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


def share_metrics(folder: Path) -> None:
    """Comes before prometheus_client is imported. That would map sparse files, and die of SIGBUS on a full disk."""
    (shared := folder / "metrics").mkdir(exist_ok=True)
    os.environ[METRICS_VARIABLE] = str(shared)
    for kind, size in _METRICS_BYTES.items():
        reserve(shared / f"{kind}_{os.getpid()}.db", size)


def reserve(path: Path, size: int) -> None:
    """Writes the file out to that size, since a sparse one on a full disk kills whoever maps it."""
    with path.open("ab") as file:
        file.write(bytes(max(size - file.tell(), 0)))
