"""A GPU's rules without a GPU. It shows where data lies and who waits for it, and nothing of kernels or speed."""

import ctypes
from contextlib import contextmanager

import pytest

from tests.gpu.double import libraries, pytorch


@contextmanager
def emulated(provider=True):
    """With PyTorch's CUDA build and faiss-gpu, and if `provider`, with onnxruntime-gpu."""
    with pytest.MonkeyPatch.context() as patch, pytorch.Placement() as placement:
        load = ctypes.CDLL
        patch.setattr(ctypes, "CDLL", lambda name, *a, **k: load(None if name == "libcuda.so.1" else name, *a, **k))
        pytorch.install(patch, placement)
        libraries.install(patch, placement, provider)
        yield placement
