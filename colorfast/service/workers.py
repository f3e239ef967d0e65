"""Worker processes that are replaced when they die, and that do not outlive their supervisor."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from colorfast.errors import ColorfastError

log = logging.getLogger(__name__)

Work = Callable[[Callable[[], None]], None]
"""It calls its argument once it is ready to serve."""


def exit_on_sigterm() -> None:
    """By default the signal would skip all clean-up. uvicorn raises it again once it has drained."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def supervise(work: Work, count: int, on_stop: Callable[[], None]) -> None:
    """A worker that ends before it is ready stops them all, since its replacement would do the same."""
    context = multiprocessing.get_context("spawn")
    workers: dict[Any, tuple[BaseProcess, Connection]] = {}
    try:
        while True:
            while len(workers) < count:
                reports, report = context.Pipe(duplex=False)
                with report:
                    (started := context.Process(target=_run, args=(work, report))).start()
                    workers[started.sentinel] = started, reports
            for sentinel in wait(workers):
                _examine(*workers.pop(sentinel))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        on_stop()
        for worker, _ in workers.values():
            worker.terminate()
        for worker, _ in workers.values():
            worker.join()


def _examine(worker: BaseProcess, reports: Connection) -> None:
    worker.join()
    problem = f"it ended with status {worker.exitcode}"
    with reports, suppress(EOFError):
        problem = reports.recv()
    if problem:
        raise ColorfastError(f"a worker could not start, so the server stops: {problem}")
    log.warning("Worker %s ended with status %s, and is replaced", worker.pid, worker.exitcode)


def _run(work: Work, report: Connection) -> None:
    exit_on_sigterm()
    threading.Thread(target=_end_with_supervisor, name="supervisor", daemon=True).start()
    with suppress(KeyboardInterrupt, BrokenPipeError):
        try:
            work(lambda: report.send(None))
        except (ColorfastError, OSError) as error:
            report.send(str(error))
            raise SystemExit(1) from error


def _end_with_supervisor() -> None:
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os.kill(os.getpid(), signal.SIGTERM)
