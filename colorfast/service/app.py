"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from colorfast.errors import ColorfastError
from colorfast.service import classify, inference_protocol, page, reconstruct, status
from colorfast.service.call import Call
from colorfast.service.core import Service
from colorfast.service.gate import Endpoint, Gate, failure_response
from colorfast.service.responses import error_response


def create_app(service: Service) -> Gate:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        service.close()

    app = FastAPI(
        title="colorfast",
        summary="Image classification that adversarial inputs cannot steer, and reconstruction from measurements.",
        version=version("colorfast"),
        lifespan=lifespan,
        redoc_url=None,
        exception_handlers={HTTPException: _http_error, ColorfastError: _failure, Exception: _failure},
    )
    shortcuts: dict[str, Endpoint] = {}
    if service.settings.only != "reconstruct":
        app.include_router(classify.router)
        app.include_router(inference_protocol.router)
        shortcuts["/classify"] = classify.classify
    if service.settings.only != "classify":
        app.include_router(reconstruct.router)
        shortcuts["/reconstruct"] = reconstruct.reconstruct
    app.include_router(status.router)
    if service.settings.web_page:
        page.add_page(app)
    if service.settings.api_keys or service.settings.api_keys_file:
        document: dict[str, Any] = app.openapi()
        document["components"]["securitySchemes"] = {"apiKey": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"apiKey": []}]
    return Gate(app, service, shortcuts)


async def _http_error(_: Request, error: HTTPException) -> Response:
    return error_response(error.status_code, f"{error.detail.lower()}; /docs lists the routes", error.headers)


async def _failure(request: Request, error: Exception) -> Response:
    return failure_response(error, Call.of(request))
