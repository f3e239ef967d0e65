"""Saving reconstructions as image files or as one array."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL.PngImagePlugin import PngInfo

from colorfast.arrays import Floats, to_picture
from colorfast.bundle.outputs import check_file, write_file
from colorfast.reconstruction.reconstructor import Reconstruction
from colorfast.reconstruction.spec import Shape

_PNG_MARK = b"Software\0colorfast"


def files_for(out: Path, count: int, shape: Shape, inputs: Sequence[Path]) -> list[Path]:
    """Where `count` reconstructions go. A file that is there already must hold earlier ones, and be no input."""
    as_png = out.suffix.lower() == ".png"

    def is_reconstruction(path: Path) -> bool:
        if as_png:
            return _PNG_MARK in path.read_bytes()
        try:
            earlier = np.lib.format.open_memmap(path, "r")
        except ValueError:
            return False
        return bool(earlier.dtype == np.float32 and earlier.shape[1:] == shape)

    files = [out.with_stem(f"{out.stem}-{number}") for number in range(count)] if count > 1 and as_png else [out]
    for file in files:
        check_file(file, "an earlier reconstruction", is_reconstruction, inputs)
    return files


def save_png(answer: Reconstruction, file: Path) -> None:
    (mark := PngInfo()).add(b"tEXt", _PNG_MARK)
    to_picture(answer.image()).save(data := io.BytesIO(), "PNG", pnginfo=mark)
    write_file(file, data.getvalue())


def save_array(answers: Sequence[Reconstruction], file: Path) -> None:
    write_file(file, as_npy(np.stack([answer.pixels.reshape(answer.shape) for answer in answers])))


def as_npy(images: Floats) -> bytes:
    np.save(data := io.BytesIO(), images)
    return data.getvalue()
