"""What a route takes from a request: the engine, the call, and the body, read within bounds."""

import time
import zlib

from starlette.requests import ClientDisconnect, Request

from colorfast.errors import InvalidInputError, TooLargeError, UnsupportedMediaError
from colorfast.service.engine import metrics
from colorfast.service.engine.call import Call
from colorfast.service.engine.core import Engine
from colorfast.service.engine.errors import SlowUploadError, UnavailableError
from colorfast.service.fronts import MAX_BODY_BYTES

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
    encoding, limit = request.headers.get("content-encoding", "identity").lower(), min(limit, call.account.upload_limit)
    if encoding not in ("identity", "gzip", "deflate"):
        raise UnsupportedMediaError("the Content-Encoding must be gzip or deflate, or be left out")
    try:
        body = await call.in_time(_read(request, call, limit))
    except UnavailableError:
        raise SlowUploadError("the request's body did not arrive before its deadline") from None
    _UPLOAD_SECONDS.observe(time.monotonic() - started)
    if encoding == "identity":
        return engine, call, body
    async with call.account.unmeasured:
        unpacked = await engine.offload(call, lambda: _unpack(body, encoding, limit))
        call.hold(max(len(unpacked) - len(body), 0))
    return engine, call, unpacked


def _unpack(body: bytes, encoding: str, limit: int) -> bytes:
    stream = zlib.decompressobj(zlib.MAX_WBITS + 16 * (encoding == "gzip"))
    try:
        unpacked = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise InvalidInputError(f"the body is not valid {encoding}: {error}") from error
    if len(unpacked) > limit:
        raise TooLargeError(f"the request's body unpacks to more than the limit of {limit // 2**20} MiB")
    if not stream.eof or stream.unused_data:
        raise InvalidInputError(f"the body is not one whole {encoding} stream")
    return unpacked


async def _read(request: Request, call: Call, limit: int) -> bytes:
    declared, chunks, more = int(request.headers.get("content-length", 0)), list[bytes](), True
    while max(declared, call.held) <= limit:
        if not more:
            return b"".join(chunks)
        if (message := await request.receive())["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        call.hold(len(chunks[-1]))
        more = message.get("more_body", False)
    raise TooLargeError(f"the request's body is larger than the limit of {limit // 2**20} MiB")
