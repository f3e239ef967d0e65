"""Labelled images as people keep them: class folders, IDX files, or a CSV of paths and labels."""

import csv
import gzip
import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from colorfast.arrays import Ints, Pixels
from colorfast.errors import InvalidInputError
from colorfast.images.decode import FORMATS, MAX_BYTES, decode
from colorfast.images.preprocess import Preprocessing

Split = Literal["train", "test"]

_SPLIT_NAMES = {"train": ("train", "training"), "test": ("test", "testing", "t10k", "val", "valid", "validation")}
_SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in (*FORMATS, "MPO")}
_PATH_COLUMNS = ("path", "filepath", "file", "filename", "image", "imagepath")
_LABEL_COLUMNS = ("label", "class", "classname", "category", "target")


@dataclass(frozen=True)
class Dataset:
    """A listing. Images are decoded only when they are asked for."""

    class_names: list[str]
    labels: Ints
    """Positions in `class_names`."""
    items: Sequence[Path] | Pixels
    """Image files, or grey pictures as `[count, height, width]`."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def files(self) -> list[Path]:
        return [] if isinstance(self.items, np.ndarray) else list(self.items)

    def pixels(self, index: int, preprocessing: Preprocessing) -> Pixels:
        item = self.items[index]
        if isinstance(item, Path):
            return preprocessing.from_bytes(read_image_file(item))
        return preprocessing.from_picture(Image.fromarray(item))

    def native_preprocessing(self) -> Preprocessing:
        """Keeps the size and the channels of the first image."""
        item = self.items[0]
        picture = decode(read_image_file(item)) if isinstance(item, Path) else Image.fromarray(item)
        return Preprocessing(len(picture.getbands()), picture.height, picture.width)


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
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def open_dataset(path: Path, split: Split) -> Dataset:
    """Lists the images at `path`. Where it holds both a training and a test part, `split` picks one."""
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist")
    if path.is_file():
        return _from_csv(path)
    entries = _visible(path)
    if idx := [entry for entry in entries if re.search(r"images[-.]idx3-ubyte(\.gz)?$", entry.name)]:
        return _from_idx(_pick(idx, split))
    folders = [entry for entry in entries if entry.is_dir()]
    if folders and all(folder.name.lower() in sum(_SPLIT_NAMES.values(), ()) for folder in folders):
        return open_dataset(_pick(folders, split), split)
    files = [(file, folder.name) for folder in folders for file in _image_files(folder)]
    if not files:
        raise InvalidInputError(
            f"{path} holds no labelled images; give a folder of class folders, a folder of IDX files, or a CSV file"
        )
    return _from_files(files)


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX", "@eaDir")))


def _image_files(folder: Path) -> list[Path]:
    files = []
    for entry in _visible(folder):
        if entry.is_dir():
            files += _image_files(entry)
        elif entry.suffix.lower() in _SUFFIXES:
            files.append(entry)
    return files


def _pick(parts: list[Path], split: Split) -> Path:
    """The part named for `split`, or the only one."""
    named = [part for name in _SPLIT_NAMES[split] for part in parts if name in re.split(r"[-_.]", part.name.lower())]
    if not named and len(parts) > 1:
        raise InvalidInputError(f"none of {', '.join(part.name for part in parts)} is named as the {split} part")
    return (named or parts)[0]


def _from_files(files: list[tuple[Path, str]]) -> Dataset:
    names, labels = np.unique([name for _, name in files], return_inverse=True)
    return Dataset(names.tolist(), labels, [file for file, _ in files])


def _from_idx(images_file: Path) -> Dataset:
    labels_file = images_file.with_name(re.sub(r"images([-.])idx3", r"labels\1idx1", images_file.name))
    images, values = _read_idx(images_file, 3), _read_idx(labels_file, 1)
    if len(images) != len(values) or not images.size:
        raise InvalidInputError(f"{images_file} has {len(images)} images and {labels_file} has {len(values)} labels")
    names, labels = np.unique(values, return_inverse=True)
    return Dataset([str(name) for name in names], labels, images)


def _read_idx(path: Path, rank: int) -> Pixels:
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInputError(f"{path} cannot be read: {error}") from error
    header = 4 + 4 * rank
    shape = [int.from_bytes(data[start : start + 4]) for start in range(4, header, 4)]
    if data[:4] != bytes([0, 0, 8, rank]) or len(data) != header + math.prod(shape):
        raise InvalidInputError(f"{path} is not a whole IDX file of bytes with {rank} dimensions")
    return np.frombuffer(data, np.uint8, offset=header).reshape(shape)


def _from_csv(path: Path) -> Dataset:
    files = []
    for line, name, label in _csv_rows(path):
        if not name or not label:
            raise InvalidInputError(f"{path}, line {line}: a row needs both a path and a label")
        files.append((path.parent / name.replace("\\", "/"), label))
    if not files:
        raise InvalidInputError(f"{path} lists no images")
    return _from_files(files)


def _csv_rows(path: Path) -> list[tuple[int, str, str]]:
    """Line number, path and label of each row under the header, or of every row of a bare two-column file."""
    lines = read_text(path).splitlines(keepends=True)
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
        except csv.Error as error:
            raise InvalidInputError(f"{path}, line {reader.line_num}: {error}") from error
        for position, (_, row) in enumerate(rows[:20]):
            header = [re.sub(r"[\s_-]", "", cell.lower()) for cell in row]
            file = next((header.index(name) for name in _PATH_COLUMNS if name in header), None)
            label = next((header.index(name) for name in _LABEL_COLUMNS if name in header), None)
            if file is not None and label is not None:
                padded = ((line, cells + [""] * len(header)) for line, cells in rows[position + 1 :] if cells != row)
                return [(line, cells[file], cells[label]) for line, cells in padded]
        if rows and all(len(row) == 2 and Path(row[0]).suffix.lower() in _SUFFIXES for _, row in rows):
            return [(line, file, label) for line, (file, label) in rows]
    raise InvalidInputError(f"{path} is not a CSV file of images; start it with the header line: path,label")
