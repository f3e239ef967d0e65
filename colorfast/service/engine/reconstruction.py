"""Reconstruction, with a queue and threads of its own, so that a long one never holds up a classifier."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from colorfast.errors import ColorfastError, TooLargeError
from colorfast.reconstruction import Operator, Prepared, Reconstruction, Reconstructor
from colorfast.reconstruction.measurements import as_vectors
from colorfast.reconstruction.reconstructor import CHUNK
from colorfast.service.engine import metrics
from colorfast.service.engine.batching import Batcher, Task
from colorfast.service.engine.call import Call
from colorfast.service.engine.catalog import OPERATOR_BYTES, Catalog
from colorfast.service.engine.door import Door, until
from colorfast.service.engine.operator_store import OperatorStore
from colorfast.service.settings import Settings

MAX_VECTORS = 1024


class Reconstructions:
    def __init__(self, settings: Settings, catalog: Catalog, operators: OperatorStore, intake: Batcher) -> None:
        self._catalog, self.operators = catalog, operators
        self.queue = Batcher("reconstruction", settings.cores, settings.timeout / 32)
        # A door of its own too: a caller whose reconstructions are piling up may still classify.
        self._door = Door(settings, intake, self.queue)

    def register(self, operator: Operator) -> bool:
        """Whether other replicas can now find it. It blocks, so it belongs in `Engine.offload`."""
        refusals = []
        for generator in self._catalog.generators.values():
            try:
                operator.check(generator.value.shape)
            except ColorfastError as error:
                refusals.append(type(error)(*error.args))
            else:
                return self.operators.register(operator)
        raise refusals.pop(0)

    async def solve(
        self, call: Call, reconstructor: Reconstructor, operator: Operator, noise: float, vectors: Sequence[Any]
    ) -> list[Reconstruction]:
        """`vectors` are from `checked_vectors`. The call keeps its prepared operator, whatever the cache drops."""
        prepared = reconstructor.recall(operator, noise)
        prepared = prepared or await call.in_time(self._prepare(call, reconstructor, operator, noise))
        self._door.admit(call.caller, call.deadline)
        call.account.operators[prepared] += 1
        try:
            task = Task(prepared, lambda batch: reconstructor.solve(prepared, np.stack(batch)), CHUNK, "reconstruct")
            images: list[Reconstruction] = await self._results(call, task, vectors)
        finally:
            call.account.operators -= Counter([prepared])
        for image in images:
            metrics.RESIDUAL.labels(reconstructor.bundle.name).observe(image.residual)
        return images

    async def _prepare(self, call: Call, reconstructor: Reconstructor, operator: Operator, noise: float) -> Prepared:
        """One at a time for each caller, so that its operators take up one thread and bounded memory."""
        async with call.account.preparing:
            await until(lambda: sum(prepared.nbytes for prepared in call.account.operators) < OPERATOR_BYTES)
            task = Task("prepare", lambda works: [works[0]()], 1, "prepare")
            results: list[Prepared] = await self._results(call, task, [partial(reconstructor.prepare, operator, noise)])
            return results[0]

    async def _results(self, call: Call, task: Task, items: Sequence[Any]) -> list[Any]:
        results = await self.queue.submit(call, task, items)
        for error in (result for result in results if isinstance(result, Exception)):
            raise error
        return results


def checked_vectors(reconstructor: Reconstructor, operator: Operator, measurements: Any) -> list[Any]:
    """Every check that needs no costly work on the operator. It blocks, so it belongs in `Engine.offload`."""
    operator.check(reconstructor.shape)
    if len(table := as_vectors(measurements, operator.length)) > MAX_VECTORS:
        raise TooLargeError(f"the request holds {len(table):,} measurement vectors, and the limit is {MAX_VECTORS:,}")
    _ = operator.id  # Hashed here, and then remembered, rather than on the event loop.
    return list(table)
