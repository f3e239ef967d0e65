"""The server under ten times its capacity, and with Redis frozen, killed, flushed and full.

    python -m benchmarks.faults

It needs the dev extra, redis-server, wrk and an idle machine. The exit status is 1 if a promise is not kept.
"""

import argparse
import asyncio
import base64
import json
import resource
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import orjson
import uvloop

from benchmarks.load import cpu_seconds
from benchmarks.load import load as wrk
from colorfast import Classifier
from tests.service.rig import IMAGES, Redis, metric, resident_mib
from tests.support import DIGITS, Server, wait_until

OVERLOAD = 10
# With one image a request, the machine that runs the server could not also offer ten times its capacity.
IMAGES_A_REQUEST = 50
FLAT_MIB = 20
USEFUL_SHARE = 0.75
"""Of capacity, under overload. Both count answers for each CPU second of the server, not by the clock."""

Finding = tuple[str, bool]
"""A line of the report, and whether it is as promised."""


class Load:
    """Requests that differ in their images' order, so that an answer meant for another is seen to be wrong."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session, self._sent = session, 0
        self.outcomes: Counter[str] = Counter()
        self.waits: list[float] = []
        texts = [base64.b64encode(image).decode() for image in IMAGES]
        answers = [answer.to_dict() for answer in Classifier().classify_many(IMAGES)]
        self._cases = [
            (
                json.dumps({"images": (texts[start:] + texts)[:IMAGES_A_REQUEST]}).encode(),
                (answers[start:] + answers)[:IMAGES_A_REQUEST],
            )
            for start in range(len(IMAGES))
        ]

    async def send(self) -> None:
        self._sent += 1
        body, expected = self._cases[self._sent % len(self._cases)]
        started = time.monotonic()
        try:
            async with self._session.post("/classify", data=body) as response:
                answer = orjson.loads(await response.read())
        except (aiohttp.ClientError, TimeoutError) as error:
            self.outcomes[type(error).__name__] += 1
            return
        if response.status == 200:
            self.waits.append(time.monotonic() - started)
            self.outcomes["right" if answer["results"] == expected else "wrong"] += 1
        else:
            polite = response.status in (429, 503) and "retry-after" in response.headers
            self.outcomes["refused" if polite else str(response.status)] += 1

    async def capacity(self, pid: int, seconds: float) -> tuple[float, float]:
        """Requests a second, and for each CPU second of the server, from clients that each wait for their answer."""
        started, used = time.monotonic(), cpu_seconds(pid)

        async def client() -> None:
            while time.monotonic() < started + seconds:
                await self.send()

        await asyncio.gather(*(client() for _ in range(8)))
        answered = self.outcomes.pop("right")
        self.waits.clear()
        return answered / (time.monotonic() - started), answered / (cpu_seconds(pid) - used)

    async def offer(self, rate: float, seconds: float) -> float:
        """On a schedule, whatever the server does. Gives the time that the sending took."""
        started = time.monotonic()
        async with asyncio.TaskGroup() as requests:
            for number in range(round(rate * seconds)):
                await asyncio.sleep(max(started + number / rate - time.monotonic(), 0))
                requests.create_task(self.send())
            return time.monotonic() - started


async def overload(server: Server, seconds: float) -> list[Finding]:
    memory: list[float] = []
    probes: list[tuple[bool, float]] = []
    async with aiohttp.ClientSession(server.url, connector=aiohttp.TCPConnector(limit=0)) as session:
        load = Load(session)
        capacity, per_cpu_second = await load.capacity(server.process.pid, min(seconds, 5))
        used = cpu_seconds(server.process.pid)
        offering = asyncio.create_task(load.offer(OVERLOAD * capacity, seconds))
        while not offering.done():
            for probe in ("live", "ready"):
                asked = time.monotonic()
                async with session.get(f"/v2/health/{probe}") as response:
                    probes.append((response.ok, time.monotonic() - asked))
            memory.append(resident_mib(server))
            await asyncio.wait([offering], timeout=0.25)
    elapsed, outcomes = offering.result(), load.outcomes
    times = outcomes.total() / elapsed / capacity
    useful = outcomes["right"] / (cpu_seconds(server.process.pid) - used) / per_cpu_second
    quarter = len(memory) // 4
    early, late = max(memory[: 2 * quarter]), max(memory[-quarter:])
    slowest = max(wait for _, wait in probes)
    return [
        (f"capacity: {capacity:.0f} requests of {IMAGES_A_REQUEST} images a second", True),
        (f"offered: {times:.1f} times that for {elapsed:.0f} s", times > 0.9 * OVERLOAD),
        (f"outcomes: {dict(outcomes)}", set(outcomes) == {"right", "refused"}),
        (f"answered: {useful:.0%} of capacity, for each CPU second of the server", useful >= USEFUL_SHARE),
        (f"wait for an answer: median {statistics.median(load.waits):.2f} s, longest {max(load.waits):.2f} s", True),
        (f"probes: {len(probes)}, the slowest in {slowest:.2f} s", all(ok for ok, _ in probes) and slowest < 5),
        (f"memory: at most {early:.0f} MiB in the first half, {late:.0f} in the last quarter", late < early + FLAT_MIB),
    ]


def throughput(server: Server, seconds: int) -> tuple[float, bool]:
    """Requests a second of one image each, and whether all succeeded."""
    result = wrk(f"{server.url}/classify", sorted(DIGITS.glob("*/*.png")), "image/png", 64, seconds)
    return result.rate, not result.errors


def redis_faults(folder: Path, seconds: int) -> Iterator[Finding]:
    """With no memory cache, so that every batch meets the fault. Each is compared with a healthy run just before."""
    with Redis(folder) as store, Server(folder, "mnist", "--redis", store.url, "--cache-mib", 0) as server:
        for fault in ("frozen", "killed", "flushed", "full"):
            wait_until(lambda: metric(server, "redis_up"))
            healthy, _ = throughput(server, seconds)
            with getattr(store, fault)():
                rate, succeeded = throughput(server, seconds)
            failures = "none" if succeeded else "some"
            line = f"Redis {fault}: {rate:.0f} requests a second, {rate / healthy:.0%} of healthy; {failures} failed"
            yield line, succeeded and rate > healthy / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--overload-seconds", type=int, default=60)
    parser.add_argument("--redis-seconds", type=int, default=8, help="0 leaves the Redis faults out")
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder:
        with Server(Path(folder), "mnist") as server:
            findings = uvloop.run(overload(server, options.overload_seconds))
        if options.redis_seconds:
            findings += redis_faults(Path(folder), options.redis_seconds)
    for line, kept in findings:
        print(line if kept else f"{line}  <- NOT AS PROMISED")
    sys.exit(not all(kept for _, kept in findings))


if __name__ == "__main__":
    main()
