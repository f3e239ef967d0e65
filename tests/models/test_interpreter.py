import warnings
from functools import partial

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from colorfast.errors import UnsupportedOperatorError
from colorfast.models.graph import GraphBuilder
from colorfast.models.interpreter import Interpreter
from colorfast.models.operators.resize import PLACES, ROUNDINGS
from colorfast.models.operators.table import OPERATORS, TYPES
from colorfast.models.operators.windows import conv
from colorfast.models.runtime import OnnxRuntime

RNG = np.random.default_rng(0)
IMAGES = RNG.random((2, 3, 8, 7), np.float32) - 0.5
FILTERS = RNG.normal(size=(4, 3, 3, 3))
PLAIN_SUMS = {"Conv": partial(conv, plain_sums=True)}
# Of the onnx package's cases, those that have one of these in their name may be refused, and no others.
REFUSED = ("tf_crop_and_resize", "training_mode", "with_argmax")
# ONNX Runtime does not count what a window overhangs as padding, and this case does. Attacks must see what is served.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@pytest.fixture(scope="module")
def node_cases():
    """The onnx package's own, of one node on tensors of the types that PyTorch computes with."""

    def usable(graph):
        types = {tensor.type.tensor_type.elem_type for tensor in (*graph.input, *graph.output)}
        return len(graph.node) == 1 and types <= TYPES.keys()

    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases() if usable(case.model.graph)]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


@pytest.mark.parametrize("operator", OPERATORS)
def test_the_onnx_packages_own_cases(node_cases, operator):
    checked = 0
    for case in (case for case in node_cases if case.model.graph.node[0].op_type == operator):
        if operator == "LayerNormalization":  # Its mean and deviation are for training.
            del case.model.graph.output[1:]
        if any(part in case.name for part in REFUSED):
            with pytest.raises(UnsupportedOperatorError, match=operator):
                Interpreter(case.model)
            continue
        ((inputs, outputs),) = case.data_sets
        inputs = [as_array(value) for value in inputs]
        if operator.startswith("Reduce") and not inputs[0].size:  # No layer is empty.
            continue
        if case.name == DISPUTED:
            outputs = OnnxRuntime(1).load(case.model)(*inputs)
        for overrides in (None, PLAIN_SUMS):
            found = Interpreter(case.model, overrides=overrides)(*map(torch.tensor, inputs))
            for actual, expected in zip(found, map(as_array, outputs), strict=False):
                tolerance = 1e-2 if expected.dtype == np.float16 else 1e-5
                np.testing.assert_allclose(
                    actual.numpy(), expected, case.rtol, tolerance, err_msg=case.name, strict=True
                )
        checked += 1
    assert checked


