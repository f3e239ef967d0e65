"""The same graphs in PyTorch, which is how they run on a GPU."""

from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor

from colorfast.errors import DeviceError
from colorfast.models.interpreter import Interpreter, plain_sum_conv
from colorfast.models.runtime import Program


class TorchRuntime:
    runs_int8 = False

    def __init__(self, device: str) -> None:
        self.device = device

    def load(self, graph: onnx.ModelProto | Path, *, half: bool = False) -> Program:
        model = onnx.load(graph) if isinstance(graph, Path) else graph
        dtype = torch.float16 if half and self.device == "cuda" else torch.float32
        interpreter = Interpreter(model, self.device, dtype, None if half else {"Conv": plain_sum_conv})

        @torch.inference_mode()
        def run(*inputs: Any) -> list[Tensor]:
            # The setting belongs to the process, so a program that uses this library may change it at any time.
            if not half and torch.backends.cuda.matmul.fp32_precision == "tf32":
                raise DeviceError("PyTorch is set to multiply in TF32, which no certificate covers; turn that off")
            return [output.float() for output in interpreter(*(self.put(value).to(dtype) for value in inputs))]

        return run

    def put(self, array: Any) -> Tensor:
        return array if isinstance(array, Tensor) else torch.tensor(array, device=self.device)

    def numpy(self, tensor: Any) -> Any:
        return tensor.cpu().numpy()
