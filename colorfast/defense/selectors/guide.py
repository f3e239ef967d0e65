"""A guide shortlists classes by its votes, and the protected model chooses among them."""

from collections.abc import Callable

import numpy as np

from colorfast.arrays import Bools, Floats, Ints
from colorfast.defense.selectors.base import Selection, Selector


class GuideSelector(Selector):
    def select(self, images: Floats) -> Selection:
        votes, embeddings = map(self._runtime.numpy, self.graph(images))
        return Selection(embeddings, votes)

    def groups(self, selection: Selection, logits: Floats) -> Ints:
        return choose(selection.votes, logits[:, self._spec.classes], self._spec.margin)

    def shortlist(self, selection: Selection) -> Bools:
        return shortlist(selection.votes, self._spec.margin)

    def class_votes(self, selection: Selection, nearness: Callable[[Floats], Floats]) -> Floats:
        return selection.votes


def shortlist(votes: Floats, margin: float) -> Bools:
    return np.asarray(votes.max(1, keepdims=True).astype(np.float64) - votes <= margin)


def choose(votes: Floats, logits: Floats, margin: float) -> Ints:
    """Among the classes within `margin` of the guide's best vote, the one with the model's highest logit.

    The shortlist is the first sort key, so no logit, however large or undefined, can bring in another class.
    """
    return np.lexsort((logits, shortlist(votes, margin)))[:, -1]
