"""Running the fronts, in one process or several."""

import gc
import importlib.util
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from colorfast.errors import InvalidInputError
from colorfast.service.http.connection import BoundedProtocol, connection_limit
from colorfast.service.logs import configure_logging
from colorfast.service.scratch import new_scratch, share_metrics, using
from colorfast.service.settings import Settings
from colorfast.service.sizing import with_workers
from colorfast.service.workers import exit_on_sigterm, supervise

log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    configure_logging(settings.log_level)
    exit_on_sigterm()
    settings = with_workers(settings)
    if settings.grpc_port:
        _check_grpc(settings.host, settings.grpc_port)
    with new_scratch() as scratch, suppress(KeyboardInterrupt):
        if settings.workers == 1:
            uvicorn.Server(_config(_app(settings, scratch), settings)).run()
        else:
            listener = _config("", settings).bind_socket()
            # Left open here, the port would take connections during the drain that no worker answers.
            supervise(partial(_work, settings, scratch, listener), settings.workers, on_stop=listener.close)


def _check_grpc(host: str, port: int) -> None:
    if not all(map(importlib.util.find_spec, ("grpc", "tritonclient"))):
        raise InvalidInputError("--grpc-port needs more packages: pip install 'colorfast[grpc]'")
    try:  # The workers share the port, as they would with another server that had it already.
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InvalidInputError(f"--grpc-port {port} cannot be used: {error.strerror}") from error


def _work(settings: Settings, scratch: Path, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    configure_logging(settings.log_level)
    with using(scratch):
        share_metrics(scratch)
        config = _config(_app(settings, scratch, on_ready), settings)
        listener.listen(config.backlog)
        uvicorn.Server(config).run([listener])


def _config(app: ASGIApp | str, settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        host=settings.host,
        port=settings.port,
        http=BoundedProtocol,
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than load balancers keep an idle connection.
        timeout_graceful_shutdown=int(settings.timeout) + 5,
    )


def _app(settings: Settings, scratch: Path, *on_ready: Callable[[], None]) -> ASGIApp:
    from colorfast.service.engine.core import Engine
    from colorfast.service.http.app import create_app

    engine = Engine(settings, scratch)
    served = {"classifiers": [*engine.catalog.classifiers], "generators": [*engine.catalog.generators]}
    log.info("Loaded", extra={"fields": served})
    app = create_app(engine)
    if settings.grpc_port:
        from colorfast.service.grpc.front import Front

        front = Front(engine, connection_limit() // 4)
        app.router.on_startup.append(front.start)
        app.router.on_shutdown.insert(0, front.stop)
    app.router.on_startup.extend(on_ready)
    # Otherwise every full collection walks all that was imported, which stalls requests for tens of milliseconds.
    gc.freeze()
    return app
