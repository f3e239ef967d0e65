"""Writing results without harming an input, a bundle or a file that colorfast did not make."""

import os
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

from colorfast.bundle.storage import Manifest, read_manifest
from colorfast.errors import BundleError, InvalidInputError


def manifest_in(folder: Path) -> Manifest | None:
    """None unless the folder has a manifest that colorfast wrote, which its digest shows."""
    try:
        return read_manifest(folder)
    except BundleError:
        return None


def check_place(target: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuses a `target` that lies in a bundle, or that is or holds one of `inputs`, through whichever links."""
    for folder in {*_real(target).parents, _real(target.parent)}:
        if manifest_in(folder):
            raise InvalidInputError(
                f"{target} is inside the bundle {folder}, which never changes; choose another --out"
            )
    if not target.exists():
        return
    passed: set[Path] = set()
    for source in inputs:
        real = _real(source)
        places = {real, *real.parents} - passed
        # Files are compared, not names, for hard links and for disks that ignore case.
        if any(place.exists() and place.samefile(target) for place in places):
            raise InvalidInputError(f"writing {target} would destroy the input {source}; choose another --out")
        passed |= places


def check_file(target: Path, what: str, is_replaceable: Callable[[Path], bool], inputs: Iterable[Path] = ()) -> None:
    """`target` must be new, empty, or an earlier result: `what` says which kind, and `is_replaceable` knows one."""
    check_place(target, inputs)
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise InvalidInputError(f"{target.parent} is not a folder that can be written to; choose another --out")
    if target.exists() and not (target.is_file() and (not target.stat().st_size or is_replaceable(target))):
        raise InvalidInputError(f"{target} exists and is not {what}; move it or choose another --out")


def write_file(target: Path, data: bytes) -> None:
    """A reader, a kill or a full disk meets the earlier file or the new one, and never a part."""
    partial = _real(target).with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(_real(target))
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise InvalidInputError(f"{target} cannot be written: {error.strerror}") from error


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not raise on links that go in a circle."""
    return Path(os.path.realpath(path))
