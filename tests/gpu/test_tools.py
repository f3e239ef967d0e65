"""The build, the audit and the trainers, briefly."""

import json

import numpy as np
import onnx
import pytest
import torch
import transformers

from colorfast import Classifier, build
from colorfast.audit.run import audit
from colorfast.cli.train_classifier import classifier as train_classifier
from colorfast.models.graph import RECIPE_PROPERTY
from colorfast.muon import Muon
from colorfast.training_loop import Schedule, fit
from tests.support import DIGITS, SEVEN, invoke

BRIEF = {"samples": 20, "attacked": 4, "steps": 3, "queries": 4, "rivals": 1}


def fitted(device, epochs=3, checkpoint=None):
    torch.manual_seed(0)
    model, inputs = torch.nn.Linear(4, 4).to(device), torch.randn(32, 4).to(device)

    def loss(batch, progress):
        return (model(inputs[batch]) - progress * inputs[batch]).square().mean()

    muon = Muon({model.weight: 0.05})
    return fit(model, loss, 32, Schedule(epochs, 8, 0.05), "Test", checkpoint, optimizer=muon)


def test_replayed_steps_train_as_ordinary_ones_do(gpu):
    np.testing.assert_allclose(fitted("cuda"), fitted("cpu"), rtol=1e-3)


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_training_resumes_on_the_other_device(gpu, devices, tmp_path):
    def resumed(first, second):
        fitted(first, 1, checkpoint := tmp_path / f"{first}-{second}.pt")
        return fitted(second, 3, checkpoint)

    np.testing.assert_allclose(resumed(*devices), resumed("cpu", "cpu"), rtol=1e-3)


def test_a_classifier_is_trained(digit_folders, gpu, tmp_path):
    options = "--images", digit_folders, "--out", tmp_path / "model.onnx", "--width", 0.02, "--epochs", 6
    invoke(train_classifier, *options)
    properties = {entry.key: entry.value for entry in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert json.loads(properties[RECIPE_PROPERTY])["device"] == "cuda"


def test_a_bundle_built_on_the_gpu_certifies_on_the_cpu(digit_model, digit_folders, gpu, tmp_path):
    settings = {"epochs": 30, "batch_size": 64, "convolutions": [(8, 4, 2)], "embedding": 32, "bend": 0.2}
    options = {"epsilon": 0.02, "max_accuracy_loss": 50, "references": 2, "int8": False, "guide_settings": settings}
    answer = Classifier(build(digit_model, digit_folders, tmp_path / "out", device="cuda", **options)).classify(SEVEN)
    assert (answer.label, answer.certified_epsilon) == ("7", 0.02)


def test_a_hardened_guide_is_trained_and_serves(digit_model, digit_folders, gpu, tmp_path):
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[1], layer_type="basic")
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "backbone")
    (tmp_path / "backbone/preprocessor_config.json").write_text(json.dumps({"size": 32, "crop_size": 32}))
    settings = {"epochs": 1, "minutes": 10, "batch_size": 16, "side": 32}
    options = {"key": "hardened", "backbone": tmp_path / "backbone", "guide_settings": settings, "epsilon": 0.01}
    options |= {"references": 2, "int8": False, "max_accuracy_loss": 100, "threat": "transfer", "margin": 100}
    bundle = build(digit_model, digit_folders, tmp_path / "out", device="cuda", **options)
    assert Classifier(bundle, "cuda").classify(SEVEN).label == "7"


def test_the_audit_runs_every_attack(gpu):
    result = audit("mnist", DIGITS, device="cuda", **BRIEF, features=True)
    summary = result["summary"]
    assert (summary["not_run"], summary["broken_certificates"]) == ([], 0)
    assert summary["certified"] >= 75 and result["features"]["neighbours"]


def test_the_audit_breaks_the_pixels_key(pixels_bundle, gpu):
    summary = audit(pixels_bundle, DIGITS, device="cuda", **BRIEF | {"steps": 10}, epsilon=0.4)["summary"]
    assert summary["not_run"] == [] and summary["worst_case"] == 0 < summary["clean"]
