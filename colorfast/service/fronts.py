"""What every front does for a request: name it, read its key and deadline, word its failure, and record it."""

import logging
import random
import re
import time
from functools import cache

from prometheus_client import Counter, Histogram

from colorfast.errors import ColorfastError, InvalidInputError
from colorfast.service.engine import metrics
from colorfast.service.logs import log_request

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 64 * 2**20
CLIENT_LEFT = 499

Headers = dict[bytes, bytes]
"""With names in lower case."""

_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")


def request_id_of(headers: Headers) -> str:
    given = headers.get(b"x-request-id")
    return given.decode() if given and _REQUEST_ID.fullmatch(given) else random.randbytes(8).hex()


def api_key_of(headers: Headers) -> bytes:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return headers.get(b"x-api-key") or (token.strip() if scheme.lower() == b"bearer" else b"")


def timeout_of(headers: Headers, longest: float) -> float:
    if (asked := headers.get(b"x-request-timeout")) is None:
        return longest
    if not re.fullmatch(rb"\d*\.?\d+", asked[:20]) or len(asked) > 20 or not float(asked):
        raise InvalidInputError("X-Request-Timeout must be a number of seconds above 0")
    return min(float(asked), longest)


def failure(error: Exception, request_id: str) -> tuple[int, str]:
    """The status and the message for the caller."""
    if not isinstance(error, ColorfastError):
        log.error("A request failed", exc_info=error, extra={"fields": {"request_id": request_id}})
        return 500, f"the server failed; its log has the cause under the request id {request_id}"
    # A message may quote a request's text, which need not be valid Unicode.
    return error.status, str(error)[:1000].encode(errors="replace").decode()


@cache
def _series(route: str, status: int) -> tuple[Counter, Histogram]:
    return metrics.REQUESTS.labels(route, status), metrics.REQUEST_SECONDS.labels(route)


def record(request_id: str, caller: str, route: str, status: int, started: float, probe: bool) -> None:
    seconds = round(time.monotonic() - started, 6)
    requests, durations = _series(route, status)
    requests.inc()
    durations.observe(seconds)
    level = logging.DEBUG if probe and status == 200 else logging.INFO
    log_request(level, request_id=request_id, caller=caller, route=route, status=status, seconds=seconds)
