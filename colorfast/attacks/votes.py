"""Any key as a score for each class, so that one set of attacks serves them all."""

from contextlib import suppress
from functools import cached_property

import faiss
import numpy as np
import onnx
import torch
from torch import Tensor

from colorfast.arrays import Floats, Ints
from colorfast.attacks.scoreboard import chunks
from colorfast.attacks.twin import Twin
from colorfast.bundle.classifier_spec import KEY
from colorfast.defense.certificates.references import guide_bounds_graph
from colorfast.errors import UnsupportedOperatorError
from colorfast.models.runtime import Program
from colorfast.reference_index.search import IndexData

_POOL_VALUES = 2**24
_POOL_LIMITS = (128, 8192)
_ABSENT = 1e30


class Votes:
    """A guide's votes are its logits. Any other key votes for a class by the nearness of its nearest reference.

    Of very many or very large references only a pool is looked at: those nearest to `images`, and random others.
    """

    def __init__(self, twin: Twin, images: Floats) -> None:
        self._defense = defense = twin.defense
        self._guided = defense.spec.key == "guide"
        keys = IndexData.open(defense.bundle).keys
        pool = self._pool(twin, keys, images)
        owners = defense.index.groups[pool] if self._guided else self._owners(pool, images)
        self._keys, self._owner = twin.put(keys[pool]), twin.put(owners)
        self._norms = self._keys.square().sum(1)

    def _pool(self, twin: Twin, keys: Floats, images: Floats) -> Ints:
        row_size = sum(layer.shape.statistics_size for layer in self._defense.spec.layers)
        limit = int(np.clip(_POOL_VALUES // row_size, *_POOL_LIMITS))
        if len(keys) <= limit:
            return np.arange(len(keys))
        parts = chunks(np.arange(len(images)), images)
        queries = torch.cat([twin.key_without_gradients(twin.put(images[rows]))[-1] for rows in parts]).cpu().numpy()
        nearest = faiss.knn(queries, keys, max(limit // (2 * len(images)), 1))[1].ravel()
        others = np.random.default_rng(0).choice(len(keys), limit // 2, replace=False)
        return np.union1d(nearest[nearest >= 0], others)

    def _owners(self, pool: Ints, images: Floats) -> Ints:
        """The index does not record a reference's class, so it is read off the answer that the reference leads to."""
        defense, found = self._defense, []
        parts = chunks(pool, images)
        (features,) = defense.front(images[np.arange(len(parts[0])) % len(images)])
        for references in parts:
            found.append(defense.refined_classes(features[: len(references)], references))
        return np.searchsorted(defense.classes, np.concatenate(found))

    def squared_distances(self, keys: Tensor) -> Tensor:
        """To each class's nearest reference, `[batch, classes]`."""
        squared = keys.square().sum(1, keepdim=True) - 2 * keys @ self._keys.T + self._norms
        nearest = squared.new_full((len(keys), len(self._defense.classes)), _ABSENT)
        return nearest.scatter_reduce(1, self._owner.expand_as(squared), squared, "amin")

    def reach(self, images: Floats, votes: Tensor, epsilon: float) -> Tensor:
        """Scores that rank each image's rivals: a guide's bounds over the ball where it has them, or else `votes`."""
        if self._bounds is None:
            return votes
        radii = np.full((len(images), 1, 1, 1), epsilon, np.float32)
        return torch.as_tensor(self._bounds(images, radii, votes.cpu().numpy())[0]).nan_to_num()

    @cached_property
    def _bounds(self) -> Program | None:
        if self._guided:
            with suppress(UnsupportedOperatorError):
                return self._defense.runtime.load(guide_bounds_graph(onnx.load(self._defense.bundle.file(KEY))))
        return None

    def __call__(self, outputs: list[Tensor]) -> Tensor:
        """The key graph's outputs as `[batch, classes]`."""
        return outputs[0] if self._guided else -self.squared_distances(outputs[-1])
