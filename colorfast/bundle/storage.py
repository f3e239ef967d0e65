"""Reading and writing bundle folders, whatever model they hold."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from colorfast.errors import BundleError, InvalidInputError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
BUILT_IN = Path(__file__).parent.parent / "builtin"

Kind = Literal["classifier", "generator"]
Spec = TypeVar("Spec", bound=BaseModel)

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: int
    kind: Kind
    name: str
    spec: dict[str, Any]
    """What serving needs, in the kind's own schema."""
    recipe: dict[str, Any]
    """How the bundle was made and what was measured then. Serving never reads it."""
    files: dict[str, str]
    """SHA-256 by file name."""
    digest: str
    """SHA-256 of the other fields as canonical JSON."""


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def digest(self) -> str:
        return self.manifest.digest

    @property
    def audit_path(self) -> Path:
        """Audits lie beside the bundle, which never changes."""
        return self.path.with_name(f"{self.path.name}.audit.json")

    def file(self, name: str) -> Path:
        """A file whose checksum was verified."""
        if name not in self.manifest.files:
            raise BundleError(f"the bundle {self.path} is incomplete: its manifest does not list {name}")
        return self.path / name

    def spec(self, schema: type[Spec]) -> Spec:
        try:
            return schema.model_validate(self.manifest.spec)
        except ValidationError as error:
            raise BundleError(f"the manifest of {self.path} is not valid: {error}") from error


def built_in_names(kind: Kind) -> list[str]:
    """The default, `mnist`, comes first."""
    names = (manifest.parent.name for manifest in (BUILT_IN / f"{kind}s").glob(f"*/{MANIFEST}"))
    return sorted(names, key=lambda name: (name != "mnist", name))


def built_in_path(kind: Kind, name: str) -> Path:
    return BUILT_IN / f"{kind}s" / name


def open_bundle(source: str | Path, kind: Kind | None = None) -> Bundle:
    """Opens and verifies a bundle folder, or the built-in one of that name (a classifier, unless `kind` is given)."""
    path = Path(source)
    if not (path / MANIFEST).exists() and str(source) in built_in_names(kind or "classifier"):
        path = built_in_path(kind or "classifier", str(source))
    manifest = _read_manifest(path)
    if kind and manifest.kind != kind:
        raise BundleError(f"{path} holds a {manifest.kind}, and a {kind} is needed here")
    for name, checksum in manifest.files.items():
        if Path(name).name != name or not (path / name).is_file():
            raise BundleError(f"the bundle {path} is incomplete: {name} is missing; copy or build it again")
        if file_checksum(path / name) != checksum:
            raise BundleError(f"the bundle {path} is damaged: {name} fails its checksum; copy or build it again")
    return Bundle(path.absolute(), manifest)


def _read_manifest(path: Path) -> Manifest:
    try:
        fields = json.loads((path / MANIFEST).read_bytes())
        if (version := fields["format_version"]) > FORMAT_VERSION:
            raise BundleError(
                f"the bundle {path} has format {version} and this release reads up to {FORMAT_VERSION}; "
                "upgrade colorfast"
            )
        manifest = Manifest.model_validate(fields)
    except OSError as error:
        raise BundleError(f"{path} is not a bundle: its {MANIFEST} cannot be read ({error.strerror})") from error
    except (ValueError, KeyError, TypeError) as error:
        raise BundleError(f"the bundle {path} is damaged: {MANIFEST} is not a valid manifest ({error})") from error
    if _digest(manifest.model_dump(exclude={"digest"})) != manifest.digest:
        raise BundleError(f"the bundle {path} is damaged: {MANIFEST} was changed after the build")
    return manifest


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


class Draft:
    """A bundle in the making, in `OUT.partial`, which survives a kill so that the work can resume.

    Put the bundle's files in `folder` and checkpoints in `scratch`, then `seal` and `publish`. What an earlier run
    left is kept only if it had the same `inputs`.
    """

    def __init__(self, out: Path, inputs: Mapping[str, Any]) -> None:
        self.out = out.resolve()
        if not re.fullmatch(_NAME, self.out.name):
            raise InvalidInputError(
                f"the folder's name is the model's name in URLs, and {self.out.name!r} cannot be one; "
                "use letters, digits, '.', '_' and '-'"
            )
        self._check_replaceable()
        self._root = self.out.with_name(f"{self.out.name}.partial")
        self.folder, self.scratch = self._root / "bundle", self._root / "scratch"
        self._previous = self._root / "previous"
        if self._previous.exists() and not self.out.exists():  # Killed between the two renames of `publish`.
            self._previous.rename(self.out)
        stamp = self._root / f"inputs-{_digest(inputs)}"
        if self._root.exists() and not stamp.exists():
            if any(self._root.iterdir()) and not any(self._root.glob("inputs-*")):
                raise InvalidInputError(
                    f"{self._root} is in the way and is not a draft; move it or choose another --out"
                )
            shutil.rmtree(self._root)
        self._root.mkdir(parents=True, exist_ok=True)
        stamp.touch()
        self.folder.mkdir(exist_ok=True)
        self.scratch.mkdir(exist_ok=True)

    def _check_replaceable(self) -> None:
        """Publishing deletes what is at `out`, so that must be nothing, or a bundle and nothing else."""
        if not self.out.exists() or (self.out.is_dir() and not any(self.out.iterdir())):
            return
        try:
            own = {MANIFEST, *json.loads((self.out / MANIFEST).read_bytes())["files"]}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InvalidInputError(f"{self.out} exists and is not a bundle; choose another --out") from error
        if others := sorted({entry.name for entry in self.out.iterdir()} - own):
            raise InvalidInputError(f"{self.out} also holds {', '.join(others)}; move that or choose another --out")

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
        fields["digest"] = _digest(fields)
        (self.folder / MANIFEST).write_text(json.dumps(fields, indent=1) + "\n")
        return Bundle(self.folder, Manifest.model_validate(fields))

    def publish(self) -> Bundle:
        """Moves the sealed bundle to `out`. An earlier bundle there stays whole until then."""
        manifest = _read_manifest(self.folder)
        self._check_replaceable()
        shutil.rmtree(self._previous, ignore_errors=True)
        if self.out.exists():
            self.out.rename(self._previous)
        self.folder.rename(self.out)
        shutil.rmtree(self._root)
        return Bundle(self.out, manifest)
