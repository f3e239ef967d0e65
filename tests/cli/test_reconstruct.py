import json

import numpy as np
import pytest
from PIL import Image

from colorfast.cli.reconstruct import reconstruct
from colorfast.errors import InvalidInputError
from colorfast.reconstruction import Gaussian
from tests.support import invoke


def test_the_command_writes_numbered_pngs_or_one_npy(tmp_path, digits):
    digits = digits[0][[30, 70]]
    operator = Gaussian(count=600, seed=0)
    np.save(tmp_path / "y.npy", operator.measure(digits))
    np.save(tmp_path / "matrix.npy", operator.matrix((1, 28, 28)))
    output = invoke(
        reconstruct, tmp_path / "y.npy", "--operator", operator.model_dump_json(), "--out", tmp_path / "x.png"
    )
    invoke(reconstruct, tmp_path / "y.npy", "--operator", tmp_path / "matrix.npy", "--out", tmp_path / "x.npy")
    pictures = [np.asarray(Image.open(json.loads(line)["file"])) / 255 for line in output.splitlines()]
    np.testing.assert_allclose(pictures, digits[:, 0], atol=0.05)
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), digits, atol=0.05)


def test_the_command_takes_a_request_body(tmp_path):
    body = {"measurements": [0.25], "operator": {"kind": "mask", "indices": [400]}}
    (tmp_path / "body.json").write_text(json.dumps(body), encoding="utf-16")
    assert json.loads(invoke(reconstruct, tmp_path / "body.json"))["pixels"][400] == pytest.approx(0.25)


def test_the_shape_comes_from_the_body_or_the_option(tmp_path):
    body = {"measurements": [0.25], "operator": {"kind": "mask", "indices": [4]}, "shape": [1, 3, 5]}
    (tmp_path / "body.json").write_text(json.dumps(body))
    for options, shape in (([], [1, 3, 5]), (["--shape", "3,2,9"], [3, 2, 9])):
        assert json.loads(invoke(reconstruct, tmp_path / "body.json", "--model", "photo", *options))["shape"] == shape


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
        invoke(reconstruct, tmp_path / "y.json", *options)


@pytest.fixture
def two_vectors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("y.npy", [[0.25], [0.75]])
    np.save("matrix.npy", np.eye(1, 784, 400))
    return "y.npy", "--operator", "matrix.npy"


@pytest.mark.parametrize(
    ("out", "words"),
    [
        *((name, "destroy the input") for name in ("y.npy", "matrix.npy", "soft.npy", "hard.npy")),
        *((name, "not an earlier reconstruction") for name in ("other.npy", "x.png")),
    ],
)
def test_neither_an_input_nor_another_file_is_replaced(tmp_path, two_vectors, out, words):
    (tmp_path / "soft.npy").symlink_to("y.npy")
    (tmp_path / "hard.npy").hardlink_to("y.npy")
    np.save("other.npy", [1.0])
    Image.new("L", (28, 28)).save("x-1.png")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(InvalidInputError, match=words):
        invoke(reconstruct, *two_vectors, "--out", out)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(("out", "written"), [("x.npy", "x.npy"), ("x.png", "x-1.png")])
def test_earlier_reconstructions_are_replaced(tmp_path, two_vectors, out, written):
    invoke(reconstruct, *two_vectors, "--out", out, "--noise", 1)
    earlier = (tmp_path / written).read_bytes()
    invoke(reconstruct, *two_vectors, "--out", out)
    assert (tmp_path / written).read_bytes() != earlier
