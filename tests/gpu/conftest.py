import pytest
import torch

from tests.gpu.double import emulated

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture
def double():
    with emulated() as placement:
        yield placement


@pytest.fixture(params=["double", pytest.param("real", marks=NEEDS_GPU)])
def gpu(request):
    """The test runs under the double, and again on a real GPU where there is one."""
    if request.param == "double":
        request.getfixturevalue("double")
    return request.param
