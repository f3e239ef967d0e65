import numpy as np
import pytest
from PIL import Image, ImageDraw

from colorfast.reconstruction import Reconstructor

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
