"""The Open Inference Protocol (KServe v2) over REST, with Triton's binary tensors."""

from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Path, Request, Response

from colorfast.classifier import Classifier
from colorfast.errors import InvalidInputError, validated
from colorfast.service.http import parsing, schemas
from colorfast.service.http.incoming import engine_of, receive
from colorfast.service.http.responses import Json
from colorfast.service.inference import metadata
from colorfast.service.inference.infer import infer, options_of
from colorfast.service.inference.outputs import Output
from colorfast.service.inference.tensors import InferenceRequest, to_binary

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"], responses=schemas.ERRORS)

HEADER_LENGTH = "inference-header-content-length"

_INFER = schemas.operation(None, {"application/json": {"schema": schemas.inline_schema(InferenceRequest)}})

Name = Annotated[str, Path(examples=["mnist"])]


def _find(name: str, request: Request) -> Classifier:
    return metadata.find(engine_of(request), name, request.path_params.get("version"))


@router.get("")
@router.get("/", include_in_schema=False)
async def server_metadata() -> dict[str, Any]:
    return metadata.of_server()


@router.get("/models/{name}")
@router.get("/models/{name}/versions/{version}", include_in_schema=False)
async def model_metadata(name: Name, request: Request) -> dict[str, Any]:
    return metadata.of_model(_find(name, request))


@router.get("/models/{name}/config")
@router.get("/models/{name}/versions/{version}/config", include_in_schema=False)
async def model_configuration(name: Name, request: Request) -> dict[str, Any]:
    return metadata.configuration(_find(name, request))


@router.get("/models/{name}/ready")
@router.get("/models/{name}/versions/{version}/ready", include_in_schema=False)
async def model_ready(name: Name, request: Request) -> dict[str, Any]:
    _find(name, request)
    return {"name": name, "ready": True}


@router.post("/models/{name}/infer", openapi_extra=_INFER, response_model=dict[str, Any])
@router.post("/models/{name}/versions/{version}/infer", include_in_schema=False)
async def model_infer(name: Name, request: Request) -> Response:
    """One input: preprocessed pixels as FP32 from 0 to 1 or as UINT8, or image files as BYTES (base64 in JSON).

    The request's `parameters` may hold `defended`, `epsilon`, `top`, `explain` and `flags`.
    """
    engine, call, body = await receive(request)
    length = request.headers.get(HEADER_LENGTH, str(len(body)))
    if not (length.isdecimal() and len(length) < 12 and int(length) <= len(body)):
        raise InvalidInputError("Inference-Header-Content-Length is not a number of bytes within the body")
    head, binary = body[: int(length)], body[int(length) :]
    asked = await engine.offload(call, lambda: validated(InferenceRequest, parsing.read_json(head)), len(head))
    given = {"model": name, **options_of(asked)}
    question = parsing.read_options(schemas.ClassifyOptions, request.scope["query_string"], given)
    return _response(asked, *await infer(engine, call, _find(name, request), asked, binary, question))


def _response(asked: InferenceRequest, head: dict[str, Any], outputs: list[Output]) -> Response:
    parameters = {output.name: output.parameters for output in asked.outputs or []}
    tensors, blobs = list[dict[str, Any]](), []
    for output in outputs:
        tensors.append({"name": output.name, "datatype": output.datatype, "shape": output.shape})
        if parameters.get(output.name, {}).get("binary_data", asked.parameters.get("binary_data_output")):
            blobs.append(to_binary(output.datatype, output.values))
            tensors[-1]["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            tensors[-1]["data"] = output.values
    if not blobs:
        return Json(head | {"outputs": tensors})
    text = orjson.dumps(head | {"outputs": tensors})
    return Response(b"".join([text, *blobs]), 200, {HEADER_LENGTH: str(len(text))}, "application/octet-stream")
