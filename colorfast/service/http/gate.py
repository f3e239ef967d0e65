"""What happens to every request before and after its route: id, access, admission, errors, metrics and the log."""

import time

from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from colorfast.service import fronts
from colorfast.service.engine.core import Engine
from colorfast.service.http.departure import Departure
from colorfast.service.http.origins import check_local
from colorfast.service.http.responses import error_response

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
        request_id = fronts.request_id_of(headers)
        scope["colorfast.engine"], caller, status = engine, "", 0

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] += [(b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")]
            await send(message)

        try:
            if self._local_only:
                check_local(headers)
            if path not in _PUBLIC and not path.startswith(_PUBLIC_FOLDERS):
                caller = engine.api_keys.value.caller(fronts.api_key_of(headers))
            deadline = started + fronts.timeout_of(headers, engine.settings.timeout)
            if scope["method"] != "POST":
                return await self._app(scope, receive, send_marked)
            call = scope["colorfast.call"] = engine.door.admit(caller, deadline, int(headers.get(b"content-length", 0)))
            with call, Departure(receive) as departure:
                await self._app(scope, departure.receive, send_marked)
        except Exception as error:
            if not status and not isinstance(error, ClientDisconnect):
                await error_response(*fronts.failure(error, request_id))(scope, receive, send_marked)
            # Its traceback holds this frame and the upload, in a cycle if it was passed along as an item's result.
            error.__traceback__ = None
        finally:
            route = scope.get("route") or next((one for one in self._routes if one.path_regex.match(path)), None)
            name = route.path if route else "other"
            fronts.record(request_id, caller, name, status or fronts.CLIENT_LEFT, started, name in _PROBES)
