"""A GPU that is broken in one way or another is found out before it is used."""

import faiss
import onnxruntime
import pytest
import torch

from colorfast import Classifier, build
from colorfast.audit.run import audit
from colorfast.building import builder
from colorfast.errors import DeviceError
from colorfast.models.device import resolve_device, select_runtime
from tests.gpu.double import emulated, libraries
from tests.support import DIGITS, SEVEN


def spoiling(function, change):
    return lambda name, result: change(result) if name == function else result


def no_kernel(*_, **__):
    raise RuntimeError("no kernel image is available for execution on the device")


def like_tf32(values):
    return (values.view(torch.int32) & -(2**13)).view(torch.float32)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(no_kernel, "no kernel image"), (spoiling("grad", lambda found: [-each for each in found]), "gradients differ")],
)
def test_a_card_that_pytorch_lists_and_cannot_drive_is_not_used(double, caplog, fault, cause):
    assert resolve_device("auto") == "cuda"
    double.fault = fault
    with caplog.at_level("INFO", "colorfast"):
        assert resolve_device("auto") == "cpu"
    assert cause in caplog.text
    with pytest.raises(DeviceError, match=cause):
        resolve_device("cuda")


def test_no_product_goes_to_triton(double):
    torch.backends.python_native.triton.enabled = True
    resolve_device("cuda")
    assert not torch.backends.python_native.triton.enabled


def test_pytorch_takes_over_from_a_provider_that_does_not_load(double, monkeypatch, caplog):
    monkeypatch.setattr(onnxruntime.InferenceSession, "get_providers", lambda _: ["CPUExecutionProvider"])
    classifier = Classifier("mnist", "cuda")
    assert (classifier.pipeline.runtime.device, classifier.classify(SEVEN).label) == ("cuda", "7")
    assert "PyTorch runs every graph: its CUDA provider did not load" in caplog.text


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (spoiling("max_pool2d", lambda found: found * 1e5), "features differ"),
        (spoiling("einsum", like_tf32), "votes differ"),
        (spoiling("gather", lambda found: found + 0.1), "bounds differ"),
        (spoiling("sqrt", lambda found: found * 1e9), "recoloured logits differ"),
        (spoiling("amax", no_kernel), "no kernel image"),
    ],
)
def test_a_bundle_is_not_served_from_a_gpu_that_gets_it_wrong(classifier, caplog, fault, cause):
    with emulated(provider=False) as double:
        double.fault = fault
        with pytest.raises(DeviceError, match=cause):
            Classifier("mnist", "cuda")
        rescued = Classifier("mnist", select_runtime("auto"))  # As the server does it.
    assert cause in caplog.text
    assert (rescued.classify(SEVEN), rescued.batch_size) == (classifier.classify(SEVEN), classifier.batch_size)


@pytest.fixture
def bad_search(double, monkeypatch):
    search = libraries.GpuIndex.search_preassigned
    monkeypatch.setattr(libraries.GpuIndex, "search_preassigned", lambda own, x, *rest: search(own, x[::-1], *rest))


def test_an_index_that_cannot_be_copied_to_the_gpu_is_an_error_like_any_other(double, monkeypatch):
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", no_kernel)
    assert Classifier("mnist", "auto").pipeline.runtime.device == "cpu"


def test_serving_and_the_audit_check_the_search(bad_search):
    for start in (lambda: Classifier("mnist", "cuda"), lambda: audit("mnist", DIGITS, device="cuda")):
        with pytest.raises(DeviceError, match="search's distances differ"):
            start()


def test_a_build_checks_before_it_begins(digit_model, digit_folders, bad_search, monkeypatch, tmp_path):
    monkeypatch.setattr(builder._Build, "run", lambda own: own.runtime.device)
    with pytest.raises(DeviceError, match="search's distances differ"):
        build(digit_model, digit_folders, tmp_path / "out", device="cuda", epsilon=0.1)
    assert build(digit_model, digit_folders, tmp_path / "out", device="auto", epsilon=0.1) == "cpu"
