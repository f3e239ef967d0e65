import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from PIL import Image, ImageOps

from colorfast import Classifier, build
from colorfast import training_loop as loop
from colorfast.audit.options import AuditOptions
from colorfast.audit.sections import ClassifierAudit
from colorfast.building import int8
from colorfast.building.checks import ClassFigures, HeldOutFigures, refuse_if_unsafe
from colorfast.building.guides.certified import GuideRecipe, train_guide
from colorfast.building.options import BuildOptions
from colorfast.building.plan import Plan
from colorfast.bundle.classifier_spec import FRONT_INT8
from colorfast.bundle.storage import open_bundle
from colorfast.errors import BuildError
from colorfast.images.datasets import open_dataset
from colorfast.images.loading import hold_out, load_pixels
from colorfast.models.graph import GraphBuilder, chain, float_tensor
from colorfast.models.runtime import OnnxRuntime
from tests.support import DIGITS, SEVEN, run, wait_until

LENIENT = {"threat": "transfer", "max_accuracy_loss": 100, "int8": False}
SMALL_GUIDE = {"epochs": 30, "batch_size": 32, "convolutions": [[8, 4, 2], [16, 4, 2]], "embedding": 32}


@pytest.fixture
def trained_guide(classifier):
    return classifier.bundle.file("key.onnx")


