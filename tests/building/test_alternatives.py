"""Builds with options that are wrong, but not so wrong that the model looks broken. None gets as far as an attack."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

from colorfast.building import alternatives, builder
from colorfast.building.options import BuildOptions
from colorfast.building.sources import labels_of, load_source
from colorfast.errors import BuildError
from colorfast.images.preprocess import Preprocessing
from colorfast.models.graph import GraphBuilder
from colorfast.models.onnx_import import Normalisation

CLASSES = 12


class Passed(Exception):
    pass


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Builds until the model has been checked."""

    def stop(*_):
        raise Passed

    def run(model, images, **options):
        onnx.save(model, tmp_path / "model.onnx")
        with pytest.raises(Passed):
            builder.build(tmp_path / "model.onnx", images, tmp_path / "out", key="pixels", **options)

    monkeypatch.setattr(builder._Build, "_references", stop)
    return run


def column_model(bias=0.0):
    """Names the brightest column, but for the `bias` of each."""
    graph = GraphBuilder("columns")
    columns = graph.op("ReduceMean", graph.input("images", ["batch", 1, CLASSES, CLASSES]), [1, 2], keepdims=0)
    return graph.finish(
        {"logits": (graph.op("Gemm", columns, np.eye(CLASSES), np.zeros(CLASSES) + bias), ["batch", CLASSES])}
    )


def write_columns(root, names=range(CLASSES), margin=0):
    for column, name in enumerate(names):
        (root / str(name)).mkdir(parents=True)
        picture = np.zeros((CLASSES, CLASSES + 2 * margin), np.uint8)
        picture[:, margin + column] = 255
        for number in range(30):
            Image.fromarray(picture).save(root / str(name) / f"{number}.png")
    return root


def test_levels_that_cost_a_quarter_of_the_accuracy_stop_the_build(tmp_path, check, monkeypatch, caplog):
    # A column has to stand out by 1.5 to win in the last three classes, which it does only when the levels are spread.
    model, images = column_model(np.repeat([0, -1.5], [9, 3])), write_columns(tmp_path / "images")
    (images / "0" / "0.png").write_bytes(b"broken")
    with pytest.raises(BuildError, match=r"With --mean 0.5 --std 0.5 it gets 100% of 72 .* now 75%.*--min-accuracy 75"):
        check(model, images)
    monkeypatch.setattr(alternatives.Trials, "better_settings", None)  # The draft holds the result.
    check(model, images, min_accuracy=75)
    assert "With --mean 0.5 --std 0.5" in caplog.text


def test_a_model_that_no_setting_helps_is_let_through_after_few_images(tmp_path, check, monkeypatch):
    runs, to_unit = [], alternatives.to_unit
    monkeypatch.setattr(alternatives, "to_unit", lambda pixels: runs.append(len(pixels)) or to_unit(pixels))
    images = write_columns(tmp_path / "images")
    check(column_model(), images)
    assert not runs
    check(column_model(np.repeat([0, -1e4], [9, 3])), images)
    settings = alternatives.usual_settings(Preprocessing(1, CLASSES, CLASSES), Normalisation())
    assert 0 < sum(runs) <= 18 * len(settings), "only the 18 images that it gets wrong"


def test_another_fit_is_named(tmp_path, check):
    images = write_columns(tmp_path / "images", margin=3)
    (images / "0" / "0.png").write_bytes(b"broken")
    with pytest.raises(BuildError, match="With --fit crop it gets 100%"):
        check(column_model(), images)
    check(column_model(), images, fit="crop")


def test_an_option_that_was_given_wrongly_is_taken_back(tmp_path, check):
    with pytest.raises(BuildError, match=r"only 0.0% .*With --no-invert it gets 100%"):
        check(column_model(), write_columns(tmp_path / "images"), invert=True)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (sorted(map(str, range(12))), r"sorted as text \(0, 1, 10, 11, 2, .*\) it gets 100%"),
        (range(1, 12), r"counted from 1 \(1, 2, 3, .*\) it gets 100%"),
        (range(1, 13), r"would match with --labels FILE that lists the classes counted from 1"),
    ],
)
def test_another_order_of_the_classes_is_named(tmp_path, check, names, message):
    images = write_columns(tmp_path / "images", names)
    with pytest.raises(BuildError, match=message):
        check(column_model(), images)
    (tmp_path / "labels.json").write_text(str([*map(int, names), 12][:12]))
    check(column_model(), images, labels=tmp_path / "labels.json")


def test_every_usual_setting_for_photos_is_named_by_its_options():
    settings = alternatives.usual_settings(Preprocessing(3, 8, 8, "crop", 0.875), Normalisation(mean=(0.5,) * 3))
    assert {"--bgr", "--invert", "--mean 0", "--std 0.5", "--fit pad --crop-fraction 1"} <= settings.keys()
    assert "--bgr --scale 255 --mean 103.939,116.779,123.68" in settings


@pytest.mark.parametrize(
    ("names", "expected"), [("['nsfw']", ["not nsfw", "nsfw"]), ("a,b", ["a", "b"]), ("a,b,c", ["0", "1"])]
)
def test_a_models_own_names_are_used_where_they_fit(tmp_path, names, expected):
    onnx.helper.set_model_props(model := column_model(), {"names": names})
    onnx.save(model, tmp_path / "model.onnx")
    assert labels_of(load_source(tmp_path / "model.onnx", None), BuildOptions(), 2) == expected


def test_a_uint8_model_gets_0_to_255_and_its_named_output_is_used(tmp_path, check):
    graph = GraphBuilder("columns")
    levels = graph.op("Cast", graph.input("images", ["batch", 1, CLASSES, CLASSES]), to=onnx.TensorProto.FLOAT)
    columns = graph.op("ReduceMean", levels, [1, 2], keepdims=0)
    # Class 0 wins unless a column is far brighter than 1.
    logits, other = (graph.op("Gemm", columns, np.eye(CLASSES), bias * np.eye(CLASSES)[0]) for bias in (9.0, 999.0))
    model = graph.finish({"other": (other, ["batch", CLASSES]), "logits": (logits, ["batch", CLASSES])})
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    images = write_columns(tmp_path / "images")
    with pytest.raises(BuildError, match="--output"):
        check(model, images)
    check(model, images, output="logits")


def test_layers_lists_an_onnx_file_without_the_tools(tmp_path):
    onnx.save(column_model(), tmp_path / "model.onnx")
    script = "import sys; sys.modules.update(torch=None, scipy=None); from colorfast.cli import main; main()"
    command = [sys.executable, "-c", script, "layers", "--model", tmp_path / "model.onnx"]
    listed = subprocess.run(command, capture_output=True, text=True)
    assert listed.stdout.splitlines()[-1].split()[:6] == ["vector", "12", "x", "1", "x", "1"], listed.stderr
