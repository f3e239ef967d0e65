"""What every front calls: decoding, classifying and reconstructing, each through a queue."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from colorfast.answers import Question
from colorfast.arrays import Floats
from colorfast.classifier import FLAGS, Classifier
from colorfast.errors import ColorfastError, TooLargeError
from colorfast.models.device import select_runtime
from colorfast.reference_index.redis_cache import SharedCache
from colorfast.service.engine import metrics
from colorfast.service.engine.api_keys import ApiKeys
from colorfast.service.engine.batching import Batcher, Task
from colorfast.service.engine.call import Call
from colorfast.service.engine.catalog import Catalog
from colorfast.service.engine.door import Door
from colorfast.service.engine.lone import ServingRuntime
from colorfast.service.engine.operator_store import OperatorStore
from colorfast.service.engine.policy import Policy
from colorfast.service.engine.reconstruction import Reconstructions
from colorfast.service.engine.watched import Watched
from colorfast.service.settings import Settings

MAX_IMAGES = 256
RELOAD_SECONDS = 1.0
MAX_DECODERS = 4

# Work this small takes less time than handing it to a thread.
INLINE_BYTES = 2**14
INLINE_PIXELS = 128 * 128


_DECODE_SECONDS = metrics.STAGE_SECONDS.labels("decode")


class Engine:
    """Ready once it is made: every model is loaded and has answered. `scratch` is shared with the other workers."""

    def __init__(self, settings: Settings, scratch: Path) -> None:
        self.settings, self.policy = settings, Policy(settings)
        cores, reachable = settings.cores, settings.reachable_cores
        runtime = select_runtime(settings.device, cores)
        if runtime.device == "cpu":
            runtime = ServingRuntime(reachable, scratch / "tally" if settings.workers > 1 else None)
        self.api_keys = Watched(settings.api_keys_file or Path(os.devnull), partial(ApiKeys, settings))
        self._shared = None
        if settings.redis:
            self._shared = SharedCache(settings.redis.get_secret_value(), metrics.REDIS_UP.labels("redis").set)
        self.catalog = Catalog(settings, runtime, self._shared)
        threads, spares = (2, 0) if runtime.device == "cuda" else (cores, reachable - cores)
        self._models = Batcher("engine", threads, settings.timeout / 32, spares)
        self._intake = Batcher("intake", min(reachable, MAX_DECODERS), settings.timeout / 32)
        self.door = Door(settings, self._intake, self._models)
        operators = OperatorStore(scratch / "operators", self._shared)
        self.reconstructions = Reconstructions(settings, self.catalog, operators, self._intake)
        self._queues = self._intake, self._models, self.reconstructions.queue
        self._dead_thread = scratch / "dead-thread"
        self._stopping = threading.Event()
        # Apart, so that revoking an API key never waits for a large bundle to load.
        self._watchers = [
            threading.Thread(target=self._watch, args=[refresh], name="reload", daemon=True)
            for refresh in (self.api_keys.refresh, self.catalog.refresh)
        ]
        for watcher in self._watchers:
            watcher.start()
        metrics.forget_dead_workers()

    def check_alive(self) -> bool:
        """Whether every worker process has all its threads. Each tells the others, since a probe reaches only one."""
        if all(queue.alive for queue in self._queues) and all(watcher.is_alive() for watcher in self._watchers):
            return not self._dead_thread.exists()
        with suppress(OSError):
            self._dead_thread.touch()
        return False

    def close(self) -> None:
        self._stopping.set()
        for watcher in self._watchers:
            watcher.join()
        for queue in self._queues:
            queue.close()
        if self._shared:
            self._shared.close()

    def _watch(self, refresh: Callable[[], None]) -> None:
        while not self._stopping.wait(RELOAD_SECONDS):
            self.check_alive()
            refresh()

    async def offload[Result](
        self, call: Call, work: Callable[[], Result], size: int | None = None, stage: str = "decode"
    ) -> Result:
        """Runs `work` off the event loop, unless it is on a body of a known, small `size`."""
        if size is not None and size <= INLINE_BYTES:
            return work()
        return await self._intake.run(call, work, stage)

    def permitted(self, model: str | None, question: Question) -> Classifier:
        """The classifier, if the operator's policy allows the question."""
        classifier = self.catalog.classifier(model)
        self.policy.check(classifier, question)
        return classifier

    async def decode(self, call: Call, classifier: Classifier, files: Sequence[bytes | Exception]) -> list[Any]:
        """Each file's pixels, or its error."""
        await self.door.wait_for_room(call)
        decode = classifier.spec.preprocessing.from_bytes
        if len(files) == 1 and isinstance(files[0], bytes) and len(files[0]) <= INLINE_BYTES:
            started = time.monotonic()
            try:
                pixels = decode(files[0], INLINE_PIXELS)
            except TooLargeError:
                pass  # A small file of many pixels.
            except ColorfastError as error:
                return [error]
            else:
                _DECODE_SECONDS.observe(time.monotonic() - started)
                return [pixels]
        call.account.decoding += len(files)
        try:
            return await self._intake.submit(call, Task(decode, lambda batch: [decode(batch[0])], 1, "decode"), files)
        finally:
            call.account.decoding -= len(files)

    async def classify(
        self, call: Call, classifier: Classifier, images: Sequence[Any], question: Question
    ) -> list[Any]:
        """For each image's pixels, the answer's fields or an error. Errors among `images` are passed on."""
        answer = partial(self._answer, classifier, question)
        return await self._models.submit(
            call, Task((classifier, question), answer, classifier.batch_size, "classify"), images
        )

    def _answer(self, classifier: Classifier, question: Question, pixels: list[Any]) -> list[dict[str, Any]]:
        # NumPy gives up the interpreter's lock in each division, so there is one for the batch.
        scales = np.array([255 if image.dtype == np.uint8 else 1 for image in pixels], np.float32)
        images: Floats = np.array(pixels, np.float32) / scales[:, None, None, None]
        answers = [self.policy.released(answer, classifier) for answer in classifier.answer(images, question)]
        name = classifier.bundle.name
        metrics.ANSWERS.labels(name, "true" if question.defended else "false").inc(len(answers))
        if question.defended:
            metrics.CHECKED.labels(name).inc(len(answers) * question.flags)
            for flag in ("certified_epsilon", *FLAGS, "withheld"):
                count = sum(bool(answer.get(flag)) for answer in answers)
                metrics.FLAGS.labels(name, flag.removesuffix("_epsilon")).inc(count)
        return answers
