"""The ASGI application."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from colorfast.service.engine.core import Engine
from colorfast.service.http import classify, inference_protocol, page, reconstruct, status
from colorfast.service.http.gate import Gate
from colorfast.service.http.responses import error_response
from colorfast.service.http.shortcut import add_shortcut


def create_app(engine: Engine) -> FastAPI:
    app = FastAPIOffline(
        title="colorfast",
        summary="Image classification that adversarial inputs cannot steer, and reconstruction from measurements.",
        version=version("colorfast"),
        on_shutdown=[engine.close],
        redoc_url=None,
        static_url="/page/docs",  # The files of /docs, which need no API key there.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={HTTPException: _http_error},
    )
    settings = engine.settings
    routers = [classify.router, inference_protocol.router] if settings.only != "reconstruct" else []
    routers += [page.previews] if routers and settings.web_page else []
    routers += [reconstruct.router, status.router] if settings.only != "classify" else [status.router]
    for router in routers:
        app.include_router(router)
    app.add_middleware(Gate, engine, [one for router in routers for one in router.routes if isinstance(one, APIRoute)])
    if classify.router in routers:
        add_shortcut(app, "/classify")
    if settings.web_page:
        page.add_page(app)
    if settings.has_api_keys:
        document: dict[str, Any] = app.openapi()
        document["components"]["securitySchemes"] = {"apiKey": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"apiKey": []}]
    return app


async def _http_error(_: Request, error: HTTPException) -> Response:
    return error_response(error.status_code, f"{error.detail.lower()}; /docs lists the routes", error.headers)
