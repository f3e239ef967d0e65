"""Models that end in other ways than a pool and a softmax."""

import numpy as np
import onnx
import pytest

from colorfast import Classifier, build
from colorfast.models.graph import GraphBuilder, chain
from colorfast.models.runtime import OnnxRuntime
from tests.support import SEVEN

QUICK = {"threat": "transfer", "max_accuracy_loss": 100, "int8": False, "references": 2, "epsilon": 0.01}


def test_a_dense_layer_on_a_whole_map_is_cut_where_its_references_can_be_proven(
    tmp_path, classifier, digit_folders, digits
):
    """The model matches templates, so a map's mean says nothing of its class."""
    images, labels = digits
    templates = np.stack([images[labels == digit].mean(0).ravel() for digit in range(10)])
    templates -= templates.mean(1, keepdims=True)
    graph = GraphBuilder("model")
    pixels = graph.op("Relu", graph.op("Conv", graph.input("images", ["batch", 1, 28, 28]), np.ones((1, 1, 1, 1))))
    logits = graph.op(
        "Gemm", graph.op("Flatten", pixels), templates / np.linalg.norm(templates, axis=1)[:, None], transB=1
    )
    onnx.save(graph.finish({"logits": (logits, ["batch", 10])}), tmp_path / "model.onnx")
    guide = classifier.bundle.file("key.onnx")
    built = Classifier(build(tmp_path / "model.onnx", digit_folders, tmp_path / "out", guide=guide, **QUICK))
    assert ([layer.name for layer in built.spec.layers], all(built.spec.proven)) == (["vector"], True)
    assert built.classify(SEVEN).certified_epsilon == 0.01


def test_a_model_that_scores_each_class_on_its_own_keeps_its_scores(tmp_path, classifier, digit_model, digit_folders):
    graph = GraphBuilder("ending")
    ending = graph.op("Sigmoid", graph.input("ending/input", ["batch", 10]))
    onnx.save(chain(onnx.load(digit_model), graph.finish({"scores": (ending, ["batch", 10])})), tmp_path / "model.onnx")
    guide = classifier.bundle.file("key.onnx")
    built = Classifier(build(tmp_path / "model.onnx", digit_folders, tmp_path / "out", guide=guide, **QUICK))
    (expected,) = OnnxRuntime().load(tmp_path / "model.onnx")(built.preprocess(SEVEN)[None])[0]
    for entry in built.classify(SEVEN, defended=False, top=10).top:
        assert entry["score"] == pytest.approx(expected[entry["class_id"]], abs=1e-4)
