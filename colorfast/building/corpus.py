"""The build's images, preprocessed once and kept on disk."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from colorfast.arrays import Floats, Ints, Pixels, to_unit
from colorfast.errors import BuildError
from colorfast.images.datasets import Dataset
from colorfast.images.loading import fingerprint, hold_out, readable
from colorfast.images.preprocess import Preprocessing

log = logging.getLogger(__name__)

_BATCH_VALUES = 2**20
_HELD_OUT_VALUES, _HELD_OUT_LEAST = 2**26, 500


class Corpus:
    """`labels` are the model's outputs. `training` and `held_out` are positions in the corpus."""

    def __init__(self, dataset: Dataset, outputs: list[int], preprocessing: Preprocessing, scratch: Path) -> None:
        self._path, self.shape = scratch / "pixels", preprocessing.shape
        self.batch_size = int(np.clip(_BATCH_VALUES // np.prod(self.shape), 1, 256))
        # An image's pixels are written before its record, so after a kill the records say how much is whole.
        record_path = scratch / "records"
        with self._path.open("ab") as pixels_file, record_path.open("ab", buffering=0) as record_file:
            done = min(record_path.stat().st_size // 16, self._path.stat().st_size // int(np.prod(self.shape)))
            record_file.truncate(16 * done)
            pixels_file.truncate(done * int(np.prod(self.shape)))
            pending = np.setdiff1d(np.arange(len(dataset)), np.fromfile(record_path, np.int64)[::2])
            for index, pixels in readable(dataset, preprocessing, pending):
                pixels_file.write(pixels.tobytes())
                record_file.write(np.array([index, fingerprint(pixels)]).tobytes())
        indices, self.fingerprints = np.fromfile(record_path, np.int64).reshape(-1, 2).T
        self.indices: Ints = indices
        """Each position's index in the data set."""
        self.unreadable = len(dataset) - len(indices)
        self.labels: Ints = np.array(outputs)[dataset.labels[indices]]
        self.classes: list[int] = sorted(set(outputs))
        self.places = np.searchsorted(self.classes, self.labels)
        """Each label's position in `classes`."""
        counts = np.bincount(self.labels, minlength=max(outputs) + 1)
        if scarce := [name for name, output in zip(dataset.class_names, outputs, strict=True) if counts[output] < 2]:
            raise BuildError(
                f"each class needs a readable image as a reference and one to hold out; too few in: {', '.join(scarce)}"
            )
        if len(self.classes) < 2:
            raise BuildError("the images are all of one class, so every answer would be that class")
        training, held_out = hold_out(self.labels)
        # Measuring a photo costs as much as learning from it several times, so fewer are held out.
        most = max(int(_HELD_OUT_VALUES // np.prod(self.shape)), _HELD_OUT_LEAST) // len(self.classes)
        self.held_out = self.first_of_each_class(held_out, max(most, 5))
        self.training = np.concatenate([training, held_out[~np.isin(held_out, self.held_out)]])

    def first_of_each_class(self, positions: Ints, count: int) -> Ints:
        """In the order of `positions`."""
        places = self.places[positions]
        kept = [np.flatnonzero(places == place)[:count] for place in range(len(self.classes))]
        return positions[np.sort(np.concatenate(kept))]

    def pixels(self, positions: Ints) -> Pixels:
        # Read, not mapped, so that the process does not come to hold the whole file.
        result = np.empty((len(positions), *self.shape), np.uint8)
        with self._path.open("rb", buffering=0) as file:
            for image, position in zip(result, positions.tolist(), strict=True):
                file.seek(position * image.size)
                file.readinto(image.data)
        return result

    def batches(self, positions: Ints) -> Iterator[Floats]:
        for start in range(0, len(positions), self.batch_size):
            yield to_unit(self.pixels(positions[start : start + self.batch_size]))
