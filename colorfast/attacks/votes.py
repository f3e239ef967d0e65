"""Any selector as a score for each class, so that one set of attacks serves them all."""

from functools import cache

import faiss
import numpy as np
import torch
from torch import Tensor

from colorfast.arrays import Floats, Ints
from colorfast.attacks.gradients import Leak, differentiable
from colorfast.attacks.scoreboard import SELECTOR_VALUES, chunks
from colorfast.defense.pipeline import Pipeline
from colorfast.reference_index.search import IndexData

_POOL_VALUES = 2**24
_POOL_LIMITS = (128, 8192)
_ABSENT = 1e30


class Votes:
    """A selector that gives no votes of its own votes for a class by the nearness of its nearest reference.

    Of very many or very large references only a pool is looked at: those nearest to `images`, and random others.
    """

    def __init__(self, served: Pipeline, images: Floats) -> None:
        self._served = served
        self._leaky = cache(lambda leak: differentiable(served, leak))
        self.pipeline: Pipeline = self._leaky(None)
        """With its true gradients."""
        embeddings = IndexData.open(served.bundle).embeddings
        pool, put = self._pool(embeddings, images), self.pipeline.runtime.put
        self._embeddings: Tensor = put(embeddings[pool])
        self._places = put(served.reference_places[pool])
        self._norms = self._embeddings.square().sum(1)

    def _pool(self, embeddings: Floats, images: Floats) -> Ints:
        limit = int(np.clip(_POOL_VALUES // embeddings.shape[1], *_POOL_LIMITS))
        if len(embeddings) <= limit:
            return np.arange(len(embeddings))
        parts = chunks(np.arange(len(images)), images, SELECTOR_VALUES)
        queries = np.concatenate([self._served.selector.select(images[rows]).embeddings for rows in parts])
        nearest = faiss.knn(queries, embeddings, max(limit // (2 * len(images)), 1))[1].ravel()
        others = np.random.default_rng(0).choice(len(embeddings), limit // 2, replace=False)
        return np.union1d(nearest[nearest >= 0], others)

    def with_gradients(self, images: Tensor, leak: Leak) -> tuple[Tensor, Tensor]:
        """The votes `[batch, classes]` and the embeddings. `leak` applies where the true gradients are flat."""
        outputs = self._leaky(leak if self._served.spec.flat_gradients else None).selector.graph(images)
        return self._from(outputs), outputs[-1]

    def as_served(self, images: Tensor) -> Tensor:
        """From the serving runtime, which is faster and knows every operator."""
        outputs = self._served.selector.graph(images.numpy() if images.is_cpu else images)
        return self._from([torch.as_tensor(part) for part in outputs])

    def _from(self, outputs: list[Tensor]) -> Tensor:
        *votes, embeddings = outputs
        return votes[0] if votes else -self.squared_distances(embeddings)

    def squared_distances(self, embeddings: Tensor) -> Tensor:
        """To each class's nearest reference, `[batch, classes]`."""
        squared = embeddings.square().sum(1, keepdim=True) - 2 * embeddings @ self._embeddings.T + self._norms
        nearest = squared.new_full((len(embeddings), len(self._served.classes)), _ABSENT)
        return torch.scatter_reduce(nearest, 1, self._places.expand_as(squared), squared, "amin")

    def reach(self, images: Floats, votes: Tensor, epsilon: float) -> Tensor:
        """Scores that rank each image's rivals: the certifier's bounds over the ball, or else `votes`."""
        leads = torch.tensor(self._served.certifier.rival_leads(images, votes.cpu().numpy(), epsilon)).to(votes)
        return leads.where(leads.isfinite(), votes)
