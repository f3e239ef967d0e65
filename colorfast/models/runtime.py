"""What runs the graphs, and its kind for a CPU: ONNX Runtime."""

import math
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from colorfast.models.graph import IR_VERSION, OPSET

Arithmetic = Literal["exact", "float32", "fast"]
"""`exact` is IEEE float32 in plain sums, which is what proofs cover. `float32` may use any algorithm, and `fast` is
whatever the device does quickest."""

Program = Callable[..., list[Any]]
"""A loaded graph. It takes NumPy arrays or its runtime's tensors in the graph's order, and returns the latter."""


class Runtime(Protocol):
    device: str
    runs_int8: bool
    fallback: Runtime | None
    """What takes over from a GPU that fails its check. Without one, that is an error."""

    def load(self, graph: onnx.ModelProto | Path, arithmetic: Arithmetic = "exact") -> Program: ...

    def put(self, array: Any) -> Any:
        """A NumPy array as a tensor on the device."""

    def numpy(self, tensor: Any) -> Any:
        """A tensor as a NumPy array."""


def usable_cores(cpu_max: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    """The cores that this process may use, which in a container is fewer than the host has."""
    cores = os.process_cpu_count() or 1
    quota, period = cpu_max.read_text().split() if cpu_max.exists() else ("max", "1")
    return cores if quota == "max" else min(cores, math.ceil(int(quota) / int(period)))


@cache
def int8_saturates() -> bool:
    """On x86 without VNNI the quick int8 kernels clip pairs of products at 16 bits. The exact ones are half as fast."""
    model = onnx.parser.parse_model(
        f'<ir_version: {IR_VERSION}, opset_import: ["" : {OPSET}]>'
        "probe (uint8[8, 64] a, int8[64, 8] b) => (int32[8, 8] c) { c = MatMulInteger(a, b) }"
    )
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    (sums,) = session.run(None, {"a": np.full((8, 64), 255, np.uint8), "b": np.full((64, 8), 127, np.int8)})
    return bool((sums != 255 * 127 * 64).any())


class OnnxRuntime:
    device = "cpu"
    runs_int8 = True
    fallback: Runtime | None = None

    def __init__(self, threads: int | None = None, spin: bool = True) -> None:
        """The defaults suit one caller. Where each core runs a batch, threads that `spin` would slow the others."""
        self.threads, self._spin = threads or usable_cores(), spin

    def load(self, graph: onnx.ModelProto | Path, arithmetic: Arithmetic = "exact") -> Program:
        return _session(graph, self.threads, self._spin)

    def put(self, array: Any) -> Any:
        return array

    def numpy(self, tensor: Any) -> Any:
        return tensor


def _session(graph: onnx.ModelProto | Path, threads: int, spin: bool) -> Program:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Each graph has its own pool, and one that went on spinning would take the cores from the next graph.
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if int8_saturates():
        options.add_session_config_entry("session.x64quantprecision", "1")
    source = graph if isinstance(graph, Path) else graph.SerializeToString()
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    inputs = [tensor.name for tensor in session.get_inputs()]
    outputs = [tensor.name for tensor in session.get_outputs()]
    return lambda *arrays: session.run(outputs, dict(zip(inputs, arrays, strict=True)))
