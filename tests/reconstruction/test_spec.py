import numpy as np
import pytest

from colorfast.errors import ColorfastError
from colorfast.reconstruction.spec import parse_shape


@pytest.mark.parametrize("value", [[3, 5, 2048], np.array([3, 5, 2048]), "3,5,2048", "3x5x2048", "[3, 5, 2048]"])
def test_a_shape_is_read_as_people_write_it(value):
    assert parse_shape(value) == (3, 5, 2048)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([256, 256, 3], "start with the channels"),
        ([1, 2049, 4], "2,048"),
        *((bad, "three whole") for bad in ([256, 256], [1, 0, 4], [1, 2.5, 4], [True, 4, 4], "1,-4,4", 5, {}, "")),
    ],
)
def test_a_bad_shape_is_refused_by_name(value, words):
    with pytest.raises(ColorfastError, match=words):
        parse_shape(value)
