"""Logs as one JSON object a line."""

import logging
import sys
import threading
import warnings

import orjson


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": record.created, "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return orjson.dumps(line | getattr(record, "fields", {})).decode()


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
