import shutil

import numpy as np
import pytest
from PIL import Image

from colorfast.audit.figures import lower_bound, percent
from colorfast.audit.sample import draw_sample
from colorfast.bundle.classifier_spec import ClassifierSpec
from colorfast.errors import BuildError, InvalidInputError
from colorfast.reference_index.search import IndexData
from tests.support import DIGITS


def test_images_that_the_build_saw_are_left_out_and_counted(pixels_bundle, tmp_path):
    spec = pixels_bundle.spec(ClassifierSpec)
    reference = (
        np.rint(IndexData.open(pixels_bundle).embeddings[0] * 255).astype(np.uint8).reshape(spec.preprocessing.shape)
    )
    (folder := tmp_path / spec.labels[0]).mkdir()
    Image.fromarray(reference[0]).save(folder / "seen.png")
    (folder / "broken.png").write_bytes(b"not a picture")
    with pytest.raises(InvalidInputError, match="built from 1 of its images and 1 cannot be read"):
        draw_sample(pixels_bundle, tmp_path, 5)
    Image.fromarray(255 - reference[0]).save(folder / "new.png")
    sample = draw_sample(pixels_bundle, tmp_path, 5)
    assert (sample.seen, sample.unreadable) == (1, 1)
    assert np.array_equal(sample.pixels, 255 - reference[None])


def test_a_labels_file_maps_class_names_to_outputs(guided, tmp_path):
    shutil.copytree(DIGITS / "7", tmp_path / "data" / "seven")
    with pytest.raises(BuildError, match="seven"):
        draw_sample(guided.bundle, tmp_path / "data", 3)
    (labels := tmp_path / "labels.txt").write_text("7 seven\n")
    assert draw_sample(guided.bundle, tmp_path / "data", 3, labels=labels).labels.tolist() == [7, 7, 7]


def test_the_lower_bound_is_clopper_and_pearsons():
    assert lower_bound(np.ones(100, bool)) == pytest.approx(100 * 0.05 ** (1 / 100), abs=0.01)
    assert lower_bound(np.arange(100) < 1) == pytest.approx(100 * (1 - 0.95 ** (1 / 100)), abs=0.01)
    assert lower_bound(np.zeros(100, bool)) == 0
    assert percent(np.zeros(0, bool)) is None
