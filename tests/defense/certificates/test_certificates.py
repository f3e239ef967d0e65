"""Attempts to break the certificates. The last test of each kind shows that the attempt can succeed."""

import dataclasses

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from colorfast import Classifier
from colorfast.building.guides.certified_network import GuideNetwork
from colorfast.bundle.classifier_spec import SELECTOR
from colorfast.defense.certificates import intervals, references
from colorfast.defense.certificates.guide import IntervalCertifier, stays_ahead
from colorfast.defense.certificates.linear_bounds import DenseTail
from colorfast.defense.certificates.references import ReferenceProver
from colorfast.defense.selectors.guide import choose
from colorfast.defense.whitening import statistics_of, wct_graph
from colorfast.errors import UnsupportedOperatorError
from colorfast.models.feature_shape import FeatureShape
from colorfast.models.graph import GraphBuilder
from colorfast.models.interpreter import Interpreter
from colorfast.models.runtime import OnnxRuntime

CPU = OnnxRuntime(1)


def small_guide(seed):
    torch.manual_seed(seed)
    return GuideNetwork((3, 6, 6), 4, 0.1, 2, [(4, 3, 1), (6, 3, 2)], 8).eval()


def leads_and_gaps(guide, image, epsilon, points):
    """The bound at `image`, and the true gaps to its winner at `points`."""
    logits_of = CPU.load(guide)
    logits = logits_of(image)[0]
    leads = IntervalCertifier(guide, CPU).rival_leads(image, logits, epsilon)
    moved = logits_of(points.clip(0, 1).astype(np.float32))[0].astype(np.float64)
    return leads[0], moved - moved[:, [logits.argmax()]]


@given(st.integers(0, 1000), st.sampled_from([1e-7, 1e-4, 0.01, 0.3, 1.0]))
def test_guide_bounds_hold_in_the_ball(seed, epsilon):
    rng = np.random.default_rng(seed)
    image = rng.random((1, 3, 6, 6), np.float32)
    steps = np.concatenate([rng.choice([-1, 1], (50, 3, 6, 6)), rng.uniform(-1, 1, (50, 3, 6, 6))])
    leads, gaps = leads_and_gaps(small_guide(seed).to_onnx(), image, epsilon, image + epsilon * steps)
    assert (gaps <= leads).all()


def test_served_bounds_are_the_trained_ones_plus_a_little():
    guide, image = small_guide(0), np.random.default_rng(0).random((1, 3, 6, 6), np.float32)
    leads, gaps = leads_and_gaps(guide.to_onnx(), image, 0.02, image)
    with torch.no_grad():
        logits, trained = guide(torch.tensor(image), torch.tensor([gaps.argmax()]), torch.tensor(0.02))
    np.testing.assert_allclose(gaps, logits - logits.max(), atol=1e-5)
    assert (leads >= trained[0].numpy()).all()
    np.testing.assert_allclose(leads, trained[0], atol=0.01)


def test_bounds_cover_float_rounding_where_a_sum_cancels():
    rng = np.random.default_rng(0)
    graph = GraphBuilder("guide")
    half = rng.normal(size=(8, 200)) * 1e4
    flat = graph.op("Flatten", graph.input("images", ["batch", 1, 1, 200]))
    hidden = graph.op("Gemm", graph.op("Gemm", flat, np.tile(np.eye(200), 2)), np.hstack([half, -half]), transB=1)
    guide = graph.finish({"logits": (graph.op("Gemm", hidden, np.eye(8)), ["batch", 8])})
    image = rng.random((1, 1, 1, 200), np.float32)
    leads, gaps = leads_and_gaps(guide, image, 0, np.repeat(image, 9, 0))
    assert gaps.any(), "in exact arithmetic every logit is 0"
    assert (gaps <= leads).all()


