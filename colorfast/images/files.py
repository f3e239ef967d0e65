"""Finding and reading the files that people point colorfast at."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from colorfast.errors import InvalidInputError
from colorfast.images.decode import FORMATS, MAX_BYTES

_IMAGE_SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in (*FORMATS, "MPO")}
_EXPORT = "export its images to class folders, or its table to CSV"
_OTHER_FORMATS = {
    ".zip .tar .tgz .gz .bz2 .xz .zst .7z .rar": "an archive; unpack it and give the folder",
    ".parquet": f"a Parquet file; {_EXPORT}",
    ".arrow .feather": f"an Arrow file; {_EXPORT}",
    ".npy .npz .h5 .hdf5 .mat .pkl .pickle .tfrecord .tfrecords": f"a file of arrays or records; {_EXPORT}",
    ".xlsx .xls .ods .numbers": "a spreadsheet; save it as CSV",
}


def composed(name: str) -> str:
    """One spelling for each accented letter. macOS stores it as a letter and an accent, and most keyboards do not."""
    return unicodedata.normalize("NFC", name)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES


def other_format(path: Path) -> str | None:
    """What the file is and what to do with it, if its name shows a format that holds data and is not read here."""
    return next((advice for names, advice in _OTHER_FORMATS.items() if path.suffix.lower() in names.split()), None)


def visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX", "@eaDir")))


def image_files(folder: Path) -> Iterator[Path]:
    """At any depth."""
    for entry in visible(folder):
        if entry.is_dir():
            yield from image_files(entry)
        elif is_image(entry):
            yield entry


def read_image_file(path: Path) -> bytes:
    """Reads no further than the decoder needs to refuse an oversized file."""
    try:
        with path.open("rb") as file:
            # Asking for the limit outright would allocate it for every file.
            start = file.read(2**16)
            return start + file.read(MAX_BYTES + 1 - len(start)) if len(start) == 2**16 else start
    except OSError as error:
        raise InvalidInputError(f"the file cannot be read: {error.strerror}") from error


def read_text(path: Path) -> str:
    if advice := other_format(path):
        raise InvalidInputError(f"{path} is {advice}")
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


class Finder:
    """Finds images whose names lack their ending, or spell their accents otherwise than the disk does."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, list[Path]]] = {}

    def matches(self, path: Path) -> list[Path]:
        try:
            if path.is_file():
                return [path]
            return [match for match in self._respelled(path) if match.is_file()]
        except OSError:  # Such as a name that is too long to be a file's.
            return []

    def _respelled(self, path: Path) -> list[Path]:
        if path.parent == path:
            return []
        folders = [path.parent] if path.parent.is_dir() else filter(Path.is_dir, self._respelled(path.parent))
        return [match for folder in folders for match in self._entries(folder).get(composed(path.name), [])]

    def _entries(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._folders:
            entries = defaultdict(list)
            for entry in visible(folder):
                for name in (entry.name, entry.stem) if is_image(entry) else (entry.name,):
                    entries[composed(name)].append(entry)
            self._folders[folder] = entries
        return self._folders[folder]
