"""Running the application under uvicorn."""

import asyncio
import logging
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import orjson
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from colorfast.service.logs import configure_logging
from colorfast.service.settings import Settings

log = logging.getLogger(__name__)

MAX_HEAD_BYTES = 2**16
HEAD_SECONDS = 10

_HANDOVER = "_COLORFAST_WORKER"


class BoundedProtocol(HttpToolsProtocol):
    """uvicorn's fast parser waits for a request's headers without limit in size or in time."""

    _head_bytes: int | None = None
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._timer = self.loop.call_later(HEAD_SECONDS, transport.close)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        if self._timer:
            self._timer.cancel()
            self._timer = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        was_waiting = self._head_bytes is not None
        super().data_received(data)
        if self._head_bytes is not None:
            self._timer = self._timer or self.loop.call_later(HEAD_SECONDS, self.transport.close)
            # The piece in which a head begins may be mostly the body of the request before.
            self._head_bytes += len(data) * was_waiting
            if self._head_bytes > MAX_HEAD_BYTES:
                self.transport.close()


def serve(settings: Settings) -> None:
    configure_logging(settings.log_level)
    # uvicorn drains on SIGTERM and then raises it again, which by default would skip the clean-up below.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with tempfile.TemporaryDirectory(prefix="colorfast-") as scratch:
        app: ASGIApp | str
        if settings.workers == 1:
            app = _app(settings, Path(scratch))
        else:
            _prepare_workers(settings, Path(scratch))
            app = f"{__name__}:worker_app"
        uvicorn.run(
            app,
            factory=settings.workers > 1,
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
        )


def _app(settings: Settings, scratch: Path) -> ASGIApp:
    from colorfast.service.app import create_app
    from colorfast.service.core import Service

    service = Service(settings, scratch)
    log.info(
        "Loaded",
        extra={"fields": {"classifiers": [*service.catalog.classifiers], "generators": [*service.catalog.generators]}},
    )
    return create_app(service)


def _prepare_workers(settings: Settings, scratch: Path) -> None:
    """uvicorn would restart for ever a worker that cannot start, so one start is tried here first."""
    from colorfast.service.core import Service
    from colorfast.service.metrics import SHARED_FOLDER

    Service(settings, scratch).close()
    (scratch / "metrics").mkdir()
    os.environ[SHARED_FOLDER] = str(scratch / "metrics")
    fields = orjson.dumps([settings.model_dump(), str(scratch)], default=_plain)
    os.environ[_HANDOVER] = fields.decode()


def _plain(value: Any) -> str:
    return str(value if isinstance(value, Path) else value.get_secret_value())


def worker_app() -> ASGIApp:
    fields, scratch = orjson.loads(os.environ[_HANDOVER])
    settings = Settings(**fields)
    configure_logging(settings.log_level)
    return _app(settings, Path(scratch))
