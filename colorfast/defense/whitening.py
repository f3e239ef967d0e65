"""Whitening and colouring, as one graph of matrix products that every runtime can run and differentiate.

Features are a matrix X of C channels by n positions. With X centred, the paper's whitening is √(n − 1) times the polar
factor P of X (X with its singular values set to 1). A reference with centred features U S Vᵀ is kept as its mean and
the factor F = U √S, and the paper's coloured features are then F Fᵀ P + mean. No C × C matrix is formed unless C < n.
"""

import math
from collections.abc import Iterator
from dataclasses import astuple

import numpy as np
import onnx

from colorfast.arrays import Floats
from colorfast.models.feature_shape import FeatureShape
from colorfast.models.graph import GraphBuilder

RESOLUTION = 1e-3
"""Directions weaker than this share of the features' norm are only partly whitened, as with a ridge."""

# Steps taken on the small Gram matrix before going back to X. More at a time would lose weak directions to rounding.
# The lone last step maps every singular value up to 2 to at most 1, which is what the certificate rests on.
_ROUNDS = (5, 4, 1)


def statistics_of(features: Floats) -> Floats:
    """Features `[batch, C, H, W]` as statistics `[batch, 1 + rank, C]`."""
    shape = FeatureShape(*features.shape[1:])
    values = features.reshape(len(features), shape.channels, -1).astype(np.float64)
    mean = values.mean(2, keepdims=True)
    directions, strengths, _ = np.linalg.svd(values - mean, full_matrices=False)
    factor = (directions * np.sqrt(strengths)[:, None])[..., : shape.rank]
    return np.ascontiguousarray(np.concatenate([mean, factor], 2).transpose(0, 2, 1), np.float32)


def whitening_graph(shape: FeatureShape) -> onnx.ModelProto:
    """`features` to `whitened`, both `[batch, C, H, W]`, the latter with the paper's unit covariance."""
    graph = GraphBuilder("whitening")
    return _finish(graph, "whitened", graph.op("Mul", _polar(graph, shape), math.sqrt(shape.positions - 1)), shape)


def wct_graph(shape: FeatureShape) -> onnx.ModelProto:
    """`features` `[batch, C, H, W]` and `statistics` `[batch, 1 + rank, C]` to `refined` features."""
    graph = GraphBuilder("wct")
    if shape.positions == 1:
        return _replacement(graph, shape)
    polar = _polar(graph, shape)
    statistics = graph.input("statistics", ["batch", 1 + shape.rank, shape.channels])
    mean = graph.op("Slice", statistics, [0], [1], [1])
    factor = graph.op("Slice", statistics, [1], [1 + shape.rank], [1])
    coloured = graph.op("MatMul", graph.op("MatMul", polar, _transposed(graph, factor)), factor)
    return _finish(graph, "refined", graph.op("Add", coloured, mean), shape)


def _replacement(graph: GraphBuilder, shape: FeatureShape) -> onnx.ModelProto:
    """One position is its own mean, so whitening leaves nothing of it, and colouring gives the reference's vector."""
    features = graph.op("Reshape", graph.input("features", ["batch", *astuple(shape)]), [-1, 1, shape.channels])
    mean = graph.input("statistics", ["batch", 1, shape.channels])
    # The features are never chosen. They stay in the graph so that an attack finds a gradient of zero, not an error.
    return _finish(graph, "refined", graph.op("Where", graph.op("Less", 1.0, 0.0), features, mean), shape)


def _transposed(graph: GraphBuilder, matrix: str) -> str:
    return graph.op("Transpose", matrix, perm=[0, 2, 1])


def _finish(graph: GraphBuilder, name: str, matrix: str, shape: FeatureShape) -> onnx.ModelProto:
    features = graph.op("Reshape", _transposed(graph, matrix), [-1, *astuple(shape)])
    return graph.finish({name: (features, ["batch", *astuple(shape)])})


def _polar(graph: GraphBuilder, shape: FeatureShape) -> str:
    """The centred polar factor of the input `features`: finite, with singular values of at most 1, whatever they hold.

    It is `[batch, n, C]`, since vector instructions want the long axis last.
    """
    wide = shape.channels >= shape.positions
    identity = np.eye(min(shape.channels, shape.positions))

    def centred(matrix: str) -> str:
        return graph.op("Sub", matrix, graph.op("MatMul", np.full((1, shape.positions), 1 / shape.positions), matrix))

    def gram_of(matrix: str) -> str:
        turned = _transposed(graph, matrix)
        return graph.op("MatMul", matrix, turned) if wide else graph.op("MatMul", turned, matrix)

    features = graph.input("features", ["batch", *astuple(shape)])
    # Flattening keeps ONNX Runtime from moving the transpose down, which would put the short axis last again.
    x = graph.op("Flatten", graph.op("Transpose", features, perm=[0, 2, 3, 1]))
    x = graph.op("Div", x, graph.op("Max", graph.op("ReduceMax", graph.op("Abs", x), [1]), 1e-30))
    x = graph.op("Reshape", x, [-1, shape.positions, shape.channels])
    # Taking the first position off first makes a constant channel exactly zero, so that no rounding gets whitened.
    x = centred(graph.op("Sub", x, graph.op("Slice", x, [0], [1], [1])))

    coefficients = _coefficients()
    for number, steps in enumerate(_ROUNDS):
        gram, product = gram_of(x), None
        if number == 0:
            # The Gram matrix's Frobenius norm is at least its largest eigenvalue. The floor keeps gradients finite.
            size = graph.op("Sqrt", graph.op("Add", graph.op("ReduceSumSquare", gram, [1, 2]), 1e-24))
            gram = graph.op("Div", gram, size)
        for step in range(steps):
            linear, cubic = next(coefficients)
            update = graph.op("Sub", linear * identity, graph.op("Mul", gram, cubic))
            product = graph.op("MatMul", product, update) if product else update
            if step + 1 < steps:
                gram = graph.op("MatMul", update, graph.op("MatMul", gram, update))
        if number == 0:
            product = graph.op("Div", product, graph.op("Sqrt", size))
        x = graph.op("MatMul", product, x) if wide else graph.op("MatMul", x, product)
    # The proof does not trust the iteration. ‖G² − G‖ ≤ 6 shows that no singular value was above √3 before the last
    # step. If one was, or a feature was not finite, all become zero, which every reference's proof covers too.
    excess = graph.op("ReduceSumSquare", graph.op("Sub", graph.op("MatMul", gram, gram), gram), [1, 2])
    return graph.op("Where", graph.op("LessOrEqual", excess, 36.0), centred(x), 0.0)


def _coefficients() -> Iterator[tuple[float, float]]:
    """(a, b) for each Newton–Schulz step s ← a s − b s³.

    Each step is the plain one, 1.5 s − 0.5 s³, on a stretched s, chosen so that both ends of the range that still
    holds singular values land on the same point (Chen and Chow, 2014). Weak directions then grow 2.6 times a step.
    """
    low, high = RESOLUTION, 1.01  # Room above 1 for rounding.
    for _ in range(sum(_ROUNDS) - 1):
        stretch = math.sqrt(3 / (low**2 + low * high + high**2))
        linear, cubic = 1.5 * stretch, 0.5 * stretch**3
        yield linear, cubic
        low, high = linear * low - cubic * low**3, 1.001
    yield 1.5, 0.5