@pytest.fixture(scope="module")
def small_model(digit_folders):
    torch.manual_seed(0)
    nn = torch.nn
    module = nn.Sequential(
        nn.Conv2d(1, 8, 5, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(4), nn.Flatten(), nn.Linear(32, 10)
    )
    dataset = open_dataset(digit_folders, "train")
    data = load_pixels(dataset, dataset.native_preprocessing())
    images, labels = torch.tensor(data.pixels) / 255, torch.tensor(data.labels)
    schedule = loop.Schedule(40, 50, 0.03)
    loop.fit(
        module, lambda batch, _: nn.functional.cross_entropy(module(images[batch]), labels[batch]), 300, schedule, ""
    )
    return module


def accuracy(bundle, digits):
    return np.mean([answer.class_id for answer in Classifier(bundle).classify_many(digits[0])] == digits[1])


def test_a_killed_build_resumes_and_leaves_the_earlier_bundle_whole(
    tmp_path, digit_model, digit_folders, pixels_bundle, digits
):
    out = shutil.copytree(pixels_bundle.path, tmp_path / "mine")
    arguments = ["build", "--model", digit_model, "--images", digit_folders, "--out", out, "--epsilon", "1/20"]
    arguments += [f"--guide-setting={name}={json.dumps(value)}" for name, value in SMALL_GUIDE.items()]
    # However fast the machine, a checkpoint comes before the last epoch.
    eager = "from colorfast import cli, training_loop; training_loop.CHECKPOINT_SECONDS = 0; cli.main()"
    with subprocess.Popen([sys.executable, "-c", eager, *map(str, arguments)], stderr=subprocess.DEVNULL) as process:
        draft = tmp_path / "mine.partial"
        wait_until(lambda: any(draft.glob("scratch/*/guide.pt")) or process.poll() is not None, 300)
        process.kill()
    assert open_bundle(out).digest == pixels_bundle.digest

    resumed = run(*arguments)
    assert resumed.returncode == 0, resumed.stderr
    assert "Training the guide: 100%" in resumed.stderr
    assert "Training the guide:   0%" not in resumed.stderr
    assert [entry.name for entry in tmp_path.iterdir()] == ["mine"]
    answer = Classifier(out).classify(SEVEN)
    assert (answer.label, answer.certified_epsilon, answer.threat, answer.model) == ("7", 0.05, "white-box", "mine")
    assert accuracy(out, digits) > 0.7


def test_interrupted_training_ends_with_the_same_weights(tmp_path, monkeypatch):
    dataset = open_dataset(DIGITS, "train")
    data = load_pixels(dataset, dataset.native_preprocessing())
    arguments = data.pixels, data.labels, 0.1, GuideRecipe(**SMALL_GUIDE | {"epochs": 4, "bend": 0.5}), "cpu"
    unbroken = train_guide(*arguments)
    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        update = loop._Step._update
        patch.setattr(loop._Step, "_update", lambda step: update(step) if step._calls < 8 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train_guide(*arguments, tmp_path / "guide.pt")
    assert len(torch.load(tmp_path / "guide.pt")["history"]) == 2
    assert train_guide(*arguments, tmp_path / "guide.pt").to_onnx() == unbroken.to_onnx()


def test_several_layers_are_proven_at_the_deepest_and_a_shallow_one_not_at_all(
    tmp_path, digit_model, digit_folders, trained_guide, digits
):
    options = {"guide": trained_guide, "epsilon": 0.1, "references": 3, **LENIENT}
    deep = Classifier(build(digit_model, digit_folders, tmp_path / "deep", layers=[13, 7, 10], **options))
    assert [layer.name for layer in deep.spec.layers] == ["7", "10", "13"]
    assert deep.classify(SEVEN).certified_epsilon == 0.1
    assert accuracy(deep.bundle, digits) > 0.9
    shallow = Classifier(build(digit_model, digit_folders, tmp_path / "shallow", layers=10, **options))
    assert len(shallow.pipeline.index) == 30
    assert not all(shallow.spec.proven)
    for answer in shallow.classify_many(digits[0]):
        assert shallow.spec.proven[answer.class_id] or not answer.certified_epsilon


@pytest.mark.parametrize("key", ["pixels", "layer:10", "encoder"])
def test_a_key_that_falls_to_the_attack_needs_the_transfer_threat(tmp_path, digit_model, digit_folders, digits, key):
    arguments = digit_model, digit_folders, tmp_path / "weak"
    options = {"key": digit_model if key == "encoder" else key, "max_accuracy_loss": 100}
    with pytest.raises(BuildError, match=r"brings accuracy from [\d.]+% to [\d.]+%.*--threat transfer"):
        build(*arguments, **options)
    assert not arguments[2].exists()
    bundle = build(*arguments, **options, threat="transfer")
    answer = Classifier(bundle).classify(SEVEN)
    assert (answer.threat, answer.certified_epsilon) == ("transfer", 0)
    assert accuracy(bundle, digits) > 0.85


def test_wrong_preprocessing_stops_the_build_and_names_the_right_one(tmp_path, digit_model, digit_folders):
    negatives = shutil.copytree(digit_folders, tmp_path / "negatives")
    for file in negatives.glob("*/*.png"):
        ImageOps.invert(Image.open(file)).save(file)
    with pytest.raises(BuildError, match=r"only [\d.]+% .*With --invert it gets (9\d|100)%"):
        build(digit_model, negatives, tmp_path / "out", key="pixels", **LENIENT)
    bundle = build(digit_model, negatives, tmp_path / "out", key="pixels", invert=True, **LENIENT)
    assert Classifier(bundle).classify(ImageOps.invert(Image.open(SEVEN))).label == "7"


def test_references_for_some_classes_only_are_never_silent_about_the_rest(tmp_path, digit_model, digit_folders, caplog):
    for name in "013":
        shutil.copytree(digit_folders / name, tmp_path / "some" / name)
    (tmp_path / "some/3/broken.png").write_bytes(b"broken")
    bundle = build(digit_model, tmp_path / "some", tmp_path / "out", key="pixels", **LENIENT)
    assert "cover 3 of the model's 10 classes" in caplog.text
    assert "broken.png" in caplog.text
    assert bundle.manifest.recipe["unreadable_images"] == 1
    seven, three = Classifier(bundle).classify_many([SEVEN, DIGITS / "3/1.png"])
    assert (seven.outside_references, seven.suspicious) == (True, True)
    assert (three.label, three.outside_references) == ("3", False)


def test_lost_accuracy_is_judged_among_the_bundles_own_classes(tmp_path, digit_model, digit_folders):
    """The model calls every image of the second class a 7, which has no references, and 1 is its next best guess."""
    model = onnx.load(digit_model)
    graph = GraphBuilder("biased")
    logits = graph.input("biased/input", ["batch", 10])
    mixing = np.eye(10)
    mixing[1, 7], mixing[7, 7] = 1.2, 0
    onnx.save(chain(model, graph.finish({"out": (graph.op("MatMul", logits, mixing), ["batch", 10])})), tmp_path / "m")
    for name in "013":
        shutil.copytree(digit_folders / name, tmp_path / "some" / name)
    bundle = build(tmp_path / "m", tmp_path / "some", tmp_path / "out", key="pixels", **LENIENT)
    assert bundle.manifest.recipe["held_out"]["undefended"] == 100
    ones = Classifier(bundle).classify_many(sorted((tmp_path / "some/1").iterdir()))
    assert Classifier(bundle).classify(DIGITS / "1/0.png", defended=False).label == "7"
    assert np.mean([answer.outside_references for answer in ones]) < 0.4


def test_a_class_with_no_reference_stops_the_build(tmp_path, digit_model, digit_folders):
    data = shutil.copytree(digit_folders, tmp_path / "data", ignore=shutil.ignore_patterns("8"))
    shutil.copytree(digit_folders / "1", data / "8")
    with pytest.raises(BuildError, match="no image of '8' right"):
        build(digit_model, data, tmp_path / "out", key="pixels", **LENIENT)


@pytest.mark.parametrize(
    ("overall", "one_class", "message"), [(88.0, 90.0, "falls by 11.0 points"), (95.0, 10.0, "'7' collapses")]
)
def test_lost_accuracy_stops_the_build(overall, one_class, message):
    figures = HeldOutFigures(100, 99.0, overall, 0, 10, 90, 80, [ClassFigures("7", 20, 5, 100, one_class, 0)])
    with pytest.raises(BuildError, match=message):
        refuse_if_unsafe(figures, Plan("guide"), BuildOptions())


def test_five_images_are_no_evidence_of_a_collapse():
    assert not ClassFigures("7", 5, 5, 100, 0, 0).collapsed
    assert ClassFigures("7", 8, 5, 100, 0, 0).collapsed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--epsilon"),
        ({"epsilon": 8}, "epsilon"),
        ({"key": "pixels", "mean": "1,2"}, "2 values of mean"),
        ({"key": "pixels", "size": 64}, "takes 28 x 28"),
        ({"epsilon": 0.1, "guide_settings": {"epoch": 1}}, "no setting epoch"),
        ({"layer": 7}, "layer"),
        ({"key": "pixels", "backbone": "any"}, "--backbone is for"),
    ],
)
def test_bad_options_are_named(tmp_path, digit_model, digit_folders, options, message):
    with pytest.raises(BuildError, match=message):
        build(digit_model, digit_folders, tmp_path / "out", **options)


