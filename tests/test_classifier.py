import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from colorfast import Classifier, ColorfastError
from tests.support import SAMPLES, SEVEN, run


def test_every_form_of_an_image_gives_one_answer(classifier):
    picture = Image.open(SEVEN)
    array = np.asarray(picture)
    forms = [SEVEN, str(SEVEN), SEVEN.read_bytes(), picture.convert("RGBA"), array, array[..., None], array[None] / 255]
    (answer,) = set(classifier.classify_many(forms))
    assert (answer.label, answer.class_id, answer.defended, answer.certified_epsilon) == ("7", 7, True, 0.3)
    assert (answer.suspicious, answer.unfamiliar, answer.bundle) == (False, False, classifier.bundle.digest)


@pytest.mark.parametrize(
    "image",
    [np.full((1, 28, 28), np.nan), np.full((1, 28, 28), 2.0), np.zeros((28, 28)), np.zeros((28, 28), int), "no.png"],
)
def test_a_bad_image_is_refused(classifier, image):
    with pytest.raises(ColorfastError):
        classifier.classify(image)


def test_the_radius_is_the_callers(classifier):
    assert [classifier.classify(SEVEN, epsilon=radius).certified_epsilon for radius in (0, 0.1, 0.6)] == [0, 0.1, 0]
    for radius in (-0.1, 8, float("nan")):
        with pytest.raises(ColorfastError, match="epsilon"):
            classifier.classify(SEVEN, epsilon=radius)


def test_an_answer_does_not_depend_on_its_batch_mates(classifier, digits):
    images = [*digits[0][::2], *np.random.default_rng(0).random((30, 1, 28, 28))]
    assert classifier.classify_many(images) == [classifier.classify(image) for image in images]


@pytest.mark.parametrize(("name", "samples"), [("mnist", "digits"), ("fashion-mnist", "clothing")])
def test_the_attacked_samples_fool_only_the_undefended_model(name, samples):
    model, files = Classifier(name), sorted((SAMPLES / f"{samples}-attacked").glob("*/*.png"))
    assert len(files) == 10
    for file in files:
        answer = model.classify(file)
        assert (answer.label, answer.suspicious) == (file.parent.name, True)
        assert model.classify(file, defended=False).label != file.parent.name


def test_clothing_is_unfamiliar_to_the_digit_model(classifier, digits):
    assert np.mean([answer.unfamiliar for answer in classifier.classify_many(SAMPLES.glob("clothing/*/*.png"))]) > 0.8
    assert np.mean([answer.unfamiliar for answer in classifier.classify_many(digits[0])]) < 0.05


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist"])
def test_blank_and_faint_pictures_are_unfamiliar_to_the_built_ins(name, digits):
    images = [*(np.full((1, 28, 28), level) for level in (0.0, 0.5, 1.0)), *(0.3 * digits[0])]
    assert all(answer.unfamiliar for answer in Classifier(name).classify_many(images))


def test_the_command_answers_the_good_files_and_names_the_bad(classifier, tmp_path):
    result = run("classify", tmp_path / "missing.png", SEVEN)
    missing, seven = map(json.loads, result.stdout.splitlines())
    assert result.returncode == 1
    assert "cannot be read" in missing["error"]
    assert seven == {"file": str(SEVEN), **classifier.classify(SEVEN).to_dict()}


def test_serving_does_not_import_pytorch(tmp_path):
    program = (
        "import pathlib, sys, colorfast.cli\n"
        "import colorfast.service.http.app as app, colorfast.service.settings as settings\n"
        "app.create_app(app.Engine(settings.Settings(device='cpu'), pathlib.Path(sys.argv[1])))\n"
        "sys.exit(' '.join({'torch', 'scipy', 'matplotlib'} & sys.modules.keys()) or 0)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