def one_node(operator, *operands, images=IMAGES, **attributes):
    graph = GraphBuilder("one")
    result = graph.op(operator, graph.input("images", images.shape), *operands, **attributes)
    model = graph.finish({"output": (result, [])})
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def assert_as_served(model, images=IMAGES):
    (expected,) = OnnxRuntime(1).load(model)(images)
    for overrides in (None, PLAIN_SUMS):
        (actual,) = Interpreter(model, overrides=overrides)(torch.tensor(images))
        np.testing.assert_allclose(actual.numpy(), expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("operator", "operands", "attributes"),
    [
        ("Conv", [FILTERS], {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        ("Conv", [FILTERS[:3, :1], np.ones(3)], {"group": 3, "pads": [0, 1, 2, 0], "dilations": [2, 1]}),
        ("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("LayerNormalization", list(RNG.random((2, 7))), {}),
        ("LayerNormalization", list(RNG.random((2, 7))), {"axis": 2}),
        ("LRN", [], {"size": 3, "alpha": 5.0}),
        ("Pad", [[0, 0, 1, 2, 0, 0, 3, 0], 0.5], {}),
        ("Pad", [[0, 0, 1, 2, 0, 0, 3, 0]], {"mode": "reflect"}),
        ("Pad", [[0, 1, -1, 2, 0, 2, 3, 0]], {"mode": "edge"}),
        ("Slice", [[6, 1], [-100, 5], [3, 2], [-2, 3]], {}),
        ("Resize", ["", "", [5, 13]], {"mode": "linear", "antialias": 1, "exclude_outside": 1, "axes": [2, 3]}),
        ("Unsqueeze", [[-1, 1]], {}),
        ("Clip", ["", 0.2], {}),
    ],
)
def test_nodes_run_as_they_are_served(operator, operands, attributes):
    assert_as_served(one_node(operator, *operands, **attributes))


@pytest.mark.parametrize("shape", [(2, 3, 9), (2, 3, 4, 5, 6)])
def test_convolutions_of_one_and_three_axes(shape):
    images, axes = RNG.random(shape, np.float32), len(shape) - 2
    filters = RNG.normal(size=(2, 3, *[2] * axes))
    assert_as_served(one_node("Conv", filters, np.ones(2), images=images, pads=[1] * axes + [0] * axes), images)


def pairs(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


@settings(max_examples=200)
@given(st.data(), st.sampled_from([None, 0, 1]), pairs(1, 3), pairs(1, 3), pairs(1, 2), st.integers(0, 1))
def test_any_pool_runs_as_it_is_served(data, count_pads, kernel, strides, dilations, ceil_mode):
    pads = [data.draw(st.integers(0, extent - 1)) for extent in kernel * 2]
    window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads, "ceil_mode": ceil_mode}
    model = one_node("MaxPool" if count_pads is None else "AveragePool", count_include_pad=count_pads, **window)
    model.opset_import[0].version = 22
    assert_as_served(model)


@settings(max_examples=300)
@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(list(PLACES)),
    st.sampled_from(list(ROUNDINGS)),
    pairs(2, 20),
    st.tuples(*[st.booleans()] * 3),
)
def test_any_resize_runs_as_it_is_served(mode, places, rounding, sizes, switches):
    by_scale, antialias, exclude_outside = switches
    attributes = {"mode": mode, "coordinate_transformation_mode": places, "nearest_mode": rounding}
    attributes |= {"antialias": int(antialias and mode != "nearest")}
    attributes |= {"exclude_outside": int(exclude_outside and (mode == "cubic" or attributes["antialias"]))}
    operands = [[1.0, 1.0, *(size / 5 for size in sizes)]] if by_scale else ["", [*IMAGES.shape[:2], *sizes]]
    model = one_node("Resize", "", *operands, **attributes)
    model.opset_import[0].version = 19
    assert_as_served(model)


def test_masks_are_built_as_they_are_served():
    graph = GraphBuilder("mask")
    op, images = graph.op, graph.input("images", IMAGES.shape)
    steps = op("Mod", op("Range", -4, op("Gather", op("Shape", images), 1), 1), 3)
    mask = op(
        "Or", op("And", op("GreaterOrEqual", steps, 1), op("Not", op("Equal", steps, 2))), op("Less", images, 0.2)
    )
    assert_as_served(graph.finish({"output": (op("Where", mask, images, 0.0), IMAGES.shape)}))


@pytest.mark.parametrize(
    ("node", "opset", "named"),
    [
        (helper.make_node("Det", ["x"], ["y"]), 18, "the operator Det"),
        (helper.make_node("Gelu", ["x"], ["y"], domain="elsewhere"), 18, "the operator elsewhere.Gelu"),
        (helper.make_node("Add", ["x", "x"], ["y"], broadcast=1), 6, "Add with broadcast=1"),
        (helper.make_node("Clip", ["x"], ["y"], min=0.5), 6, "Clip with min=0.5"),
        (helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.STRING), 18, "Cast with to=8"),
        (helper.make_node("Softmax", ["x"], ["y"]), 11, "Softmax of opset 11"),
        (helper.make_node("LayerNormalization", ["x", "x"], ["z", "y"]), 18, "further outputs of LayerNormalization"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(node, opset, named):
    graph = helper.make_graph([node], "one", [onnx.ValueInfoProto(name="x")], [onnx.ValueInfoProto(name="y")])
    with pytest.raises(UnsupportedOperatorError, match=named):
        Interpreter(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]))
