import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from colorfast.errors import ColorfastError, InvalidInputError, TooLargeError
from colorfast.reconstruction import read_npy
from colorfast.reconstruction.measurements import as_vectors, is_one_vector

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


@quick
@given(
    arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(max_dims=2)), st.booleans()
)
def test_npy_is_read_in_any_order_and_type(array, transposed):
    array = array.T if transposed else array
    np.testing.assert_array_equal(read_npy(npy(array)), array)


@quick
@given(st.integers(0, 175), st.binary(max_size=4), st.integers(0, 4))
def test_a_damaged_npy_gives_numbers_or_our_error(position, inserted, removed):
    data = npy(np.arange(6.0).reshape(2, 3))
    try:
        array = read_npy(data[:position] + inserted + data[position + removed :])
    except ColorfastError as error:
        assert ".npy" in str(error)
    else:
        assert array.nbytes <= len(data)


def test_npy_is_never_unpickled_or_believed():
    with pytest.raises(InvalidInputError, match="type object"):
        read_npy(npy(np.array([{}]), allow_pickle=True))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    with pytest.raises(TooLargeError):
        read_npy(header.getvalue())
    with pytest.raises(InvalidInputError, match="damaged"):
        read_npy(npy(np.zeros(4))[:-1])


@pytest.mark.parametrize(
    ("given", "expected", "one"),
    [
        ([[1], [2], [3]], [[1, 2, 3]], True),
        ([[1, 2, 3]], [[1, 2, 3]], False),
        ([[1], [2]], [[1], [2]], False),
        ([[1]], [[1]], False),
        (np.array([1, 2, 3 + 1e-12j]), [[1, 2, 3]], True),
        (np.array([[1], [2], [3]], complex), [[1, 2, 3]], True),
        (np.array([1, 2], complex), [[1, 0, 2, 0]], True),
        (np.array([[1 + 2j], [3 + 4j]]), [[1, 2, 3, 4]], True),
        (np.array([[1 + 2j], [3 + 4j]]), [[1, 2], [3, 4]], False),
    ],
)
def test_the_operators_length_says_how_measurements_are_read(given, expected, one):
    table = as_vectors(given, len(expected[0]))
    assert (table.tolist(), is_one_vector(given, len(table))) == (expected, one)


@pytest.mark.parametrize(
    ("given", "words"),
    [(np.array([1, 2, 3j]), "counts twice"), (np.ones((3, 2)), "transpose"), (np.ones(3, bool), "list of numbers")],
)
def test_measurements_that_fit_in_no_way_say_why(given, words):
    with pytest.raises(InvalidInputError, match=words):
        as_vectors(given, 3)
