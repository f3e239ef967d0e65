"""Starting a server and loading it with wrk."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from tests.support import free_port, wait_until

_SCRIPT = """
local requests, at = {}, 0
function init(arguments)
  for i = 2, #arguments do
    local file = io.open(arguments[i], "rb")
    requests[i - 1] = wrk.format("POST", nil, {["Content-Type"] = arguments[1]}, file:read("*a"))
    file:close()
  end
end
function request()
  at = at % #requests + 1
  return requests[at]
end
function done(summary, latency)
  local errors = summary.errors
  local answered = summary.requests - errors.status
  io.write(string.format("\\n[%f, %f, %f, %d]", answered / summary.duration * 1e6, latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3, errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
"""


@dataclass(frozen=True)
class Result:
    rate: float
    median_ms: float
    p99_ms: float
    errors: int


def load(url: str, bodies: list[Path], media_type: str, connections: int, seconds: int) -> Result:
    """Each body in turn. wrk is written in C, and takes a few percent of a core at these rates."""
    if not shutil.which("wrk"):
        sys.exit("The benchmarks need wrk: apt-get install wrk")
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(_SCRIPT)
        script.flush()
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout=60", f"-s{script.name}", url, "--"]
        output = subprocess.check_output([*command, media_type, *map(str, bodies)], text=True)
    return Result(*json.loads(output.splitlines()[-1]))


@contextmanager
def running(arguments: list[str], body: bytes, media_type: str, **variables: str) -> Iterator[tuple[str, int]]:
    """`python -m ARGUMENTS --port PORT`, once its /classify answers. Gives its address and process id."""
    port = free_port()
    url, command = f"http://127.0.0.1:{port}", [sys.executable, "-m", *arguments, "--port", str(port)]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log, start_new_session=True)

        def answers() -> bool:
            if process.poll() is not None:
                log.seek(0)
                sys.exit(f"{' '.join(command)} stopped:\n{log.read()[-2000:]}")
            with suppress(httpx.TransportError):
                headers = {"content-type": media_type}
                return httpx.post(f"{url}/classify", content=body, headers=headers, timeout=30).is_success
            return False

        try:
            wait_until(answers, 180)
            # The first worker to answer may not be the last to load.
            family = psutil.Process(process.pid).children(recursive=True)
            wait_until(lambda: all(child.status() != psutil.STATUS_RUNNING for child in family), 180)
            yield url, process.pid
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def memory_mb(pid: int) -> float:
    """Of a process and its children, with shared pages counted once."""
    root = psutil.Process(pid)
    return sum(process.memory_full_info().pss for process in (root, *root.children(recursive=True))) / 1e6


def cpu_seconds(pid: int) -> float:
    """Of one process, in user and system time. Unlike the clock, it leaves out what the load generator takes."""
    return sum(psutil.Process(pid).cpu_times()[:2])
