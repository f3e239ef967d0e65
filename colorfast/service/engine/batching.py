"""Dynamic batching on worker threads, fair between callers."""

import asyncio
import math
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from colorfast.errors import ColorfastError
from colorfast.service.engine import metrics
from colorfast.service.engine.call import LATE, Call
from colorfast.service.engine.errors import UnavailableError


@dataclass(frozen=True)
class Task:
    """Items may share a batch when their tasks have the same `identity`."""

    identity: Hashable
    run: Callable[[list[Any]], Sequence[Any]]
    batch_size: int
    stage: str


@dataclass(slots=True)
class _Job:
    task: Task
    future: asyncio.Future[list[Any]]
    results: list[Any]
    missing: int
    queued: float


_Item = tuple[_Job, int, Any]


@dataclass
class _Lane:
    """One caller's items."""

    queues: OrderedDict[Hashable, deque[_Item]] = field(default_factory=OrderedDict)
    size: int = 0
    pace: float = 0.0
    """Seconds an item, over the last stretch in which the lane was never empty."""
    stretch_began: float = field(default_factory=time.monotonic)
    taken_in_stretch: int = 0


class Batcher:
    """Free workers share what is waiting and never wait for more, so batches form only under load.

    Callers take turns, and each has a queue of its own, so one's flood does not hold up another's requests.
    """

    def __init__(self, name: str, workers: int, stretch: float, spares: int = 0) -> None:
        """`stretch` is the time over which a queue's pace is measured.

        `spares` are more workers, for cores that are another process's. They work only while over a batch is waiting.
        """
        self._stretch = stretch
        self._lanes: OrderedDict[str, _Lane] = OrderedDict()
        self._ready, self._backlog = threading.Condition(lock := threading.Lock()), threading.Condition(lock)
        self._closed, self._free, self._arrived = False, 0, 0
        self._depth, self._wait = metrics.QUEUE_DEPTH.labels(name), metrics.QUEUE_WAIT.labels(name)
        self._sizes = metrics.BATCH_SIZE.labels(name)
        self._threads = [
            threading.Thread(target=self._work, args=[number >= workers], name=name, daemon=True)
            for number in range(workers + spares)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def close(self) -> None:
        """Returns once the queue is empty."""
        with self._ready:
            self._closed = True
            self._ready.notify_all()
            self._backlog.notify_all()
        for thread in self._threads:
            thread.join()

    def waiting(self, caller: str) -> int:
        return lane.size if (lane := self._lanes.get(caller)) else 0

    def expected_wait(self, caller: str) -> float:
        return lane.size * lane.pace if (lane := self._lanes.get(caller)) else 0.0

    async def submit(self, call: Call, task: Task, items: Sequence[Any]) -> list[Any]:
        """Each item's result, or the exception that it raised on its own. An item that is an exception stays one."""
        good = [(position, item) for position, item in enumerate(items) if not isinstance(item, Exception)]
        if not good:
            return list(items)
        if (now := time.monotonic()) >= call.deadline:
            raise UnavailableError(LATE)
        loop = asyncio.get_running_loop()
        job = _Job(task, loop.create_future(), list(items), len(good), now)
        with self._ready:
            lane = self._lanes.get(call.caller) or self._lanes.setdefault(call.caller, _Lane())
            lane.queues.setdefault(task.identity, deque()).extend((job, *item) for item in good)
            lane.size += len(good)
        if not self._arrived:
            loop.call_soon(self._wake)
        self._arrived += len(good)
        timer = loop.call_later(call.deadline - now, _expire, job.future)
        try:
            return await job.future
        finally:
            timer.cancel()
            if job.missing:
                self._withdraw(call.caller, job)

    async def run[Result](self, call: Call, work: Callable[[], Result], stage: str) -> Result:
        """One piece of work, in a batch of its own."""
        (result,) = await self.submit(call, Task(stage, lambda works: [works[0]()], 1, stage), [work])
        return raised(result)  # type: ignore[no-any-return]

    def _wake(self) -> None:
        """At the end of the event loop's turn, so that requests that came in together make one batch."""
        arrived, self._arrived = self._arrived, 0
        self._depth.inc(arrived)
        with self._ready:
            self._ready.notify(arrived)
            if self._has_backlog():
                self._backlog.notify_all()

    def _has_backlog(self) -> bool:
        queues = (queue for lane in self._lanes.values() for queue in lane.queues.values())
        return sum(len(queue) / queue[0][0].task.batch_size for queue in queues) > 1

    def _withdraw(self, caller: str, job: _Job) -> None:
        """Not left to the workers, so that a request's uploads are freed even when no worker comes back."""
        with self._ready:
            if (lane := self._lanes.get(caller)) and (queue := lane.queues.get(job.task.identity)):
                lane.queues[job.task.identity] = kept = deque(item for item in queue if item[0] is not job)
                lane.size -= len(queue) - len(kept)
                self._depth.dec(len(queue) - len(kept))
                if not kept:
                    del lane.queues[job.task.identity]
                if not lane.size:
                    del self._lanes[caller]

    def _take(self, spare: bool) -> list[_Item]:
        with self._ready:
            if spare:
                self._backlog.wait_for(lambda: self._closed or self._has_backlog())
            while not self._lanes:
                if self._closed:
                    return []
                self._free += 1
                self._ready.wait()
                self._free -= 1
            caller, lane = self._lanes.popitem(last=False)
            identity, queue = lane.queues.popitem(last=False)
            oldest = queue[0][0]
            share = min(math.ceil(len(queue) / (1 + self._free)), oldest.task.batch_size)
            batch = [queue.popleft() for _ in range(share)]
            lane.size -= len(batch)
            if (elapsed := (now := time.monotonic()) - lane.stretch_began) > self._stretch and lane.taken_in_stretch:
                lane.pace, lane.stretch_began, lane.taken_in_stretch = elapsed / lane.taken_in_stretch, now, 0
            lane.taken_in_stretch += len(batch)
            if queue:
                lane.queues[identity] = queue
            if lane.size:
                self._lanes[caller] = lane
        self._depth.dec(len(batch))
        self._wait.observe(now - oldest.queued)
        self._sizes.observe(len(batch))
        return batch

    def _work(self, spare: bool) -> None:
        while batch := self._take(spare):
            self._handle(batch)
            del batch  # An idle worker must not keep a replaced model alive.

    def _handle(self, batch: list[_Item]) -> None:
        now, first = time.monotonic(), batch[0][0]
        results = _run(first.task, [payload for *_, payload in batch])
        metrics.STAGE_SECONDS.labels(first.task.stage).observe(time.monotonic() - now)
        with suppress(RuntimeError):  # The loop has closed, and nobody is waiting.
            first.future.get_loop().call_soon_threadsafe(_deliver, batch, results)


def raised(result: Any) -> Any:
    """`result`, unless it is an item's error."""
    if isinstance(result, Exception):
        raise result
    return result


def _run(task: Task, payloads: list[Any]) -> Sequence[Any]:
    try:
        return task.run(payloads)
    except Exception as error:
        if len(payloads) == 1:
            # A traceback's frames would keep the upload alive until the next garbage collection.
            return [type(error)(*error.args) if isinstance(error, ColorfastError) else error]
    return [_run(task, [payload])[0] for payload in payloads]


def _expire(future: asyncio.Future[Any]) -> None:
    if not future.done():
        future.set_exception(UnavailableError(LATE))


def _deliver(batch: list[_Item], results: Sequence[Any]) -> None:
    for (job, position, _), result in zip(batch, results, strict=True):
        job.results[position] = result
        job.missing -= 1
        if not job.missing and not job.future.done():
            job.future.set_result(job.results)
