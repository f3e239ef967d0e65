"""Logs as one JSON object a line."""

import asyncio
import logging
import sys
import threading
import time
import warnings
from typing import Any

import orjson

_log = logging.getLogger(__name__)
_pending: list[str] = []


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        return _line(record.levelno, record.getMessage(), fields | getattr(record, "fields", {}))


def _line(level: int, message: str, fields: dict[str, Any]) -> str:
    name = logging.getLevelName(level).lower()
    return orjson.dumps({"time": time.time(), "level": name, "message": message, **fields}).decode()


def log_request(level: int, **fields: Any) -> None:
    """Written together at the end of the event loop's turn: a record and a write each cost a tenth of a request."""
    if _log.isEnabledFor(level):
        if not _pending:
            asyncio.get_running_loop().call_soon(_flush)
        _pending.append(_line(level, "request", fields) + "\n")


def _flush() -> None:
    text = "".join(_pending)
    _pending.clear()
    sys.stderr.write(text)


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    # Pillow's warnings quote uploaded files' metadata, and Python remembers every distinct warning for good.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logging.captureWarnings(True)
    threading.excepthook = lambda died: logging.error("A thread died", exc_info=died.exc_value)
    for name in ("colorfast", "uvicorn"):
        logging.getLogger(name).setLevel(level.upper())
    for name in ("PIL", "python_multipart"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
