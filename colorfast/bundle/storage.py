"""Reading bundle folders, whatever model they hold."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from colorfast.bundle.migrations import upgraded
from colorfast.errors import BundleError

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
AUDIT_SUFFIX = ".audit.json"
BUILT_IN = Path(__file__).parent.parent / "builtin"

Kind = Literal["classifier", "generator"]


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
        return self.path.with_name(f"{self.path.name}{AUDIT_SUFFIX}")

    def file(self, name: str) -> Path:
        """A file whose checksum was verified."""
        if name not in self.manifest.files:
            raise BundleError(f"the bundle {self.path} is incomplete: its manifest does not list {name}")
        return self.path / name

    def spec[Spec: BaseModel](self, schema: type[Spec]) -> Spec:
        try:
            return schema.model_validate(upgraded(self.manifest.format_version, self.manifest.kind, self.manifest.spec))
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
    manifest = read_manifest(path)
    if kind and manifest.kind != kind:
        raise BundleError(f"{path} holds a {manifest.kind}, and a {kind} is needed here")
    for name, checksum in manifest.files.items():
        if Path(name).name != name or not (path / name).is_file():
            raise BundleError(f"the bundle {path} is incomplete: {name} is missing; copy or build it again")
        if file_checksum(path / name) != checksum:
            raise BundleError(f"the bundle {path} is damaged: {name} fails its checksum; copy or build it again")
    return Bundle(path.absolute(), manifest)


def read_manifest(path: Path) -> Manifest:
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
    if digest_of(manifest.model_dump(exclude={"digest"})) != manifest.digest:
        raise BundleError(f"the bundle {path} is damaged: {MANIFEST} was changed after the build")
    return manifest


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
