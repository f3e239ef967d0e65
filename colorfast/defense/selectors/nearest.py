"""The paper's selector: the nearest reference of any class."""

from collections.abc import Callable

import numpy as np

from colorfast.arrays import Bools, Floats, Ints
from colorfast.defense.selectors.base import Selection, Selector


class NearestSelector(Selector):
    def select(self, images: Floats) -> Selection:
        return Selection(self._runtime.numpy(self.graph(images)[0]), np.zeros((len(images), 1), np.float32))

    def groups(self, selection: Selection, logits: Floats) -> Ints:
        return np.zeros(len(logits), np.int64)

    def shortlist(self, selection: Selection) -> Bools:
        return np.ones((len(selection.votes), len(self._spec.classes)), bool)

    def class_votes(self, selection: Selection, nearness: Callable[[Floats], Floats]) -> Floats:
        return nearness(selection.embeddings)
