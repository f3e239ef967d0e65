import io

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from scipy.linalg import hadamard

from colorfast.errors import ColorfastError, InvalidInputError, TooLargeError
from colorfast.reconstruction import (
    Blocks,
    Fourier,
    Gaussian,
    Hadamard,
    Mask,
    Matrix,
    Operator,
    from_bytes,
    parse_operator,
)
from colorfast.reconstruction.measurements import as_table

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

EXAMPLES = [
    Mask(indices=[5, 0, 5]),
    Matrix(rows=[[0.1, 2.0], [3.0, 4.0]]),
    Matrix(rows=np.eye(3, dtype=np.float32)),
    Gaussian(count=4, seed=7),
    Fourier(indices=[5, 0, 5]),
    Hadamard(indices=[5, 0, 5]),
    Blocks(rows=[[0.1, 2.0, 3.0, 4.0]]),
]


@pytest.mark.parametrize("operator", EXAMPLES)
def test_an_operator_survives_bytes_and_json_with_its_id(operator):
    assert from_bytes(operator.to_bytes()).model_dump() == operator.model_dump()
    assert from_bytes(operator.to_bytes()).id == operator.id
    assert parse_operator(orjson.loads(operator.model_dump_json())) == operator


def test_different_operators_have_different_ids():
    assert len({*EXAMPLES, Mask(indices=[0, 5, 5]), Gaussian(count=4, seed=8)}) == len(EXAMPLES) + 2


def test_an_operator_does_not_follow_the_array_it_was_made_from():
    rows = np.eye(2)
    operator = Matrix(rows=rows)
    rows[0, 0] = 5
    assert operator.rows[0, 0] == 1


def test_the_schema_names_every_kind():
    mapping = TypeAdapter(Operator).json_schema()["discriminator"]["mapping"]
    assert set(mapping) == {"mask", "matrix", "gaussian", "fourier", "hadamard", "blocks"}


def test_measurements_are_the_documented_ones():
    image = np.random.default_rng(0).random((3, 4, 5))
    indices = [59, 0, 21, 7]
    spectrum = np.fft.fft2(image, norm="ortho").ravel()[indices]
    matrix = np.random.RandomState(3).standard_normal((9, 60)) / 3
    np.testing.assert_allclose(Mask(indices=indices).measure(image), image.ravel()[indices])
    np.testing.assert_allclose(Fourier(indices=indices).measure(image), as_table(spectrum, "")[0], atol=1e-12)
    np.testing.assert_allclose(Gaussian(count=9, seed=3).measure(image), matrix @ image.ravel())


def test_hadamard_is_in_sylvesters_order():
    image, indices = np.random.default_rng(0).random((3, 64, 32)), [0, 1, 33, 2047, 6000]
    expected = hadamard(64) @ image @ hadamard(32) / 2048**0.5
    np.testing.assert_allclose(Hadamard(indices=indices).measure(image), expected.ravel()[indices])


def test_blocks_come_by_channel_and_then_row_by_row_with_zeros_beyond_the_edge():
    random = np.random.default_rng(0)
    image, rows, padded = random.random((3, 4, 7)), random.normal(size=(2, 9)), np.zeros((3, 6, 9))
    padded[:, :4, :7] = image
    blocks = [plane[top : top + 3, left : left + 3] for plane in padded for top in (0, 3) for left in (0, 3, 6)]
    np.testing.assert_allclose(Blocks(rows=rows).measure(image), np.ravel([rows @ block.ravel() for block in blocks]))


def test_a_stored_id_still_names_its_operator():
    assert Mask(indices=[1]).to_bytes() == b'{"kind":"mask","indices":[1]}'


