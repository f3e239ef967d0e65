"""What a classifier bundle holds. docs/bundles.md describes the format."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from colorfast.images.preprocess import Preprocessing
from colorfast.models.feature_shape import FeatureShape

Threat = Literal["white-box", "transfer"]
KeyKind = Literal["guide", "hardened", "pixels", "layer", "encoder"]

SELECTOR = "key.onnx"
SELECTOR_INT8 = "key-int8.onnx"
FRONT_INT8 = "stage-0-int8.onnx"
REFERENCE_CLASSES = "reference-classes.npy"
SEEN_IMAGES = "seen-images.npy"


def stage_file(number: int) -> str:
    return f"stage-{number}.onnx"


class Layer(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    shape: FeatureShape


class ScoreCalibration(BaseModel):
    """Turns the selector's votes into probabilities: see `colorfast.defense.scores`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    vote_scale: float
    label_weights: list[float]
    rival_sharpness: float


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
    """What the bundle was built with, for people to read. The next five fields say how it runs."""
    selector: Literal["guide", "nearest"]
    certifier: Literal["intervals", "none"]
    disagreement: Literal["guide", "model", "both"]
    """Whose surprise at the other's answer raises `suspicious`."""
    flat_gradients: bool = False
    """Whether the selector was trained through bounds, so that attacks must look past its true gradients."""
    dynamic_int8: bool = False
    """Whether the int8 selector takes its scales from the tensor in hand."""
    threat: Threat
    epsilon: float
    margin: float = 0.0
    int8_undefended: bool = False
    """Whether the int8 front is so faithful that undefended answers may use it too."""
    usual_grain: float | None = None
    """In an image with more grain than this, a disagreement counts for more."""
    suspicious_above: float = 0.0
    unfamiliar_above: float = 0.0
    faint_below: float = 0.0
    outside_above: float = -1.0
    model_scores: Literal["softmax", "sigmoid", "plain"] = "softmax"
    """What makes the protected model's own scores of its last stage's output."""
    scores: ScoreCalibration | None = None
