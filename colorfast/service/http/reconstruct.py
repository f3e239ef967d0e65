"""`POST /reconstruct` and `POST /operators`"""

import base64
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from colorfast.answers import Question
from colorfast.errors import InvalidInputError, TooLargeError
from colorfast.reconstruction import (
    Blocks,
    Fourier,
    Gaussian,
    Hadamard,
    Mask,
    Matrix,
    Operator,
    Reconstruction,
    read_npy,
)
from colorfast.reconstruction.measurements import is_one_vector
from colorfast.reconstruction.operators import from_document
from colorfast.reconstruction.saving import as_npy
from colorfast.service.engine.batching import raised
from colorfast.service.engine.core import Engine
from colorfast.service.engine.reconstruction import MAX_VECTORS, Problem
from colorfast.service.http import parsing, schemas
from colorfast.service.http.incoming import MULTIPART, media_type, receive
from colorfast.service.http.reconstruct_schemas import (
    ReconstructedImage,
    ReconstructedImages,
    ReconstructOptions,
    Registered,
    Registration,
)
from colorfast.service.http.responses import Json

router = APIRouter(tags=["reconstruct"])

_NPY = "application/x-npy"
_AnyOperator = Annotated[
    Mask | Matrix | Gaussian | Fourier | Hadamard | Blocks | Registered, Field(discriminator="kind")
]
_EXAMPLE: dict[str, Any] = {"measurements": [0.0, 1.0, 0.9], "operator": {"kind": "mask", "indices": [0, 406, 434]}}


class _Body(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    measurements: list[float] | list[list[float]] = Field(description=f"One vector, or up to {MAX_VECTORS}.")
    operator: _AnyOperator
    shape: list[int] | None = Field(default=None, description="Channels, height, width, for a generator of any size.")


class _OperatorBody(BaseModel):
    operator: Operator


@dataclass(frozen=True)
class _Order:
    options: ReconstructOptions
    problem: Problem
    many: bool


@router.post(
    "/reconstruct",
    response_model=ReconstructedImage | ReconstructedImages,
    responses={200: {"content": {"image/png": {}, _NPY: {}}}, **schemas.ERRORS},
    openapi_extra=schemas.operation(
        ReconstructOptions,
        {
            "application/json": {"schema": schemas.inline_schema(_Body)},
            _NPY: schemas.BINARY,
            "multipart/form-data": {
                "schema": {"type": "object", "properties": dict.fromkeys(_EXAMPLE, schemas.BINARY["schema"])}
            },
        },
    ),
)
async def reconstruct(request: Request) -> Response:
    """Reconstruct images from compressed measurements. A bare .npy body names a registered `operator` in the query."""
    engine, call, body = await receive(request)
    order = await engine.offload(call, lambda: _read_order(engine, request, body))
    options, bundle = order.options, order.problem.reconstructor.bundle
    if options.classify or options.classifier:
        namesake = bundle.name if bundle.name in engine.catalog.classifiers else None
        classifier = engine.permitted(options.classifier or namesake, Question())
    images = await engine.reconstructions.solve(call, order.problem)
    origin = {"model": bundle.name, "bundle": bundle.digest}
    answers = [{"pixels": image.pixels, **image.summary(), **origin} for image in images]
    size = len(images) * images[0].pixels.nbytes
    if options.classify or options.classifier:
        pixels = await engine.offload(call, lambda: [classifier.preprocess(_picture(image)) for image in images], size)
        for answer, result in zip(answers, await engine.classify(call, classifier, pixels, Question()), strict=True):
            answer["classification"] = raised(result)
    return await engine.offload(call, lambda: _response(order, images, answers), size)


def _picture(image: Reconstruction) -> Any:
    return image.image().transpose(1, 2, 0)


def _response(order: _Order, images: list[Reconstruction], answers: list[dict[str, Any]]) -> Response:
    headers = {
        "x-residual": repr(max(image.residual for image in images)),
        "x-fits-prior": str(all(image.fits_prior for image in images)).lower(),
    }
    if order.options.format == "npy":
        stack = np.stack([image.pixels.reshape(image.shape) for image in images])
        return Response(as_npy(stack if order.many else stack[0]), headers=headers, media_type=_NPY)
    if order.options.format == "png":
        if not order.many and "classification" not in answers[0]:
            return Response(images[0].png(), headers=headers, media_type="image/png")
        for answer, image in zip(answers, images, strict=True):
            answer["png"] = base64.b64encode(image.png()).decode()
            if order.problem.values > parsing.MAX_JSON_VALUES:
                del answer["pixels"]
    return Json({"results": answers} if order.many else answers[0])


def _read_order(engine: Engine, request: Request, body: bytes) -> _Order:
    if media_type(request) == MULTIPART:
        parts = parsing.read_multipart(body, request.headers["content-type"], 2 + len(ReconstructOptions.model_fields))
        fields = {part.name: _document(part.data) for part in parts if part.name in _EXAMPLE}
        plain, unknown = parsing.form_options([part for part in parts if part.name not in fields], ReconstructOptions)
        fields |= plain | {part.name: None for part in unknown}
    else:
        document = _document(body)
        fields = document if isinstance(document, dict) else {"measurements": document}
    measurements, described = fields.pop("measurements", None), fields.pop("operator", None)
    if isinstance(described, dict) and described.get("kind") == "registered":
        described = described.get("id", "")
    if isinstance(described, str):
        fields["operator"], described = described, None
    options = parsing.read_options(ReconstructOptions, request.scope["query_string"], fields)
    if measurements is None or (described is None) == (options.operator is None):
        raise InvalidInputError("the request needs measurements and one operator, described or registered")
    reconstructor = engine.catalog.generator(options.model)
    operator = (
        from_document(described)
        if options.operator is None
        else engine.reconstructions.operators.find(options.operator)
    )
    problem = Problem.checked(reconstructor, operator, options.noise, options.shape, measurements)
    if options.format == "json" and problem.values > parsing.MAX_JSON_VALUES:
        raise TooLargeError(
            f"the answer would have {problem.values:,} values, and JSON holds {parsing.MAX_JSON_VALUES:,}; "
            "ask for format=npy or format=png"
        )
    if options.format == "npy" and (options.classify or options.classifier):
        raise InvalidInputError("a .npy file has no room for a classification; ask for format=json or format=png")
    return _Order(options, problem, not is_one_vector(measurements, len(problem.vectors)))


def _document(data: bytes) -> Any:
    return read_npy(data) if data.startswith(np.lib.format.MAGIC_PREFIX) else parsing.read_json_value(data)


@router.post(
    "/operators",
    response_model=Registration,
    responses=schemas.ERRORS,
    openapi_extra=schemas.operation(
        None,
        {
            "application/json": {"schema": schemas.inline_schema(_OperatorBody)["properties"]["operator"]},
            _NPY: schemas.BINARY,
        },
    ),
)
async def register_operator(request: Request) -> Response:
    """Register an operator, or a matrix as .npy. The answer can stand as the `operator` of later requests."""
    engine, call, body = await receive(request)

    def register() -> Registration:
        operator = from_document(_document(body))
        return Registration(id=operator.id, shared=engine.reconstructions.register(operator))

    return Json((await engine.offload(call, register)).model_dump())
