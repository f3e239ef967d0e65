import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers

from colorfast import Classifier
from colorfast.errors import UnsupportedOperatorError
from colorfast.models.agreement import FAST, FLOAT32, require_close, trial_images
from colorfast.models.device import select_runtime
from colorfast.models.export import export
from colorfast.models.graph import GraphBuilder
from colorfast.models.onnx_import import Normalisation, standardise
from colorfast.models.runtime import OnnxRuntime
from colorfast.reference_index.search import IndexData, ReferenceIndex
from tests.gpu.conftest import NEEDS_GPU
from tests.gpu.double import emulated
from tests.service.rig import IMAGES, MEASURED, ROOT
from tests.support import Server

SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}


@pytest.mark.parametrize("provider", [True, False])
def test_answers_and_certificates_are_the_cpus(gpu, provider, classifier, digits):
    runtime = select_runtime("cuda")
    runtime.has_provider &= provider
    on_gpu, options = Classifier("mnist", runtime), {"epsilon": "max", "top": 2, "explain": True}
    assert on_gpu.pipeline.front(digits[0])[0].is_cuda
    for actual, expected in zip(
        *(each.classify_many(digits[0][::4], **options) for each in (on_gpu, classifier)), strict=True
    ):
        assert (actual.label, actual.certified_epsilon) == (expected.label, expected.certified_epsilon)
        assert actual.top[0]["score"] == pytest.approx(expected.top[0]["score"], abs=1e-3)


def test_a_bundle_with_no_guide_answers_as_on_the_cpu(pixels_bundle, gpu, digits):
    actual, expected = (Classifier(pixels_bundle, each).classify_many(digits[0], top=1) for each in ("cuda", "cpu"))
    assert [answer.label for answer in actual] == [answer.label for answer in expected]


def test_every_reference_gives_its_class_whatever_the_front_does(gpu):
    defense = Classifier("mnist", "cuda").pipeline
    size = (len(defense.index), *dataclasses.astuple(defense.spec.layers[0].shape))
    for scale in (np.nan, np.inf, 0, 1e-40, 1, 1e37):
        features = (np.random.default_rng(0).normal(size=size) * scale).astype(np.float32)
        np.testing.assert_array_equal(defense.recoloured_classes(features, np.arange(size[0])), defense.index.groups)


@pytest.mark.parametrize("scan_limit", [1000, 10**9])
def test_searches_from_several_threads_are_the_cpus(gpu, scan_limit):
    vectors, groups = np.random.default_rng(0).random((600, 8), np.float32), np.arange(600) % 3
    data, queries = IndexData.partition(vectors, groups, scan_limit), 1 - vectors
    queries[0] = np.nan
    index, expected = ReferenceIndex(data, on_gpu=True), ReferenceIndex(data).search(queries, groups)[0]
    with ThreadPoolExecutor(4) as pool:
        for found, _ in pool.map(lambda _: index.search(queries, groups), range(20)):
            np.testing.assert_array_equal(found, expected)


@pytest.fixture(scope="module", params=["DINOv2", "shape arithmetic"])
def exported(request):
    """DINOv2 is of another size than its images, so it resizes its positions."""
    if request.param == "DINOv2":
        torch.manual_seed(0)
        model = transformers.Dinov2ForImageClassification(transformers.Dinov2Config(image_size=48, **SMALL))
        return standardise(export(model, {"pixel_values": (3, 32, 32)}, ["logits"]), (3, 32, 32), Normalisation())
    graph, filters = GraphBuilder("habits"), np.random.default_rng(0).normal(size=(3, 3, 1, 1))
    op, images = graph.op, graph.input("images", ["batch", 3, 32, 32])
    features = op("Add", op("Conv", images, filters), op("ConstantOfShape", op("Shape", images)))
    features = op("Clip", op("Conv", op("Cast", features, to=onnx.TensorProto.FLOAT), filters), -3e38, 3e38)
    return graph.finish({"output": (features, ["batch", 3, 32, 32])})


def test_exported_models_run_in_every_arithmetic(exported, gpu):
    runtime, images = select_runtime("cuda"), trial_images((3, 32, 32))
    (expected,) = OnnxRuntime(1).load(exported)(images)
    for provider in (True, False):
        runtime.has_provider &= provider
        for arithmetic, tolerance in {"fast": FAST, "float32": FLOAT32, "exact": FLOAT32}.items():
            require_close("logits", runtime.numpy(runtime.load(exported, arithmetic)(images)[0]), expected, tolerance)


def test_only_graphs_that_no_proof_rests_on_go_to_the_provider(double, digit_model):
    runtime = select_runtime("cuda")
    double.sessions.clear()
    for arithmetic in ("exact", "float32", "fast"):
        runtime.load(digit_model, arithmetic)
    assert [settings["use_tf32"] for settings in double.sessions] == [0, 1]


def test_a_key_goes_to_the_provider_unless_it_is_certified(pixels_bundle, double):
    runtime = select_runtime("cuda")
    for bundle, expected in (("mnist", [1]), (pixels_bundle, [1, 0])):
        double.sessions.clear()
        Classifier(bundle, runtime)
        assert [settings["use_tf32"] for settings in double.sessions] == expected


def test_an_operator_that_pytorch_lacks_needs_the_provider_or_the_cpu(caplog):
    graph, values = GraphBuilder("unusual"), np.array([[0.5, 2]], np.float32)
    model = graph.finish({"output": (graph.op("Atan", graph.input("values", ["batch", 2])), ["batch", 2])})
    with emulated():
        for arithmetic in ("fast", "exact"):
            (found,) = select_runtime("cuda").load(model, arithmetic)(torch.tensor(values, device="cuda"))
            assert found.is_cuda and np.allclose(found.cpu(), np.arctan(values))
    assert caplog.text.count("runs on the CPU") == 1
    with emulated(provider=False), pytest.raises(UnsupportedOperatorError, match=r"Atan.*onnxruntime-gpu"):
        select_runtime("cuda").load(model, "fast")


@pytest.mark.parametrize("kind", ["double", pytest.param("real", marks=NEEDS_GPU)])
def test_a_server_answers_as_on_the_cpu(kind, tmp_path, answers):
    path = os.pathsep.join(map(str, [ROOT, *[Path(__file__).parent / "double/startup"] * (kind == "double")]))
    with Server(tmp_path, "mnist", "--workers", 1, PYTHONPATH=path) as server:
        found = [server.post("/classify", content=image).json() for image in IMAGES[:20]]
        assert "classification" in server.post("/reconstruct?classify=true", json=MEASURED).json()
        assert "Device: cuda" in server.log and "Using the CPU" not in server.log
    for name in ("label", "certified_epsilon", "unfamiliar"):
        assert [each[name] for each in found] == [each[name] for each in answers[:20]]
