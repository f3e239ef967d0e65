"""The Python interface to a classifier bundle."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from colorfast.arrays import Floats, to_unit
from colorfast.bundle.classifier_spec import Threat
from colorfast.bundle.storage import Bundle, open_bundle
from colorfast.defense.pipeline import Pipeline
from colorfast.errors import InvalidInputError
from colorfast.images.decode import normalise
from colorfast.images.files import read_image_file
from colorfast.images.labels import display_name
from colorfast.models.device import Device, select_runtime
from colorfast.models.runtime import Runtime
from colorfast.reference_index.statistics import Statistics

ImageSource = bytes | str | os.PathLike[str] | Image.Image | np.ndarray[Any, Any]

# A batch has about this many pixels: enough to fill the device, and on a CPU few enough to stay near its caches.
_BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23}
_BATCH_IMAGES = {"cpu": 32, "cuda": 1024}


@dataclass(frozen=True)
class Answer:
    """docs/api.md explains each field. The flags are `None` on an undefended answer."""

    label: str
    class_id: int
    defended: bool
    certified_epsilon: float
    threat: Threat
    model: str
    bundle: str
    suspicious: bool | None = None
    unfamiliar: bool | None = None
    outside_references: bool | None = None

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


class Classifier:
    """A bundle, loaded: a folder, or the name of a built-in one."""

    def __init__(
        self,
        bundle: str | Path | Bundle = "mnist",
        device: Device | Runtime = "cpu",
        statistics: Statistics | None = None,
    ) -> None:
        self.bundle = bundle if isinstance(bundle, Bundle) else open_bundle(bundle, "classifier")
        runtime = select_runtime(device) if isinstance(device, str) else device
        self.pipeline = Pipeline(self.bundle, runtime, statistics)
        self.spec = self.pipeline.spec
        self.labels = [display_name(label) for label in self.spec.labels]
        pixels = self.spec.preprocessing.height * self.spec.preprocessing.width
        self.batch_size = int(np.clip(_BATCH_PIXELS[runtime.device] // pixels, 1, _BATCH_IMAGES[runtime.device]))

    def classify(self, image: ImageSource, *, defended: bool = True, epsilon: float | None = None) -> Answer:
        """`image` is a file's path or bytes, a Pillow image, or an array that `preprocess` takes."""
        return self.classify_many([image], defended=defended, epsilon=epsilon)[0]

    def classify_many(
        self, images: Iterable[ImageSource], *, defended: bool = True, epsilon: float | None = None
    ) -> list[Answer]:
        radius, answers, batch = self.radius(epsilon), [], []
        for image in images:
            batch.append(self.preprocess(image))
            if len(batch) == self.batch_size:
                answers += self.answer(np.stack(batch), defended, [radius] * len(batch))
                batch = []
        return answers + (self.answer(np.stack(batch), defended, [radius] * len(batch)) if batch else [])

    def radius(self, epsilon: float | None) -> float:
        """The radius to certify: `epsilon`, checked, or the bundle's."""
        if epsilon is None:
            return self.spec.epsilon
        if not 0 <= epsilon <= 1:
            raise InvalidInputError(f"epsilon must be from 0 to 1, the pixels' own scale, and is {epsilon}")
        return float(epsilon)

    def preprocess(self, image: ImageSource) -> Floats:
        """The pixels that a certificate speaks of, `[C, H, W]` from 0 to 1.

        An array of uint8 is a picture, `[H, W]` or `[H, W, C]`. An array of floats is taken as already preprocessed.
        """
        preprocessing = self.spec.preprocessing
        if isinstance(image, bytes):
            return to_unit(preprocessing.from_bytes(image))
        if isinstance(image, np.ndarray) and image.dtype.kind == "f":
            if image.shape != preprocessing.shape or not (image.min() >= 0 and image.max() <= 1):
                raise InvalidInputError(f"float pixels must have the shape {preprocessing.shape} and lie from 0 to 1")
            return image.astype(np.float32)
        if isinstance(image, np.ndarray):
            image = _picture(image)
        if isinstance(image, Image.Image):
            return to_unit(preprocessing.from_picture(normalise(image.copy(), preprocessing.background)))
        return self.preprocess(read_image_file(Path(image)))

    def answer(self, images: Floats, defended: bool, radii: Sequence[float]) -> list[Answer]:
        """One batch of preprocessed images, each with the radius to certify."""
        origin = self.spec.threat, self.bundle.name, self.bundle.digest
        if not defended:
            best = self.pipeline.undefended(images).argmax(1).tolist()
            return [Answer(self.labels[class_id], class_id, False, 0.0, *origin) for class_id in best]
        found = self.pipeline.defend(images, np.array(radii, np.float32))
        columns = found.class_ids, found.certified, found.suspicious, found.unfamiliar, found.outside_references
        return [
            Answer(self.labels[class_id], class_id, True, radius * certified, *origin, *flags)
            for radius, class_id, certified, *flags in zip(radii, *(part.tolist() for part in columns), strict=True)
        ]


def _picture(array: np.ndarray[Any, Any]) -> Image.Image:
    if array.dtype != np.uint8 or not array.size or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InvalidInputError(
            f"a picture is uint8 [H, W] or [H, W, C], and this is {array.dtype} {list(array.shape)}"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
