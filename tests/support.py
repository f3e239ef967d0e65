"""A real server process, and small things that many tests need."""

import io
import os
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict

import httpx
import typer
from typer.testing import CliRunner

from colorfast.bundle.storage import BUILT_IN

SAMPLES = BUILT_IN / "samples"
DIGITS = SAMPLES / "digits"
SEVEN = DIGITS / "7" / "0.png"
COMMAND = [sys.executable, "-m", "colorfast"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up after {seconds} s"
        time.sleep(0.05)
    return result


def encoded(picture, file_format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, file_format, **options)
    return file.getvalue()


def environment(**variables):
    """With one worker, which starts sooner and is the process that a test watches."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("COLORFAST_")}
    return inherited | {"COLORFAST_WORKERS": "1"} | variables


def run(*arguments, **variables):
    """The command line, to its end."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(**variables), timeout=600)


def invoke(command, *arguments):
    """One command, in this process. Its errors are raised."""
    app = typer.Typer()
    app.command()(command)
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


class _PoolForEachThread(httpx.BaseTransport):
    """A shared pool can close a connection that another thread has just taken."""

    def __init__(self):
        self._pools = defaultdict(lambda: httpx.HTTPTransport(verify=False))

    def handle_request(self, request):
        return self._pools[threading.get_ident()].handle_request(request)

    def close(self):
        for pool in self._pools.values():
            pool.close()


class Server:
    """`colorfast serve ARGUMENTS` with `variables` in its environment, running in `folder` inside a `with`."""

    def __init__(self, folder, *arguments, **variables):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = folder / f"server-{self.port}.log"
        command = [*COMMAND, "serve", "--port", str(self.port), *map(str, arguments)]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(command, cwd=folder, env=environment(**variables), stdout=log, stderr=log)
        self.client = httpx.Client(base_url=self.url, timeout=60, trust_env=False, transport=_PoolForEachThread())
        self.get, self.post = self.client.get, self.client.post

    @property
    def log(self):
        return self._log.read_text()

    def _ready(self):
        assert self.process.poll() is None, self.log
        try:
            return self.get("/v2/health/ready").status_code == 200
        except httpx.TransportError:
            return False

    def __enter__(self):
        try:
            wait_until(self._ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()