def test_a_module_is_built_without_being_changed(tmp_path, digit_folders, small_model, digits):
    module, images = small_model, torch.tensor(digits[0])
    before = {name: value.clone() for name, value in module.train().state_dict().items()}
    bundle = build(module, digit_folders, tmp_path / "out", size=28, key="pixels", **LENIENT)
    assert module.training
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    np.testing.assert_allclose(
        Classifier(bundle).pipeline.undefended(images.numpy()), module.eval()(images).detach(), atol=1e-3
    )


def test_train_classifier_writes_a_model_that_names_its_classes_and_layers(tmp_path):
    model = tmp_path / "model.onnx"
    trained = run("train", "classifier", "--images", DIGITS, "--out", model, "--width", 0.05, "--epochs", 1)
    assert trained.returncode == 0, trained.stderr
    assert json.loads(onnx.load(model).metadata_props[0].value) == list("0123456789")
    assert list(tmp_path.iterdir()) == [model]
    last = run("layers", "--model", model).stdout.splitlines()[-1].split()
    assert (last[:6], last[-1]) == (["13", "26", "x", "2", "x", "2"], "(default)")


def test_an_int8_front_that_changes_answers_is_not_served(tmp_path, digit_model, digit_folders, monkeypatch, digits):
    quantise = int8.quantise_static
    options = LENIENT | {"int8": True, "key": "pixels"}
    assert Classifier(build(digit_model, digit_folders, tmp_path / "good", **options)).spec.int8_undefended
    # Scales that are set on nearly black images clip every real one.
    monkeypatch.setattr(int8, "quantise_static", lambda *files: quantise(*files[:2], [digits[0] / 1000]))
    spoiled = Classifier(build(digit_model, digit_folders, tmp_path / "spoiled", layers=["vector"], **options))
    assert spoiled.bundle.manifest.recipe["int8_agreement"]["undefended"] < 0.9
    (expected,) = OnnxRuntime().load(digit_model)(digits[0])
    np.testing.assert_allclose(spoiled.pipeline.undefended(digits[0]), expected, atol=1e-3)
    # A key can leave the defended labels as they were, while the flags and `explain` speak of a ruined model.
    np.testing.assert_array_equal(spoiled.pipeline.defend(digits[0], 0).model_ids, expected.argmax(1))


@pytest.mark.parametrize(("agreement", "kept"), [(0.995, True), (1.01, False)])
def test_an_int8_front_may_serve_defended_answers_alone(
    agreement, kept, tmp_path, digit_model, digit_folders, monkeypatch, digits
):
    quantise = int8.quantise_static
    monkeypatch.setattr(int8, "quantise_static", lambda *files: quantise(*files[:2], [digits[0] / 1000]))
    monkeypatch.setattr(int8, "FLAGS_AGREEMENT", 0)
    monkeypatch.setattr(int8, "AGREEMENT", agreement)
    options = LENIENT | {"int8": True, "key": "pixels", "layers": ["vector"]}
    served = Classifier(build(digit_model, digit_folders, tmp_path / "out", **options)).pipeline
    assert (FRONT_INT8 in served.bundle.manifest.files, served.one_front) == (kept, not kept)
    (expected,) = OnnxRuntime().load(digit_model)(digits[0])
    np.testing.assert_allclose(served.undefended(digits[0]), expected, atol=1e-3)


