"""`POST /classify`"""

from dataclasses import dataclass, field
from typing import Any

from fastapi import APIRouter, Request, Response

from colorfast.errors import ColorfastError, InvalidInputError, TooLargeError
from colorfast.images.decode import MAX_BYTES
from colorfast.service.base64_files import base64_file
from colorfast.service.engine.batching import raised
from colorfast.service.engine.core import MAX_IMAGES
from colorfast.service.fronts import MAX_BODY_BYTES
from colorfast.service.http import parsing, schemas
from colorfast.service.http.incoming import MULTIPART, media_type, receive
from colorfast.service.http.responses import Json
from colorfast.service.http.schemas import ClassifyOptions

router = APIRouter(tags=["classify"])

_FILES = {"type": "object", "properties": {"file": {"type": "array", "items": schemas.BINARY["schema"]}}}


@dataclass(slots=True)
class _Upload:
    files: list[bytes | Exception]
    many: bool = False
    options: dict[str, Any] | None = None
    filenames: list[str | None] = field(default_factory=list)


@router.post(
    "/classify",
    response_model=schemas.Classification | schemas.Classifications,
    responses=schemas.ERRORS,
    openapi_extra=schemas.operation(
        ClassifyOptions,
        {
            "application/octet-stream": schemas.BINARY,
            "multipart/form-data": {"schema": _FILES},
            "application/json": {"schema": schemas.inline_schema(schemas.Base64Images)},
        },
    ),
)
async def classify(request: Request) -> Response:
    """Classify one image, or up to 256. One gets an answer; several files, or an `images` list, get `results`."""
    query, kind = request.scope["query_string"], media_type(request)
    options = parsing.read_options(ClassifyOptions, query)
    wrapped = kind == MULTIPART or kind.endswith("json")
    engine, call, body = await receive(request, MAX_BODY_BYTES if wrapped else MAX_BYTES)
    if kind == MULTIPART:
        upload = await engine.offload(call, lambda: _from_form(body, request.headers["content-type"]), len(body))
    elif wrapped or parsing.looks_like_json(body):
        upload = await engine.offload(call, lambda: _from_json(body), len(body))
    else:
        upload = _Upload([body])
    if upload.options:
        options = parsing.read_options(ClassifyOptions, query, upload.options)

    classifier = engine.permitted(options.model, options)
    images = await engine.decode(call, classifier, upload.files)
    results = await engine.classify(call, classifier, images, options)
    answers = [_item(result) for result in results] if upload.many else [raised(results[0])]
    for answer, filename in zip(answers, upload.filenames, strict=False):
        answer["filename"] = filename
    return Json({"results": answers} if upload.many else answers[0])


def _item(result: Any) -> Any:
    return {"error": str(result), "status": result.status} if isinstance(result, ColorfastError) else raised(result)


def _from_form(body: bytes, content_type: str) -> _Upload:
    parts = parsing.read_multipart(body, content_type, MAX_IMAGES + len(ClassifyOptions.model_fields))
    options, files = parsing.form_options(parts, ClassifyOptions)
    _check_count(files)
    return _Upload([part.data for part in files], len(files) > 1, options, [part.filename for part in files])


def _from_json(body: bytes) -> _Upload:
    fields = parsing.read_json(body, 16 * MAX_IMAGES)
    one, many = fields.pop("image", None), fields.pop("images", None)
    if (one is None) == (many is None) or not isinstance(many, list | None):
        raise InvalidInputError('the JSON body needs either "image", a base64 string, or "images", a list of them')
    _check_count([one] if many is None else many)
    return _Upload([base64_file(text) for text in many or [one]], many is not None, fields)


def _check_count(images: list[Any]) -> None:
    if not images:
        raise InvalidInputError("the request holds no image")
    if len(images) > MAX_IMAGES:
        raise TooLargeError(f"the request holds {len(images)} images, and the limit is {MAX_IMAGES}")
