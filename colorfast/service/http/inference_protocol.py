"""The Open Inference Protocol (KServe v2) over REST, with the binary tensor extension."""

from importlib.metadata import version
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Path, Request, Response

from colorfast.answers import Question
from colorfast.classifier import FLAGS
from colorfast.errors import ColorfastError, InvalidInputError, NotFoundError
from colorfast.service.engine.core import raised
from colorfast.service.http import parsing, schemas, tensors
from colorfast.service.http.incoming import engine_of, receive
from colorfast.service.http.responses import Json
from colorfast.service.http.schemas import ClassifyOptions

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"], responses=schemas.ERRORS)

HEADER_LENGTH = "inference-header-content-length"
VERSION = "1"

# Each output's datatype, and what stands for a field that is null or absent.
_OUTPUTS: dict[str, tuple[str, Any]] = {
    "label": ("BYTES", ""),
    "class_id": ("INT64", -1),
    "defended": ("BOOL", False),
    "certified_epsilon": ("FP64", 0.0),
    "suspicious": ("BOOL", False),
    "unfamiliar": ("BOOL", False),
    "outside_references": ("BOOL", False),
    "withheld": ("BYTES", ""),
}
_TOP_OUTPUTS = {"top_label": _OUTPUTS["label"], "top_class_id": _OUTPUTS["class_id"], "top_score": ("FP64", 0.0)}
_INFER = schemas.operation(None, {"application/json": {"schema": schemas.inline_schema(tensors.InferenceRequest)}})

Name = Annotated[str, Path(examples=["mnist"])]


def _check_version(request: Request) -> None:
    if request.path_params.get("version", VERSION) != VERSION:
        raise NotFoundError(f"every model has the one version {VERSION}; its bundle's digest tells releases apart")


@router.get("")
async def server_metadata() -> dict[str, Any]:
    return {"name": "colorfast", "version": version("colorfast"), "extensions": ["binary_tensor_data"]}


@router.get("/models/{name}")
@router.get("/models/{name}/versions/{version}", include_in_schema=False)
async def model_metadata(name: Name, request: Request) -> dict[str, Any]:
    _check_version(request)
    shape = engine_of(request).catalog.classifier(name).spec.preprocessing.shape
    return {
        "name": name,
        "versions": [VERSION],
        "platform": "colorfast",
        "inputs": [{"name": "images", "datatype": "FP32", "shape": [-1, *shape]}],
        "outputs": [{"name": output, "datatype": kind, "shape": [-1]} for output, (kind, _) in _OUTPUTS.items()],
    }


@router.get("/models/{name}/ready")
@router.get("/models/{name}/versions/{version}/ready", include_in_schema=False)
async def model_ready(name: Name, request: Request) -> dict[str, Any]:
    _check_version(request)
    engine_of(request).catalog.classifier(name)
    return {"name": name, "ready": True}


@router.post("/models/{name}/infer", openapi_extra=_INFER, response_model=dict[str, Any])
@router.post("/models/{name}/versions/{version}/infer", include_in_schema=False)
async def infer(name: Name, request: Request) -> Response:
    """One input: preprocessed pixels as FP32 from 0 to 1 or as UINT8, or image files as BYTES (base64 in JSON).

    The request's `parameters` may hold `defended`, `epsilon`, `top`, `explain` and `flags`.
    """
    _check_version(request)
    engine, call, body = await receive(request)
    length = request.headers.get(HEADER_LENGTH, str(len(body)))
    if not (length.isdecimal() and len(length) < 12 and int(length) <= len(body)):
        raise InvalidInputError("Inference-Header-Content-Length is not a number of bytes within the body")
    head, binary = body[: int(length)], body[int(length) :]
    asked = await engine.offload(
        call, lambda: parsing.validated(tensors.InferenceRequest, parsing.read_json(head)), len(head)
    )
    given = {key: asked.parameters[key] for key in Question.model_fields if key in asked.parameters}
    options = parsing.read_options(ClassifyOptions, request.scope["query_string"], {"model": name, **given})
    offered = [*_OUTPUTS, *(_TOP_OUTPUTS if options.top else ()), *["explanation"] * options.explain]
    wanted = {output.name: output.parameters for output in asked.outputs} or {output: {} for output in offered}
    if unknown := [output for output in wanted if output not in offered]:
        raise InvalidInputError(
            f"there is no output {unknown[0][:40]!r}; there are {', '.join(offered)}, and more with the parameters "
            "top and explain"
        )
    if wanted.keys().isdisjoint(FLAGS) and not (options.explain or engine.policy.needs_flags):
        options = options.model_copy(update={"flags": False})
    classifier = engine.permitted(options.model, options)
    tensor = asked.inputs[0]
    images = await engine.offload(call, lambda: tensors.read_images(tensor, binary, classifier), len(body))
    if tensor.datatype == "BYTES":
        images = await engine.decode(call, classifier, images)
        # The protocol has no way to fail one row of a tensor.
        for position, image in enumerate(images):
            if isinstance(image, ColorfastError):
                raise type(image)(f"image {position}: {image}")
    answers = list(map(raised, await engine.classify(call, classifier, images, options)))
    ranks = min(options.top or 0, len(classifier.spec.classes if options.defended else classifier.labels))
    return _response(asked, name, wanted, answers, ranks)


def _column(output: str, answers: list[dict[str, Any]], ranks: int) -> tuple[str, list[int], list[Any]]:
    """An output's datatype, shape and flat values."""
    if output == "explanation":
        return "BYTES", [len(answers)], [orjson.dumps(answer[output]).decode() for answer in answers]
    if output in _OUTPUTS:
        datatype, blank = _OUTPUTS[output]
        return datatype, [len(answers)], [blank if answer.get(output) is None else answer[output] for answer in answers]
    field, (datatype, blank) = output.removeprefix("top_"), _TOP_OUTPUTS[output]
    entries = (entry for answer in answers for entry in answer["top"] or [{field: blank}] * ranks)
    return datatype, [len(answers), ranks], [entry[field] for entry in entries]


def _response(
    asked: tensors.InferenceRequest, name: str, wanted: dict[str, Any], answers: list[dict[str, Any]], ranks: int
) -> Response:
    outputs, blobs = [], []
    for output, parameters in wanted.items():
        datatype, shape, values = _column(output, answers, ranks)
        outputs.append(tensor := {"name": output, "datatype": datatype, "shape": shape})
        if parameters.get("binary_data", asked.parameters.get("binary_data_output")):
            blobs.append(tensors.to_binary(datatype, values))
            tensor["parameters"] = {"binary_data_size": len(blobs[-1])}  # type: ignore[assignment]
        else:
            tensor["data"] = values
    origin = {key: answers[0][key] for key in ("bundle", "threat")}
    head = {"model_name": name, "model_version": VERSION, "parameters": origin, "outputs": outputs}
    head |= {} if asked.id is None else {"id": asked.id}
    if not blobs:
        return Json(head)
    text = orjson.dumps(head)
    return Response(b"".join([text, *blobs]), 200, {HEADER_LENGTH: str(len(text))}, "application/octet-stream")
