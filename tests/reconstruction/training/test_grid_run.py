import numpy as np
import pytest
import torch

from colorfast.arrays import to_picture, to_pixels
from colorfast.bundle.storage import open_bundle
from colorfast.cli.train_generator import generator
from colorfast.errors import InvalidInputError
from colorfast.reconstruction import Reconstructor
from colorfast.reconstruction.patterns import typical_operator
from colorfast.reconstruction.training.grid_networks import GridRefiner
from tests.reconstruction.support import scene
from tests.support import invoke


def folder_of(folder, shapes):
    folder.mkdir()
    for seed, shape in enumerate(shapes):
        to_picture(to_pixels(scene(shape, seed))).save(folder / f"{seed}.png")
    return folder


def test_a_flat_folder_and_the_briefest_training_give_a_bundle_that_beats_least_squares(tmp_path, caplog):
    photos = folder_of(tmp_path / "photos", [(3, 80, 72), (1, 72, 90), (3, 75, 75), (3, 72, 72), (3, 20, 99)])
    options = "--epochs 1 --hardening-epochs 1 --refiner-steps 2 --device cpu"
    invoke(generator, "--images", photos, "--out", tmp_path / "mine", *options.split())
    assert "4.png: it has a side of less than 72" in caplog.text
    reconstructor, image = Reconstructor(open_bundle(tmp_path / "mine")), scene((1, 32, 128), seed=9)
    assert "generator" in reconstructor.solver.spec.left_out["mask"]
    for family in ("mask", "fourier", "hadamard", "blocks"):
        prepared = reconstructor.prepare(typical_operator(family, image.shape, 0.25, seed=1), shape=image.shape)
        (answer,) = reconstructor.solve(prepared, measurements := prepared.operator.measure([image]))
        least_squares = prepared.least_squares(prepared.coefficients(measurements))
        assert np.linalg.norm(answer.pixels - image.ravel()) <= np.linalg.norm(least_squares - image.ravel())


def test_too_few_photos_are_refused(tmp_path):
    with pytest.raises(InvalidInputError, match="at least 4 images of 72"):
        invoke(generator, "--images", folder_of(tmp_path / "few", [(1, 72, 72)]), "--out", tmp_path / "mine")


def test_the_exported_layers_are_the_trained_ones():
    torch.manual_seed(0)
    refiner, inputs = GridRefiner(), (torch.randn(1, 5, 12, 16), torch.randn(1, 48, 4, 6))
    torch.testing.assert_close(refiner.in_plain_layers()(*inputs), refiner(*inputs))
