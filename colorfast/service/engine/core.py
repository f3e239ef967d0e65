"""What every front calls: decoding, classifying and reconstructing, each through a queue."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from colorfast.arrays import Floats
from colorfast.classifier import Classifier
from colorfast.errors import ColorfastError, TooLargeError
from colorfast.models.device import select_runtime
from colorfast.models.runtime import usable_cores
from colorfast.reconstruction import Operator, Reconstruction, Reconstructor
from colorfast.reconstruction.reconstructor import CHUNK
from colorfast.reference_index.redis_cache import SharedCache
from colorfast.service.engine import metrics
from colorfast.service.engine.api_keys import ApiKeys
from colorfast.service.engine.batching import Batcher, Task
from colorfast.service.engine.call import Call, UploadBudget
from colorfast.service.engine.catalog import Catalog, Watched
from colorfast.service.engine.operator_store import OperatorStore
from colorfast.service.engine.policy import Policy
from colorfast.service.settings import Settings

MAX_IMAGES = 256
MAX_VECTORS = 1024
RELOAD_SECONDS = 1.0
MAX_DECODERS = 4

# Work this small takes less time than handing it to a thread.
INLINE_BYTES = 2**14
INLINE_PIXELS = 128 * 128

Result = TypeVar("Result")

_OFFLOADED = Task("offloaded", lambda works: [works[0]()], 1, "decode")
_DECODE_SECONDS = metrics.STAGE_SECONDS.labels("decode")


class Engine:
    """Ready once it is made: every model is loaded and has answered. `scratch` is shared with the other workers."""

    def __init__(self, settings: Settings, scratch: Path) -> None:
        self.settings, self.policy = settings, Policy(settings)
        cores = settings.threads or max(usable_cores() // settings.workers, 1)
        runtime = select_runtime(settings.device, cores)
        self.api_keys = Watched(settings.api_keys_file or Path(os.devnull), partial(ApiKeys, settings))
        self.budget = UploadBudget(settings.upload_mib * 2**20)
        self._shared = None
        if settings.redis:
            self._shared = SharedCache(settings.redis.get_secret_value(), metrics.REDIS_UP.labels("redis").set)
        self.catalog = Catalog(settings, runtime, self._shared)
        self.operators = OperatorStore(scratch, self._shared)
        limits = settings.queue_size, settings.timeout / 4
        self._models = Batcher("engine", 2 if runtime.device == "cuda" else cores, *limits)
        self._intake = Batcher("intake", min(cores, MAX_DECODERS), *limits)
        self._broken = scratch / "broken"
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="reload", daemon=True)
        self._watcher.start()
        metrics.forget_dead_workers()

    @property
    def alive(self) -> bool:
        """Of every worker process, since a probe reaches only one of them."""
        if not (self._models.alive and self._intake.alive and self._watcher.is_alive()):
            self._broken.touch()
        return not self._broken.exists()

    def close(self) -> None:
        self._stopping.set()
        self._watcher.join()
        self._intake.close()
        self._models.close()
        if self._shared:
            self._shared.close()

    def _watch(self) -> None:
        while not self._stopping.wait(RELOAD_SECONDS):
            if not self.alive:
                return
            self.api_keys.refresh()
            self.catalog.refresh()

    def check_room(self, call: Call) -> None:
        """Lets a route refuse before it reads the body."""
        self._models.check_room(call.caller)
        self._intake.check_room(call.caller)

    async def offload(self, call: Call, work: Callable[[], Result], size: int | None = None) -> Result:
        """Runs `work` off the event loop, unless it is on a body of a known, small `size`."""
        if size is not None and size <= INLINE_BYTES:
            return work()
        (result,) = await self._intake.submit(call, _OFFLOADED, [work])
        return raised(result)  # type: ignore[no-any-return]

    def permitted(self, model: str | None, defended: bool, epsilon: float | None) -> tuple[Classifier, float]:
        """The classifier and the radius, if the operator's policy allows the request."""
        classifier = self.catalog.classifier(model)
        self.policy.check(classifier, defended, radius := classifier.radius(epsilon))
        return classifier, radius

    async def decode(self, call: Call, classifier: Classifier, files: Sequence[bytes | Exception]) -> list[Any]:
        """Each file's pixels, or its error."""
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
        return await self._intake.submit(call, Task(decode, lambda batch: [decode(batch[0])], 1, "decode"), files)

    async def classify(
        self, call: Call, classifier: Classifier, images: Sequence[Any], defended: bool, radius: float
    ) -> list[Any]:
        """For each image's pixels, the answer's fields or an error. Errors among `images` are passed on."""
        answer = partial(self._answer, classifier, defended)
        task = Task((classifier, defended), answer, classifier.batch_size, "classify")
        items = [image if isinstance(image, Exception) else (image, radius) for image in images]
        return await self._models.submit(call, task, items)

    async def reconstruct(
        self, call: Call, reconstructor: Reconstructor, operator: Operator, noise: float, vectors: Sequence[Any]
    ) -> list[Reconstruction]:
        def solve(batch: list[Any]) -> list[Reconstruction]:
            # Prepared again here, from the cache, so that a queue of requests does not hold every operator's work.
            return reconstructor.solve(reconstructor.prepare(operator, noise), np.stack(batch))

        task = Task((reconstructor, operator.id, noise), solve, CHUNK, "reconstruct")
        images = list(map(raised, await self._models.submit(call, task, vectors)))
        for image in images:
            metrics.RESIDUAL.labels(reconstructor.bundle.name).observe(image.residual)
        return images

    def _answer(self, classifier: Classifier, defended: bool, items: list[tuple[Any, float]]) -> list[dict[str, Any]]:
        # NumPy gives up the interpreter's lock in each division, so there is one for the batch.
        scales = np.array([255 if image.dtype == np.uint8 else 1 for image, _ in items], np.float32)
        images: Floats = np.array([image for image, _ in items], np.float32) / scales[:, None, None, None]
        answers = list(map(self.policy.released, classifier.answer(images, defended, [radius for _, radius in items])))
        name = classifier.bundle.name
        metrics.ANSWERS.labels(name, "true" if defended else "false").inc(len(answers))
        if defended:
            for flag in ("certified_epsilon", "suspicious", "unfamiliar", "outside_references", "withheld"):
                count = sum(bool(answer.get(flag)) for answer in answers)
                metrics.FLAGS.labels(name, flag.removesuffix("_epsilon")).inc(count)
        return answers


def raised(result: Any) -> Any:
    """`result`, unless it is an item's error."""
    if isinstance(result, Exception):
        raise result
    return result