def test_an_int8_encoders_answer_is_free_of_its_batch_mates(tmp_path, digit_model, digit_folders, digits):
    graph = GraphBuilder("encoder")
    flat = graph.op("Flatten", graph.input("images", ["batch", 1, 28, 28]))
    embedding = graph.op("MatMul", flat, np.random.default_rng(0).normal(size=(784, 256)))
    onnx.save(graph.finish({"embedding": (embedding, ["batch", 256])}), tmp_path / "encoder.onnx")
    options = LENIENT | {"int8": True, "key": tmp_path / "encoder.onnx"}
    served = Classifier(build(digit_model, digit_folders, tmp_path / "out", **options)).pipeline
    images = np.concatenate([digits[0][:1] / 3, digits[0][1:5]])
    bare = OnnxRuntime().load(served.bundle.file("key-int8.onnx"))
    assert not np.array_equal(bare(images)[0][0], bare(images[:1])[0][0]), "the graph alone shares its scales"
    np.testing.assert_array_equal(served.selector.select(images).embeddings[0], bare(images[:1])[0][0])


def test_a_guide_without_bounds_builds_uncertified(tmp_path, digit_model, digit_folders, trained_guide, caplog):
    guide = onnx.load(trained_guide)
    next(node for node in guide.graph.node if node.op_type == "Relu").op_type = "LeakyRelu"
    onnx.save(guide, tmp_path / "guide.onnx")
    options = LENIENT | {"guide": tmp_path / "guide.onnx", "epsilon": 0.1, "references": 2}
    answer = Classifier(build(digit_model, digit_folders, tmp_path / "out", **options)).classify(SEVEN)
    assert (answer.label, answer.certified_epsilon) == ("7", 0)
    assert "no bounds for the operator LeakyRelu" in caplog.text


@pytest.mark.parametrize(
    ("model", "options"),
    [("small", {"key": "pixels"}), ("vgg", {"key": "pixels", "layers": 10}), ("vgg", {"layers": 7}), ("vgg", {})],
)
def test_the_gate_is_never_far_above_the_audit(
    tmp_path, small_model, digit_model, digit_folders, trained_guide, model, options
):
    for name in "1479":
        shutil.copytree(digit_folders / name, tmp_path / "some" / name)
    digit_folders, options = tmp_path / "some", LENIENT | {"epsilon": 0.3, "size": 28, "references": 5} | options
    if "key" not in options:
        guide = onnx.load(trained_guide)
        guide.graph.node.append(onnx.helper.make_node("MatMul", [guide.graph.output[0].name, "picks"], ["some"]))
        guide.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(10, dtype="f4")[:, [1, 4, 7, 9]], "picks"))
        guide.graph.output[0].CopyFrom(float_tensor("some", ["batch", 4]))
        onnx.save(guide, options.setdefault("guide", tmp_path / "guide.onnx"))
    bundle = build(small_model if model == "small" else digit_model, digit_folders, tmp_path / "out", **options)
    # The audit gets the very images that the gate attacked, each with a pixel changed so that they count as new.
    data = load_pixels(dataset := open_dataset(digit_folders, "train"), dataset.native_preprocessing())
    for position in hold_out(data.labels)[1]:
        (folder := tmp_path / "held" / data.class_names[data.labels[position]]).mkdir(parents=True, exist_ok=True)
        data.pixels[position, 0, 0, 0] = 1
        Image.fromarray(data.pixels[position, 0]).save(folder / f"{position}.png")
    audited = ClassifierAudit(Classifier(bundle).pipeline, tmp_path / "held", AuditOptions(queries=50))
    audited._transfer()
    audited._adaptive()
    assert bundle.manifest.recipe["held_out"]["after_attack"] <= 100 * audited.board.held.mean() + 5


def test_blank_and_faint_pictures_are_unfamiliar(pixels_bundle, digits):
    classifier, images = Classifier(pixels_bundle), digits[0]
    speck = np.zeros_like(images[0])
    speck[0, 9, 9] = 1
    faint = [0 * speck, 0 * speck + 0.5, 0 * speck + 1, speck, *(0.3 * images), *(0.6 + 0.3 * images)]
    assert all(answer.unfamiliar for answer in classifier.classify_many(faint))
    assert np.mean([answer.unfamiliar for answer in classifier.classify_many(images)]) <= 0.03
