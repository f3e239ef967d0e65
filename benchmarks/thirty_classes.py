"""A guide bundle for digits, clothing and letters together, in 30 classes of uneven size.

python -m benchmarks.thirty_classes MNIST FASHION_MNIST NOTMNIST
"""

import argparse
import logging
import time
from pathlib import Path

import numpy as np
from PIL import Image

import colorfast
from benchmarks.workloads import CACHE
from colorfast.building.demo_model import train_to_file
from colorfast.images.datasets import open_dataset

ROOT = CACHE / "thirty"
EPSILON = 0.1
TEST_IMAGES = 90


def write_images(sources: list[Path]) -> None:
    sizes = iter(np.random.default_rng(0).permutation(np.geomspace(80, 750, 30).astype(int)))
    for kind, source in zip(("digit", "clothing", "letter"), sources, strict=True):
        parts = {split: open_dataset(source, split) for split in ("train", "test")}
        for label in range(10):
            for (split, dataset), count in zip(parts.items(), (next(sizes), TEST_IMAGES), strict=True):
                (folder := ROOT / "images" / split / f"{kind}-{label}").mkdir(parents=True, exist_ok=True)
                for index in np.flatnonzero(dataset.labels == label)[:count]:
                    Image.fromarray(dataset.items[index]).save(folder / f"{index}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs=3)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("colorfast").setLevel(logging.INFO)
    if not (model := ROOT / "model.onnx").exists():
        write_images(parser.parse_args().sources)
        train_to_file(ROOT / "images", model, 0.25, 20, 0, "cpu")
    started, computed = time.perf_counter(), time.process_time()
    bundle = colorfast.build(model, ROOT / "images", ROOT / "bundle", epsilon=EPSILON, guide_settings={"epochs": 30})
    print(f"Built in {time.perf_counter() - started:.0f} s, {time.process_time() - computed:.0f} s of processor time")
    classifier, files = colorfast.Classifier(bundle), sorted((ROOT / "images/test").glob("*/*.png"))
    truth = np.array([file.parent.name for file in files])
    plain, defended = (classifier.classify_many(files, defended=flag) for flag in (False, True))
    right = truth == [answer.label for answer in defended]
    print(
        f"{len(files)} test images: undefended {np.mean(truth == [answer.label for answer in plain]):.1%}, defended "
        f"{right.mean():.1%}, certified at {EPSILON} and right "
        f"{np.mean(right & [answer.certified_epsilon > 0 for answer in defended]):.1%}"
    )


if __name__ == "__main__":
    main()
