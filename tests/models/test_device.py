import numpy as np
import onnx
import pytest
import torch

from colorfast import Classifier
from colorfast.errors import DeviceError
from colorfast.models.runtime import OnnxRuntime, usable_cores
from colorfast.models.torch_runtime import TorchRuntime
from tests.support import SEVEN, run


def test_the_pytorch_runtime_agrees_with_onnx_runtime(classifier, digits):
    expected, actual = (
        own.pipeline.defend(digits[0], 0.3) for own in (classifier, Classifier("mnist", TorchRuntime("cpu")))
    )
    for field in ("class_ids", "certified", "references", "unfamiliar"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))


@pytest.mark.parametrize("command", [["serve"], ["classify", SEVEN]])
def test_asking_for_cuda_without_it_is_an_error(command):
    result = run(*command, "--device", "cuda", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert "CUDA was asked for" in result.stderr


def test_tf32_is_refused(request):
    matmul, before = torch.backends.cuda.matmul, torch.backends.cuda.matmul.fp32_precision
    request.addfinalizer(lambda: setattr(matmul, "fp32_precision", before))
    matmul.fp32_precision = "tf32"
    with pytest.raises(DeviceError, match="TF32"):
        Classifier("mnist", TorchRuntime("cpu")).classify(SEVEN)


def test_coarse_products_on_a_cpu_are_refused(request):
    matmul, before = torch.backends.mkldnn.matmul, torch.backends.mkldnn.matmul.fp32_precision
    request.addfinalizer(lambda: setattr(matmul, "fp32_precision", before))
    matmul.fp32_precision = "bf16"
    with pytest.raises(DeviceError, match="BF16"):
        Classifier("mnist", TorchRuntime("cpu")).classify(SEVEN)


def test_a_callers_autocast_does_not_reach_the_bounds(digits):
    pipeline, images = Classifier("mnist", TorchRuntime("cpu")).pipeline, digits[0][:4]

    def bounds():
        return pipeline.certifier.rival_leads(images, pipeline.selector.select(images).votes, 0.3)

    with torch.autocast("cpu"):
        inside = bounds()
    np.testing.assert_array_equal(inside, bounds())


def test_wheels_that_overwrite_each_other_are_named(tmp_path):
    (tmp_path / "faiss_gpu-1.0.dist-info").mkdir()
    (tmp_path / "faiss_gpu-1.0.dist-info/METADATA").write_text("Name: faiss-gpu\nVersion: 1.0\n")
    assert "faiss-cpu and faiss-gpu are both installed" in run("classify", SEVEN, PYTHONPATH=str(tmp_path)).stderr


@pytest.mark.parametrize(("quota", "cores"), [("50000 100000", 1), ("250000 100000", 3), ("max 100000", 64)])
def test_threads_follow_the_containers_quota(tmp_path, monkeypatch, quota, cores):
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    (tmp_path / "cpu.max").write_text(quota)
    assert usable_cores(tmp_path / "cpu.max") == cores


def test_int8_products_do_not_saturate():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]> sums (uint8[8, 64] a) => (int32[8, 8] c) { c = MatMulInteger(a, b) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((64, 8), 127, np.int8), "b"))
    assert (OnnxRuntime(1).load(model)(np.full((8, 64), 255, np.uint8))[0] == 255 * 127 * 64).all()
