"""What happens to every request before and after its route: id, access, admission, errors, metrics and the log."""

import logging
import os
import re
import time

from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from colorfast.errors import ColorfastError, InvalidInputError
from colorfast.service.engine import metrics
from colorfast.service.engine.core import Engine
from colorfast.service.http.departure import Departure
from colorfast.service.http.origins import check_local
from colorfast.service.http.responses import error_response
from colorfast.service.logs import log_request

log = logging.getLogger(__name__)

CLIENT_LEFT = 499

_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_PROBES = ("/v2/health/live", "/v2/health/ready", "/metrics")
_PUBLIC = {*_PROBES, "/", "/docs", "/openapi.json"}
_PUBLIC_FOLDERS = ("/page/", "/samples/")


class Gate:
    """Middleware. `routes` name, in the metrics and the log, a request that is refused before it is routed."""

    def __init__(self, app: ASGIApp, engine: Engine, routes: list[APIRoute]) -> None:
        self._app, self._engine, self._routes = app, engine, routes
        self._local_only = not (engine.settings.has_api_keys or engine.settings.allow_anonymous)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, engine, path, headers = time.monotonic(), self._engine, scope["path"], dict(scope["headers"])
        given = headers.get(b"x-request-id", b"")
        request_id = given if _REQUEST_ID.fullmatch(given) else os.urandom(8).hex().encode()
        scope["colorfast.engine"], caller, status = engine, "", 0

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] += [(b"x-request-id", request_id), (b"x-content-type-options", b"nosniff")]
            await send(message)

        try:
            if self._local_only:
                check_local(headers)
            if path not in _PUBLIC and not path.startswith(_PUBLIC_FOLDERS):
                caller = engine.api_keys.value.caller(_api_key(headers))
            deadline = started + _timeout(headers, engine.settings.timeout)
            if scope["method"] != "POST":
                return await self._app(scope, receive, send_marked)
            call = scope["colorfast.call"] = engine.door.admit(caller, deadline, int(headers.get(b"content-length", 0)))
            with call, Departure(receive) as departure:
                await self._app(scope, departure.receive, send_marked)
        except Exception as error:
            if not status and not isinstance(error, ClientDisconnect):
                await _failure(error, request_id.decode())(scope, receive, send_marked)
            # Its traceback holds this frame and the upload, in a cycle if it was passed along as an item's result.
            error.__traceback__ = None
        finally:
            route = scope.get("route") or next((one for one in self._routes if one.path_regex.match(path)), None)
            _record(request_id.decode(), caller, route.path if route else "other", status or CLIENT_LEFT, started)


def _failure(error: Exception, request_id: str) -> Response:
    if isinstance(error, ColorfastError):
        return error_response(error.status, str(error))
    log.error("A request failed", exc_info=error, extra={"fields": {"request_id": request_id}})
    return error_response(500, f"the server failed; its log has the cause under the request id {request_id}")


def _api_key(headers: dict[bytes, bytes]) -> bytes:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return headers.get(b"x-api-key") or (token.strip() if scheme.lower() == b"bearer" else b"")


def _timeout(headers: dict[bytes, bytes], longest: float) -> float:
    if (asked := headers.get(b"x-request-timeout")) is None:
        return longest
    if not re.fullmatch(rb"\d*\.?\d+", asked[:20]) or len(asked) > 20 or not float(asked):
        raise InvalidInputError("X-Request-Timeout must be a number of seconds above 0")
    return min(float(asked), longest)


def _record(request_id: str, caller: str, route: str, status: int, started: float) -> None:
    seconds = round(time.monotonic() - started, 6)
    metrics.REQUESTS.labels(route, status).inc()
    metrics.REQUEST_SECONDS.labels(route).observe(seconds)
    level = logging.DEBUG if route in _PROBES and status == 200 else logging.INFO
    log_request(level, request_id=request_id, caller=caller, route=route, status=status, seconds=seconds)
