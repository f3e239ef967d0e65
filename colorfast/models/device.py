"""Choosing between the CPU and a GPU."""

import ctypes
import importlib.metadata
import logging
from typing import Literal

from colorfast.errors import DeviceError
from colorfast.models.runtime import OnnxRuntime, Runtime

log = logging.getLogger(__name__)

Device = Literal["auto", "cpu", "cuda"]

# The wheels in each set unpack into the same folder, so the later one overwrites parts of the earlier.
_CLASHES = (
    ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino"),
    ("faiss-cpu", "faiss-gpu", "faiss-gpu-cu12"),
)


def resolve_device(device: Device) -> Literal["cpu", "cuda"]:
    """`cuda` is an error where there is no GPU that works. `auto` logs what it chose."""
    if device == "cpu":
        return "cpu"
    if device not in ("auto", "cuda"):
        raise DeviceError(f"the device must be auto, cpu or cuda, not {device!r}")
    obstacle = _cuda_obstacle()
    if obstacle and device == "cuda":
        raise DeviceError(f"CUDA was asked for, but {obstacle}; see docs/gpu.md")
    if device == "auto":
        log.info("Device: %s", f"cpu, as {obstacle}" if obstacle else "cuda")
    return "cpu" if obstacle else "cuda"


def select_runtime(device: Device, threads: int | None = None) -> Runtime:
    check_wheels()
    if resolve_device(device) == "cpu":
        return OnnxRuntime(threads)
    from colorfast.models.cuda_runtime import CudaRuntime

    return CudaRuntime(OnnxRuntime(threads, spin=False) if device == "auto" else None)


def _cuda_obstacle() -> str | None:
    # The driver is looked for first, since importing PyTorch takes seconds and hundreds of megabytes.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver was found"
    try:
        import torch
    except ImportError:
        return "PyTorch is not installed"
    if not torch.cuda.is_available():
        return f"PyTorch {torch.__version__} sees no GPU"
    from colorfast.models.cuda_runtime import try_pytorch

    try:
        try_pytorch()
    except Exception as error:
        return f"PyTorch {torch.__version__} fails on this GPU: {error}"
    return None


def check_wheels() -> None:
    for wheels in _CLASHES:
        found = [name for name in wheels if any(importlib.metadata.distributions(name=name))]
        if len(found) > 1:
            raise DeviceError(
                f"{' and '.join(found)} are both installed and overwrite each other; "
                f"run `pip uninstall {' '.join(found)}`, then install {found[0]} alone"
            )
