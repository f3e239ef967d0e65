"""The judge. Only the served pipeline decides whether an attack worked."""

import numpy as np

from colorfast.arrays import Bools, Floats, Ints, Pixels
from colorfast.defense.pipeline import Defense, Verdicts

_CHUNK_VALUES = 2**19
_CHUNK_IMAGES = 256


def chunks(rows: Ints, images: Floats | Pixels) -> list[Ints]:
    """`rows` in parts small enough that a backward pass over such `images` fits in memory."""
    size = int(np.clip(_CHUNK_VALUES // np.prod(images.shape[1:]), 1, _CHUNK_IMAGES))
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def judge(defense: Defense, images: Floats, epsilon: float = 0.0) -> Verdicts:
    return Verdicts.join([defense.defend(images[rows], epsilon) for rows in chunks(np.arange(len(images)), images)])


def undefended_ids(defense: Defense, images: Floats) -> Ints:
    parts = chunks(np.arange(len(images)), images)
    return np.concatenate([defense.undefended(images[rows]).argmax(1) for rows in parts])


def ball(images: Floats, epsilon: float) -> tuple[Floats, Floats]:
    """The least and the greatest value that an attacker may give each pixel."""
    return np.clip(images - np.float32(epsilon), 0, 1), np.clip(images + np.float32(epsilon), 0, 1)


def flagged(found: Verdicts) -> Bools:
    return found.suspicious | found.unfamiliar


class Trial:
    """The worst that has happened so far to each image, anywhere within `epsilon` of it."""

    def __init__(self, defense: Defense, images: Floats, labels: Ints, epsilon: float) -> None:
        self.defense, self.images, self.labels, self.epsilon = defense, images, labels, epsilon
        self.low, self.high = ball(images, epsilon)
        self.clean = judge(defense, images, epsilon)
        self.right: Bools = self.clean.class_ids == labels
        self.changed = np.zeros(len(images), bool)
        """An attack got another answer than the clean image's."""
        self.slipped: Bools = ~self.right & ~flagged(self.clean)
        """A wrong answer came with no flag."""

    @property
    def held(self) -> Bools:
        return self.right & ~self.changed

    @property
    def broken_certificates(self) -> Bools:
        return self.clean.certified & self.changed

    def inside(self, rows: Ints, candidates: Floats) -> Bools:
        return np.asarray(((self.low[rows] <= candidates) & (candidates <= self.high[rows])).all((1, 2, 3)))

    def submit(self, rows: Ints, candidates: Floats) -> Verdicts:
        """Judges a candidate for each of `rows`. One outside the ball gets its verdict and leaves no mark."""
        found, inside = judge(self.defense, candidates), self.inside(rows, candidates)
        self.changed[rows] |= inside & (found.class_ids != self.clean.class_ids[rows])
        self.slipped[rows] |= inside & (found.class_ids != self.labels[rows]) & ~flagged(found)
        return found
