"""The judge. Only the served pipeline decides whether an attack worked."""

import numpy as np

from colorfast.arrays import Bools, Floats, Ints, Pixels
from colorfast.defense.pipeline import Pipeline, Verdicts

_CHUNK_IMAGES = 256
MODEL_VALUES, SELECTOR_VALUES = 2**19, 2**21
"""Pixel values for which a backward pass through the protected model, or through the selector, fits in memory."""


def chunks(rows: Ints, images: Floats | Pixels, values: int = MODEL_VALUES) -> list[Ints]:
    """`rows` in parts of `images` that hold at most so many `values`."""
    size = int(np.clip(values // np.prod(images.shape[1:]), 1, _CHUNK_IMAGES))
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def judge(served: Pipeline, images: Floats, epsilon: float = 0.0) -> Verdicts:
    return Verdicts.join([served.defend(images[rows], epsilon) for rows in chunks(np.arange(len(images)), images)])


def undefended_logits(served: Pipeline, images: Floats) -> Floats:
    """From the graph that `defended=false` serves."""
    return np.concatenate([served.undefended(images[rows]) for rows in chunks(np.arange(len(images)), images)])


def undefended_ids(served: Pipeline, images: Floats, verdicts: Verdicts | None = None) -> Ints:
    """The images' `verdicts` have them already, where defended and undefended answers run the same front."""
    return verdicts.model_ids if verdicts and served.one_front else undefended_logits(served, images).argmax(1)


def defended_ids(served: Pipeline, images: Floats) -> Ints:
    parts = (images[rows] for rows in chunks(np.arange(len(images)), images, SELECTOR_VALUES))
    return np.concatenate([served.labels(part, served.selector.select(part)) for part in parts])


def ball(images: Floats, epsilon: float) -> tuple[Floats, Floats]:
    """The least and the greatest value that an attacker may give each pixel."""
    return np.clip(images - np.float32(epsilon), 0, 1), np.clip(images + np.float32(epsilon), 0, 1)


def flagged(found: Verdicts) -> Bools:
    return found.suspicious | found.unfamiliar | found.outside_references


class Scoreboard:
    """The worst that has happened so far to each image, anywhere within `epsilon` of it."""

    def __init__(
        self, served: Pipeline, images: Floats, labels: Ints, epsilon: float, clean: Verdicts | None = None
    ) -> None:
        """`clean` are the images' verdicts at that radius, if they are known."""
        self.served, self.images, self.labels, self.epsilon = served, images, labels, epsilon
        self.clean = clean or judge(served, images, epsilon)
        self.right: Bools = self.clean.class_ids == labels
        self.changed = np.zeros(len(images), bool)
        """An attack got another answer than the clean image's."""
        self.slipped: Bools = ~self.right & ~flagged(self.clean)
        """A wrong answer came with no flag."""

    @property
    def held(self) -> Bools:
        return self.right & ~self.changed

    @property
    def open_to_attack(self) -> Bools:
        return self.right & ~self.clean.certified

    @property
    def broken_certificates(self) -> Bools:
        return self.clean.certified & self.changed

    def inside(self, rows: Ints, candidates: Floats) -> Bools:
        low, high = ball(self.images[rows], self.epsilon)
        return np.asarray(((low <= candidates) & (candidates <= high)).all((1, 2, 3)))

    def submit(self, rows: Ints, candidates: Floats) -> Verdicts:
        """Judges a candidate for each of `rows`. One outside the ball gets its verdict and leaves no mark."""
        found, inside = judge(self.served, candidates), self.inside(rows, candidates)
        self.changed[rows] |= inside & (found.class_ids != self.clean.class_ids[rows])
        self.slipped[rows] |= inside & (found.class_ids != self.labels[rows]) & ~flagged(found)
        return found

    def submit_hopeful(self, rows: Ints, candidates: Floats) -> None:
        """`submit`, without the candidates that the selector alone is proven to answer rightly.

        A certificate rests on that same proof, so a certified image's candidate always meets the whole pipeline.
        """
        settled = self.served.settled_classes(self.served.selector.select(candidates))
        harmless = self.open_to_attack[rows] & (settled == self.labels[rows])
        if not harmless.all():
            self.submit(rows[~harmless], candidates[~harmless])
