import numpy as np
import pytest

from colorfast.errors import InvalidInputError
from colorfast.images.datasets import open_dataset
from colorfast.reconstruction import Reconstructor, random_mask
from colorfast.reconstruction.training.recipe import GeneratorRecipe
from colorfast.reconstruction.training.run import load_training_images, train_generator
from tests.reconstruction.support import blobs


def test_training_keeps_the_lambda_with_the_lowest_sum(trained, images):
    hardening = trained.manifest.recipe["hardening"]
    sums = {row["lambda"]: row["fitting_loss"] + row["risk_pgd"] for row in hardening["sweep"]}
    assert list(sums) == [None, 1, 1e4]
    assert hardening["lambda"] == min((1, 1e4), key=sums.get)
    assert trained.manifest.recipe["options"]["network"] == "convolutional"
    assert str(images.parent) not in trained.manifest.model_dump_json()


def test_a_trained_bundle_reconstructs_colour_images(trained):
    truth, operator = blobs(1, seed=5)[0], random_mask(210, 0.5, seed=0)
    answer = Reconstructor(trained).reconstruct(operator.measure(truth), operator)
    assert answer.image().shape == (3, 7, 10)
    assert np.abs(answer.pixels - truth.ravel()).max() < 0.05


def test_unusable_training_options_are_refused(images):
    for options in ({"sampling": 0}, {"weights": (float("nan"),)}, {"epochs": 0}, {"network": "grid", "size": 32}):
        with pytest.raises(InvalidInputError):
            GeneratorRecipe(**options)
    with pytest.raises(InvalidInputError, match="--size from 4 to 36"):
        load_training_images(open_dataset(images, "train", need_labels=False), 64)
    with pytest.raises(InvalidInputError, match="at least 20 images"):
        load_training_images(open_dataset(images, "test", need_labels=False), None)


def test_training_does_not_replace_its_images(images):
    with pytest.raises(InvalidInputError, match="destroy the input"):
        train_generator(images, images / "train", GeneratorRecipe())
