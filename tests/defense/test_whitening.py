import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from colorfast.defense.certificates.references import WHITENING_SLACK, coloured_range
from colorfast.defense.whitening import statistics_of, wct_graph, whitening_graph
from colorfast.models.feature_shape import FeatureShape
from colorfast.models.interpreter import Interpreter
from colorfast.models.runtime import OnnxRuntime

SHAPES = [(512, 2, 2), (64, 4, 4), (16, 4, 4), (8, 8, 8), (3, 1, 2), (1, 3, 3), (256, 8, 8)]


def covariance_power(features, power):
    """Equation 1, and Φ Λ^power Φᵀ over the eigenvalues that are not zero."""
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(features)))
    kept = values > 1e-10 * max(values.max(), 1e-20)
    return vectors[:, kept] * values[kept] ** power @ vectors[:, kept].T


def paper(content, reference):
    """Equations 2 and 3 in float64."""
    x, y = (features.reshape(len(features), -1).astype(np.float64) for features in (content, reference))
    whitened = covariance_power(x, -0.5) @ (x - x.mean(1, keepdims=True))
    coloured = covariance_power(y, 0.5) @ whitened + y.mean(1, keepdims=True)
    return whitened.reshape(content.shape), coloured.reshape(content.shape)


def features(kind, shape, seed):
    rng = np.random.default_rng(seed)
    channels, positions = shape[0], shape[1] * shape[2]
    values = {
        "random": lambda: np.maximum(rng.normal(1, 1, (channels, positions)), 0),
        "rank-deficient": lambda: rng.integers(-3, 4, (channels, 2)) @ rng.integers(-3, 4, (2, positions)),
        "dead channels": lambda: rng.normal(size=(channels, positions)) * (np.arange(channels) % 3 == 0)[:, None],
        "constant": lambda: np.repeat(rng.random((channels, 1)), positions, 1),
        "zero": lambda: np.zeros((channels, positions)),
    }[kind]()
    return values.reshape(shape).astype(np.float32)


KINDS = ["random", "rank-deficient", "dead channels", "constant", "zero"]


@pytest.mark.parametrize("shape", SHAPES)
def test_matches_the_papers_equations(shape):
    runtime, layer = OnnxRuntime(1), FeatureShape(*shape)
    whiten, refine = runtime.load(whitening_graph(layer)), runtime.load(wct_graph(layer))
    for content_kind in KINDS:
        for reference_kind in KINDS:
            content, reference = features(content_kind, shape, 1), features(reference_kind, shape, 2)
            whitened, coloured = paper(content, reference)
            np.testing.assert_allclose(whiten(content[None])[0][0], whitened, atol=5e-3)
            actual = refine(content[None], statistics_of(reference[None]))[0][0]
            np.testing.assert_allclose(actual, coloured, atol=2e-3 * max(np.abs(coloured).max(), 1))


@pytest.mark.parametrize("scale", [1e-25, 1e-6, 1e6, 1e37])
def test_the_scale_of_the_features_does_not_matter(scale):
    whiten = OnnxRuntime(1).load(whitening_graph(FeatureShape(32, 3, 3)))
    content = features("random", (32, 3, 3), 0)[None]
    np.testing.assert_allclose(whiten(content * np.float32(scale))[0], whiten(content)[0], atol=1e-3)


@pytest.mark.parametrize("shape", [(6, 2, 2), (3, 3, 3)])
def test_any_features_at_all_stay_within_the_proven_range(shape):
    layer = FeatureShape(*shape)
    whiten, refine = (OnnxRuntime(1).load(graph(layer)) for graph in (whitening_graph, wct_graph))
    statistics = statistics_of(features("random", shape, 3)[None])
    mean, deviation, drift = coloured_range(statistics, layer)

    @given(arrays(np.float32, (1, *shape), elements=st.floats(width=32)))
    def check(content):
        polar = whiten(content)[0].reshape(shape[0], -1) / np.sqrt(layer.positions - 1)
        assert np.linalg.norm(polar, 2) <= WHITENING_SLACK
        refined = refine(content, statistics)[0].astype(np.float64)
        assert (np.abs(refined - mean) <= deviation).all()
        assert (np.abs(refined.mean((2, 3), keepdims=True) - mean) <= drift).all()

    check()


def test_the_proven_range_is_reached():
    layer = FeatureShape(6, 2, 2)
    statistics = statistics_of(features("random", (6, 2, 2), 3)[None])
    mean, deviation, _ = coloured_range(statistics, layer)
    row = (statistics[0, 1:].T @ statistics[0, 1:])[0]
    worst = np.outer(row, [1, 0, 0, 0]).reshape(1, 6, 2, 2).astype(np.float32)
    refined = OnnxRuntime(1).load(wct_graph(layer))(worst, statistics)[0]
    assert (refined - mean)[0, 0, 0, 0] == pytest.approx(deviation[0, 0, 0, 0], rel=3e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_are_finite(kind):
    content = torch.tensor(features(kind, (16, 2, 2), 0)[None], requires_grad=True)
    statistics = torch.tensor(statistics_of(features("random", (16, 2, 2), 1)[None]))
    (refined,) = Interpreter(wct_graph(FeatureShape(16, 2, 2)))(content, statistics)
    refined.amax((2, 3)).sum().backward()
    assert content.grad.isfinite().all()
