"""Reconstruction, with a queue and threads of its own, so that a long one never holds up a classifier."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from colorfast.errors import ColorfastError, TooLargeError
from colorfast.reconstruction import Operator, Prepared, Reconstruction, Reconstructor
from colorfast.reconstruction.measurements import as_vectors
from colorfast.reconstruction.spec import Shape
from colorfast.service.engine import metrics
from colorfast.service.engine.batching import Batcher, Task, raised
from colorfast.service.engine.call import Call
from colorfast.service.engine.catalog import OPERATOR_BYTES, Catalog
from colorfast.service.engine.door import Door, until
from colorfast.service.engine.operator_store import OperatorStore
from colorfast.service.settings import Settings

MAX_VECTORS = 1024
MAX_ANSWER_VALUES = 2**24
"""In all the images of one request."""


@dataclass(frozen=True)
class Problem:
    reconstructor: Reconstructor
    operator: Operator
    noise: float
    shape: Shape
    vectors: list[Any]

    @classmethod
    def checked(
        cls, reconstructor: Reconstructor, operator: Operator, noise: float, asked: Shape | None, measurements: Any
    ) -> Problem:
        """Every check that needs no costly work on the operator. It blocks, so it belongs in `Engine.offload`."""
        operator.check(shape := reconstructor.shape_for(asked))
        table = as_vectors(measurements, operator.length_for(shape))
        if len(table) > (limit := min(MAX_VECTORS, MAX_ANSWER_VALUES // math.prod(shape))):
            raise TooLargeError(
                f"the request holds {len(table):,} measurement vectors, and the limit at this shape is {limit:,}"
            )
        _ = operator.id  # Hashed here, and then remembered, rather than on the event loop.
        return cls(reconstructor, operator, noise, shape, list(table))

    @property
    def values(self) -> int:
        """In all the answers."""
        return len(self.vectors) * math.prod(self.shape)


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
                if shape := generator.value.shape:
                    operator.check(shape)
            except ColorfastError as error:
                refusals.append(type(error)(*error.args))
            else:
                return self.operators.register(operator)
        raise refusals.pop(0)

    async def solve(self, call: Call, problem: Problem) -> list[Reconstruction]:
        """The call keeps its prepared operator, whatever the cache drops."""
        reconstructor = problem.reconstructor
        prepared = reconstructor.recall(problem.operator, problem.noise, problem.shape)
        prepared = prepared or await call.in_time(self._prepare(call, problem))
        self._door.admit(call.caller, call.deadline)
        call.account.operators[prepared] += 1
        try:
            solve = partial(reconstructor.solve, prepared)
            task = Task(prepared, lambda batch: solve(np.stack(batch)), prepared.chunk, "reconstruct")
            images: list[Reconstruction] = list(map(raised, await self.queue.submit(call, task, problem.vectors)))
        finally:
            call.account.operators -= Counter([prepared])
        for image in images:
            metrics.RESIDUAL.labels(reconstructor.bundle.name).observe(image.residual)
        return images

    async def _prepare(self, call: Call, problem: Problem) -> Prepared:
        """One at a time for each caller, so that its operators take up one thread and bounded memory."""
        async with call.account.preparing:
            await until(lambda: sum(prepared.nbytes for prepared in call.account.operators) < OPERATOR_BYTES)
            self._door.admit(call.caller, call.deadline)
            prepare = partial(problem.reconstructor.prepare, problem.operator, problem.noise, problem.shape)
            return await self.queue.run(call, prepare, "prepare")
