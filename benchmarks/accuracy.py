"""Accuracy through HTTP, clean and under PGD made on the undefended model.

python -m benchmarks.accuracy BUNDLE --images DATA
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from colorfast import Classifier
from colorfast.arrays import Pixels, to_picture, to_unit
from colorfast.attacks.gradients import differentiable
from colorfast.attacks.transfer import craft, transfer_attacks
from colorfast.images.datasets import open_dataset
from colorfast.images.labels import match_classes
from colorfast.images.loading import load_pixels
from tests.support import Server, encoded


def png(pixels: Pixels) -> bytes:
    return encoded(to_picture(pixels))


def ask(server: Server, classifier: Classifier, images: Pixels, defended: bool) -> dict[str, Any]:
    """Each field of the answers as an array."""

    def as_files(part: Pixels) -> dict[str, Any]:
        files = [("file", png(pixels)) for pixels in part]
        answers = server.post("/classify", params={"defended": defended}, files=files).json()["results"]
        return {field: [answer[field] for answer in answers] for field in answers[0]}

    def as_tensor(part: Pixels) -> dict[str, Any]:
        tensor = {"name": "images", "datatype": "UINT8", "shape": part.shape, "data": part.ravel().tolist()}
        body = {"inputs": [tensor], "parameters": {"defended": defended}}
        outputs = server.post(f"/v2/models/{classifier.bundle.name}/infer", json=body).json()["outputs"]
        return {output["name"]: output["data"] for output in outputs}

    # The images are preprocessed already, and as files they would be cropped again.
    post = as_files if classifier.spec.preprocessing.crop_fraction == 1 else as_tensor
    parts = [post(part) for part in np.array_split(images, len(images) // classifier.batch_size + 1)]
    return {field: np.concatenate([part[field] for part in parts]) for field in parts[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--attacked", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument(
        "--samples", help="write an image a class that fools only the model to SAMPLES-attacked and SAMPLES-original"
    )
    options = parser.parse_args()
    classifier = Classifier(options.bundle)
    epsilon = classifier.spec.epsilon
    data = load_pixels(open_dataset(options.images, "test"), classifier.spec.preprocessing)
    labels = np.array(match_classes(data.class_names, classifier.spec.labels))[data.labels]
    chosen = np.random.default_rng(0).permutation(len(labels))[: options.attacked]
    clean, chosen_labels, attack = data.pixels[chosen], labels[chosen], transfer_attacks(options.steps * 5 // 2)["PGD"]
    moved = craft(differentiable(classifier.pipeline), attack, to_unit(clean), chosen_labels, epsilon)
    # Files hold whole levels, and rounding must not leave the ball.
    levels = int(255 * epsilon + 1e-6)
    attacked = (clean + np.rint(255 * moved - clean).clip(-levels, levels)).astype(np.uint8)

    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), classifier.bundle.path) as server:
        for title, images, truth in (
            ("Clean", data.pixels, labels),
            (f"PGD, {attack.settings}", attacked, chosen_labels),
        ):
            plain, defended = (ask(server, classifier, images, flag) for flag in (False, True))
            fooled, right = plain["class_id"] != truth, defended["class_id"] == truth
            print(
                f"{title}, {len(truth)} images, radius {epsilon:.4g}: undefended {np.mean(~fooled):.2%}, defended "
                f"{right.mean():.2%}, certified and right {np.mean(right & (defended['certified_epsilon'] > 0)):.2%}, "
                f"suspicious {defended['suspicious'].mean():.2%}, unfamiliar {defended['unfamiliar'].mean():.2%}"
            )
    if options.samples:
        for label in np.unique(chosen_labels):
            first = np.flatnonzero(fooled & right & defended["suspicious"] & (chosen_labels == label))[0]
            for kind, pixels in (("attacked", attacked[first]), ("original", clean[first])):
                (folder := Path(f"{options.samples}-{kind}", classifier.labels[label])).mkdir(
                    parents=True, exist_ok=True
                )
                (folder / "0.png").write_bytes(png(pixels))


if __name__ == "__main__":
    main()
