"""What the protocol tells of the server and of a model."""

from importlib.metadata import version as installed_version
from typing import Any

from colorfast.classifier import Classifier
from colorfast.errors import NotFoundError
from colorfast.service.engine.core import MAX_IMAGES, Engine
from colorfast.service.inference.outputs import OUTPUTS

VERSION = "1"
PLATFORM = "onnx_onnxv1"


def find(engine: Engine, name: str, version: str | None) -> Classifier:
    if version and version != VERSION:
        raise NotFoundError(f"every model has the one version {VERSION}; its bundle's digest tells releases apart")
    return engine.catalog.classifier(name)


def of_server() -> dict[str, Any]:
    extensions = ["binary_tensor_data", "classification", "model_configuration", "parameters"]
    return {"name": "colorfast", "version": installed_version("colorfast"), "extensions": extensions}


def of_model(classifier: Classifier) -> dict[str, Any]:
    return {
        "name": classifier.bundle.name,
        "versions": [VERSION],
        "platform": PLATFORM,
        "inputs": [{"name": "images", "datatype": "FP32", "shape": [-1, *classifier.spec.preprocessing.shape]}],
        "outputs": [{"name": name, "datatype": datatype, "shape": [-1]} for name, (datatype, _) in OUTPUTS.items()],
    }


def configuration(classifier: Classifier) -> dict[str, Any]:
    """Triton's model configuration. Its dimensions leave out the batch."""
    shape = list(classifier.spec.preprocessing.shape)
    return {
        "name": classifier.bundle.name,
        "platform": PLATFORM,
        "backend": "colorfast",
        "max_batch_size": MAX_IMAGES,
        "dynamic_batching": {},
        "input": [{"name": "images", "data_type": "TYPE_FP32", "format": "FORMAT_NCHW", "dims": shape}],
        "output": [
            {"name": name, "data_type": f"TYPE_{datatype.replace('BYTES', 'STRING')}", "dims": []}
            for name, (datatype, _) in OUTPUTS.items()
        ],
    }
