"""The paper's selector: the nearest reference of any class."""

import numpy as np

from colorfast.arrays import Floats, Ints
from colorfast.defense.selectors.base import Selection, Selector


class NearestSelector(Selector):
    def select(self, images: Floats) -> Selection:
        return Selection(self._runtime.numpy(self.graph(images)[0]), np.zeros((len(images), 1), np.float32))

    def groups(self, selection: Selection, logits: Floats) -> Ints:
        return np.zeros(len(logits), np.int64)

    def settled(self, selection: Selection) -> Ints:
        return np.full(len(selection.votes), -1)
