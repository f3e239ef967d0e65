"""Whatever is added to the application also applies to a route that has a shortcut."""

import asyncio
from typing import Annotated

import httpx
import pytest
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from starlette.middleware.trustedhost import TrustedHostMiddleware

from colorfast.service.http.shortcut import add_shortcut


def refuse():
    raise HTTPException(418)


async def plain(request: Request):
    if "fail" in request.query_params:
        raise LookupError
    return Response("routed" if "route" in request.scope else "short")


async def injected(request: Request, _: Annotated[None, Depends(refuse)]):
    return Response()


async def with_an_option(request: Request, count: int):
    return Response()


def application(endpoint=plain, place=None):
    def at(here):
        return {"dependencies": [Depends(refuse)]} if here == place else {}

    app, router = FastAPI(**at("application")), APIRouter(**at("router"))
    router.post("/busy", **at("route"))(endpoint)
    app.include_router(router, **at("inclusion"))
    add_shortcut(app, "/busy")
    return app


def ask(app, method="POST", query=""):
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app))
    return asyncio.run(client.request(method, f"http://localhost/busy?{query}"))


def test_only_a_post_takes_it():
    assert (ask(application()).text, ask(application(), "GET").status_code) == ("short", 405)


@pytest.mark.parametrize("place", ["application", "inclusion", "router", "route"])
def test_no_dependency_is_missed(place):
    assert ask(application(place=place)).status_code == 418


def test_no_parameter_is_missed():
    assert [ask(application(endpoint)).status_code for endpoint in (injected, with_an_option)] == [418, 422]


def test_no_middleware_or_exception_handler_is_missed():
    guarded, handled = application(), application()
    guarded.add_middleware(TrustedHostMiddleware, ["elsewhere"])
    handled.add_exception_handler(LookupError, lambda *_: Response(status_code=418))
    assert (ask(guarded).status_code, ask(handled, query="fail").status_code) == (400, 418)
