"""Graphs as exporters write them. Each is a small variation of one network."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit, softmax

from colorfast.defense.certificates.references import ReferenceProver
from colorfast.defense.whitening import statistics_of, wct_graph
from colorfast.errors import BuildError
from colorfast.models.class_names import class_names
from colorfast.models.class_scores import keep_embedding, keep_scores
from colorfast.models.feature_shape import FeatureShape
from colorfast.models.graph import GraphBuilder
from colorfast.models.interpreter import Interpreter
from colorfast.models.onnx_import import Normalisation, standardise
from colorfast.models.runtime import OnnxRuntime
from colorfast.models.split import SplitModel

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 1, 6, 6)).astype(np.float32) / 255


class Net:
    def __init__(self, batch="batch"):
        self.graph, self.batch, self._rng = GraphBuilder("net"), batch, np.random.default_rng(1)
        self.op, self.images = self.graph.op, self.graph.input("images", [batch, 1, 6, 6])

    def weight(self, *shape):
        """Exact in half precision."""
        return self._rng.normal(size=shape).astype(np.float16).astype(np.float32)

    def vector(self, images=None):
        features = self.op("Relu", self.op("Conv", images or self.images, self.weight(4, 1, 3, 3), strides=[3, 3]))
        return self.op("Flatten", self.op("GlobalAveragePool", features))

    def logits(self, classes=3, vector=None):
        return self.op("Gemm", vector or self.vector(), self.weight(4, classes), self.weight(classes))

    def model(self, output=None, **outputs):
        """Each output is a tensor and its shape for one image."""
        outputs = outputs or {"output": (output, ["classes"])}
        return self.graph.finish({name: (tensor, [self.batch, *shape]) for name, (tensor, shape) in outputs.items()})


def run(model, values=IMAGES):
    return OnnxRuntime(1).load(model)(values)[0]


def standard(model, **normalisation):
    return standardise(model, (1, 6, 6), Normalisation(**normalisation))


def plain_logits(classes=3):
    return run((net := Net()).model(net.logits(classes)))


def assert_proofs_hold(model):
    """Some reference is proven, and no features, however wild, make a proven one give another class."""
    network = SplitModel(model)
    (cut,) = network.find_cuts([])
    front, tail = network.split([cut])
    features = run(front)
    logits = run(tail, np.zeros_like(features) + features.mean((2, 3), keepdims=True))
    places = logits.argmax(1)
    statistics, proven = ReferenceProver(tail, list(range(logits.shape[1]))).prove(statistics_of(features), places)
    assert proven.any()
    refine, rest = Interpreter(wct_graph(cut.shape)), Interpreter(tail)
    content = torch.tensor(features[::-1].copy(), requires_grad=True)
    optimizer = torch.optim.Adam([content], 0.5, maximize=True)
    for _ in range(10):
        (scores,) = rest(*refine(content, torch.tensor(statistics)))
        np.testing.assert_array_equal(scores.argmax(1)[proven], places[proven])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores, torch.tensor(places)).backward()
        optimizer.step()


@pytest.mark.parametrize("batch", ["batch", 1])
@pytest.mark.parametrize("ending", ["logit", "sigmoid", "squeezed"])
def test_one_score_becomes_two_classes_with_proofs(ending, batch):
    net = Net(batch)
    score = net.logits(1)
    score = net.op("Squeeze", score) if ending == "squeezed" else score
    model = net.model(score if ending == "logit" else net.op("Sigmoid", score))
    np.testing.assert_allclose(softmax(run(model := standard(model)), 1)[:, 1:], expit(plain_logits(1)), atol=1e-6)
    assert_proofs_hold(model)


def test_one_probability_is_split_at_a_half():
    net = Net()
    model = net.model(net.op("Sub", 1.0, net.op("Sigmoid", net.logits(1))))
    np.testing.assert_allclose(softmax(run(standard(model)), 1)[:, 1:], run(model), atol=1e-6)


@pytest.mark.parametrize(
    "ending",
    [
        lambda op, logits: op("Sigmoid", logits),
        lambda op, logits: op("Reshape", op("Softmax", logits), [-1, 3]),
        lambda op, logits: op("Flatten", op("LogSoftmax", op("Unsqueeze", logits, [2, 3]), axis=1)),
        lambda op, logits: op("Cast", op("Softmax", op("Cast", logits, to=TensorProto.DOUBLE)), to=TensorProto.FLOAT),
    ],
)
def test_an_ending_that_keeps_the_order_is_taken_off(ending):
    model = standard((net := Net()).model(ending(net.op, net.logits())))
    np.testing.assert_allclose(run(model), plain_logits(), atol=1e-6)
    assert_proofs_hold(model)


def test_a_softmax_over_some_of_the_scores_stays_since_it_changes_their_order():
    net = Net()
    model = net.model(net.op("Flatten", net.op("Softmax", net.op("Reshape", net.logits(6), [-1, 2, 3]))))
    np.testing.assert_allclose(run(standard(model)), run(model), atol=1e-6)


def test_an_ensemble_is_cut_at_its_last_vector_and_keeps_its_probabilities():
    net = Net()
    model = net.model(net.op("Div", net.op("Add", *(net.op("Softmax", net.logits()) for _ in range(2))), 2.0))
    np.testing.assert_allclose(softmax(run(standard(model)), 1), run(model), atol=1e-6)
    assert [cut.shape for cut in SplitModel(standard(model)).find_cuts([])] == [FeatureShape(3, 1, 1)]
    assert_proofs_hold(standard(model))


def test_the_last_vector_is_the_default_only_where_no_map_can_be_cut():
    net = Net()
    joined = SplitModel(standard(net.model(net.logits(3, net.op("Add", net.vector(), net.vector())))))
    assert [(joined.name_of(cut), cut.shape) for cut in joined.find_cuts([])] == [("vector", FeatureShape(4, 1, 1))]
    assert_proofs_hold(joined.whole)
    single = SplitModel(standard((net := Net()).model(net.logits())))
    assert [cut.shape.positions for cut in single.find_cuts([]) + single.find_cuts(["vector", "1"])] == [4, 4, 1]
    assert len(single.split(single.find_cuts(["vector", "1"]))) == 3


@pytest.mark.parametrize("batch", ["batch", 1])
def test_tokens_are_positions(batch):
    net = Net(batch)
    op, count = net.op, net.op("Shape", net.images, end=1)
    patches = op("Conv", net.images, net.weight(4, 1, 3, 3), strides=[3, 3])
    own = op("Expand", net.weight(1, 1, 4), op("Concat", count, [1, 1], axis=0))
    tokens = op("Concat", own, op("Transpose", op("Reshape", patches, [0, 4, 4]), perm=[0, 2, 1]), axis=1)
    mask = op("Expand", -np.eye(5), op("Concat", count, [1, 1], axis=0))
    for _ in range(2):
        mixed = op("MatMul", tokens, net.weight(4, 4) / 4)
        attention = op("Softmax", op("Add", op("MatMul", mixed, op("Transpose", mixed, perm=[0, 2, 1])), mask))
        tokens = op("Add", tokens, op("MatMul", attention, mixed))
    model = net.model(net.logits(3, op("Gather", tokens, 0, axis=1)))
    network = SplitModel(standard(model))
    assert [cut.shape for cut in network.cuts[-2:]] == [FeatureShape(4, 5, 1)] * 2
    assert len(network.split(network.cuts)) == len(network.cuts) + 1
    np.testing.assert_allclose(
        run(network.whole), np.concatenate([run(model, each[None]) for each in IMAGES]), atol=1e-4
    )
    assert_proofs_hold(network.whole)


def test_attention_with_the_batch_second_can_be_cut():
    net = Net()
    op, count = net.op, net.op("Shape", net.images, end=1)
    patches = op("Reshape", op("Conv", net.images, net.weight(4, 1, 3, 3), strides=[3, 3]), [0, 4, 4])
    tokens = op("MatMul", patches, net.weight(4, 4))
    turned = op("Reshape", op("Transpose", tokens, perm=[1, 0, 2]), op("Concat", [4], count, [2, 2], axis=0))
    model = net.model(net.logits(3, op("Flatten", op("ReduceMean", turned, [0], keepdims=0))))
    network = SplitModel(standard(model))
    assert network.find_cuts([])[0].shape == FeatureShape(4, 4, 1)
    np.testing.assert_allclose(run(network.whole), run(model), atol=1e-5)


def test_half_precision_becomes_float32_with_the_same_weights():
    model = (net := Net()).model(net.logits())
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
    np.testing.assert_array_equal(run(standard(model)), plain_logits())
    assert_proofs_hold(standard(model))


@pytest.mark.parametrize("cast", [True, False])
def test_a_uint8_model_takes_floats(cast):
    net = Net()
    if cast:
        floats = net.op("Div", net.op("Cast", net.images, to=TensorProto.FLOAT), 255.0)
    else:
        floats = net.op("DequantizeLinear", net.images, 1 / 255)
    model = net.model(net.logits(3, net.vector(floats)))
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.UINT8
    np.testing.assert_allclose(run(model := standard(model, scale=255)), plain_logits(), atol=1e-4)
    if cast:
        images = torch.tensor(IMAGES, requires_grad=True)
        assert torch.autograd.grad(Interpreter(model)(images)[0].sum(), images)[0].any()


def several(*names):
    net = Net()
    logits, vector = net.logits(3, vector := net.vector()), vector
    outputs = {
        "label": (net.op("ArgMax", logits, axis=1, keepdims=0), []),
        "confidence": (net.op("ReduceMax", net.op("Softmax", logits), [1], keepdims=0), []),
        "embedding": (net.op("Tanh", vector), [4]),
        "logits": (logits, [3]),
        "scores": (net.op("Softmax", logits), [3]),
        "age": (net.logits(5, vector), [5]),
        "map": (net.op("Relu", net.images), [1, 6, 6]),
    }
    model = net.model(**{name: outputs[name] for name in names})
    if "label" in names:
        model.graph.output[names.index("label")].type.tensor_type.elem_type = TensorProto.INT64
    return model


@pytest.mark.parametrize(
    ("names", "given"),
    [
        (["label", "scores"], None),
        (["map", "embedding", "confidence", "scores", "logits"], None),
        (["age", "scores"], "scores"),
    ],
)
def test_the_class_scores_are_found_among_the_outputs(names, given):
    keep_scores(model := several(*names), given)
    np.testing.assert_allclose(run(standard(model)), plain_logits(), atol=1e-6)


@pytest.mark.parametrize(
    ("names", "given", "message"),
    [
        (["age", "scores"], None, r"several outputs .*age.*scores.*--output"),
        (["label", "scores"], "label", "float score for each class.*label"),
        (["scores"], "score", "no output 'score'; it has scores"),
        (["map"], None, "float score for each class.*map"),
    ],
)
def test_outputs_that_leave_doubt_are_named(names, given, message):
    with pytest.raises(BuildError, match=message):
        keep_scores(several(*names), given)


def test_a_model_that_gives_only_a_label_is_told_where_its_scores_are():
    with pytest.raises(BuildError, match="try --output") as refusal:
        keep_scores(model := several("label"), None)
    keep_scores(model, str(refusal.value).split()[-1])
    np.testing.assert_allclose(run(standard(model)), plain_logits(), atol=1e-6)


def test_an_encoder_gives_its_first_vector():
    keep_embedding(model := several("map", "embedding", "logits"))
    assert run(standard(model)).shape == (12, 4)


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("names", "{0: 'cat', 1: \"Rex's dog\"}"),
        ("id2label", '{"1": "Rex\'s dog", "0": "cat"}'),
        ("class_to_idx", '{"Rex\'s dog": 1, "cat": 0}'),
        ("Classes", '["cat", "Rex\'s dog"]'),
        ("labels", "cat, Rex's dog"),
        ("class_names", "cat\nRex's dog\n"),
    ],
)
def test_class_names_are_read_from_the_metadata(key, text):
    helper.set_model_props(model := onnx.ModelProto(), {"task": "classify", key: text})
    assert class_names(model) == {0: "cat", 1: "Rex's dog"}


@pytest.mark.parametrize("text", ["10", "[__import__('os').getpid()]", "{0: 'cat'", "[[1], [2]]"])
def test_metadata_that_lists_no_names_is_passed_over(text, caplog):
    helper.set_model_props(model := onnx.ModelProto(), {"classes": text})
    assert class_names(model) == {}
    assert "'classes'" in caplog.text


@pytest.mark.parametrize("opset", [15, 18])
@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda op, x: op("DynamicQuantizeLinear", x), "dynamically quantised"),
        (lambda op, x: op("Add", x, op("RandomNormalLike", x)), r"random numbers \(RandomNormalLike\)"),
        (lambda op, x: op("ImageProjectiveTransformV3", x), "uses ImageProjectiveTransformV3, which ONNX does not"),
        (lambda op, x: op("Warp", x, domain="mine"), r"uses mine\.Warp"),
        (lambda op, x: op("Div", x, op("ReduceSum", x, [0])), "depends on the others in its batch"),
        (lambda op, x: op("Log", op("Neg", x)), "NaN or infinity"),
    ],
)
def test_what_cannot_be_built_gets_its_true_cause(step, message, opset):
    net = Net()
    model = net.model(net.op("Gemm", net.op("Flatten", step(net.op, net.images)), net.weight(36, 3)))
    model.opset_import[0].version = opset
    with pytest.raises(BuildError, match=message):
        standard(model)


def test_a_branch_keeps_the_tensors_that_it_reads_from_outside():
    net = Net()
    logits = net.logits()
    result = helper.make_tensor_value_info("result", TensorProto.FLOAT, None)
    branch = helper.make_graph([helper.make_node("Identity", [logits], ["result"])], "branch", [], [result])
    model = net.model(net.op("If", net.op("Less", 0.0, 1.0), then_branch=branch, else_branch=branch))
    network = SplitModel(standard(model))
    front, tail = network.split(network.find_cuts([]))
    np.testing.assert_allclose(run(tail, run(front)), plain_logits(), atol=1e-6)
