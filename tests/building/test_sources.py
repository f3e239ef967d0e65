import json
import os

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
import transformers

from colorfast.building.options import BuildOptions
from colorfast.building.sources import load_source, preprocessing_of
from colorfast.building.vgg import VGG16
from colorfast.building.vgg_weights import read_weights, vgg_from_weights
from colorfast.errors import BuildError
from colorfast.images.preprocess import Preprocessing
from colorfast.models.onnx_import import standardise
from colorfast.models.runtime import OnnxRuntime
from colorfast.models.split import SplitModel

IMAGES = torch.rand(3, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def vgg(batch_norm=False, hidden=(6, 7)):
    torch.manual_seed(0)
    model = VGG16((3, 64, 64), [4] * 13, hidden, 5, batch_norm, 2).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, 0.02, 0.2)
    return model


@pytest.mark.parametrize(("batch_norm", "hidden"), [(False, (6, 7)), (True, ())])
@pytest.mark.parametrize("name", ["vgg.safetensors", "vgg.pth"])
def test_vgg_weights_load_by_position(tmp_path, name, batch_norm, hidden):
    model = vgg(batch_norm, hidden)
    state = {f"module.{key}": value for key, value in model.state_dict().items()}
    if name.endswith("pth"):
        torch.save({"epoch": 3, "state_dict": state}, tmp_path / name)
    else:
        safetensors.torch.save_file(state, tmp_path / name)
    loaded, shape = vgg_from_weights(read_weights(tmp_path / name), None)
    assert shape == (3, 64, 64)
    torch.testing.assert_close(loaded.eval()(IMAGES), model(IMAGES))


def test_pickled_code_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Payload()}, tmp_path / "model.pt")
    with pytest.raises(BuildError, match="could run code"):
        load_source(tmp_path / "model.pt", None)
    assert not (tmp_path / "ran").exists()


def served(source):
    preprocessing, normalisation = preprocessing_of(source, BuildOptions())
    graph = standardise(source.graph, preprocessing.shape, normalisation)
    return preprocessing, graph, OnnxRuntime(1).load(graph)(IMAGES.numpy())[0]


def test_a_timm_vgg_brings_its_preprocessing(tmp_path):
    model, state = vgg(), {}
    names = {"classifier.0": "pre_logits.fc1", "classifier.3": "pre_logits.fc2", "classifier.6": "head.fc"}
    for key, value in model.state_dict().items():
        layer, _, field = key.rpartition(".")
        state[f"{names.get(layer, layer)}.{field}"] = value.view(6, 4, 2, 2) if key == "classifier.0.weight" else value
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    settings = {"input_size": [3, 64, 64], "crop_pct": 0.875, "mean": [0.1, 0.2, 0.3], "std": [0.5] * 3}
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "vgg16", "pretrained_cfg": settings}))
    preprocessing, _, logits = served(load_source(tmp_path, None))
    assert preprocessing == Preprocessing(3, 64, 64, "crop", 0.875)
    expected = model((IMAGES - torch.tensor([0.1, 0.2, 0.3])[:, None, None]) / 0.5)
    np.testing.assert_allclose(logits, expected.detach(), atol=1e-4)


def test_a_transformers_resnet_brings_its_labels_and_is_cut_between_blocks(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], id2label={0: "a", 1: "b"})
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained(tmp_path)
    settings = {"size": 64, "crop_pct": 0.875, "resample": 3, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    source = load_source(tmp_path, None)
    preprocessing, graph, logits = served(source)
    assert (source.labels, preprocessing) == (
        {0: "a", 1: "b"},
        Preprocessing(3, 64, 64, "crop", 64 / 73, "bicubic", crop_rounding="down"),
    )
    np.testing.assert_allclose(logits, model((IMAGES - 0.5) / 0.25).logits.detach(), atol=1e-4)
    network = SplitModel(graph)
    assert [number for number, place in sorted(network.numbered.items()) if place.valid] == [1, 4, 8]


def test_onnx_with_external_data(tmp_path, digit_model):
    onnx.save(onnx.load(digit_model), tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    assert load_source(tmp_path / "model.onnx", None).graph.ByteSize() >= digit_model.stat().st_size
    (tmp_path / "weights").unlink()
    with pytest.raises(BuildError, match="weights"):
        load_source(tmp_path / "model.onnx", None)


@pytest.mark.parametrize("name", ["model.onnx", "model.safetensors", "model.pt"])
@pytest.mark.parametrize("content", [None, b"", b"<html>Not found</html>"])
def test_a_file_that_is_no_model_is_named(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(BuildError, match=name):
        load_source(tmp_path / name, None)