@pytest.mark.parametrize(
    ("description", "error", "words"),
    [
        ({"kind": "mask", "indices": [784]}, InvalidInputError, "index 784 is out of range"),
        ({"kind": "fourier", "indices": [784]}, InvalidInputError, "index 784 is out of range"),
        ({"kind": "mask", "indices": [-1]}, InvalidInputError, "index -1 is out of range"),
        ({"kind": "mask", "indices": [1.5]}, InvalidInputError, "whole numbers"),
        ({"kind": "mask", "indices": [[1, 2]]}, InvalidInputError, "flat list"),
        ({"kind": "mask", "indices": [True, False]}, InvalidInputError, "0/1 mask"),
        ({"kind": "mask", "indices": [0, 1] * 392}, InvalidInputError, "0/1 mask"),
        ({"kind": "mask", "indices": [0, 255] * 392}, InvalidInputError, "0/1 mask"),
        ({"kind": "fourier", "indices": np.eye(28)}, InvalidInputError, "0/1 mask"),
        ({"kind": "mask", "indices": [True, 5]}, InvalidInputError, "numbers only"),
        ({"kind": "matrix", "rows": np.ones((2, 28, 28, 3))}, InvalidInputError, "channels, height, width"),
        ({"kind": "mask", "indices": []}, InvalidInputError, "shape"),
        ({"kind": "mask", "indices": [10**400]}, InvalidInputError, "too large"),
        ({"kind": "mask", "indices": [0] * 3137}, TooLargeError, "too large"),
        ({"kind": "mask"}, InvalidInputError, "operator.indices"),
        ({"kind": "matrix", "rows": [[1, 2], [3]]}, InvalidInputError, "ragged"),
        ({"kind": "matrix", "rows": [[1, float("nan")]]}, InvalidInputError, "NaN in row 0, position 1"),
        ({"kind": "matrix", "rows": [[1, 2]]}, InvalidInputError, "need length 784"),
        ({"kind": "matrix", "rows": [[0] * 784]}, InvalidInputError, "all zeros"),
        ({"kind": "gaussian", "count": 10**12, "seed": 0}, TooLargeError, "too large"),
        ({"kind": "gaussian", "count": 5, "seed": -1}, InvalidInputError, "operator.seed"),
        ({"kind": "hadamard", "indices": [0]}, InvalidInputError, "powers of 2"),
        ({"kind": "blocks", "rows": [[1, 2, 3]]}, InvalidInputError, "square block"),
        ({"kind": "blocks", "rows": np.ones((1, 65**2))}, TooLargeError, "limit is 64"),
        ({"kind": "blocks", "rows": np.ones((5, 1))}, TooLargeError, "3,920 measurements"),
        ({"kind": "blocks", "rows": np.eye(1, 900, 899)}, InvalidInputError, "padding"),
        ({"kind": "radon"}, InvalidInputError, "radon"),
        ({"indices": [1]}, InvalidInputError, "needs a kind"),
    ],
)
def test_a_bad_operator_is_refused_by_name(description, error, words):
    with pytest.raises(error, match=words):
        parse_operator(description).check((1, 28, 28))


def test_a_dense_operator_is_limited_by_its_entries():
    for kind in (Mask, Fourier, Hadamard):
        kind(indices=np.arange(4096)).check((1, 64, 64))
    with pytest.raises(TooLargeError, match="entries"):
        Gaussian(count=4096, seed=0).check((1, 64, 64))


@quick
@given(
    st.sampled_from(["mask", "matrix", "fourier", "hadamard", "blocks"]),
    st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3), st.lists),
)
def test_any_json_gives_an_operator_or_our_error(kind, value):
    try:
        operator = parse_operator({"kind": kind, "rows" if kind in ("matrix", "blocks") else "indices": value})
    except ColorfastError as error:
        assert 400 <= error.status < 500
    else:
        assert from_bytes(operator.to_bytes()) == operator


@pytest.mark.parametrize("shape", [(5, 12), (5, 3, 4), (5, 1, 3, 4)])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.complex64])
def test_patterns_in_any_form_are_one_matrix(shape, dtype):
    rows = np.random.default_rng(0).integers(2, size=(5, 12))
    patterns = rows.reshape(shape).astype(dtype)
    np.save(file := io.BytesIO(), np.asfortranarray(patterns))
    assert from_bytes(file.getvalue()) == Matrix(rows=patterns.tolist()) == Matrix(rows=rows)


def test_a_complex_matrix_gives_real_and_imaginary_parts_in_turn():
    random = np.random.default_rng(0)
    rows, image = random.normal(size=(5, 12, 2)) @ [1, 1j], random.random((1, 3, 4))
    np.testing.assert_allclose(Matrix(rows=rows).measure(image), (rows @ image.ravel()).view(float))
