"""Search time and recall at scale: `python -m benchmarks.search [--images MNIST_FOLDER]`"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import seconds
from colorfast import Classifier
from colorfast.arrays import Floats, Ints, to_unit
from colorfast.bundle.classifier_spec import SELECTOR
from colorfast.images.datasets import open_dataset
from colorfast.images.loading import load_pixels
from colorfast.images.splits import Split
from colorfast.reference_index.search import IndexData, ReferenceIndex, recall


def measure(title: str, keys: Floats, groups: Ints, queries: Floats, asked: Ints) -> None:
    started = time.perf_counter()
    index = ReferenceIndex(IndexData.partition(keys, groups))
    built = time.perf_counter() - started
    each = seconds(lambda: [index.search(queries[i : i + 1], asked[i : i + 1]) for i in range(len(queries))])
    within = np.array_equal(groups[index.search(queries, asked)[0]], asked)
    print(
        f"{title}: {len(keys):,} x {keys.shape[1]}, indexed in {built:.1f} s, {each / len(queries) * 1e3:.2f} ms "
        f"a search, recall {100 * recall(index, keys, queries, asked):.1f}%, always within the class: {within}",
        flush=True,
    )


def real(images: Path) -> None:
    classifier = Classifier("mnist")
    key = classifier.pipeline.runtime.load(classifier.bundle.file(SELECTOR))

    def keys_of(split: Split, count: int | None) -> tuple[Floats, Ints]:
        data = load_pixels(open_dataset(images, split), classifier.spec.preprocessing)
        batches = np.array_split(data.pixels[:count], 300)
        return np.concatenate([key(to_unit(batch))[1] for batch in batches]), data.labels[:count]

    measure("Real digits", *keys_of("train", None), *keys_of("test", 300))


def synthetic(count: int = 1_000_000, size: int = 384) -> None:
    """Ten classes of keys near a 16-dimensional subspace, with no clusters for the cells to find."""
    rng = np.random.default_rng(0)
    keys = rng.standard_normal((count + 300, 16), "f") @ rng.standard_normal((16, size), "f")
    for part in np.array_split(keys, 100):
        part += 0.3 * rng.standard_normal(part.shape, "f")
    groups = rng.integers(0, 10, len(keys))
    measure("Synthetic", keys[:count], groups[:count], keys[count:], groups[count:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path)
    if folder := parser.parse_args().images:
        real(folder)
    synthetic()
