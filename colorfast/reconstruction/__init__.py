"""Reconstruct images from compressed measurements. Nothing here imports PyTorch."""

from colorfast.reconstruction.measurements import read_npy
from colorfast.reconstruction.operators import (
    Blocks,
    Fourier,
    Gaussian,
    Hadamard,
    Mask,
    Matrix,
    Operator,
    from_bytes,
    parse_operator,
    random_mask,
)
from colorfast.reconstruction.reconstructor import Prepared, Reconstruction, Reconstructor

__all__ = [
    "Blocks",
    "Fourier",
    "Gaussian",
    "Hadamard",
    "Mask",
    "Matrix",
    "Operator",
    "Prepared",
    "Reconstruction",
    "Reconstructor",
    "from_bytes",
    "parse_operator",
    "random_mask",
    "read_npy",
]
