"""Serve an image classifier so that adversarial inputs cannot steer it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from colorfast.building.builder import build
    from colorfast.classifier import Answer, Classifier
    from colorfast.errors import ColorfastError
    from colorfast.reconstruction import Reconstructor

__all__ = ["Answer", "Classifier", "ColorfastError", "Reconstructor", "build"]

# Imported on first use: `build` needs PyTorch, and the command line's help needs none of them.
_HOMES = {
    "Answer": "classifier",
    "Classifier": "classifier",
    "ColorfastError": "errors",
    "Reconstructor": "reconstruction",
    "build": "building.builder",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'colorfast' has no attribute {name!r}")
    return getattr(import_module(f"colorfast.{_HOMES[name]}"), name)
