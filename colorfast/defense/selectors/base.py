"""What every selector is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from colorfast.arrays import Bools, Floats, Ints
from colorfast.bundle.classifier_spec import ClassifierSpec
from colorfast.models.runtime import Program, Runtime


@dataclass(frozen=True)
class Selection:
    embeddings: Floats
    """What the search goes by."""
    votes: Floats
    """`[batch, groups]`: the selector's score for each of the index's groups."""

    def of(self, rows: Bools) -> Selection:
        return Selection(self.embeddings[rows], self.votes[rows])


class Selector(ABC):
    def __init__(self, spec: ClassifierSpec, runtime: Runtime, graph: Program) -> None:
        """`graph` gives the votes, if it has any, and then the embeddings."""
        self.graph, self._spec, self._runtime = graph, spec, runtime

    @abstractmethod
    def select(self, images: Floats) -> Selection: ...

    @abstractmethod
    def groups(self, selection: Selection, logits: Floats) -> Ints:
        """The group in which each image's reference is sought, given the protected model's `logits`."""

    @abstractmethod
    def shortlist(self, selection: Selection) -> Bools:
        """`[batch, classes]`: those that each image's reference may be of."""

    @abstractmethod
    def class_votes(self, selection: Selection, nearness: Callable[[Floats], Floats]) -> Floats:
        """`[batch, classes]`. `nearness` scores each class by how near an embedding is to its references."""
