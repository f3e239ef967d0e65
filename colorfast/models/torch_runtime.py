"""The same graphs in PyTorch, which is how they run on a GPU."""

from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor

from colorfast.models.interpreter import Interpreter
from colorfast.models.runtime import Program


class TorchRuntime:
    runs_int8 = False

    def __init__(self, device: str) -> None:
        self.device = device

    def load(self, graph: onnx.ModelProto | Path, *, half: bool = False) -> Program:
        dtype = torch.float16 if half and self.device == "cuda" else torch.float32
        interpreter = Interpreter(onnx.load(graph) if isinstance(graph, Path) else graph, self.device, dtype)

        @torch.inference_mode()
        def run(*inputs: Any) -> list[Tensor]:
            return [output.float() for output in interpreter(*(self.put(value).to(dtype) for value in inputs))]

        return run

    def put(self, array: Any) -> Tensor:
        return array if isinstance(array, Tensor) else torch.tensor(array, device=self.device)

    def numpy(self, tensor: Any) -> Any:
        return tensor.cpu().numpy()
