import io
import os

# Before NumPy and PyTorch load. Their threads spin, which makes small arrays many times slower on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from PIL import Image

from colorfast.arrays import to_unit
from tests.support import DIGITS, Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The default server, with the built-in bundles."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(scope="session")
def classifier():
    from colorfast import Classifier

    return Classifier("mnist")


@pytest.fixture(scope="session")
def answers(classifier):
    """What the library says of each shipped test digit."""
    return [answer.to_dict() for answer in classifier.classify_many(sorted(DIGITS.glob("*/*.png")))]


@pytest.fixture(scope="session")
def digits():
    """The shipped test digits as floats `[100, 1, 28, 28]`, and their labels."""
    files = sorted(DIGITS.glob("*/*.png"))
    pixels = np.stack([np.asarray(Image.open(io.BytesIO(file.read_bytes())))[None] for file in files])
    return (pixels / 255).astype(np.float32), np.array([int(file.parent.name) for file in files])


@pytest.fixture(scope="session")
def digit_folders(tmp_path_factory, digits):
    """Class folders of the shipped digits, each moved by a pixel in three ways, so that none is itself a sample."""
    root = tmp_path_factory.mktemp("data") / "digits"
    for number, (image, label) in enumerate(zip(*digits, strict=True)):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        for shift in ((0, 1), (1, 0), (0, -1)):
            moved = np.roll(np.rint(image[0] * 255).astype(np.uint8), shift, (0, 1))
            Image.fromarray(moved).save(root / str(label) / f"{number}_{shift[0]}_{shift[1]}.png")
    return root


@pytest.fixture(scope="session")
def digit_model(tmp_path_factory, classifier):
    """The built-in digit classifier as one ONNX file."""
    import onnx

    from colorfast.models.graph import chain

    whole = chain(*(onnx.load(classifier.bundle.file(f"stage-{number}.onnx")) for number in (0, 1)))
    path = tmp_path_factory.mktemp("model") / "digits.onnx"
    onnx.save(whole, path)
    return path


@pytest.fixture(scope="session")
def pixels_bundle(tmp_path_factory, digit_model, digit_folders):
    """The paper's defense: the digit model with the pixels key."""
    from colorfast import build

    out = tmp_path_factory.mktemp("bundles") / "pixels"
    return build(digit_model, digit_folders, out, key="pixels", threat="transfer", max_accuracy_loss=100, int8=False)


@pytest.fixture(scope="session")
def guided(classifier):
    """The built-in digit bundle's pipeline, which has a certified guide."""
    return classifier.pipeline


@pytest.fixture(scope="session")
def twelve_digits(guided):
    from colorfast.audit.sample import draw_sample

    sample = draw_sample(guided.bundle, DIGITS, 12)
    return to_unit(sample.pixels), sample.labels
