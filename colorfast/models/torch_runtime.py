"""The same graphs in PyTorch, which is how exact ones run on a GPU, and how attacks get their gradients."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor

from colorfast.errors import DeviceError
from colorfast.models.interpreter import Interpreter
from colorfast.models.operators.windows import conv
from colorfast.models.runtime import Arithmetic, Program, Runtime


class TorchRuntime:
    runs_int8 = False
    fallback: Runtime | None = None

    def __init__(self, device: str) -> None:
        self.device = device

    def load(self, graph: onnx.ModelProto | Path, arithmetic: Arithmetic = "exact") -> Program:
        # cuDNN takes TF32 for float32 unless the whole process says otherwise, so only `fast` graphs may use it.
        exact, half = arithmetic != "fast", arithmetic == "fast" and self.device == "cuda"
        interpreter = Interpreter(_model(graph), self.device, {"Conv": partial(conv, plain_sums=exact)})

        # A program that uses this library may call it under autocast, or change the process's precision at any time.
        def run(*inputs: Any) -> list[Tensor]:
            if exact:
                _refuse_coarse_products()
            with torch.inference_mode(), torch.autocast(self.device, torch.float16, enabled=half):
                return [output.float() for output in interpreter(*(self.put(value).float() for value in inputs))]

        return run

    def put(self, array: Any) -> Tensor:
        return array if isinstance(array, Tensor) else torch.tensor(array, device=self.device)

    def numpy(self, tensor: Any) -> Any:
        return tensor.detach().cpu().numpy()


class DifferentiableRuntime(TorchRuntime):
    """Float32 with gradients. `overrides` stand in for operators. No verdict is taken from it."""

    def __init__(self, device: str, overrides: Mapping[str, Callable[..., Tensor]] | None = None) -> None:
        super().__init__(device)
        self._overrides = dict(overrides or {})

    def load(self, graph: onnx.ModelProto | Path, arithmetic: Arithmetic = "exact") -> Program:
        # Read on first use, so that an operator that PyTorch lacks stops only the attacks that need it.
        interpreter = cache(lambda: Interpreter(_model(graph), self.device, overrides=self._overrides))
        return lambda *inputs: interpreter()(*map(self.put, inputs))


def _model(graph: onnx.ModelProto | Path) -> onnx.ModelProto:
    return onnx.load(graph) if isinstance(graph, Path) else graph


def _refuse_coarse_products() -> None:
    for backend in (torch.backends.cuda, torch.backends.mkldnn):
        if (precision := backend.matmul.fp32_precision) not in ("none", "ieee"):
            raise DeviceError(
                f"PyTorch is set to multiply in {precision.upper()}, which no certificate covers; turn that off"
            )
