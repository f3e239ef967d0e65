"""A quicker dispatch for the busiest route. `python -m benchmarks.shortcut` measures what it gains."""

import inspect

from fastapi import FastAPI, Request
from fastapi.routing import iter_route_contexts
from starlette.types import Receive, Scope, Send


def add_shortcut(app: FastAPI, path: str) -> None:
    """It lies inside all middleware and exception handlers, and is left out if FastAPI has anything to inject."""
    route = next(route for route in iter_route_contexts(app.routes) if route.path == path)
    endpoint, routed = route.dependant.call, app.router.middleware_stack

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != path or scope.get("method") != "POST":
            return await routed(scope, receive, send)
        await (await endpoint(Request(scope, receive)))(scope, receive, send)

    if not route.dependant.dependencies and list(inspect.signature(endpoint).parameters) == ["request"]:
        app.router.middleware_stack = dispatch