def tail(pool, seed):
    rng, graph = np.random.default_rng(seed), GraphBuilder("tail")
    features = graph.input("features", ["batch", 5, 2, 2])

    def tokens():
        return graph.op("Transpose", graph.op("Reshape", features, [-1, 5, 4]), perm=[0, 2, 1])

    pooled, size = {
        "max": lambda: (graph.op("MaxPool", features, kernel_shape=[2, 2]), 5),
        "padded max": lambda: (graph.op("MaxPool", features, kernel_shape=[2, 2], pads=[1] * 4, strides=[2, 2]), 20),
        "partial average": lambda: (graph.op("AveragePool", features, kernel_shape=[1, 2]), 10),
        "average": lambda: (graph.op("GlobalAveragePool", features), 5),
        "mean": lambda: (graph.op("ReduceMean", features, [-1, -2], keepdims=0), 5),
        "scaled": lambda: (graph.op("Div", graph.op("Sub", 1.0, features), -2.0), 20),
        "class token": lambda: (graph.op("Gather", tokens(), 0, axis=1), 5),
        "last tokens": lambda: (graph.op("Slice", tokens(), [3], [1], [1], [-1]), 10),
        "mixed tokens": lambda: (graph.op("Relu", graph.op("MatMul", tokens(), rng.normal(size=(5, 3)))), 12),
        "none": lambda: (features, 20),
    }[pool]()
    hidden = graph.op("Relu", graph.op("MatMul", graph.op("Flatten", pooled), rng.normal(size=(size, 7))))
    for _ in range(seed):
        hidden = graph.op("Relu", graph.op("Gemm", hidden, rng.normal(size=(7, 7)), rng.normal(size=7)))
    logits = graph.op("Add", graph.op("MatMul", hidden, rng.normal(size=(7, 4))), rng.normal(size=4))
    if seed % 2:
        logits = graph.op("Gemm", hidden, rng.normal(size=(7, 4)), rng.normal(size=4), alpha=-2.0, beta=0.5)
    return graph.finish({"logits": (logits, ["batch", 4])})


def worst_excess(pool, seed):
    """How far features chosen by gradient ascent take a logit past its bound."""
    shape, model, rng = FeatureShape(5, 2, 2), tail(pool, seed), np.random.default_rng(seed)
    statistics = statistics_of(rng.normal(size=(1, 5, 2, 2)).astype(np.float32))
    leads = ReferenceProver(model, [0, 2, 3]).rival_leads(statistics, np.ones(1, int))
    refine, rest = Interpreter(wct_graph(shape)), Interpreter(model)
    content = torch.tensor(rng.normal(size=(16, 5, 2, 2)), dtype=torch.float32, requires_grad=True)
    optimizer, worst = torch.optim.Adam([content], 0.3, maximize=True), -np.inf
    for _ in range(15):
        (logits,) = rest(*refine(content, torch.tensor(statistics).expand(16, -1, -1)))
        excess = (logits - logits[:, [2]])[:, [0, 3]] - torch.tensor(leads[:, [0, 2]])
        worst = max(worst, excess.max().item())
        optimizer.zero_grad()
        excess.amax(1).sum().backward()
        optimizer.step()
    return worst


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    "pool",
    [
        *("max", "padded max", "partial average", "average", "mean", "scaled", "none"),
        *("class token", "last tokens", "mixed tokens"),
    ],
)
def test_reference_bounds_hold_against_chosen_features(pool, seed):
    assert worst_excess(pool, seed) <= 0


@given(st.integers(0, 3), st.integers(0, 1000), st.sampled_from([0, 0.01, 0.3, 3]))
def test_linear_bounds_hold_on_the_box_and_are_exact_at_a_point(depth, seed, width):
    model, rng = tail("none", depth), np.random.default_rng(seed)
    centre = rng.normal(size=20).astype(np.float32).astype(float)
    leads = DenseTail(model, 4).rival_leads(centre[None] - width, centre[None] + width, [0, 1, 2, 3], np.zeros(1, int))
    points = centre + 0.999 * width * rng.choice([-1, 1], (500, 20))
    (logits,) = CPU.load(model)(points.reshape(-1, 5, 2, 2).astype(np.float32))
    gaps = logits.astype(float) - logits[:, :1]
    assert (gaps <= leads).all()
    assert width or np.allclose(gaps, leads, atol=0.1)


def test_linear_bounds_cover_float_rounding_where_a_sum_cancels():
    rng, graph = np.random.default_rng(0), GraphBuilder("tail")
    half = rng.normal(size=(4, 300)) * 1e4
    logits = graph.op("Gemm", graph.input("features", ["batch", 600]), np.hstack([half, -half]), transB=1)
    model, points = graph.finish({"logits": (logits, ["batch", 4])}), np.tile(rng.random((50, 300), np.float32), 2)
    (computed,) = CPU.load(model)(points)
    leads = DenseTail(model, 4).rival_leads(points.astype(float), points.astype(float), [0, 1, 2, 3], np.zeros(50, int))
    assert computed.any(), "in exact arithmetic every logit is 0"
    assert (computed - computed[:, :1] <= leads).all()


