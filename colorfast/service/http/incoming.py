"""What a route takes from a request: the engine, the call, and the body, read within bounds."""

import time

from starlette.requests import Request

from colorfast.errors import TooLargeError, UnsupportedMediaError
from colorfast.service.engine import metrics
from colorfast.service.engine.call import Call
from colorfast.service.engine.core import Engine
from colorfast.service.engine.errors import SlowUploadError, UnavailableError

MAX_BODY_BYTES = 64 * 2**20
MULTIPART = "multipart/form-data"

_UPLOAD_SECONDS = metrics.STAGE_SECONDS.labels("upload")


def engine_of(request: Request) -> Engine:
    engine: Engine = request.scope["colorfast.engine"]
    return engine


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def receive(request: Request, limit: int = MAX_BODY_BYTES) -> tuple[Engine, Call, bytes]:
    """Refuses an oversized body on its declared length, or else as soon as it passes `limit`."""
    engine, call, started = engine_of(request), request.scope["colorfast.call"], time.monotonic()
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise UnsupportedMediaError("compressed request bodies are not accepted; send it without Content-Encoding")
    try:
        body = await call.in_time(_read(request, call, min(limit, call.account.upload_limit)))
    except UnavailableError:
        raise SlowUploadError("the request's body did not arrive before its deadline") from None
    _UPLOAD_SECONDS.observe(time.monotonic() - started)
    return engine, call, body


async def _read(request: Request, call: Call, limit: int) -> bytes:
    declared, chunks, stream = int(request.headers.get("content-length", 0)), list[bytes](), request.stream()
    while max(declared, call.held) <= limit:
        if (chunk := await anext(stream, None)) is None:
            return b"".join(chunks)
        chunks.append(chunk)
        call.hold(len(chunk))
    raise TooLargeError(f"the request's body is larger than the limit of {limit // 2**20} MiB")
