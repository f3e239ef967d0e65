"""What every selector is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from colorfast.arrays import Floats, Ints
from colorfast.bundle.classifier_spec import ClassifierSpec
from colorfast.models.runtime import Program, Runtime


@dataclass(frozen=True)
class Selection:
    embeddings: Floats
    """What the search goes by."""
    votes: Floats
    """`[batch, groups]`: the selector's score for each of the index's groups."""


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
    def settled(self, selection: Selection) -> Ints:
        """Each image's position in the bundle's classes where the model provably has no say, and otherwise −1."""
