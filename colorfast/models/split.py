"""Choosing where to cut a network, and cutting it."""

from collections.abc import Sequence
from itertools import pairwise

import onnx

from colorfast.errors import BuildError
from colorfast.models.feature_shape import FeatureShape
from colorfast.models.graph import GraphBuilder, copy_of, float_tensor, prune, shape_of
from colorfast.models.places import VECTOR, find_places
from colorfast.models.places import Place as Place
from colorfast.models.probing import nearly_equal, probe_images, tensor_values
from colorfast.models.runtime import OnnxRuntime

LAST_VECTOR = "vector"

_ACTIVATIONS = {"Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Clip", "Gelu", "HardSwish", "Tanh", "Sigmoid", "Mish"}


class SplitModel:
    """A standardised model and the places in it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.whole = model
        self._probe = probe_images(2, shape_of(model.graph.input[0])[1:])
        values, output = tensor_values(model, self._probe), model.graph.output[0].name
        self._expected = values[output]
        found = find_places(model, values, len(self._probe))
        self.places = [place for place in found if place.axes != VECTOR]
        self.cuts = [place for place in self.places if place.valid]
        # Branches that meet only in the scores leave no vector but the output.
        vectors = [place for place in found if place.axes == VECTOR and place.valid]
        self.last_vector = [place for place in vectors if place.tensor != output][-1:] or vectors
        self.places += self.last_vector
        self.cuts = self.cuts or self.last_vector
        self.numbered: dict[int, Place] = {}
        """The paper's numbering: layer K is the K-th convolution after its activation."""
        for place in sorted(self.places, key=lambda place: place.operator not in _ACTIVATIONS):
            if len(place.axes) == 4:
                self.numbered.setdefault(place.convolutions, place)

    def name_of(self, place: Place) -> str:
        if place.axes == VECTOR:
            return LAST_VECTOR
        return str(place.convolutions) if self.numbered.get(place.convolutions) == place else place.tensor

    def find(self, layer: str) -> Place:
        place = self.numbered.get(int(layer)) if layer.isdecimal() else None
        place = place or next((each for each in self.places if layer in (each.tensor, self.name_of(each))), None)
        if place is None:
            raise BuildError(f"the model has no layer {layer} with spatial extent; `colorfast layers` lists its cuts")
        return place

    def find_cuts(self, layers: Sequence[str]) -> list[Place]:
        """In the model's order. By default, the last valid cut."""
        if not self.cuts:
            raise BuildError("the model's output does not depend on the image")
        chosen = {self.find(layer) for layer in layers} or {self.cuts[-1]}
        for place in chosen:
            if not place.valid:
                position = self.places.index(place)
                numbered = len(place.axes) == 4 and [cut for cut in self.cuts if cut in self.numbered.values()]
                options = numbered or self.cuts
                before = [cut for cut in options if self.places.index(cut) < position]
                nearest = " and ".join(self.name_of(cut) for cut in before[-1:] + options[len(before) :][:1])
                raise BuildError(f"a skip connection passes by layer {self.name_of(place)}; nearest valid: {nearest}")
        return sorted(chosen, key=self.places.index)

    def split(self, cuts: Sequence[Place]) -> list[onnx.ModelProto]:
        """One more stage than there are cuts, checked to reproduce the whole model."""
        stages = [self.between(start, end) for start, end in pairwise([None, *cuts, None])]
        values = self._probe
        for stage in stages:
            (values,) = OnnxRuntime().load(stage)(values)
        if not nearly_equal(values, self._expected):
            raise BuildError("the parts of the model do not reproduce the whole; choose another --layer")
        return stages

    def between(self, start: Place | None, end: Place | None) -> onnx.ModelProto:
        """The part from `start` (or the input) to `end` (or the output). Features enter and leave it as NCHW."""
        part = copy_of(self.whole)
        if start:
            position = next(i for i, node in enumerate(part.graph.node) if node.output[0] == start.tensor)
            del part.graph.node[position]
            part.graph.input[0].CopyFrom(_features(_as_map(start), start.shape))
            if start.axes != "NCHW":
                _from_map(start).insert_into(part, position)
        if end:
            part.graph.output[0].CopyFrom(_features(_as_map(end), end.shape))
            if end.axes != "NCHW":
                _to_map(end).insert_into(part)
        return prune(part)


def _features(name: str, shape: FeatureShape) -> onnx.ValueInfoProto:
    return float_tensor(name, ["batch", shape.channels, shape.height, shape.width])


def _as_map(place: Place) -> str:
    return place.tensor if place.axes == "NCHW" else f"{place.tensor}/nchw"


def _all_axes(place: Place) -> tuple[str, list[int]]:
    """Its axes, followed by those that it lacks, and where the latter are."""
    return place.axes + "".join(axis for axis in "HW" if axis not in place.axes), list(range(len(place.axes), 4))


def _to_map(place: Place) -> GraphBuilder:
    graph, (axes, added) = GraphBuilder(f"{place.tensor}/to_map"), _all_axes(place)
    values = graph.op("Unsqueeze", place.tensor, added) if added else place.tensor
    graph.name(graph.op("Transpose", values, perm=[axes.index(axis) for axis in "NCHW"]), _as_map(place))
    return graph


def _from_map(place: Place) -> GraphBuilder:
    graph, (axes, added) = GraphBuilder(f"{place.tensor}/from_map"), _all_axes(place)
    values = graph.op("Transpose", _as_map(place), perm=["NCHW".index(axis) for axis in axes])
    graph.name(graph.op("Squeeze", values, added) if added else values, place.tensor)
    return graph
