import tracemalloc

import numpy as np
import pytest
import torch

from colorfast.reconstruction import Blocks, parse_operator
from colorfast.reconstruction.patterns import typical_operator
from colorfast.reconstruction.sensing import decompose
from colorfast.reconstruction.tensors import converted
from tests.reconstruction.support import SMALL_SHAPE


@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_decomposition_is_the_operator(operator, noise):
    check_decomposition(operator, SMALL_SHAPE, noise)


@pytest.mark.parametrize(
    ("shape", "kind"),
    [((3, 4, 8), kind) for kind in ("fourier", "hadamard", "blocks")]
    + [((1, 1, 64), "hadamard"), ((3, 5, 7), "fourier"), ((3, 5, 7), "blocks"), ((1, 2, 2), "blocks")],
)
def test_so_it_is_in_colour_and_at_odd_sizes(shape, kind, random):
    fields = {"rows": random.normal(size=(4, 9))} if kind == "blocks" else {"indices": random.integers(64, size=40)}
    check_decomposition(parse_operator({"kind": kind, **fields}), shape, 0.1)


def check_decomposition(operator, shape, noise):
    sensing, matrix, pixels = decompose(operator, shape, noise), operator.matrix(shape), np.prod(shape)
    directions, unmixing = sensing.basis.analyse(np.eye(pixels)), sensing.coefficients(np.eye(len(matrix)))
    rank = np.linalg.matrix_rank(matrix)
    np.testing.assert_allclose(directions.T @ directions, np.eye(rank), atol=1e-5)
    np.testing.assert_allclose(sensing.basis.synthesise(np.eye(rank)), directions.T, atol=1e-12)
    np.testing.assert_allclose(matrix.T @ unmixing, directions, atol=1e-5)
    np.testing.assert_allclose(noise**2 * unmixing.T @ unmixing, np.diag(sensing.variance), atol=1e-6, rtol=1e-4)
    coverage = sensing.basis.coverage(np.ones(rank))
    np.testing.assert_allclose(coverage, np.square(directions).sum(1), atol=1e-5)
    on_tensors = converted(sensing.basis, torch.tensor)
    np.testing.assert_allclose(on_tensors.analyse(torch.eye(pixels)), directions, atol=1e-5)
    np.testing.assert_allclose(on_tensors.synthesise(torch.eye(rank)), directions.T, atol=1e-5)


def test_a_cut_block_that_no_row_sees_is_unmeasured():
    sensing = decompose(Blocks(rows=[[0, 0, 0, 1]]), (1, 3, 3), 0)
    np.testing.assert_allclose(sensing.basis.synthesise(sensing.coefficients(np.ones((1, 4)))), np.eye(1, 9, 4))


@pytest.mark.parametrize("family", ["mask", "fourier", "hadamard", "blocks"])
def test_memory_grows_with_the_pixels_alone(family):
    shape = 1, 512, 512
    operator = typical_operator(family, shape, 0.25, seed=0)
    tracemalloc.start()
    sensing = decompose(operator, shape, 0)
    sensing.basis.synthesise(sensing.coefficients(operator.measure(np.ones((1, *shape)))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 512**2