def test_a_box_is_bounded_alike_alone_and_beside_one_that_overflows():
    dense, centre = DenseTail(tail("none", 2), 4), np.random.default_rng(0).normal(size=(3, 20))
    centre[1] *= 1e35
    places = np.array([2, 0, 1])
    together = dense.rival_leads(centre - 0.1, centre + 0.1, [0, 1, 3], places)
    alone = [dense.rival_leads(centre[[i]] - 0.1, centre[[i]] + 0.1, [0, 1, 3], places[[i]])[0] for i in range(3)]
    np.testing.assert_allclose(together, alone)
    assert np.isnan(together).all(1).tolist() == [False, True, False]


def test_colouring_is_weakened_as_far_as_a_proof_needs():
    rng, model = np.random.default_rng(0), tail("none", 1)
    mean = np.repeat(rng.normal(size=(8, 5, 1, 1)), 4).reshape(8, 5, 2, 2).astype(np.float32)
    places, statistics = CPU.load(model)(mean)[0].argmax(1), statistics_of(mean + 3e4 * np.float32([[1, -1], [-1, 1]]))
    prover = ReferenceProver(model, [0, 1, 2, 3])
    weakened, proven = prover.prove(statistics, places)
    assert proven.all() and stays_ahead(prover.rival_leads(weakened, places), places, 0).all()
    assert 0 < np.square(weakened[:, 1:]).sum() < np.square(statistics[:, 1:]).sum() / 1000
    np.testing.assert_array_equal(weakened[:, 0], statistics[:, 0])
    unchanged, proven = prover.prove(statistics, (places + 1) % 4)
    assert not proven.any() and np.array_equal(unchanged, statistics)


@pytest.mark.parametrize("pool", ["max", "class token", "last tokens", "mixed tokens"])
def test_an_unsound_reference_bound_is_caught(monkeypatch, pool):
    monkeypatch.setattr(references, "WHITENING_SLACK", 0.1)
    assert worst_excess(pool, 0) > 0


def test_features_that_choose_a_token_have_no_bounds():
    graph = GraphBuilder("tail")
    features = graph.op("Flatten", graph.input("features", ["batch", 1, 2, 2]))
    logits = graph.op("Gather", np.eye(4), graph.op("ArgMax", features, axis=1, keepdims=0))
    with pytest.raises(UnsupportedOperatorError):
        ReferenceProver(graph.finish({"logits": (logits, ["batch", 4])}), [0, 1])


@pytest.mark.parametrize("value", [np.nan, np.inf, -3e38, 0, 1])
def test_at_a_vector_the_reference_alone_decides(value):
    rng, graph = np.random.default_rng(0), GraphBuilder("tail")
    flat = graph.op("Flatten", graph.input("features", ["batch", 5, 1, 1]))
    model = graph.finish({"logits": (graph.op("Gemm", flat, rng.normal(size=(5, 4))), ["batch", 4])})
    own, refine = rng.normal(size=(20, 5, 1, 1)).astype(np.float32), wct_graph(FeatureShape(5, 1, 1))
    places, prover = CPU.load(model)(own)[0].argmax(1), ReferenceProver(model, [0, 1, 2, 3])
    statistics, proven = prover.prove(statistics_of(own), places)
    assert proven.all() and not prover.prove(statistics, (places + 1) % 4)[1].any()
    features = torch.full(own.shape, float(value), requires_grad=True)
    np.testing.assert_array_equal(CPU.load(refine)(features.detach().numpy(), statistics)[0], own)
    (refined,) = Interpreter(refine)(features, torch.tensor(statistics))
    np.testing.assert_array_equal(refined.detach(), own)
    assert not torch.autograd.grad(refined.sum(), features)[0].any()


def test_an_operator_without_bounds_is_named():
    graph = GraphBuilder("tail")
    logits = graph.op("Flatten", graph.op("Sin", graph.input("features", ["batch", 1, 2, 2])))
    with pytest.raises(UnsupportedOperatorError, match="Sin"):
        ReferenceProver(graph.finish({"logits": (logits, ["batch", 4])}), [0, 1])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -0.5, 0.0])
def test_only_a_finite_lead_beyond_the_margin_certifies(value):
    assert not stays_ahead(np.array([[0, value, -9]], np.float32), np.array([0]), 0.5)[0]
    assert stays_ahead(np.array([[value, -0.6, -9]], np.float32), np.array([0]), 0.5)[0]


