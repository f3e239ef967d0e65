"""Graphs on a GPU: the exact ones in PyTorch, and the others in ONNX Runtime's CUDA provider if it is installed."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import dlpack

from colorfast.errors import DeviceError, UnsupportedOperatorError
from colorfast.models.agreement import FAST, require_close
from colorfast.models.graph import GraphBuilder
from colorfast.models.runtime import Arithmetic, OnnxRuntime, Program, Runtime
from colorfast.models.torch_runtime import TorchRuntime

log = logging.getLogger(__name__)

PROVIDER = "CUDAExecutionProvider"


class CudaRuntime(TorchRuntime):
    def __init__(self, fallback: Runtime | None = None) -> None:
        super().__init__("cuda")
        self.fallback = fallback
        self.has_provider = PROVIDER in onnxruntime.get_available_providers()
        if self.has_provider:
            try:
                self._try_provider()
            except Exception as error:  # Its wheel has kernels for fewer cards than PyTorch's.
                log.warning("ONNX Runtime cannot use this GPU, so PyTorch runs every graph: %s", error)
                self.has_provider = False

    def _try_provider(self) -> None:
        graph, random = GraphBuilder("trial"), np.random.default_rng(0)
        features = graph.op("Conv", graph.input("images", ["batch", 8, 8, 8]), random.normal(size=(8, 8, 3, 3)))
        model = graph.finish({"features": (graph.op("Relu", features), ["batch", 8, 6, 6])})
        images = random.random((2, 8, 8, 8), np.float32)
        (actual,), (expected,) = (runtime.load(model, "fast")(images) for runtime in (self, OnnxRuntime(1)))
        require_close("a convolution's results", self.numpy(actual), expected, FAST)

    def load(self, graph: onnx.ModelProto | Path, arithmetic: Arithmetic = "exact") -> Program:
        if arithmetic != "exact" and self.has_provider:
            return self._in_provider(graph, tf32=arithmetic == "fast")
        try:
            return super().load(graph, arithmetic)
        except UnsupportedOperatorError as error:
            if arithmetic != "exact":
                raise UnsupportedOperatorError(f"{error}, and onnxruntime-gpu can") from error
            log.warning("One graph runs on the CPU, as %s", error)
            return self._on_host(OnnxRuntime(1).load(graph))

    def _on_host(self, program: Program) -> Program:
        def run(*inputs: Any) -> list[Tensor]:
            arrays = (self.numpy(value) if isinstance(value, Tensor) else value for value in inputs)
            return [self.put(output) for output in program(*arrays)]

        return run

    def _in_provider(self, graph: onnx.ModelProto | Path, tf32: bool) -> Program:
        """Inputs and outputs stay on the device. The provider finds the CUDA libraries that PyTorch has loaded."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        settings = {
            "device_id": (device := torch.cuda.current_device()),
            "use_tf32": int(tf32),
            # By default every new batch size would time all of cuDNN's algorithms, and memory would grow by doubling.
            "cudnn_conv_algo_search": "HEURISTIC",
            "arena_extend_strategy": "kSameAsRequested",
        }
        source = graph if isinstance(graph, Path) else graph.SerializeToString()
        session = onnxruntime.InferenceSession(source, options, [(PROVIDER, settings)], enable_fallback=False)
        if PROVIDER not in session.get_providers():  # Where a library is missing, it only logs that and takes the CPU.
            raise DeviceError("its CUDA provider did not load")
        names, outputs = ([each.name for each in part] for part in (session.get_inputs(), session.get_outputs()))

        def run(*inputs: Any) -> list[Tensor]:
            binding, tensors = session.io_binding(), [self.put(value).float().contiguous() for value in inputs]
            for name, tensor in zip(names, tensors, strict=True):
                binding.bind_input(name, "cuda", device, np.float32, tuple(tensor.shape), tensor.data_ptr())
            for name in outputs:
                binding.bind_output(name, "cuda", device)
            # Each library queues work on its own stream and reuses its own memory, so each waits for the other.
            torch.cuda.current_stream().synchronize()
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            results = [dlpack.from_dlpack(value).clone() for value in binding.get_outputs()]
            torch.cuda.current_stream().synchronize()
            return results

        return run


def try_pytorch() -> None:
    """Raises unless a small network's values and gradients are the CPU's. PyTorch lists cards that it cannot drive."""
    # Some products, as in a backward pass, would go to Triton, which needs a C compiler.
    torch.backends.python_native.triton.enabled = False  # type: ignore[attr-defined]
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) for shape in ((4, 8, 8, 8), (8, 8, 3, 3))]

    @torch.inference_mode(False)
    @torch.enable_grad()
    def observe(device: str) -> list[Any]:
        images, filters = (torch.tensor(array, device=device, requires_grad=True) for array in arrays)
        features = functional.softplus(functional.conv2d(images, filters)).flatten(2)
        values = features @ features.mean(1)[..., None]
        return [each.detach().cpu().numpy() for each in (values, *torch.autograd.grad(values.sum(), (images, filters)))]

    for actual, expected in zip(observe("cuda"), observe("cpu"), strict=True):
        require_close("a small network's values or gradients", actual, expected, FAST)
