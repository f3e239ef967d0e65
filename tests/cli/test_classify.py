import csv
import io
import json
import shutil
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from colorfast.cli import app
from colorfast.errors import InvalidInputError
from tests.service.rig import variant
from tests.support import DIGITS, SEVEN


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_a_folder_is_searched_at_any_depth(classifier):
    lines = list(map(json.loads, command("classify", DIGITS, "--top=2", "--epsilon=8/255").stdout.splitlines()))
    files = sorted(DIGITS.glob("*/*.png"))
    expected = classifier.classify_many(files, top=2, epsilon=8 / 255)
    assert lines == [{"file": str(file)} | answer.to_dict() for file, answer in zip(files, expected, strict=True)]


def test_names_stay_text_in_a_table(tmp_path, monkeypatch, classifier):
    model = variant(classifier, tmp_path / "model", labels=[f"={number}" for number in range(10)]).bundle.path
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.png", '@a,"b"\n.png', "007", "1-2", "caf\udce9.png"]
    for name in names:
        shutil.copy(SEVEN, name)
    result = command("classify", "missing.png", *names, "--format=csv", "--top=2", "--explain", "--model", model)
    missing, *rows = csv.DictReader(io.StringIO(result.stdout))
    assert result.exit_code == 1 and "cannot be read" in missing["error"]
    assert [row["file"] for row in rows] == [*(f"./{name}" for name in names[:-1]), "./caf\\udce9.png"]
    assert {(row["label"], row["label_1"], row["model_label"], row["class_id"]) for row in rows} == {
        ("'=7",) * 3 + ("7",)
    }
    assert float(rows[0]["score_1"]) > 0.9 > float(rows[0]["score_2"]) and float(rows[0]["unfamiliar_threshold"]) > 0


def test_a_folder_without_images_is_named(tmp_path):
    with pytest.raises(InvalidInputError, match="holds no image files"):
        command("classify", tmp_path)


def test_version():
    assert command("--version").stdout == f"colorfast {version('colorfast')}\n"
