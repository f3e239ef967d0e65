import pytest
from PIL import Image

from colorfast.building.demo_model import train_to_file
from colorfast.errors import InvalidInputError
from tests.bundle.support import write


@pytest.fixture
def images(tmp_path):
    for number in range(8):
        (folder := tmp_path / "images" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.new("L", (32, 32), 30 * number).save(folder / f"{number}.png")
    return tmp_path / "images"


@pytest.mark.parametrize(
    ("out", "words"),
    [
        ("images/0/0.png", "destroy the input"),
        ("images", "destroy the input"),
        ("mine.onnx", "not a model that this command trained"),
        ("bundle/data", "inside the bundle"),
    ],
)
def test_training_replaces_nothing_that_it_did_not_make(tmp_path, images, out, words):
    write(tmp_path / "bundle")
    (tmp_path / "mine.onnx").write_text("mine")
    with pytest.raises(InvalidInputError, match=words):
        train_to_file(images, tmp_path / out, 0.01, 1, 0, "cpu")


def test_training_again_replaces_its_own_model(tmp_path, images):
    out, models = tmp_path / "new" / "model.onnx", set()
    for seed in (0, 1):
        train_to_file(images, out, 0.01, 1, seed, "cpu")
        models.add(out.read_bytes())
    assert len(models) == 2 and list(out.parent.iterdir()) == [out]
