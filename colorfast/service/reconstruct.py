"""`POST /reconstruct` and `POST /operators`"""

import base64
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from colorfast.errors import InvalidInputError, TooLargeError
from colorfast.reconstruction import (
    Fourier,
    Gaussian,
    Mask,
    Matrix,
    Operator,
    Prepared,
    Reconstruction,
    Reconstructor,
    parse_operator,
    read_npy,
)
from colorfast.reconstruction.reconstructor import CHUNK
from colorfast.service import metrics, parsing, schemas
from colorfast.service.batching import Task
from colorfast.service.call import Call
from colorfast.service.core import Service, raised
from colorfast.service.responses import Json
from colorfast.service.schemas import MAX_VECTORS, ClassifyOptions, ReconstructOptions

router = APIRouter(tags=["reconstruct"])

_AnyOperator = Annotated[Mask | Matrix | Gaussian | Fourier | schemas.Registered, Field(discriminator="kind")]
_EXAMPLE: dict[str, Any] = {"measurements": [0.0, 1.0, 0.9], "operator": {"kind": "mask", "indices": [0, 406, 434]}}


class _Body(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    measurements: list[float] | list[list[float]] = Field(description=f"One vector, or up to {MAX_VECTORS}.")
    operator: _AnyOperator


class _OperatorBody(BaseModel):
    operator: Operator


@dataclass(frozen=True)
class _Problem:
    options: ReconstructOptions
    reconstructor: Reconstructor
    operator: Operator
    vectors: list[Any]
    many: bool


@router.post(
    "/reconstruct",
    response_model=schemas.ReconstructedImage | schemas.ReconstructedImages,
    responses={200: {"content": {"image/png": {}}}, **schemas.ERRORS},
    openapi_extra=schemas.operation(
        ReconstructOptions,
        {
            "application/json": {"schema": schemas.inline_schema(_Body)},
            "application/x-npy": schemas.BINARY,
            "multipart/form-data": {
                "schema": {"type": "object", "properties": dict.fromkeys(_EXAMPLE, schemas.BINARY["schema"])}
            },
        },
    ),
)
async def reconstruct(request: Request) -> Response:
    """Reconstruct images from compressed measurements. A bare .npy body names a registered `operator` in the query."""
    service, call = Service.of(request), Call.of(request)
    service.check_room(call)
    body = await call.body()
    problem = await service.offload(call, lambda: _read_problem(service, call, body))
    options, reconstructor, bundle = problem.options, problem.reconstructor, problem.reconstructor.bundle
    if options.classify or options.classifier:
        namesake = bundle.name if bundle.name in service.catalog.classifiers else None
        classifier, radius = service.permitted(ClassifyOptions(model=options.classifier or namesake))

    def solve(vectors: list[Any]) -> list[Reconstruction]:
        # Prepared again here, from the cache, so that a queue of requests does not hold every operator's work.
        return reconstructor.solve(reconstructor.prepare(problem.operator, options.noise), np.stack(vectors))

    task = Task((reconstructor, problem.operator.id, options.noise), solve, CHUNK, "reconstruct")
    images = list(map(raised, await service.engine.submit(call.caller, task, problem.vectors, call.deadline)))
    for image in images:
        metrics.RESIDUAL.labels(bundle.name).observe(image.residual)
    origin = {"model": bundle.name, "bundle": bundle.digest}
    answers = [{"pixels": image.pixels, **image.summary(), **origin} for image in images]
    size = len(images) * images[0].pixels.nbytes
    if options.classify or options.classifier:
        pixels = await service.offload(call, lambda: [classifier.preprocess(_picture(image)) for image in images], size)
        for answer, result in zip(answers, await service.classify(call, classifier, pixels, True, radius), strict=True):
            answer["classification"] = raised(result)
    return await service.offload(call, lambda: _response(problem, images, answers), size)


def _picture(image: Reconstruction) -> Any:
    return image.image().transpose(1, 2, 0)


def _response(problem: _Problem, images: list[Reconstruction], answers: list[dict[str, Any]]) -> Response:
    if problem.options.format == "png":
        if not problem.many and "classification" not in answers[0]:
            headers = {"x-residual": repr(images[0].residual), "x-fits-prior": str(images[0].fits_prior).lower()}
            return Response(images[0].png(), headers=headers, media_type="image/png")
        for answer, image in zip(answers, images, strict=True):
            answer["png"] = base64.b64encode(image.png()).decode()
    return Json({"results": answers} if problem.many else answers[0])


def _read_problem(service: Service, call: Call, body: bytes) -> _Problem:
    if call.media_type == b"multipart/form-data":
        parts = parsing.read_multipart(body, call.headers[b"content-type"], 2 + len(ReconstructOptions.model_fields))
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
    options = parsing.read_options(ReconstructOptions, call.query, fields)
    if measurements is None or (described is None) == (options.operator is None):
        raise InvalidInputError("the request needs measurements and one operator, described or registered")
    reconstructor = service.catalog.generator(options.model)
    operator = _operator(described) if options.operator is None else service.operators.find(options.operator)
    prepared: Prepared = reconstructor.prepare(operator, options.noise)
    table = prepared.check(measurements)
    if len(table) > MAX_VECTORS:
        raise TooLargeError(f"the request holds {len(table):,} measurement vectors, and the limit is {MAX_VECTORS:,}")
    return _Problem(options, reconstructor, operator, list(table), np.ndim(measurements[0]) > 0)


def _document(data: bytes) -> Any:
    return read_npy(data) if data.startswith(np.lib.format.MAGIC_PREFIX) else parsing.read_json_value(data)


def _operator(document: Any) -> Operator:
    is_matrix = isinstance(document, np.ndarray | list)
    return parse_operator({"kind": "matrix", "rows": document} if is_matrix else document)


@router.post(
    "/operators",
    response_model=schemas.Registration,
    responses=schemas.ERRORS,
    openapi_extra=schemas.operation(
        None,
        {
            "application/json": {"schema": schemas.inline_schema(_OperatorBody)["properties"]["operator"]},
            "application/x-npy": schemas.BINARY,
        },
    ),
)
async def register_operator(request: Request) -> Response:
    """Register an operator, or a matrix as .npy. The answer can stand as the `operator` of later requests."""
    service, call = Service.of(request), Call.of(request)
    service.check_room(call)
    body = await call.body()

    def register() -> schemas.Registration:
        operator = _operator(_document(body))
        return schemas.Registration(id=operator.id, shared=service.operators.register(operator))

    return Json((await service.offload(call, register)).model_dump())
