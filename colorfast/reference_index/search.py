"""The nearest reference within a group, by FAISS.

With a guide each class is a group, and otherwise all references are one. A group is one inverted list and is searched
exactly, unless it is too large to scan, when it is split into cells of which the nearest are searched. Either way no
search leaves its group, which a certificate needs.
"""

import math
import threading
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned

from colorfast.arrays import Floats, Ints
from colorfast.bundle.storage import Bundle

SCAN_LIMIT = 2_500_000
"""Numbers that one search may read: about half a millisecond."""
MAX_PROBES = 32
GPU_SCRATCH_BYTES = 2**27

_FAR = np.sqrt(np.finfo(np.float32).max)


@dataclass(frozen=True)
class IndexData:
    """Plain arrays, so that opening a bundle never runs FAISS's own deserialiser."""

    embeddings: Floats
    """`[references, size]`"""
    cells: Ints
    """Each reference's cell."""
    centroids: Floats
    """`[cells, size]`"""
    cell_groups: Ints

    @classmethod
    def partition(cls, embeddings: Floats, groups: Ints, scan_limit: int = SCAN_LIMIT) -> Self:
        cells, centroids, cell_groups = np.zeros(len(embeddings), np.int64), [], list[int]()
        for group in range(groups.max() + 1):
            members = np.flatnonzero(groups == group)
            group_embeddings = np.ascontiguousarray(embeddings[members])
            cells[members] = len(cell_groups)
            found = group_embeddings.mean(0, keepdims=True)
            if group_embeddings.size > scan_limit:
                means = faiss.Kmeans(
                    group_embeddings.shape[1],
                    math.isqrt(len(group_embeddings)),
                    niter=10,
                    min_points_per_centroid=1,
                    max_points_per_centroid=64,
                )
                means.train(group_embeddings)
                used, assigned = np.unique(means.assign(group_embeddings)[1], return_inverse=True)
                cells[members] += assigned
                found = np.asarray(means.centroids)[used]
            centroids.append(found)
            cell_groups += [group] * len(found)
        return cls(embeddings, cells, np.concatenate(centroids), np.array(cell_groups))

    def save(self, folder: Path) -> None:
        for field in fields(self):
            np.save(folder / _file(field.name), getattr(self, field.name))

    @classmethod
    def open(cls, bundle: Bundle) -> Self:
        """Read, not mapped: a file that is overwritten meanwhile would kill a server with SIGBUS."""
        return cls(*(np.load(bundle.file(_file(field.name))) for field in fields(cls)))


def _file(field: str) -> str:
    return f"index-{'keys' if field == 'embeddings' else field}.npy"


class ReferenceIndex:
    def __init__(self, data: IndexData, on_gpu: bool = False) -> None:
        """`on_gpu` takes effect where faiss-gpu is installed in place of faiss-cpu."""
        self.groups: Ints = np.asarray(data.cell_groups[data.cells])
        """Each reference's group."""
        self._fallback = np.unique(self.groups, return_index=True)[1]
        self.exact = len(data.centroids) == len(self._fallback)
        probes = (
            1 if self.exact else int(np.clip(SCAN_LIMIT * len(data.centroids) // data.embeddings.size, 2, MAX_PROBES))
        )
        self._cells = _lists(data.centroids, data.cell_groups, 1)
        self._references = _lists(data.embeddings, data.cells, probes)
        if on_gpu and faiss.get_num_gpus():
            self._references = _GpuLists(self._references)

    def __len__(self) -> int:
        return len(self.groups)

    def search(self, queries: Floats, groups: Ints) -> tuple[Ints, Floats]:
        """Each query's reference and its distance. A query with no neighbour, such as NaN, gets its group's first."""
        references, distances = self.neighbours(queries, groups, 1)
        return references[:, 0], distances[:, 0]

    def neighbours(self, queries: Floats, groups: Ints, count: int) -> tuple[Ints, Floats]:
        """`search` for the nearest `count`, as `[queries, count]`."""
        faiss.omp_set_num_threads(1)  # Per thread. The cores belong to the network's runtime.
        lists = asked = groups[:, None]
        if not self.exact:
            lists = self._cells.search_preassigned(queries, self._references.nprobe, lists, None)[1]
        squared, found = self._references.search_preassigned(queries, count, lists, None)
        # A certificate needs the group, so that is checked rather than left to the library.
        inside = (found >= 0) & (self.groups[found] == asked)
        return np.where(inside, found, self._fallback[asked]), np.where(inside, np.sqrt(squared), _FAR)


class _GpuLists:
    """faiss-gpu's resources are not thread-safe, so each index has its own, behind a lock."""

    def __init__(self, lists: Any) -> None:
        self.nprobe, self._lock, self._resources = lists.nprobe, threading.Lock(), faiss.StandardGpuResources()
        self._resources.setTempMemory(GPU_SCRATCH_BYTES)
        self._resources.setPinnedMemory(0)  # Otherwise 256 MiB of the host's, which these searches never use.
        self._lists: Any = faiss.index_cpu_to_gpu(self._resources, 0, lists)

    def search_preassigned(self, *arguments: Any) -> Any:
        with self._lock:
            return self._lists.search_preassigned(*arguments)


def recall(index: ReferenceIndex, embeddings: Floats, queries: Floats, groups: Ints) -> float:
    """The share of `queries` for which `index` finds a reference as near as an exact search of `embeddings` does."""
    exact = _lists(embeddings, index.groups, 1).search_preassigned(queries, 1, groups[:, None], None)[0][:, 0]
    return float(np.mean(index.search(queries, groups)[1] <= np.sqrt(exact) * (1 + 1e-5)))


def _lists(vectors: Floats, assignment: Ints, probes: int) -> Any:
    size, count = vectors.shape[1], int(assignment.max()) + 1
    # Every search names its lists, so their centres are never used. faiss-gpu insists on one for each all the same.
    (centres := faiss.IndexFlatL2(size)).add(np.zeros((count, size), np.float32))
    index = faiss.IndexIVFFlat(centres, size, count)
    index.nprobe = probes
    add_preassigned(index, np.ascontiguousarray(vectors), np.ascontiguousarray(assignment))
    return index
