"""Serve an image classifier so that adversarial inputs cannot steer it."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from colorfast.answers import Answer
    from colorfast.building.builder import build
    from colorfast.classifier import Classifier
    from colorfast.errors import ColorfastError
    from colorfast.reconstruction import Reconstructor

__all__ = ["Answer", "Classifier", "ColorfastError", "Reconstructor", "build"]

# ONNX Runtime and Hugging Face's libraries report their use unless told not to, and they read this on import.
# Every way into colorfast passes through here first, and worker processes inherit the variables.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
if "onnxruntime" in sys.modules:
    sys.modules["onnxruntime"].disable_telemetry_events()
if "huggingface_hub.constants" in sys.modules:
    vars(sys.modules["huggingface_hub.constants"])["HF_HUB_DISABLE_TELEMETRY"] = True

# Imported on first use: `build` needs PyTorch, and the command line's help needs none of them.
_HOMES = {
    "Answer": "answers",
    "Classifier": "classifier",
    "ColorfastError": "errors",
    "Reconstructor": "reconstruction",
    "build": "building.builder",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'colorfast' has no attribute {name!r}")
    return getattr(import_module(f"colorfast.{_HOMES[name]}"), name)
