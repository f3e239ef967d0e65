import numpy as np
import pytest
from PIL import Image, ImageDraw

from colorfast.bundle.storage import open_bundle
from colorfast.cli.train_generator import generator
from colorfast.reconstruction import Blocks, Fourier, Mask, Matrix, Reconstructor
from tests.reconstruction.support import blobs
from tests.support import invoke

STROKES = [
    [(8, 9), (19, 8), (13, 24)],
    [(16, 5), (14, 14), (12, 23)],
    [(9, 9), (14, 6), (18, 9), (16, 15), (9, 21), (21, 21)],
    [(14, 6), (9, 11), (8, 18), (12, 22), (18, 19), (20, 11), (17, 6), (14, 6)],
    [(10, 6), (8, 15), (19, 15), (18, 6), (17, 23)],
    [(17, 4), (11, 11), (10, 18), (14, 21), (18, 17), (15, 13), (11, 16)],
]


@pytest.fixture(scope="session")
def digits():
    """Six digits `[6, 1, 28, 28]` that no training has seen, because they are drawn here."""
    pictures = []
    for stroke in STROKES:
        picture = Image.new("L", (224, 224))
        ImageDraw.Draw(picture).line([(8 * x, 8 * y) for x, y in stroke], 255, 20, "curve")
        pictures.append(np.asarray(picture.resize((28, 28), Image.Resampling.BILINEAR)))
    return np.stack(pictures)[:, None] / 255


@pytest.fixture(scope="session")
def reconstructor():
    return Reconstructor()


@pytest.fixture(params=range(8))
def random(request):
    return np.random.default_rng(request.param)


@pytest.fixture(params=["mask", "fourier", "deficient", "tall", "blocks", "large blocks"])
def operator(request, random):
    return {
        "mask": Mask(indices=random.integers(12, size=8)),
        "fourier": Fourier(indices=random.integers(12, size=4)),
        "deficient": Matrix(rows=random.normal(size=(7, 4)) @ random.normal(size=(4, 12))),
        "tall": Matrix(rows=random.normal(size=(20, 12))),
        "blocks": Blocks(rows=random.normal(size=(3, 4))),
        "large blocks": Blocks(rows=random.normal(size=(4, 9))),
    }[request.param]


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for seed, (split, count) in enumerate({"train": 200, "test": 8}.items()):
        (folder / split).mkdir()
        for number, image in enumerate(blobs(count, seed)):
            Image.fromarray(np.uint8(255 * image).transpose(1, 2, 0)).save(folder / split / f"{number}.png")
    return folder


@pytest.fixture(scope="session")
def trained(images, tmp_path_factory):
    out = tmp_path_factory.mktemp("bundles") / "blobs"
    options = "--epochs 4 --hardening-epochs 1 --refiner-steps 6 --sampling 0.8 --hardening regularisers --device cpu"
    invoke(generator, "--images", images, "--out", out, "--lambda", 1, "--lambda", 1e4, *options.split())
    return open_bundle(out, "generator")
