"""What every protocol shares: the models, the queues and the operator's policy."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from starlette.requests import Request

from colorfast.arrays import Floats
from colorfast.classifier import Answer, Classifier
from colorfast.errors import ColorfastError, TooLargeError
from colorfast.models.device import select_runtime
from colorfast.models.runtime import usable_cores
from colorfast.reference_index.redis_cache import SharedCache
from colorfast.service import metrics
from colorfast.service.access import ApiKeys
from colorfast.service.batching import Batcher, Task
from colorfast.service.call import Call, UploadBudget
from colorfast.service.catalog import Catalog, Watched
from colorfast.service.errors import ForbiddenError
from colorfast.service.operator_store import OperatorStore
from colorfast.service.schemas import ClassifyOptions
from colorfast.service.settings import Reason, Settings

RELOAD_SECONDS = 1.0
MAX_DECODERS = 4

# Work this small takes less time than handing it to a thread.
INLINE_BYTES = 2**14
INLINE_PIXELS = 128 * 128

Result = TypeVar("Result")

_OFFLOADED = Task("offloaded", lambda works: [works[0]()], 1, "decode")
_DECODE_SECONDS = metrics.STAGE_SECONDS.labels("decode")


class Service:
    """Ready once it is made: every model is loaded and has answered. `scratch` is shared with the other workers."""

    def __init__(self, settings: Settings, scratch: Path) -> None:
        self.settings = settings
        self.allow_undefended = settings.allow_undefended and not settings.withhold
        cores = settings.threads or max(usable_cores() // settings.workers, 1)
        runtime = select_runtime(settings.device, cores)
        self.keys = Watched(settings.api_keys_file or Path(os.devnull), partial(ApiKeys, settings))
        self.budget = UploadBudget(settings.upload_mib * 2**20)
        self._shared = None
        if settings.redis:
            self._shared = SharedCache(settings.redis.get_secret_value(), metrics.REDIS_UP.labels("redis").set)
        self.catalog = Catalog(settings, runtime, self._shared)
        self.operators = OperatorStore(scratch, self._shared)
        limits = settings.queue_size, settings.timeout / 4
        self.engine = Batcher("engine", 2 if runtime.device == "cuda" else cores, *limits)
        self._intake = Batcher("intake", min(cores, MAX_DECODERS), *limits)
        self._broken = scratch / "broken"
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="reload", daemon=True)
        self._watcher.start()
        metrics.forget_dead_workers()

    @staticmethod
    def of(request: Request) -> "Service":
        service: Service = request.scope["colorfast.service"]
        return service

    @property
    def alive(self) -> bool:
        """Of every worker process, since a probe reaches only one of them."""
        if not (self.engine.alive and self._intake.alive and self._watcher.is_alive()):
            self._broken.touch()
        return not self._broken.exists()

    def close(self) -> None:
        self._stopping.set()
        self._watcher.join()
        self._intake.close()
        self.engine.close()
        if self._shared:
            self._shared.close()

    def _watch(self) -> None:
        while not self._stopping.wait(RELOAD_SECONDS):
            if not self.alive:
                return
            self.keys.refresh()
            self.catalog.refresh()

    def check_room(self, call: Call) -> None:
        """Lets a route refuse before it reads the body."""
        self.engine.check_room(call.caller)
        self._intake.check_room(call.caller)

    async def offload(self, call: Call, work: Callable[[], Result], size: int | None = None) -> Result:
        """Runs `work` off the event loop, unless it is on a body of a known, small `size`."""
        if size is not None and size <= INLINE_BYTES:
            return work()
        (result,) = await self._intake.submit(call.caller, _OFFLOADED, [work], call.deadline)
        return raised(result)  # type: ignore[no-any-return]

    def permitted(self, options: ClassifyOptions) -> tuple[Classifier, float]:
        """The classifier and the radius, if the operator's policy allows the request."""
        classifier = self.catalog.classifier(options.model)
        radius = classifier.radius(options.epsilon)
        if not options.defended and not self.allow_undefended:
            raise ForbiddenError("this server gives defended answers only; leave out defended=false")
        if "uncertified" in self.settings.withhold and radius < classifier.spec.epsilon:
            raise ForbiddenError(f"this server needs a certificate of at least epsilon={classifier.spec.epsilon:g}")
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
        task = Task(decode, lambda batch: [decode(batch[0])], 1, "decode")
        return await self._submit_good(self._intake, call, task, files)

    async def classify(
        self, call: Call, classifier: Classifier, images: Sequence[Any], defended: bool, radius: float
    ) -> list[Any]:
        """For each image's pixels, the answer's fields or an error. Errors among `images` are passed on."""
        task = Task(
            (classifier, defended), partial(self._answer, classifier, defended), classifier.batch_size, "classify"
        )
        items = [image if isinstance(image, Exception) else (image, radius) for image in images]
        return await self._submit_good(self.engine, call, task, items)

    @staticmethod
    async def _submit_good(batcher: Batcher, call: Call, task: Task, items: Sequence[Any]) -> list[Any]:
        good = [item for item in items if not isinstance(item, Exception)]
        results = iter(await batcher.submit(call.caller, task, good, call.deadline))
        return [item if isinstance(item, Exception) else next(results) for item in items]

    def _answer(self, classifier: Classifier, defended: bool, items: list[tuple[Any, float]]) -> list[dict[str, Any]]:
        # NumPy gives up the interpreter's lock in each division, so there is one for the batch.
        scales = np.array([255 if image.dtype == np.uint8 else 1 for image, _ in items], np.float32)
        images: Floats = np.array([image for image, _ in items], np.float32) / scales[:, None, None, None]
        answers = [self._released(answer) for answer in classifier.answer(images, defended, [r for _, r in items])]
        name = classifier.bundle.name
        metrics.ANSWERS.labels(name, "true" if defended else "false").inc(len(answers))
        if defended:
            for flag in ("certified_epsilon", "suspicious", "unfamiliar", "outside_references", "withheld"):
                count = sum(bool(answer.get(flag)) for answer in answers)
                metrics.FLAGS.labels(name, flag.removesuffix("_epsilon")).inc(count)
        return answers

    def _released(self, answer: Answer) -> dict[str, Any]:
        fields = answer.to_dict()
        if self.settings.withhold:
            holds: dict[Reason, bool | None] = {
                "suspicious": answer.suspicious,
                "unfamiliar": answer.unfamiliar or answer.outside_references,
                "uncertified": not answer.certified_epsilon,
            }
            if reason := next((reason for reason in self.settings.withhold if holds[reason]), None):
                fields |= {"label": None, "class_id": None, "withheld": reason}
        return fields


def raised(result: Any) -> Any:
    """`result`, unless it is an item's error."""
    if isinstance(result, Exception):
        raise result
    return result
