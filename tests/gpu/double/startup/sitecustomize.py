"""Puts a whole process under the double, once this folder and the repository are on PYTHONPATH."""

import colorfast  # noqa: F401  Its settings come before ONNX Runtime.
from tests.gpu.double import emulated

(_kept := emulated()).__enter__()
