"""Where a network can be cut, and cutting it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import onnx
from onnx import helper

from colorfast.errors import BuildError
from colorfast.models.feature_shape import FeatureShape
from colorfast.models.graph import attributes_of, float_tensor, shape_of
from colorfast.models.onnx_import import image_tensors, nearly_equal, prune, tensor_values
from colorfast.models.runtime import OnnxRuntime

_ACTIVATIONS = {"Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Clip", "Gelu", "HardSwish", "Tanh", "Sigmoid", "Mish"}


@dataclass(frozen=True)
class Place:
    """A map of features with more than one position."""

    tensor: str
    operator: str
    shape: FeatureShape
    axes: str
    convolutions: int
    """How many have run by here."""
    valid: bool
    """Whether everything that the rest of the model needs passes through this tensor."""


class SplitModel:
    """A standardised model and the places in it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.whole = model
        self._probe = np.random.default_rng(0).random((2, *shape_of(model.graph.input[0])[1:]), np.float32)
        values = tensor_values(model, self._probe)
        self._expected = values[model.graph.output[0].name]
        self.places = _places(model, {name: np.shape(value) for name, value in values.items()})
        self.cuts = [place for place in self.places if place.valid]
        self.numbered: dict[int, Place] = {}
        """The paper's numbering: layer K is the K-th convolution after its activation."""
        for place in sorted(self.places, key=lambda place: place.operator not in _ACTIVATIONS):
            self.numbered.setdefault(place.convolutions, place)

    def name_of(self, place: Place) -> str:
        return str(place.convolutions) if self.numbered[place.convolutions] == place else place.tensor

    def find(self, layer: str) -> Place:
        place = self.numbered.get(int(layer)) if layer.isdecimal() else None
        place = place or next((place for place in self.places if place.tensor == layer), None)
        if place is None:
            raise BuildError(f"the model has no layer {layer} with spatial extent; `colorfast layers` lists its cuts")
        return place

    def find_cuts(self, layers: Sequence[str]) -> list[Place]:
        """In the model's order. By default, the last valid cut."""
        if not self.cuts:
            raise BuildError("the model has no convolutional feature map at which it can be cut")
        chosen = {self.find(layer) for layer in layers} or {self.cuts[-1]}
        for place in chosen:
            if not place.valid:
                position = self.places.index(place)
                options = [cut for cut in self.cuts if cut in self.numbered.values()] or self.cuts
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
        part = onnx.ModelProto()
        part.CopyFrom(self.whole)
        graph = part.graph
        if start:
            position = next(i for i, node in enumerate(graph.node) if node.output[0] == start.tensor)
            name = start.tensor
            del graph.node[position]
            if start.axes != "NCHW":
                name += "/nchw"
                graph.node.insert(position, _transpose(name, "NCHW", start.tensor, start.axes))
            graph.input[0].CopyFrom(_features(name, start.shape))
        if end:
            name = end.tensor
            if end.axes != "NCHW":
                name += "/nchw"
                graph.node.append(_transpose(end.tensor, end.axes, name, "NCHW"))
            graph.output[0].CopyFrom(_features(name, end.shape))
        return prune(part)


def _features(name: str, shape: FeatureShape) -> onnx.ValueInfoProto:
    return float_tensor(name, ["batch", shape.channels, shape.height, shape.width])


def _transpose(source: str, source_axes: str, target: str, target_axes: str) -> onnx.NodeProto:
    return helper.make_node("Transpose", [source], [target], perm=[source_axes.index(axis) for axis in target_axes])


def _places(model: onnx.ModelProto, shapes: dict[str, tuple[int, ...]]) -> list[Place]:
    data, nodes = image_tensors(model), model.graph.node
    last_use = {name: position for position, node in enumerate(nodes) for name in node.input}
    # A tensor that depends on the input, if only on its shape, is live until its last use.
    live = {model.graph.input[0].name}
    axes: dict[str, str] = {}
    places, convolutions = [], 0
    for position, node in enumerate(nodes):
        if live.intersection(node.input):
            live.update(node.output)
        live = {name for name in live if last_use.get(name, -1) > position}
        tensor = node.output[0]
        if tensor not in data or len(shapes[tensor]) != 4:
            continue
        inherited = next((axes[name] for name in node.input if name in axes), None)
        if node.op_type == "Conv":
            convolutions += 1
            axes[tensor] = "NCHW"
        elif inherited and node.op_type == "Transpose":
            axes[tensor] = "".join(inherited[axis] for axis in attributes_of(node).get("perm", (3, 2, 1, 0)))
        elif inherited and node.op_type != "Reshape":
            axes[tensor] = inherited
        else:
            continue
        shape = FeatureShape(*(shapes[tensor][axes[tensor].index(axis)] for axis in "CHW"))
        if shape.positions > 1:
            places.append(Place(tensor, node.op_type, shape, axes[tensor], convolutions, live == {tensor}))
    return places
