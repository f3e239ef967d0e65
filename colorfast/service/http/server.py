"""Running the application under uvicorn."""

import gc
import logging
import os
import signal
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from colorfast.service.http.connection import BoundedProtocol
from colorfast.service.logs import configure_logging
from colorfast.service.settings import Settings

log = logging.getLogger(__name__)


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        """Left open here, the port would take connections during the drain that no worker answers."""
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def serve(settings: Settings) -> None:
    configure_logging(settings.log_level)
    # uvicorn drains on SIGTERM and then raises it again, which by default would skip the clean-up below.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with tempfile.TemporaryDirectory(prefix="colorfast-") as scratch:
        if settings.workers > 1:
            _prepare_workers(settings, Path(scratch))
        config = uvicorn.Config(
            partial(_app, settings, Path(scratch)),
            factory=True,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            http=BoundedProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # Longer than load balancers keep an idle connection.
            timeout_graceful_shutdown=int(settings.timeout) + 5,
            timeout_worker_healthcheck=60,  # On a busy machine a worker's imports outlast the default.
        )
        with suppress(KeyboardInterrupt):
            if settings.workers == 1:
                uvicorn.Server(config).run()
            else:
                _Supervisor(config, [config.bind_socket()]).run()


def _app(settings: Settings, scratch: Path) -> ASGIApp:
    from colorfast.service.engine.core import Engine
    from colorfast.service.http.app import create_app

    configure_logging(settings.log_level)
    engine = Engine(settings, scratch)
    served = {"classifiers": [*engine.catalog.classifiers], "generators": [*engine.catalog.generators]}
    log.info("Loaded", extra={"fields": served})
    app = create_app(engine)
    # Otherwise every full collection walks all that was imported, which stalls requests for tens of milliseconds.
    gc.freeze()
    return app


def _prepare_workers(settings: Settings, scratch: Path) -> None:
    """uvicorn would restart for ever a worker that cannot start, so one start is tried here first."""
    from colorfast.service.engine.core import Engine
    from colorfast.service.engine.metrics import SHARED_FOLDER

    Engine(settings, scratch).close()
    (scratch / "metrics").mkdir()
    os.environ[SHARED_FOLDER] = str(scratch / "metrics")
