"""A thread for each batch, and every core for an image that has the server to itself."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from colorfast.models.runtime import Arithmetic, OnnxRuntime, Program
from colorfast.service.scratch import reserve

SHARED_BYTES = 4 * 2**20
"""A graph with fewer weights than this is done with a small image before a second thread has woken."""
LONE_CALLS = 8


class ServingRuntime(OnnxRuntime):
    """`tally` is a file through which the workers see each other's calls, if there are several."""

    def __init__(self, cores: int, tally: Path | None) -> None:
        super().__init__(1)
        self._all_cores = OnnxRuntime(cores)
        self._tally = np.zeros(2, np.int64).data
        if tally:
            reserve(tally, self._tally.nbytes)
            self._tally = np.memmap(tally, np.int64, "r+", shape=2).data

    def load(self, graph: onnx.ModelProto | Path, arithmetic: Arithmetic = "exact") -> Program:
        single = super().load(graph, arithmetic)
        large = isinstance(graph, Path) and graph.stat().st_size > SHARED_BYTES
        if not (large and arithmetic == "fast" and self._all_cores.threads > 1):
            return single
        return _Lone(single, self._all_cores.load(graph, arithmetic), self._tally)


class _Lone:
    """Runs `shared` once images have been coming one at a time, and otherwise `single`.

    `tally` counts the calls that have begun, and the lone ones in a row. It has no lock: a lost count costs only time.
    """

    def __init__(self, single: Program, shared: Program, tally: memoryview) -> None:
        self._single, self._shared, self._tally = single, shared, tally

    def __call__(self, images: Any) -> list[Any]:
        tally = self._tally
        tally[0] = number = tally[0] + 1
        outputs = (self._shared if len(images) == 1 and tally[1] >= LONE_CALLS else self._single)(images)
        tally[1] = tally[1] + 1 if len(images) == 1 and tally[0] == number else 0
        return outputs
