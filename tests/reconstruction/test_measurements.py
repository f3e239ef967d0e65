import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from colorfast.errors import ColorfastError, InvalidInputError, TooLargeError
from colorfast.reconstruction import read_npy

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
