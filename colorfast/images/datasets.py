"""Labelled images as people keep them: class folders, IDX files, or a table of paths and labels."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from colorfast.arrays import Ints, Pixels
from colorfast.errors import ColorfastError, InvalidInputError
from colorfast.images.decode import decode
from colorfast.images.files import composed, image_files, is_image, other_format, read_image_file, visible
from colorfast.images.idx import is_idx_images, read_idx
from colorfast.images.listing import read_listing
from colorfast.images.preprocess import Preprocessing
from colorfast.images.splits import Split, is_split_name, parts_among, pick

log = logging.getLogger(__name__)

_METADATA = ("metadata.csv", "metadata.jsonl")
"""The table in a Hugging Face image folder."""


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
        """Keeps the size and the channels of the first readable image."""
        for item in self.items:
            with suppress(ColorfastError):
                picture = decode(read_image_file(item)) if isinstance(item, Path) else Image.fromarray(item)
                return Preprocessing(len(picture.getbands()), picture.height, picture.width)
        raise InvalidInputError("none of the images could be read")


def open_dataset(path: Path, split: Split, *, need_labels: bool = True) -> Dataset:
    """Lists the images at `path`. Where it holds both a training and a test part, `split` picks one.

    Unless labels are needed, images that have none form a class with an empty name.
    """
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist")
    if path.is_file() and (is_image(path) or is_idx_images(path)):
        raise InvalidInputError(f"{path} is one file of a data set; give its folder")
    if path.is_file():
        return _from_files(read_listing(path, split, need_labels))
    entries = visible(path)
    if idx := [entry.name for entry in entries if is_idx_images(entry) and entry.is_file()]:
        images, values = read_idx(path / pick(idx, split), need_labels)
        names, labels = np.unique(values, return_inverse=True)
        return Dataset([str(name) for name in names], labels, images)
    folders = [entry for entry in entries if entry.is_dir() and _holds_images(entry)]
    if table := next((entry for entry in entries if entry.name in _METADATA), None):
        try:
            return _from_files(read_listing(table, split, need_labels))
        except InvalidInputError as error:
            if len(folders) < 2:
                raise
            log.warning("Taking the labels from the folders' names, because %s", error)
    if inner := _inner_folder(path, folders, split, need_labels):
        return open_dataset(inner, split, need_labels=need_labels)
    files = [(file, folder.name) for folder in folders for file in image_files(folder)]
    if not need_labels:
        files += [(entry, "") for entry in entries if is_image(entry) and entry.is_file()]
    if not files:
        raise InvalidInputError(f"{path} holds no labelled images; {_advice(path)}")
    return _from_files(files)


def _holds_images(folder: Path) -> bool:
    return any(image_files(folder)) or any(map(is_idx_images, folder.iterdir()))


def _has_labels(folder: Path) -> bool:
    """Whether it is a data set in itself, and not just a heap of images."""
    return any(
        entry.name in _METADATA or is_idx_images(entry) or (entry.is_dir() and _holds_images(entry))
        for entry in visible(folder)
    )


def _inner_folder(path: Path, folders: list[Path], split: Split, need_labels: bool) -> Path | None:
    """The folder that holds the wanted images, if `folders` are not classes."""
    names = [folder.name for folder in folders]
    if parts := parts_among(names):
        # A competition's test part has no labels, and its validation part does.
        labelled = [part for part in parts if _has_labels(path / part)]
        if need_labels and not labelled:
            raise InvalidInputError(f"{path / pick(parts, split)} holds no class folders; {_advice(path)}")
        chosen = path / pick(labelled if need_labels else parts, split)
        log.info("Using the images in %s", chosen)
        return chosen
    if len(folders) == 1 and _has_labels(folders[0]):  # An archive that was unpacked into a folder of its own.
        inner = [entry.name for entry in visible(folders[0]) if entry.is_dir()]
        return folders[0] if names[0] == path.name or parts_among(inner) else None
    nested = [name for name in names if is_split_name(name) and not any(map(is_image, visible(path / name)))]
    if nested and not all(map(_has_labels, folders)):
        raise InvalidInputError(
            f"{path / nested[0]} may be a class or a whole part of the data set; give that folder itself if it is a "
            "part, or move its images out of their subfolders if it is a class"
        )
    return None


def _advice(folder: Path) -> str:
    entries = visible(folder)
    if tables := [entry.name for entry in entries if entry.suffix.lower() in (".csv", ".tsv", ".jsonl")]:
        return f"if {' or '.join(tables[:5])} lists them, give that file"
    for entry in entries + [inner for part in entries if part.is_dir() for inner in visible(part)]:
        if advice := other_format(entry):
            return f"{entry.name} is {advice}"
    return "give a folder of class folders, a folder of IDX files, or a CSV file"


def _from_files(files: list[tuple[Path, str]]) -> Dataset:
    names, labels = np.unique([composed(name) for _, name in files], return_inverse=True)
    return Dataset(names.tolist(), labels, [file for file, _ in files])
