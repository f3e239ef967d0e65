"""Making a bundle, and putting it in the place of an earlier one."""

import json
import re
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from colorfast.bundle.outputs import check_place, manifest_in
from colorfast.bundle.storage import (
    FORMAT_VERSION,
    MANIFEST,
    Bundle,
    Kind,
    Manifest,
    digest_of,
    file_checksum,
    read_manifest,
)
from colorfast.errors import InvalidInputError

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"


class Draft:
    """A bundle in the making, in `OUT.partial`, which survives a kill so that the work can resume.

    Put the bundle's files in `folder` and checkpoints in `scratch`, then `seal` and `publish`. What an earlier run
    left is kept only if it had the same `identity`. `reads` are the files and folders that the work reads, none of
    which is ever deleted. Only a bundle of the same `kind` is replaced.
    """

    def __init__(
        self, out: Path, identity: Mapping[str, Any], reads: Collection[Path] = (), kind: Kind = "classifier"
    ) -> None:
        self.out, self._kind = out.resolve(), kind
        if not re.fullmatch(_NAME, self.out.name):
            raise InvalidInputError(
                f"the folder's name is the model's name in URLs, and {self.out.name!r} cannot be one; "
                "use letters, digits, '.', '_' and '-'"
            )
        self._root = self.out.with_name(f"{self.out.name}.partial")
        self.folder, self.scratch, self._previous = (self._root / name for name in ("bundle", "scratch", "previous"))
        self._stamp = self._root / f"inputs-{digest_of(identity)}"
        for target in (self.out, self._root):
            check_place(target, reads)
        self._check_replaceable()
        if earlier_stamp := self._earlier_stamp():
            if self._previous.exists() and not self.out.exists():  # Killed between the two renames of `publish`.
                self._previous.rename(self.out)
            if earlier_stamp != self._stamp:
                self._clear(earlier_stamp)
        self._root.mkdir(parents=True, exist_ok=True)
        self._stamp.touch()
        self.folder.mkdir(exist_ok=True)
        self.scratch.mkdir(exist_ok=True)

    def _check_replaceable(self) -> None:
        """Publishing deletes what is at `out`, so that must be nothing, or a bundle and nothing else."""
        if not self.out.exists() or (self.out.is_dir() and not any(self.out.iterdir())):
            return
        manifest = manifest_in(self.out)
        if not manifest or manifest.kind != self._kind:
            raise InvalidInputError(
                f"{self.out} exists and is not a {self._kind} bundle; move it or choose another --out"
            )
        listed = {MANIFEST, *manifest.files}
        if others := sorted(entry.name for entry in self.out.iterdir() if entry.name not in listed or entry.is_dir()):
            raise InvalidInputError(f"{self.out} also holds {', '.join(others)}; move that or choose another --out")

    def _earlier_stamp(self) -> Path | None:
        """That of the draft in `OUT.partial`, if there is one. Anything else there is refused."""
        root = self._root
        if not root.is_symlink() and (root.is_dir() or not root.exists()):
            if not (entries := set(root.glob("*"))):
                return None
            folders = {path for path in self._folders if path.is_dir() and not path.is_symlink()}
            match list(entries - folders):
                case [stamp] if re.fullmatch("inputs-[0-9a-f]{64}", stamp.name) and not stamp.lstat().st_size:
                    return stamp
        raise InvalidInputError(f"{root} is in the way and holds more than a draft; move it or choose another --out")

    @property
    def _folders(self) -> tuple[Path, ...]:
        return self.folder, self.scratch, self._previous

    def _clear(self, stamp: Path) -> None:
        """The stamp goes last, so that what a kill leaves is still known as a draft."""
        for folder in filter(Path.exists, self._folders):
            shutil.rmtree(folder)
        stamp.unlink()

    def seal(self, kind: Kind, spec: BaseModel, recipe: Mapping[str, Any]) -> Bundle:
        """Writes the manifest for the files now in `folder`. The result can be loaded and measured."""
        files = {file.name: file_checksum(file) for file in sorted(self.folder.iterdir()) if file.name != MANIFEST}
        fields = {
            "format_version": FORMAT_VERSION,
            "kind": kind,
            "name": self.out.name,
            "spec": spec.model_dump(mode="json"),
            "recipe": json.loads(json.dumps(recipe, allow_nan=False)),
            "files": files,
        }
        fields["digest"] = digest_of(fields)
        (self.folder / MANIFEST).write_text(json.dumps(fields, indent=1) + "\n")
        return Bundle(self.folder, Manifest.model_validate(fields))

    def publish(self) -> Bundle:
        """Moves the sealed bundle to `out`. An earlier bundle there stays whole until then."""
        manifest = read_manifest(self.folder)
        self._check_replaceable()
        shutil.rmtree(self._previous, ignore_errors=True)
        if self.out.exists():
            self.out.rename(self._previous)
        self.folder.rename(self.out)
        self._clear(self._stamp)
        if not any(self._root.iterdir()):  # Someone may have put a file there during the work.
            self._root.rmdir()
        return Bundle(self.out, manifest)
