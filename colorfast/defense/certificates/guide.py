"""The first half of a certificate: within the radius, the guide shortlists one class alone."""

import numpy as np
import onnx

from colorfast.arrays import Bools, Doubles, Floats, Ints
from colorfast.defense.certificates.intervals import UNIT_ROUNDOFF, Bounds, Interval
from colorfast.models.graph import GraphBuilder, shape_of
from colorfast.models.runtime import Runtime


class IntervalCertifier:
    def __init__(self, guide: onnx.ModelProto, runtime: Runtime) -> None:
        self._runtime, self._bounds = runtime, runtime.load(_bounds_graph(guide), "exact")

    def rival_leads(self, images: Floats, votes: Floats, epsilon: Floats | float) -> Floats:
        """`[batch, classes]`: the most that each class's vote can exceed the winner's within `epsilon` of the image."""
        radii = np.full(len(votes), epsilon, np.float32).reshape(-1, 1, 1, 1)
        leads: Floats = self._runtime.numpy(self._bounds(images, radii, votes)[0])
        return leads


class NoCertifier:
    def rival_leads(self, images: Floats, votes: Floats, epsilon: Floats | float) -> Floats:
        return np.full_like(votes, np.inf)


Certifier = IntervalCertifier | NoCertifier


def stays_ahead(rival_leads: Floats | Doubles, winners: Ints, margin: float) -> Bools:
    """Whether every rival stays more than `margin` below the winner. A NaN or an overflow proves nothing."""
    behind = np.isfinite(rival_leads) & (rival_leads < np.float64(-margin))
    behind[np.arange(len(winners)), winners] = True
    return np.asarray(behind.all(1))


def _bounds_graph(guide: onnx.ModelProto) -> onnx.ModelProto:
    """`images`, `epsilon` `[batch, 1, 1, 1]` and the guide's `logits` to the rivals' `leads`."""
    graph = GraphBuilder("bounds")
    source, logits = guide.graph.input[0], guide.graph.output[0]
    classes = shape_of(logits)[1]
    images = graph.input("images", ["batch", *shape_of(source)[1:]])
    # The pixels, the radius and their sum are each rounded once.
    radius = graph.op("Add", graph.input("epsilon", ["batch", 1, 1, 1]), 8 * UNIT_ROUNDOFF)
    low, high = (graph.op("Clip", graph.op(side, images, radius), 0.0, 1.0) for side in ("Sub", "Add"))
    winner = graph.op("ArgMax", graph.input("logits", ["batch", classes]), axis=1, keepdims=0)
    bounds = Bounds(graph, guide, {source.name: Interval(low, high, non_negative=True)})
    return graph.finish({"leads": (bounds.rival_leads(logits.name, winner), ["batch", classes])})
