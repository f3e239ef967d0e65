"""Trying a GPU on the model and on the rest of the pipeline, before a build spends an hour there."""

from dataclasses import astuple
from typing import Any

import numpy as np

from colorfast.defense.whitening import statistics_of, wct_graph
from colorfast.models.agreement import FAST, FLOAT32, load_checked, require_close, trial_images
from colorfast.models.graph import shape_of
from colorfast.models.runtime import Arithmetic, Runtime
from colorfast.models.split import Place, SplitModel
from colorfast.reference_index.search import IndexData, ReferenceIndex


def checked_runtime(runtime: Runtime, model: SplitModel, cut: Place) -> Runtime:
    """`runtime`, or what takes over from it."""

    def check(gpu: Runtime, cpu: Runtime) -> None:
        def compare(what: str, graph: Any, arithmetic: Arithmetic, *inputs: Any) -> None:
            (actual,), (expected,) = (each.load(graph, arithmetic)(*inputs) for each in (gpu, cpu))
            require_close(what, gpu.numpy(actual), expected, FAST if arithmetic == "fast" else FLOAT32)

        images = trial_images(shape_of(model.whole.graph.input[0])[1:])
        compare("the features", model.between(None, cut), "fast", images)
        compare("the model's logits", model.whole, "float32", images)
        # Noise has none of the very weak directions in which whitening magnifies rounding.
        features = (random := np.random.default_rng(0)).standard_normal((2, *astuple(cut.shape)), np.float32)
        compare("the recoloured features", wct_graph(cut.shape), "exact", features, statistics_of(features[::-1]))
        vectors, groups = random.random((64, 16), np.float32), np.arange(64) % 2
        data = IndexData.partition(vectors, groups)
        actual, expected = (ReferenceIndex(data, on_gpu).search(1 - vectors, groups)[1] for on_gpu in (True, False))
        require_close("the search's distances", actual, expected, FLOAT32)

    return load_checked(runtime, lambda each: each, check)
