"""Running the application under uvicorn."""

import gc
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from colorfast.service.http.connection import BoundedProtocol
from colorfast.service.logs import configure_logging
from colorfast.service.scratch import new_scratch, share_metrics, using
from colorfast.service.settings import Settings
from colorfast.service.workers import exit_on_sigterm, supervise

log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    configure_logging(settings.log_level)
    exit_on_sigterm()
    with new_scratch() as scratch, suppress(KeyboardInterrupt):
        if settings.workers == 1:
            uvicorn.Server(_config(_app(settings, scratch), settings)).run()
        else:
            listener = _config("", settings).bind_socket()
            # Left open here, the port would take connections during the drain that no worker answers.
            supervise(partial(_work, settings, scratch, listener), settings.workers, on_stop=listener.close)


def _work(settings: Settings, scratch: Path, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    configure_logging(settings.log_level)
    with using(scratch):
        share_metrics(scratch)
        config = _config(_app(settings, scratch), settings)
        listener.listen(config.backlog)
        on_ready()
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


def _app(settings: Settings, scratch: Path) -> ASGIApp:
    from colorfast.service.engine.core import Engine
    from colorfast.service.http.app import create_app

    engine = Engine(settings, scratch)
    served = {"classifiers": [*engine.catalog.classifiers], "generators": [*engine.catalog.generators]}
    log.info("Loaded", extra={"fields": served})
    app = create_app(engine)
    # Otherwise every full collection walks all that was imported, which stalls requests for tens of milliseconds.
    gc.freeze()
    return app
