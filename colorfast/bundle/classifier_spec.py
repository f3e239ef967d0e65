"""What a classifier bundle holds. docs/bundles.md describes the format."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from colorfast.images.preprocess import Preprocessing
from colorfast.models.feature_shape import FeatureShape

Threat = Literal["white-box", "transfer"]
KeyKind = Literal["guide", "pixels", "layer", "encoder"]

KEY = "key.onnx"
KEY_INT8 = "key-int8.onnx"
FRONT_INT8 = "stage-0-int8.onnx"
SEEN_IMAGES = "seen-images.npy"


def stage_file(number: int) -> str:
    return f"stage-{number}.onnx"


class Layer(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    shape: FeatureShape


class ClassifierSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    labels: list[str]
    """The name of each of the model's outputs."""
    classes: list[int]
    """The outputs that have references. The guide's logits and the index's groups are in this order."""
    proven: list[bool]
    """For each of `classes`, whether every one of its references is proven to give it."""
    preprocessing: Preprocessing
    layers: list[Layer]
    key: KeyKind
    threat: Threat
    epsilon: float
    margin: float = 0.0
    int8_undefended: bool = False
    """Whether the int8 front is so faithful that undefended answers may use it too."""
    suspicious_above: float = 0.0
    unfamiliar_above: float = 0.0
