"""The processes and the traffic that the service's tests and the fault benchmark are made of."""

import itertools
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families
from redis.backoff import NoBackoff
from redis.retry import Retry

from colorfast import Classifier
from colorfast.bundle.draft import Draft
from colorfast.reference_index.statistics import StatisticsFile, write_statistics
from tests.support import DIGITS, Server, free_port, wait_until

ROOT = Path(__file__).parents[2]
IMAGES = [file.read_bytes() for file in sorted(DIGITS.glob("*/*.png"))]
MEASURED = {"measurements": [0.0, 1.0, 0.9], "operator": {"kind": "mask", "indices": [0, 406, 434]}}


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def output_of(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def instruction(device, name):
    """The last of that name in a Dockerfile."""
    text = (ROOT / f"docker/Dockerfile.{device}").read_text().replace("\\\n", "")
    return re.findall(rf"^{name} (.*)", text, re.MULTILINE)[-1]


def image_variables(device):
    settings = (setting.split("=") for setting in shlex.split(instruction(device, "ENV")))
    return {name: value for name, value in settings if name.startswith("COLORFAST_")}


def variant(classifier, out, **changes):
    """A copy of a classifier's bundle with those changes to its spec."""
    draft = Draft(out, {})
    shutil.copytree(classifier.bundle.path, draft.folder, dirs_exist_ok=True)
    draft.seal("classifier", classifier.spec.model_copy(update=changes), {})
    return Classifier(draft.publish())


def enlarged(classifier, out, size, copies=1):
    """The bundle with `size` bytes of statistics: each reference `copies` times, its row padded with noise."""
    draft, random = Draft(out, {}), np.random.default_rng(0)
    shutil.copytree(classifier.bundle.path, draft.folder, dirs_exist_ok=True)
    rows = np.tile(StatisticsFile(classifier.bundle).rows, (copies, 1))
    padding = random.random(size // 4 // len(rows) - rows.shape[1], np.float32)
    padded = (np.concatenate([row, padding]) for row in rows)
    write_statistics(draft.folder, padded, len(rows), rows.shape[1] + len(padding))
    if copies > 1:
        keys, cells = (np.load(draft.folder / f"index-{name}.npy") for name in ("keys", "cells"))
        keys = np.tile(keys, (copies, 1))
        np.save(draft.folder / "index-keys.npy", keys + random.normal(0, keys.std() / 10, keys.shape).astype("<f4"))
        np.save(draft.folder / "index-cells.npy", np.tile(cells, copies))
    draft.seal("classifier", classifier.spec, {})
    return draft.publish()


@contextmanager
def limited(server, resource, limit):
    process = psutil.Process(server.process.pid)
    before = process.rlimit(resource)
    process.rlimit(resource, (limit, before[1]))
    try:
        yield
    finally:
        process.rlimit(resource, before)


def metric(server, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(server.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == f"colorfast_{name}")
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def log_lines(server):
    return [json.loads(line) for line in server.log.split("\n")[:-1]]


def resident_mib(server):
    return psutil.Process(server.process.pid).memory_info().rss / 2**20


def peak_mib(server):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


def refuses_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def connect(server, data=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(data)
    return connection


def head(length, *headers, path="/classify"):
    return "\r\n".join(
        [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *headers, "", ""]
    ).encode()


def response_on(connection):
    """The status, the headers and the JSON of the next answer on a bare socket."""
    with connection.makefile("rb") as file:
        status = int(file.readline().split()[1])
        headers = dict(line.decode().strip().split(": ", 1) for line in iter(file.readline, b"\r\n"))
        return status, headers, json.loads(file.read(int(headers["content-length"])))


class Redis:
    """A redis-server on a free port, with a password. It can be started again after `kill`."""

    PASSWORD = "the-redis-password"

    def __init__(self, folder, *arguments):
        self.port = free_port()
        self.url = f"redis://:{self.PASSWORD}@127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, retry=Retry(NoBackoff(), 0))
        local = ["--port", str(self.port), "--bind", "127.0.0.1", "--dir", str(folder), "--save", ""]
        self._command = [program("redis-server"), *(arguments or ["--requirepass", self.PASSWORD]), *local]

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_until(lambda: not refuses_connections(self.port))

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def killed(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def flushed(self):
        """Again and again, since one flush is refilled at once."""
        with repeating(lambda _: (self.client.flushall(), time.sleep(0.05))):
            yield

    @contextmanager
    def full(self):
        self.client.config_set("maxmemory", 1)
        self.client.flushall()
        try:
            yield
        finally:
            self.client.config_set("maxmemory", 0)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()


class FaultyServer(Server):
    """A server with the switches of faults/sitecustomize.py: `hold`, `slow` and `die`."""

    def __init__(self, folder, *arguments, **variables):
        self.switches = folder
        faults = os.pathsep.join([str(Path(__file__).with_name("faults")), os.environ.get("PYTHONPATH", str(ROOT))])
        super().__init__(folder, *arguments, PYTHONPATH=faults, FAULT_SWITCHES=str(folder), **variables)

    def _recorded(self, name):
        with suppress(FileNotFoundError):
            return list(map(int, (self.switches / name).read_text().split()))
        return []

    @property
    def batches(self):
        """The size of each batch that has begun."""
        return self._recorded("batches")

    @property
    def preparations(self):
        """The length of each operator that has been decomposed."""
        return self._recorded("preparations")

    @contextmanager
    def switched(self, name):
        (self.switches / name).touch()
        try:
            yield
        finally:
            (self.switches / name).unlink()

    @contextmanager
    def stalled(self, *headers):
        """The one engine thread is busy with a request, so that all others wait in the queue."""
        before = len(self.batches)
        with connect(self) as connection:
            with self.switched("hold"):
                connection.sendall(head(len(IMAGES[0]), *headers) + IMAGES[0])
                wait_until(lambda: len(self.batches) > before)
                yield
            assert response_on(connection)[0] == 200


@contextmanager
def repeating(action, threads=1, seconds=300):
    """Calls `action` with 0, 1, 2... until the block ends. An exception in it is raised then."""
    stop, numbers, end = threading.Event(), itertools.count(), time.monotonic() + seconds

    def repeat():
        while not stop.is_set() and time.monotonic() < end:
            action(next(numbers))

    with ThreadPoolExecutor(threads) as pool:
        running = [pool.submit(repeat) for _ in range(threads)]
        try:
            yield
        finally:
            stop.set()
        for future in running:
            future.result()


class Traffic:
    """Counts the statuses of requests for each sample in turn, and checks each answer against `versions`."""

    def __init__(self, server, *versions, headers=None):
        self.statuses, self.bundles = Counter(), Counter()
        self._server, self._versions, self._headers = server, versions, headers

    def send(self, number):
        number %= len(IMAGES)
        response = self._server.post("/classify", content=IMAGES[number], headers=self._headers)
        if response.status_code == 200:
            assert response.json() in [answers[number] for answers in self._versions]
            self.bundles[response.json()["bundle"]] += 1
        else:
            assert response.headers.get("retry-after", "").isdigit(), response.text
        self.statuses[response.status_code] += 1

    def wait_for(self, count, status=200):
        """That many more."""
        target = self.statuses[status] + count
        wait_until(lambda: self.statuses[status] >= target)


def loaded_workers(server):
    return sum(line["message"] == "Application startup complete." for line in log_lines(server))


def worker_processes(server):
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if "--multiprocessing-fork" in child.cmdline()]


@contextmanager
def only(worker, server):
    """The other workers are suspended, so this one takes every new connection."""
    others = [other for other in worker_processes(server) if other != worker]
    for other in others:
        other.suspend()
    try:
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client:
            yield client
    finally:
        for other in others:
            other.resume()