@given(st.lists(st.floats(width=32), min_size=4, max_size=4))
def test_no_logits_can_choose_a_class_off_the_shortlist(logits):
    votes = np.array([[0.0, 3.0, 2.6, 2.4]], np.float32)
    assert choose(votes, np.array([logits], np.float32), 0.5)[0] in (1, 2)


def changed_by_attack(classifier, images, epsilon):
    """How many images are certified, and of those how many get another label somewhere in the ball."""
    defense = classifier.pipeline
    clean = defense.defend(images, epsilon)
    start, own = torch.tensor(images[clean.certified]), torch.tensor(clean.class_ids[clean.certified])
    # The guide's ramps are flat for most pixels, so the backward pass is given a slope there.
    leaky = {
        "Clip": lambda x, low, high: (
            x.clamp(low, high) + 0.3 * (x - x.clamp(low, high)).sub((x - x.clamp(low, high)).detach())
        )
    }
    guide = Interpreter(onnx.load(classifier.bundle.file(SELECTOR)), overrides=leaky)
    moved, changed = start.clone(), np.zeros(len(own), bool)
    for step in range(30):
        votes = guide(moved.requires_grad_())[0]
        gap = votes.scatter(1, own[:, None], -1e9).amax(1) - votes.gather(1, own[:, None])[:, 0]
        (gradient,) = torch.autograd.grad(gap.sum(), moved)
        moved = (moved.detach() + epsilon / 4 * gradient.sign()).clamp(start - epsilon, start + epsilon).clamp(0, 1)
        if step % 10 == 9:
            changed |= defense.defend(moved.numpy()).class_ids != own.numpy()
    return len(own), changed.sum()


@pytest.mark.parametrize("epsilon", [0.1, 0.3, 0.31])
def test_a_gradient_attack_changes_no_certified_answer(classifier, digits, epsilon):
    certified, changed = changed_by_attack(classifier, digits[0], epsilon)
    assert changed == 0
    assert certified >= 80


def test_an_unsound_guide_bound_is_caught(monkeypatch, digits):
    sound = intervals.Bounds._linear

    def too_narrow(self, values, *layer):
        op = self._graph.op
        centre = op("Mul", op("Add", values.low, values.high), 0.5)
        return sound(self, dataclasses.replace(values, low=centre, high=centre), *layer)

    monkeypatch.setattr(intervals.Bounds, "_linear", too_narrow)
    _, changed = changed_by_attack(Classifier("mnist"), digits[0], 0.5)
    assert changed > 0


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist"])
def test_every_built_in_reference_gives_its_class_whatever_the_front_does(name):
    defense = Classifier(name).pipeline
    assert all(defense.spec.proven)
    references, rng = np.arange(len(defense.index)), np.random.default_rng(0)
    size = (len(references), *dataclasses.astuple(defense.spec.layers[0].shape))
    noise = rng.normal(size=size)
    for features in (
        *(np.full(size, value) for value in (np.nan, np.inf, -np.inf, 0, 1, 3e38, 1e-44)),
        *(noise * scale for scale in (1, 1e-40, 1e-20, 1e20, 5e37)),
        np.where(noise > 1, np.nan, noise),
        1 + 1e-7 * noise,
    ):
        classes = defense.recoloured_classes(features.astype(np.float32), references)
        np.testing.assert_array_equal(classes, defense.classes[defense.index.groups])


@pytest.mark.parametrize("value", [np.nan, np.inf, 0.0, 1e-42, -3e38])
def test_certified_answers_survive_a_broken_front(classifier, digits, monkeypatch, value):
    defense = classifier.pipeline
    clean = defense.defend(digits[0], 0.3)
    shape = dataclasses.astuple(defense.spec.layers[0].shape)
    monkeypatch.setattr(defense, "front", lambda images: [np.full((len(images), *shape), value, np.float32)])
    broken = defense.defend(digits[0], 0.3)
    np.testing.assert_array_equal(broken.certified, clean.certified)
    np.testing.assert_array_equal(broken.class_ids[clean.certified], clean.class_ids[clean.certified])


def test_other_keys_certify_nothing(pixels_bundle, digits):
    assert not Classifier(pixels_bundle).pipeline.defend(digits[0], 1e-6).certified.any()
