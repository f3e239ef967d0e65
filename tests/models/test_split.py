import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

from colorfast.errors import BuildError
from colorfast.models.graph import GraphBuilder, constants_of
from colorfast.models.onnx_import import Normalisation, standardise
from colorfast.models.runtime import OnnxRuntime
from colorfast.models.split import SplitModel

RNG = np.random.default_rng(0)
IMAGES = RNG.random((5, 3, 8, 8), np.float32)
WEIGHTS = [RNG.normal(size=(4, channels, 3, 3)) for channels in (3, 4, 4, 4)]
DENSE = RNG.normal(size=(64, 5))


def residual(batch="batch", channels_last=False, softmax=False):
    """Layer 1, a residual block of layers 2 and 3, layer 4, and a pool."""
    graph = GraphBuilder("net")

    def layer(values, number):
        values = graph.op("Transpose", values, perm=[0, 3, 1, 2]) if channels_last else values
        values = graph.op("Conv", values, WEIGHTS[number], auto_pad="SAME_UPPER")
        return graph.op("Transpose", values, perm=[0, 2, 3, 1]) if channels_last else values

    images = graph.input("input", [batch, 8, 8, 3] if channels_last else [batch, 3, 8, 8])
    first = graph.op("Relu", layer(images, 0))
    block = graph.op("Relu", graph.op("Add", layer(graph.op("Relu", layer(first, 1)), 2), first))
    last = graph.op("Relu", layer(block, 3))
    last = graph.op("Transpose", last, perm=[0, 3, 1, 2]) if channels_last else last
    pooled = graph.op("MaxPool", last, kernel_shape=[2, 2], strides=[2, 2])
    shape = [batch, 64] if batch != "batch" else graph.op("Concat", graph.op("Shape", images, end=1), [64], axis=0)
    logits = graph.op("MatMul", graph.op("Reshape", pooled, shape), DENSE)
    return graph.finish({"output": (graph.op("Softmax", logits) if softmax else logits, [batch, 5])})


def through(stages, values):
    for stage in stages:
        (values,) = OnnxRuntime(1).load(stage)(values)
    return values


@pytest.mark.parametrize("form", [{}, {"batch": 1}, {"batch": 4}, {"channels_last": True, "softmax": True, "batch": 1}])
@pytest.mark.parametrize("layers", [[], ["1"], ["4", "1", "3"]])
def test_every_exporters_form_splits_into_the_same_model(form, layers):
    model = residual(**form)
    network = SplitModel(standardise(model, (3, 8, 8), Normalisation()))
    cuts = network.find_cuts(layers)
    stages = network.split(cuts)
    assert [cut.convolutions for cut in cuts] == (sorted(map(int, layers)) or [4])
    assert through(stages[:1], IMAGES).shape == ((5, 4, 8, 8) if layers else (5, 4, 4, 4))
    np.testing.assert_allclose(through(stages, IMAGES), through([residual()], IMAGES), rtol=1e-3, atol=1e-2)
    stored = {value.tobytes() for stage in stages for value in constants_of(stage).values()}
    assert stored >= {weight.astype(np.float32).tobytes() for weight in (*WEIGHTS, DENSE)}


def test_a_cut_through_a_skip_connection_names_the_nearest_valid_ones():
    network = SplitModel(standardise(residual(), (3, 8, 8), Normalisation()))
    with pytest.raises(BuildError, match=r"skip connection passes by layer 2; nearest valid: 1 and 3"):
        network.find_cuts(["2"])
    with pytest.raises(BuildError, match="no layer 9"):
        network.find_cuts(["9"])
    assert network.find_cuts([network.cuts[0].tensor]) == [network.cuts[0]]


def test_normalisation_becomes_part_of_the_graph():
    normalisation = Normalisation(invert=True, padding=1, bgr=True, scale=255, mean=(1, 2, 3), std=(50,))
    small = IMAGES[:, :, :6, :6].copy()
    by_hand = (255 * np.pad(1 - small, [(0, 0), (0, 0), (1, 1), (1, 1)])[:, ::-1] - [[[1]], [[2]], [[3]]]) / 50
    expected = through([residual()], by_hand.astype(np.float32))
    np.testing.assert_allclose(through([standardise(residual(), (3, 6, 6), normalisation)], small), expected, rtol=1e-3)


def test_an_old_opset_with_weights_as_inputs():
    weight = numpy_helper.from_array(WEIGHTS[0].astype(np.float32), "w")
    nodes = [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node("ReduceMean", ["c"], ["y"], axes=[2, 3])]
    x, w, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("x", [1, 3, 8, 8]), ("w", [4, 3, 3, 3]), ("y", [1, 4, 1, 1]))
    )
    graph = helper.make_graph(nodes, "old", [x, w], [y], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 8)], ir_version=3)
    expected = torch.conv2d(torch.tensor(IMAGES), torch.tensor(WEIGHTS[0]).float()).mean((2, 3))
    np.testing.assert_allclose(through([standardise(model, (3, 8, 8), Normalisation())], IMAGES), expected, atol=1e-4)
