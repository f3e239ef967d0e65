"""Work that a resumed build does not do again."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np


def digest(*inputs: Any) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()[:24]


class Scratch:
    """Each result is kept under a digest of all that it depends on, so no change of options can meet a stale one."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def folder(self, name: str, inputs: Any) -> Path:
        (folder := self._root / f"{name}-{digest(inputs)}").mkdir(exist_ok=True)
        return folder

    def file(self, name: str, inputs: Any, write: Callable[[Path], Any]) -> Path:
        """`write` is called unless an earlier call of it has ended."""
        if not (path := self._root / f"{digest(inputs)}-{name}").exists():
            write(unfinished := path.with_name(f"new-{path.name}"))
            unfinished.replace(path)
        return path

    def arrays(self, name: str, inputs: Any, compute: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
        with np.load(self.file(f"{name}.npz", inputs, lambda path: np.savez(path, **compute()))) as saved:
            return dict(saved)
