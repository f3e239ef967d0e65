import dataclasses
import json

import numpy as np
import pytest
import torch
import typer
from PIL import Image
from typer.testing import CliRunner

from colorfast.bundle.storage import open_bundle
from colorfast.cli.reconstruct import reconstruct
from colorfast.cli.train_generator import generator
from colorfast.errors import InvalidInputError
from colorfast.images.datasets import open_dataset
from colorfast.reconstruction import Gaussian, Reconstructor, random_mask
from colorfast.reconstruction.audit.run import audit_generator
from colorfast.reconstruction.training.hardening import Trainer, best_hardened
from colorfast.reconstruction.training.run import Recipe, calibrate, load_training_images


def run(command, *arguments):
    app = typer.Typer()
    app.command()(command)
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def blobs(count, seed):
    """`[count, 3, 7, 10]`: a size that neither the generator's strides nor the refiner's divide."""
    random = np.random.default_rng(seed)
    rows, columns = np.indices((7, 10))[:, None, None] - random.uniform(2, 6, (2, count, 1, 1, 1))
    return random.uniform(0.4, 1, (count, 3, 1, 1)) * np.exp(-(rows**2 + columns**2) / 8)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for seed, (split, count) in enumerate({"train": 200, "test": 8}.items()):
        (folder / split / "blob").mkdir(parents=True)
        for number, image in enumerate(blobs(count, seed)):
            Image.fromarray(np.uint8(255 * image).transpose(1, 2, 0)).save(folder / split / "blob" / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def trained(images, tmp_path_factory):
    out = tmp_path_factory.mktemp("bundles") / "blobs"
    options = "--epochs 4 --hardening-epochs 1 --refiner-steps 6 --sampling 0.8 --hardening regularisers --device cpu"
    run(generator, "--images", images, "--out", out, "--lambda", 1, "--lambda", 1e4, *options.split())
    return open_bundle(out, "generator")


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


def test_the_audit_finds_that_attacks_do_harm(trained, images):
    report = json.loads(json.dumps(audit_generator(trained, images, 4, "cpu"), allow_nan=False))
    assert (report["bundle"], report["samples"]) == (trained.digest, 4)
    assert all(isinstance(value, float) for value in report["summary"].values())
    for row in report["latent_attack"]:
        assert row["fitting_loss"] < row["risk_random"] < row["risk_closed_form"] <= row["risk_pgd"] + 1e-6
    clean = {row["operator"]: row for row in report["reconstruction"] if not row["noise"]}
    for row in report["measurement_attack"]:
        assert all(row[method] < clean[row["operator"]][method] for method in ("linear", "refined"))


def test_training_against_the_attack_lowers_the_risk_and_resumes(tmp_path):
    images = torch.tensor(blobs(640, seed=0), dtype=torch.float32).flatten(1)
    trainer = Trainer(images[:512], images[512:], seed=0, scratch=tmp_path)
    start = trainer.warm_start("dense", (3, 7, 10), 12)
    first, again = (trainer.sweep(start, torch.ones(210), "attack", [0.1], 20) for _ in range(2))
    assert best_hardened(first).curve[-1]["risk_pgd"] < 0.9 * first[0].curve[-1]["risk_pgd"]
    assert [tuned.total for tuned in again] == [tuned.total for tuned in first]


def test_a_refiner_that_does_harm_is_left_off(digits):
    reconstructor = Reconstructor()
    solver = reconstructor.solver
    assert calibrate(reconstructor, digits, seed=0).rounds == solver.spec.rounds > 0

    def brightening(planes, state):
        change, doubt, state = solver.refiner(planes, state)
        return change + 0.2, doubt, state

    reconstructor.solver = dataclasses.replace(solver, refiner=brightening)
    spec = calibrate(reconstructor, digits, seed=0)
    reconstructor.solver = dataclasses.replace(reconstructor.solver, spec=spec)
    answer = reconstructor.reconstruct([1], {"kind": "mask", "indices": [400]})
    np.testing.assert_array_equal(answer.pixels, answer.stage_pixels["guess"])


def test_unusable_training_options_are_refused(images):
    for options in ({"sampling": 0}, {"weights": (float("nan"),)}, {"epochs": 0}):
        with pytest.raises(InvalidInputError):
            Recipe(**options)
    with pytest.raises(InvalidInputError, match="--size from 4 to 36"):
        load_training_images(open_dataset(images, "train"), 64)
    with pytest.raises(InvalidInputError, match="at least 20 images"):
        load_training_images(open_dataset(images, "test"), None)


def test_the_command_writes_numbered_pngs_or_one_npy(tmp_path, digits):
    operator = Gaussian(count=300, seed=0)
    np.save(tmp_path / "y.npy", operator.measure(digits[:2]))
    np.save(tmp_path / "matrix.npy", operator.matrix((1, 28, 28)))
    output = run(reconstruct, tmp_path / "y.npy", "--operator", operator.model_dump_json(), "--out", tmp_path / "x.png")
    run(reconstruct, tmp_path / "y.npy", "--operator", tmp_path / "matrix.npy", "--out", tmp_path / "x.npy")
    pictures = [np.asarray(Image.open(json.loads(line)["file"])) / 255 for line in output.splitlines()]
    np.testing.assert_allclose(pictures, digits[:2, 0], atol=0.05)
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), digits[:2], atol=0.05)


def test_the_command_takes_a_request_body(tmp_path):
    body = {"measurements": [0.25], "operator": {"kind": "mask", "indices": [400]}}
    (tmp_path / "body.json").write_text(json.dumps(body), encoding="utf-16")
    assert json.loads(run(reconstruct, tmp_path / "body.json"))["pixels"][400] == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("[1]", [], "--operator"),
        ("1,2", [], "neither a .npy file nor valid JSON"),
        ("[1]", ["--operator", "missing.json"], "missing.json cannot be read"),
        ("[1]", ["--out", "x.jpg"], "must end in"),
        ('{"measurements": [1], "sigma": 1}', [], "sigma"),
    ],
)
def test_the_command_names_what_is_wrong(tmp_path, text, options, words):
    (tmp_path / "y.json").write_text(text)
    with pytest.raises(InvalidInputError, match=words):
        run(reconstruct, tmp_path / "y.json", *options)
