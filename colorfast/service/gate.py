"""What happens to every request before and after its route: id, key, deadline, errors, metrics and the log."""

import logging
import os
import re
import time
from collections.abc import Awaitable, Callable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from colorfast.errors import ColorfastError, InvalidInputError
from colorfast.service import metrics
from colorfast.service.call import Call
from colorfast.service.core import Service
from colorfast.service.logs import log_request
from colorfast.service.responses import error_response

log = logging.getLogger(__name__)

Endpoint = Callable[[Request], Awaitable[Response]]

CLIENT_LEFT = 499

_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_PROBES = ("/v2/health/live", "/v2/health/ready", "/metrics")
_PUBLIC = {*_PROBES, "/", "/docs", "/openapi.json"}
_PUBLIC_FOLDERS = ("/page/", "/samples/")


class Gate:
    """`shortcuts` are POST routes of `app` that are called directly: its middleware costs as much as a small model."""

    def __init__(self, app: ASGIApp, service: Service, shortcuts: dict[str, Endpoint]) -> None:
        self._app, self._service, self._shortcuts = app, service, shortcuts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, service, path, headers = time.monotonic(), self._service, scope["path"], dict(scope["headers"])
        given = headers.get(b"x-request-id", b"")
        request_id = given if _REQUEST_ID.fullmatch(given) else os.urandom(8).hex().encode()
        call = Call(request_id.decode(), headers, scope["query_string"], receive, service.budget, started)
        scope["colorfast.service"], scope["colorfast.call"] = service, call
        status = 0

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] += [(b"x-request-id", request_id), (b"x-content-type-options", b"nosniff")]
            await send(message)

        shortcut = self._shortcuts.get(path) if scope["method"] == "POST" else None
        try:
            if path not in _PUBLIC and not path.startswith(_PUBLIC_FOLDERS):
                call.caller = service.keys.value.caller(headers)
            call.deadline += _timeout(headers, service.settings.timeout)
            handler = await shortcut(Request(scope)) if shortcut else self._app
            await handler(scope, receive, send_marked)
        except ClientDisconnect:
            status = CLIENT_LEFT
        except Exception as error:
            if not status:
                await failure_response(error, call)(scope, receive, send_marked)
            # Its traceback holds this frame and the upload, in a cycle if it was passed along as an item's result.
            error.__traceback__ = None
        finally:
            call.release()
            route = path if shortcut else getattr(scope.get("route"), "path", "other") or "other"
            _record(call, route, status or CLIENT_LEFT, time.monotonic() - started)


def failure_response(error: Exception, call: Call) -> Response:
    if isinstance(error, ColorfastError):
        return error_response(error.status, str(error))
    log.error("A request failed", exc_info=error, extra={"fields": {"request_id": call.id}})
    return error_response(500, f"the server failed; its log has the cause under the request id {call.id}")


def _timeout(headers: dict[bytes, bytes], longest: float) -> float:
    if (asked := headers.get(b"x-request-timeout")) is None:
        return longest
    if not re.fullmatch(rb"\d*\.?\d+", asked[:20]) or len(asked) > 20 or not float(asked):
        raise InvalidInputError("X-Request-Timeout must be a number of seconds above 0")
    return min(float(asked), longest)


def _record(call: Call, route: str, status: int, seconds: float) -> None:
    metrics.REQUESTS.labels(route, status).inc()
    metrics.REQUEST_SECONDS.labels(route).observe(seconds)
    level = logging.DEBUG if route in _PROBES and status == 200 else logging.INFO
    fields = {
        "request_id": call.id,
        "caller": call.caller,
        "route": route,
        "status": status,
        "seconds": round(seconds, 6),
    }
    log_request(level, fields)
