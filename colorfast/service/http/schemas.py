"""The shapes of requests and answers, as the OpenAPI document shows them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from colorfast.answers import Explanation, Question, Ranked
from colorfast.bundle.classifier_spec import KeyKind, Threat
from colorfast.service.base64_files import EXAMPLE_IMAGE
from colorfast.service.engine.core import MAX_IMAGES
from colorfast.service.engine.policy import Withheld
from colorfast.service.settings import Reason

EXAMPLE_DIGEST = "5f1d" * 16


class ClassifyOptions(Question):
    model: str | None = Field(default=None, description="By default, the first classifier.", examples=["mnist"])


class Error(BaseModel):
    error: str = Field(description="What was wrong, and what to do.", examples=["the image is empty: it has no bytes"])


class ItemError(Error):
    status: int = Field(description="What this image would have got on its own.", examples=[400])
    filename: str | None = None


class Classification(BaseModel):
    label: str | None = Field(description="Null only where `withheld` says why.", examples=["7"])
    class_id: int | None = Field(description="The label's position among the model's outputs.", examples=[7])
    defended: bool = Field(description="Whether the defense ran.")
    certified_epsilon: float = Field(
        description="The radius asked for, if no change of at most that much to each preprocessed pixel alters the "
        "label; otherwise 0. It promises a stable label, not a right one.",
        examples=[0.3],
    )
    threat: Threat = Field(description="The attacker that this bundle was built to stop.")
    model: str = Field(examples=["mnist"])
    bundle: str = Field(description="The bundle's digest.", examples=[EXAMPLE_DIGEST])
    suspicious: bool | None = Field(
        description="The protected model and the defense disagree as they do under attack.", examples=[False]
    )
    unfamiliar: bool | None = Field(
        description="The image is far from every reference, or blank or faint.", examples=[False]
    )
    outside_references: bool | None = Field(
        description="The protected model is sure of a class that has no references, which the label can never be.",
        examples=[False],
    )
    top: list[Ranked] | None = Field(default=None, description="With `top`: the label, then its likeliest rivals.")
    explanation: Explanation | None = Field(default=None, description="With `explain`.")
    withheld: Withheld | None = Field(default=None, description="The flag for which the operator gives no label.")
    filename: str | None = Field(default=None, description="Of a multipart file.")


class Classifications(BaseModel):
    results: list[Classification | ItemError] = Field(description="In the order sent.")


class Base64Images(BaseModel):
    """One of the two fields. Data URIs, URL-safe letters and missing padding are accepted."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"image": EXAMPLE_IMAGE}]})

    image: str | None = None
    images: list[str] | None = Field(default=None, min_length=1, max_length=MAX_IMAGES)


class ModelInfo(BaseModel):
    name: str
    bundle: str
    shape: Annotated[list[int] | None, BeforeValidator(lambda shape: shape or None)] = Field(
        description="Channels, height, width. Null for a generator of any size."
    )
    audit: dict[str, Any] | None = Field(description="The audited figures. Null if this bundle has not been audited.")


class ClassifierInfo(ModelInfo):
    labels: list[str] = Field(description="The labels that a defended answer can have.")
    outputs: int = Field(description="How many classes the protected model has.")
    layers: list[str]
    key: KeyKind
    threat: Threat
    epsilon: float
    certifies: bool


class Models(BaseModel):
    """The first of each kind is the default."""

    classifiers: list[ClassifierInfo]
    generators: list[ModelInfo]
    only: Literal["classify", "reconstruct"] | None = Field(description="Null where both are served.")
    allow_undefended: bool
    withhold: list[Reason]


ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request was refused. 429 comes with Retry-After."},
    503: {"model": Error, "description": "The deadline passed. Comes with Retry-After."},
}
BINARY = {"schema": {"type": "string", "format": "binary"}}


def operation(options: type[BaseModel] | None, content: dict[str, Any]) -> dict[str, Any]:
    """The OpenAPI parameters and body of a route that reads its own request."""
    fields = inline_schema(options)["properties"] if options else {}
    parameters = [
        {"name": name, "in": "query", "description": schema.get("description", ""), "schema": _not_null(schema)}
        for name, schema in fields.items()
    ]
    return {"parameters": parameters, "requestBody": {"required": True, "content": content}}


def _not_null(schema: dict[str, Any]) -> dict[str, Any]:
    if "anyOf" not in schema:
        return schema
    kinds = [kind for kind in schema["anyOf"] if kind != {"type": "null"}]
    return ({"anyOf": kinds} if len(kinds) > 1 else kinds[0]) | {"examples": schema.get("examples", [])}


def inline_schema(model: type[BaseModel]) -> dict[str, Any]:
    """Without references, which would not resolve inside the OpenAPI document."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return [resolved(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "$ref" in value:
            return resolved(definitions[value["$ref"].rpartition("/")[2]])
        return {key: resolved(item) for key, item in value.items() if key != "discriminator"}

    return dict(resolved(schema))
